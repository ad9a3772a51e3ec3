"""Feeds batches to the compiled step, keeping the device busy and an account of its speed."""

import collections
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jax

from flaxcls.data.batches import Batch
from flaxcls.errors import DivergedError
from flaxcls.objectives.objective import Objective
from flaxcls.training import cpu
from flaxcls.training.averaging import Average, update_averages
from flaxcls.training.devices import Devices
from flaxcls.training.optimizer import Optimizer
from flaxcls.training.step import Constants, StepMetrics, TrainState, train_step

# A step's loss is read this many steps later, so that reading it never leaves the device idle.
_STEPS_IN_FLIGHT = 2


@dataclass
class Work:
    """What the steps so far have processed, and how long they and their compilation took."""

    examples: int = 0
    tokens: int = 0
    padded_tokens: int = 0
    seconds: float = 0.0
    compilations: int = 0
    compile_seconds: float = 0.0

    def speed(self) -> dict[str, float]:
        return {
            "train_examples_per_second": self.examples / self.seconds,
            "train_tokens_per_second": self.tokens / self.seconds,
            "token_fill": self.tokens / self.padded_tokens,
            "train_seconds": self.seconds,
            "compile_seconds": self.compile_seconds,
            "compilations": self.compilations,
        }


class StepRunner:
    """Owns the state and the averages, since each step donates the ones before."""

    def __init__(
        self,
        objective_at: Callable[[int], Objective],
        optimizer: Optimizer,
        constants: Constants,
        state: TrainState,
        averages: list[Average],
        devices: Devices,
        work: Work,
    ) -> None:
        self.state = state
        self.averages = averages
        self.work = work
        self._statics = (optimizer, devices.layout)
        self._objective_at = objective_at
        self._constants = constants
        self._devices = devices
        self._programs: dict[Any, jax.stages.Compiled] = {}
        if averages:
            update = devices.jit(update_averages, static_argnums=0, donate_argnames="averages")
            lowered = update.lower(devices.layout, averages, state.weights, state.step)
            self._update_averages = lowered.compile()

    def run(self, batches: Iterable[Batch]) -> Iterator[dict[str, Any]]:
        """Takes a step on each batch, and yields each step's line of the log."""
        in_flight: collections.deque[StepMetrics] = collections.deque()
        self._reported = int(self.state.step)
        self._clock = time.perf_counter()
        for step, batch in enumerate(batches, self._reported):
            batch = self._devices.split(batch)
            self.work.padded_tokens += batch.inputs.segment_ids.size
            program = self._program(self._objective_at(step), batch)
            self.state, metrics = program(self._constants, self.state, batch)
            if self.averages:
                weights, steps = self.state.weights, self.state.step
                self.averages = self._update_averages(self.averages, weights, steps)
            in_flight.append(metrics)
            if len(in_flight) > _STEPS_IN_FLIGHT:
                yield self._report(in_flight.popleft())
        yield from map(self._report, in_flight)

    def _program(self, objective: Objective, batch: Batch) -> jax.stages.Compiled:
        shapes = tuple(array.shape for array in jax.tree.leaves(batch))
        if (objective, shapes) not in self._programs:
            jax.block_until_ready(self.state)
            self.work.seconds += self._lap()
            step = self._devices.jit(train_step, static_argnums=(0, 1, 2), donate_argnames="state")
            lowered = step.lower(objective, *self._statics, self._constants, self.state, batch)
            self._programs[objective, shapes] = lowered.compile()
            cpu.return_freed_memory()  # the compiler's, before the step asks for its own
            self.work.compilations += 1
            self.work.compile_seconds += self._lap()
        return self._programs[objective, shapes]

    def _report(self, metrics: StepMetrics) -> dict[str, Any]:
        values = {name: value.item() for name, value in jax.device_get(metrics)._asdict().items()}
        self._reported += 1
        self.work.examples += values.pop("examples")
        self.work.tokens += values.pop("tokens")
        self.work.seconds += self._lap()
        if not all(map(math.isfinite, values.values())):
            raise DivergedError(
                f"Training diverged at step {self._reported}: the loss is {values['loss']:.4g} "
                f"and the gradient norm {values['gradient_norm']:.4g}."
            )
        return {"step": self._reported, **values}

    def _lap(self) -> float:
        previous, self._clock = self._clock, time.perf_counter()
        return self._clock - previous
