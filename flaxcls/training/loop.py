"""The training loop: stretches of steps, with evaluations and checkpoints between them."""

import dataclasses
import itertools
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np

from flaxcls.data.batches import Batch
from flaxcls.errors import DivergedError
from flaxcls.models.weights import Weights
from flaxcls.progress import log, progress_bar
from flaxcls.training.checkpoints import Checkpoints
from flaxcls.training.optimizer import Optimizer
from flaxcls.training.runner import StepRunner, Work
from flaxcls.training.sharding import Devices
from flaxcls.training.step import Constants, Objective, initial_state

# Without train.checkpoint_every: save at an evaluation if that keeps saving to a twentieth of the
# time, and at any step once this much work is at risk.
_WORK_PER_SAVE = 20
_SECONDS_AT_RISK = 600


@dataclass(frozen=True)
class Evaluation:
    """Dev scores for the log, and their merit: the first value decides, the rest break ties."""

    scores: dict[str, float]
    merit: list[float]


@dataclass(frozen=True)
class Task:
    """Everything that one fit needs. The loop knows nothing of what is being learnt."""

    objective: Objective
    optimizer: Optimizer
    constants: Constants
    weights: Weights
    batches: Callable[[int], Iterator[Batch]]  # from the given step to the last
    evaluate: Callable[[Weights], Evaluation] | None
    eval_every: int
    patience: int = 0
    checkpoint_every: int | None = None


@dataclass
class History:
    """What the loop must remember, beside the arrays, to resume."""

    steps: int = 0
    best_step: int = 0
    best_merit: list[float] | None = None
    evaluations_since_best: int = 0
    dev_curve: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Fit:
    weights: Weights  # the best on dev or, with no dev set, the last
    history: History
    work: Work


def fit(task: Task, devices: Devices, checkpoints: Checkpoints, step_log: Path) -> Fit:
    """Trains to the end, from the latest checkpoint if there is one."""
    loop = _Loop(task, devices, checkpoints)
    try:
        with devices.training():
            return loop.run(step_log)
    except DivergedError as error:
        kept = f" The checkpoint of step {loop.saved_step} is intact." if loop.saved_step else ""
        raise DivergedError(
            f"{error}{kept} Try a lower --config.optim.learning_rate, in a new work folder."
        ) from None


class _Loop:
    def __init__(self, task: Task, devices: Devices, checkpoints: Checkpoints) -> None:
        self.task = task
        self.checkpoints = checkpoints
        self.numbers = task.constants.optimizer_numbers
        constants = devices.replicate(task.constants)
        state = initial_state(
            task.optimizer, constants.optimizer_numbers, devices.replicate(task.weights)
        )
        self.history, self.best, work = History(), {}, Work()
        if facts := checkpoints.latest_facts():
            self.history, work = History(**facts["history"]), Work(**facts["work"])
            like = (state, task.weights if self.history.best_step else {})
            state, self.best = checkpoints.load_latest(like)
            log.info(f"Resuming from step {self.history.steps:,}.")
        self.runner = StepRunner(task.objective, task.optimizer, constants, state, devices, work)
        self.saved_step = self.history.steps
        self.saved_at, self.save_seconds = time.monotonic(), 0.0

    def run(self, step_log: Path) -> Fit:
        history, work = self.history, self.runner.work
        batches = self.task.batches(history.steps)
        _keep_first_lines(step_log, history.steps)
        total = int(self.numbers.total_steps)
        with (
            step_log.open("a", buffering=1) as lines,
            progress_bar("Training", "step", total=total, initial=history.steps) as bar,
        ):
            while not self._finished():
                for record in self.runner.run(self._until_pause(batches)):
                    lines.write(json.dumps(record) + "\n")
                    speed = f"{work.examples / work.seconds:,.0f} examples/s"
                    bar.set_postfix_str(f"loss {record['loss']:.3f}, {speed}", refresh=False)
                    bar.update()
                weights = self._finite_weights()
                if self.task.evaluate and self._evaluation_due():
                    self._judge(weights, self.task.evaluate(weights))
                if self._save_due() and not self._finished():
                    self._save()
        if history.steps < total:
            log.info(f"Stopped early: no better dev score since step {history.best_step:,}.")
        return Fit(self.best or weights, history, work)

    def _until_pause(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self.history.steps += 1
            yield batch
            if self._evaluation_due() or self._save_due():
                return

    def _finished(self) -> bool:
        out_of_patience = 0 < self.task.patience <= self.history.evaluations_since_best
        return out_of_patience or self.history.steps == self.numbers.total_steps

    def _evaluation_due(self) -> bool:
        steps = self.history.steps
        return steps % self.task.eval_every == 0 or steps == self.numbers.total_steps

    def _save_due(self) -> bool:
        if self.task.checkpoint_every:
            return self.history.steps % self.task.checkpoint_every == 0
        at_risk = time.monotonic() - self.saved_at
        cheap = at_risk > _WORK_PER_SAVE * self.save_seconds
        return cheap and (self._evaluation_due() or at_risk > _SECONDS_AT_RISK)

    def _finite_weights(self) -> Weights:
        # A copy, since on a CPU a view would share memory that the next step overwrites.
        weights = jax.tree.map(np.array, self.runner.state.scored_weights)
        if not all(np.isfinite(weight).all() for weight in weights.values()):
            raise DivergedError(f"Training diverged: step {self.history.steps} overflowed weights.")
        return weights

    def _judge(self, weights: Weights, evaluation: Evaluation) -> None:
        history = self.history
        history.dev_curve.append({"step": history.steps, **evaluation.scores})
        if history.best_merit is None or evaluation.merit > history.best_merit:
            self.best, history.best_merit = weights, evaluation.merit
            history.best_step, history.evaluations_since_best = history.steps, 0
        elif history.steps > self.numbers.warmup_steps:  # a slow start is not a plateau
            history.evaluations_since_best += 1
        scores = ", ".join(f"{name} {value:.4f}" for name, value in evaluation.scores.items())
        log.info(f"Step {history.steps:,}: dev {scores}")

    def _save(self) -> None:
        started = time.monotonic()
        facts = {
            "history": dataclasses.asdict(self.history),
            "work": dataclasses.asdict(self.runner.work),
        }
        self.checkpoints.save_latest(self.history.steps, (self.runner.state, self.best), facts)
        self.saved_step, self.saved_at = self.history.steps, time.monotonic()
        self.save_seconds = self.saved_at - started


def _keep_first_lines(path: Path, count: int) -> None:
    """Drops the log of steps that came after the checkpoint, and will be taken again."""
    with path.open("a+b") as file:
        file.seek(0)
        file.truncate(sum(map(len, itertools.islice(file, count))))
