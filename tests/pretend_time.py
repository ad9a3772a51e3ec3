"""A clock that only training steps move, so that a search does the same on every machine."""

import contextlib
from types import SimpleNamespace

import pytest

from flaxcls.study import costs
from flaxcls.study.search import budget, prices
from flaxcls.training.journal import FileJournal

SECONDS_A_STEP = 1


@contextlib.contextmanager
def pretend_time():
    clock, record = SimpleNamespace(now=0), FileJournal.step

    def step(*arguments):
        clock.now += SECONDS_A_STEP
        record(*arguments)

    def speed(meter, job, step):
        tokens_a_step = job.config.train.batch_size * job.tokens["train"].lengths.mean()
        return costs.Speed(SECONDS_A_STEP / tokens_a_step, 0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "monotonic", lambda: clock.now)
        patch.setattr(FileJournal, "step", step)
        patch.setattr(costs.Meter, "__call__", speed)
        patch.setattr(prices, "matrix_speed", lambda devices, precision: 1e9)
        yield clock
