"""The training loop: stretches of steps, with evaluations and checkpoints between them."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from flaxcls.data.batches import Batch
from flaxcls.errors import DivergedError
from flaxcls.models.weights import Weights
from flaxcls.progress import log
from flaxcls.training.averaging import Average
from flaxcls.training.checkpoints import Checkpoints
from flaxcls.training.journal import Journal
from flaxcls.training.optimizer import Optimizer
from flaxcls.training.runner import StepRunner, Work
from flaxcls.training.sharding import Devices
from flaxcls.training.step import Constants, Objective, initial_state
from flaxcls.training.views import History, View

# Without train.checkpoint_every: save at an evaluation if that keeps saving to a twentieth of the
# time, and at any step once this much work is at risk.
_WORK_PER_SAVE = 20
_SECONDS_AT_RISK = 600


@dataclass(frozen=True)
class Task:
    """Everything that one fit needs. The loop knows nothing of what is being learnt."""

    objective: Objective
    optimizer: Optimizer
    constants: Constants
    weights: Weights
    batches: Callable[[int], Iterator[Batch]]  # from the given step to the last
    predict_dev: Callable[[Weights], Any] | None  # what the views judge
    views: Sequence[View]
    eval_every: int
    checkpoint_every: int | None = None
    seconds_worth_saving: float = 0

    def start(self, devices: Devices) -> StepRunner:
        constants = devices.replicate(self.constants)
        weights = devices.replicate(self.weights)
        state = initial_state(self.optimizer, constants.optimizer_numbers, weights)
        averages = [
            devices.replicate(jax.tree.map(np.array, Average(np.float32(decay), self.weights)))
            for decay in self.decays
        ]
        return StepRunner(
            self.objective, self.optimizer, constants, state, averages, devices, Work()
        )

    @property
    def decays(self) -> list[float]:
        return sorted({view.ema for view in self.views if view.ema})


@dataclass(frozen=True)
class Fit:
    weights: Weights  # the best on dev or, with no dev set, the last
    history: History


def fit(
    task: Task, devices: Devices, checkpoints: Checkpoints, journal: Journal
) -> list[Fit | DivergedError]:
    """Trains, from the latest checkpoint if there is one, until every view has its model."""
    loop, failure = _Loop(task, devices, checkpoints, journal), DivergedError()
    try:
        with devices.training():
            loop.run()
    except DivergedError as error:
        failure = DivergedError(str(error), loop.saved_step)
    return [
        Fit(weights, history) if history.finished else failure
        for weights, history in zip(loop.kept, loop.histories, strict=True)
    ]


class _Loop:
    def __init__(
        self, task: Task, devices: Devices, checkpoints: Checkpoints, journal: Journal
    ) -> None:
        self.task, self.checkpoints, self.journal = task, checkpoints, journal
        self.numbers = task.constants.optimizer_numbers
        self.runner = runner = task.start(devices)
        self.steps = 0
        self.histories = [History() for _ in task.views]
        self.kept: list[Weights] = [{} for _ in task.views]
        if facts := checkpoints.latest_facts():
            self.steps, runner.work = facts["steps"], Work(**facts["work"])
            self.histories = [History(**history) for history in facts["histories"]]
            kept = [task.weights if history.best_step else {} for history in self.histories]
            like = (runner.state, runner.averages, kept)
            runner.state, runner.averages, self.kept = checkpoints.load_latest(like)
            log.info(f"Resuming from step {self.steps:,}.")
        self.saved_step = self.steps
        self.saved_at, self.save_seconds = time.monotonic(), 0.0

    def run(self) -> None:
        batches, work = self.task.batches(self.steps), self.runner.work
        with self.journal.open(self.steps, int(self.numbers.total_steps)):
            while self._open_views():
                for record in self.runner.run(self._until_pause(batches)):
                    self.journal.step(record, work.examples / work.seconds)
                raw = self._finite(self.runner.state.weights)
                if self._evaluation_due():
                    self._review(raw)
                if self._open_views() and self._save_due():
                    self._save()

    def _until_pause(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.steps += 1
            yield batch
            if self._evaluation_due() or self._save_due():
                return

    def _open_views(self) -> list[int]:
        return [index for index, history in enumerate(self.histories) if not history.finished]

    def _evaluation_due(self) -> bool:
        return self.steps % self.task.eval_every == 0 or self.steps == self.numbers.total_steps

    def _save_due(self) -> bool:
        if self.task.checkpoint_every:
            return self.steps % self.task.checkpoint_every == 0
        at_risk = time.monotonic() - self.saved_at
        cheap = at_risk > max(_WORK_PER_SAVE * self.save_seconds, self.task.seconds_worth_saving)
        return cheap and (self._evaluation_due() or at_risk > _SECONDS_AT_RISK)

    def _finite(self, weights: Weights) -> Weights:
        # A copy, since on a CPU a view would share memory that the next step overwrites.
        weights = jax.tree.map(np.array, weights)
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise DivergedError(f"Training diverged: step {self.steps} overflowed weights.")
        return weights

    def _review(self, raw: Weights) -> None:
        """Lets each view judge its weights. Views of the same weights share one prediction."""
        task, is_last = self.task, bool(self.steps == self.numbers.total_steps)
        averages = dict(zip(task.decays, self.runner.averages, strict=True))
        reviewed: dict[float, tuple[Weights, Any]] = {}
        for index in self._open_views():
            view, history = task.views[index], self.histories[index]
            if view.ema not in reviewed:
                weights = self._finite(averages[view.ema].weights) if view.ema else raw
                reviewed[view.ema] = weights, task.predict_dev and task.predict_dev(weights)
            weights, outputs = reviewed[view.ema]
            if task.predict_dev:
                evaluation = view.judge(outputs)
                history.record(self.steps, evaluation, self.steps <= self.numbers.warmup_steps)
                self.journal.evaluation(index, self.steps, evaluation.scores)
            elif is_last:
                history.best_step = self.steps
            if history.best_step == self.steps:
                self.kept[index] = weights
            history.steps, history.speed = self.steps, self.runner.work.speed()
            history.finished = is_last or 0 < view.patience <= history.evaluations_since_best
            if history.finished and not is_last:
                self.journal.note(f"Stopped early: no better score since step {history.best_step}.")

    def _save(self) -> None:
        started, runner = time.monotonic(), self.runner
        facts = {
            "steps": self.steps,
            "histories": list(map(dataclasses.asdict, self.histories)),
            "work": dataclasses.asdict(runner.work),
        }
        self.checkpoints.save_latest(self.steps, (runner.state, runner.averages, self.kept), facts)
        self.saved_step, self.saved_at = self.steps, time.monotonic()
        self.save_seconds = self.saved_at - started
