"""The training loop: stretches of steps, with evaluations and checkpoints between them."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from flaxcls.claims import Claim
from flaxcls.data.batches import Batch
from flaxcls.errors import DivergedError, StopRequested
from flaxcls.models.weights import Weights
from flaxcls.objectives.objective import Objective
from flaxcls.progress import log
from flaxcls.training.averaging import Average, Averaging
from flaxcls.training.checkpoints import Checkpoints, Saved
from flaxcls.training.devices import Devices
from flaxcls.training.journal import Journal
from flaxcls.training.optimizer import Optimizer
from flaxcls.training.pacing import Pacer
from flaxcls.training.runner import StepRunner, Work
from flaxcls.training.step import Constants, TrainState, initial_state
from flaxcls.training.views import Evaluation, History, View


@dataclass(frozen=True)
class Task:
    """Everything that one fit needs. The loop knows nothing of what is being learnt."""

    objective_at: Callable[[int], Objective]  # given the steps taken so far
    optimizer: Optimizer
    constants: Constants
    weights: Weights
    batches: Callable[[int], Iterator[Any]]  # this host's share, from the given step on
    predict_dev: Callable[[Weights], Any] | None  # what the views judge
    views: Sequence[View]
    eval_every: int
    checkpoint_every: int | None = None
    seconds_worth_saving: float = 0

    def start(
        self, devices: Devices, saved: tuple[TrainState, list[Average]] | None = None
    ) -> StepRunner:
        constants = devices.place(self.constants)
        if saved:
            state, averages = devices.place(saved)
        else:
            numbers, weights = constants.optimizer_numbers, devices.place(self.weights)
            state = initial_state(self.optimizer, devices.layout, numbers, weights)
            averages = devices.place(jax.tree.map(np.array, self.first_averages))
        return StepRunner(
            self.objective_at, self.optimizer, constants, state, averages, devices, Work()
        )

    @property
    def averagings(self) -> list[Averaging]:
        return sorted({view.averaging for view in self.views if view.averaging})

    @property
    def first_averages(self) -> list[Average]:
        return [Average(jax.tree.map(np.float32, rule), self.weights) for rule in self.averagings]


class Records(NamedTuple):
    """Where a fit leaves what it needs to resume, for as long as it holds `claim`."""

    checkpoints: Checkpoints
    journal: Journal
    claim: Claim
    stages: Path  # for the weights of earlier fits that this one starts from


@dataclass(frozen=True)
class Fit:
    kept: list[Weights]  # the best on dev, in order, or with no dev set the last
    history: History


def fit(task: Task, devices: Devices, records: Records) -> list[Fit | DivergedError]:
    """Trains, from the latest checkpoint if there is one, until every view has its model.

    If a signal is being held back, it saves and raises `StopRequested`.
    """
    loop, failure = _Loop(task, devices, records), DivergedError()
    try:
        with devices.reusing_memory():
            loop.run()
            del loop.runner  # so that leaving gives the state's memory back
    except DivergedError as error:
        failure = DivergedError(str(error), loop.saved_step)
    return [
        Fit([kept[step] for step in history.kept_steps], history) if history.finished else failure
        for kept, history in zip(loop.kept, loop.histories, strict=True)
    ]


class _Loop:
    def __init__(self, task: Task, devices: Devices, records: Records) -> None:
        self.task, self.devices, self.hosts = task, devices, devices.hosts
        self.checkpoints, self.claim = records.checkpoints, records.claim
        self.journal = records.journal if self.hosts.leads else Journal()
        self.numbers = task.constants.optimizer_numbers
        self.steps = 0
        self.histories = [History() for _ in task.views]
        self.kept: list[dict[int, Weights]] = [{} for _ in task.views]
        saved = self.checkpoints.load_latest()
        self.hosts.require_same(saved and saved.facts["steps"], "the checkpoints that they see")
        self.runner = self._resume(saved) if saved else task.start(devices)
        self.saved_step = self.steps
        self.pacer = Pacer(self.hosts, task.checkpoint_every, task.seconds_worth_saving)

    def _resume(self, saved: Saved) -> StepRunner:
        task, self.steps = self.task, saved.facts["steps"]
        log.info(f"Resuming from step {self.steps:,}.")
        self.histories = [History(**history) for history in saved.facts["histories"]]
        like = (
            initial_state.eval_shape(
                task.optimizer, self.devices.layout, self.numbers, task.weights
            ),
            task.first_averages,
            [dict.fromkeys(history.kept_steps, task.weights) for history in self.histories],
        )
        state, averages, self.kept = jax.tree.map_with_path(
            lambda path, _: saved.arrays[_name(path)], like
        )
        runner = task.start(self.devices, (state, averages))
        runner.work = Work(**saved.facts["work"])
        return runner

    def run(self) -> None:
        with self.journal.open(self.steps, int(self.numbers.total_steps)):
            try:
                self._train()
            except DivergedError:
                self.hosts.on_leader(self._secure_journal)  # some views may have finished
                raise
            except StopRequested:
                self._save()
                log.info(f"Stopped at step {self.steps:,}, which is saved.")
                raise
            self.hosts.on_leader(self._secure_journal)

    def _train(self) -> None:
        batches, work = self.task.batches(self.steps), self.runner.work
        while True:
            if self._evaluation_due():
                self._review()
            if all(history.finished for history in self.histories):
                return
            self._heed_signal()
            if self.pacer.save_due(self.steps, self._evaluation_due()):
                self._save()
            for record in self.runner.run(self._until_pause(batches)):
                self.journal.step(record, work.examples / work.seconds)
            self._heed_signal()

    def _heed_signal(self) -> None:
        self.pacer.confer()
        if self.pacer.signal:
            raise StopRequested(self.pacer.signal)

    def _until_pause(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.steps += 1
            yield batch
            self.pacer.after_step()
            if (
                self._evaluation_due()
                or self.pacer.signal
                or self.pacer.save_due(self.steps, False)
            ):
                return

    def _evaluation_due(self) -> bool:
        is_last = any(map(self._is_last, self.task.views))
        return self.steps > 0 and (self.steps % self.task.eval_every == 0 or is_last)

    def _is_last(self, view: View) -> bool:
        return bool(self.steps == (view.until or self.numbers.total_steps))

    def _check_finite(self, weights: Weights) -> None:
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise DivergedError(f"Training diverged: step {self.steps} overflowed weights.")

    def _review(self) -> None:
        """Lets each view judge its weights, unless it did so before an interruption."""
        task = self.task
        on_device = {None: self.runner.state.weights} | {
            rule: average.weights
            for rule, average in zip(task.averagings, self.runner.averages, strict=True)
        }
        reviewed: dict[Any, tuple[Weights, Any]] = {}  # views of equal weights predict once
        for index, (view, history) in enumerate(zip(task.views, self.histories, strict=True)):
            if history.finished or self.steps <= max(history.steps, view.delay):
                continue
            if view.averaging not in reviewed:
                # A copy, since on a CPU a view would share memory that the next step overwrites.
                weights = jax.tree.map(np.array, self.devices.fetch(on_device[view.averaging]))
                self._check_finite(weights)
                reviewed[view.averaging] = weights, task.predict_dev and task.predict_dev(weights)
            (weights, outputs), is_last = reviewed[view.averaging], self._is_last(view)
            if task.predict_dev and view.judge:
                # The leader's, so that no rounding can make one host stop early alone.
                evaluation = Evaluation(*self.hosts.exchange(view.judge(outputs))[0])
                warming_up = self.steps <= max(self.numbers.warmup_steps, view.grace)
                history.record(self.steps, evaluation, view.keeps, warming_up)
                self.journal.evaluation(index, self.steps, evaluation.scores)
            elif is_last:
                history.best = [(self.steps, [])]
            self.kept[index] = {
                step: self.kept[index].get(step, weights) for step in history.kept_steps
            }
            history.steps, history.speed = self.steps, self.runner.work.speed()
            history.finished = is_last or 0 < view.patience <= history.evaluations_since_best
            if history.finished and not is_last:
                best = history.kept_steps[0]
                self.journal.note(f"Stopped early: no better score since step {best}.")

    def _save(self) -> None:
        if self.steps == self.saved_step:
            return
        started, runner = time.monotonic(), self.runner
        state, averages = self.devices.fetch((runner.state, runner.averages))
        self._check_finite(state.weights)
        leaves = jax.tree.leaves_with_path((state, averages, self.kept))
        facts = {
            "steps": self.steps,
            "histories": list(map(dataclasses.asdict, self.histories)),
            "work": dataclasses.asdict(runner.work),
        }

        def write() -> None:
            self._secure_journal()
            saved = Saved({_name(path): array for path, array in leaves}, facts)
            self.checkpoints.save_latest(self.steps, saved, spared_step=self.saved_step)

        self.hosts.on_leader(write)
        self.saved_step = self.steps
        self.pacer.saved(started)

    def _secure_journal(self) -> None:
        self.claim.check()
        self.journal.secure()


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
