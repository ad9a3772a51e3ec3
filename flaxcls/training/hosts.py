"""The processes that run one command together. The first, the leader, does all the writing.

They agree through the coordinator's key-value store and not through the devices, so a host can
wait for hours, and can tell the others why it has failed. Every host must make the same calls in
the same order.
"""

import contextlib
import functools
import itertools
import json
import re
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax._src.distributed import global_state  # JAX has no public handle on the store

from flaxcls.claims import Claim, claiming
from flaxcls.config.values import parse_place
from flaxcls.errors import HostLostError, Interrupted, UserError
from flaxcls.training import compilation, cpu

Value = TypeVar("Value")

_PATIENCE_SECONDS = 30  # for a host that has fallen silent, or that does not follow one that exits
_POLL_MILLISECONDS = 500  # Python handles signals only between polls
_rounds = itertools.count()


def join(coordinator: str | None = None, process: str | None = None) -> "Hosts":
    """Connects this process, `I/N`, to the others. Without arguments, JAX finds them."""
    index, count = parse_place(process, "--process") if process else (None, None)
    if coordinator and not re.fullmatch(r"\S+:\d{1,5}", coordinator):
        raise UserError(f"--coordinator must be HOST:PORT, not {coordinator!r}.")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,
            heartbeat_timeout_seconds=_PATIENCE_SECONDS,
            shutdown_timeout_seconds=_PATIENCE_SECONDS,
        )
    except ValueError as error:
        raise UserError(
            f"JAX finds no TPU slice, Slurm job or MPI job to join ({error}). Name the hosts with "
            "--coordinator=HOST:PORT and --process=I/N."
        ) from error
    return Hosts.everyone()


@functools.cache
def start_jax() -> None:
    cpu.run_on_calling_thread()
    compilation.keep_programs_on_disk()
    jax.devices()


@dataclass(frozen=True)
class Hosts:
    """`Hosts()` is this process alone."""

    count: int = 1
    index: int = 0

    @classmethod
    def everyone(cls) -> "Hosts":
        return cls(global_state.num_processes, global_state.process_id)

    @property
    def leads(self) -> bool:
        return self.index == 0

    def exchange(self, value: Value) -> list[Value]:
        """Every host's value, by way of JSON. Raises if one has failed instead."""
        if self.count == 1:
            return [value]
        number = self.post({"value": value})
        notes = [_read(f"flaxcls/{number}/{index}") for index in range(self.count)]
        if number:  # every host has posted again, so it has read the round before
            _store().key_value_delete(f"flaxcls/{number - 1}/{self.index}")
        for index, note in enumerate(notes):
            if "value" not in note:
                raise _relayed(index, note)
        return [note["value"] for note in notes]

    def on_leader(self, action: Callable[[], Value]) -> Value:
        """The leader's result, once it has one. The others do not act."""
        return self.exchange(action() if self.leads else None)[0]  # type: ignore[return-value]

    def require_same(self, value: Any, what: str) -> None:
        values = self.exchange(value)
        if others := [index for index, other in enumerate(values) if other != values[0]]:
            raise UserError(f"Hosts 0 and {others[0]} differ in {what}. All must have the same.")

    @contextlib.contextmanager
    def claiming(self, folder: Path, part: str = "") -> Iterator[Claim]:
        """The leader's claim, which also shows whether the others see the same folder."""
        with contextlib.ExitStack() as stack:
            token = self.on_leader(lambda: stack.enter_context(claiming(folder, part)).token)
            claim = Claim(folder, part, token)
            if not all(self.exchange(self.leads or claim.is_held())):
                raise UserError(
                    f"The hosts do not share {folder}. Name a work folder in a gs:// bucket, or on "
                    "a file system that all of them mount."
                )
            yield claim

    def post(self, note: dict[str, Any]) -> int:
        number = next(_rounds)
        _store().key_value_set(f"flaxcls/{number}/{self.index}", json.dumps(note))
        return number


@contextlib.contextmanager
def together() -> Iterator[None]:
    """The hosts leave this block, or decorated function, together. All fail if one does."""
    hosts = Hosts.everyone()
    if hosts.count > 1:
        start_jax()  # it waits for every host, even one that will have no use for its devices
    try:
        yield
        hosts.exchange(None)
    except BaseException as error:
        if hosts.count == 1 or "known_to_all_hosts" in vars(error):
            raise
        hosts.post(_describe(error))
        if isinstance(error, jax.errors.JaxRuntimeError | ValueError) and _is_cut_off(error):
            raise _known_to_all(HostLostError("Another host has gone.")) from error
        _known_to_all(error)
        raise


def _store() -> Any:
    return global_state.client


def _read(key: str) -> dict[str, Any]:
    while True:
        try:
            return json.loads(_store().blocking_key_value_get(key, _POLL_MILLISECONDS))
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


def _describe(error: BaseException) -> dict[str, Any]:
    if isinstance(error, KeyboardInterrupt):
        return {"signal": getattr(error, "signal_number", signal.SIGINT)}
    return {"mistake" if isinstance(error, UserError) else "fault": str(error) or repr(error)}


def _relayed(index: int, note: dict[str, Any]) -> BaseException:
    if "signal" in note:
        return _known_to_all(Interrupted(note["signal"]))
    kind = UserError if "mistake" in note else HostLostError
    return _known_to_all(kind(f"On host {index}: {note.get('mistake') or note['fault']}"))


def _known_to_all(error: BaseException) -> BaseException:
    vars(error)["known_to_all_hosts"] = True
    return error


def _is_cut_off(error: Exception) -> bool:
    return any(sign in str(error) for sign in ("Gloo", "NCCL", "UNAVAILABLE"))
