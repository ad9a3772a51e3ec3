"""The processes that run one command together. The first, the leader, does all the writing.

They agree through the coordinator's key-value store and not through the devices, so a host can
wait for hours, and can tell the others why it has failed. Every host must make the same calls in
the same order.
"""

import contextlib
import functools
import itertools
import json
import math
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax._src.distributed import global_state  # JAX has no public handle on the store

from flaxcls import interruption
from flaxcls.claims import Claim, claiming
from flaxcls.config.values import parse_place
from flaxcls.errors import HostLostError, Interrupted, UserError
from flaxcls.progress import log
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
    # JAX would listen on every interface, which hosts on one machine have no need of.
    on_loopback = coordinator and coordinator.startswith(("127.", "localhost:", "[::1]:"))
    log.info("Waiting for the other hosts.")
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if on_loopback else None,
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
    platform = jax.default_backend()
    # GPU hosts tune a program together, and would wait for one that found it in its own cache.
    if platform != "gpu" or Hosts.everyone().count == 1:
        compilation.keep_programs_on_disk()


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
        notes = self.gather({"value": value})
        if failure := _failure_among(notes):
            raise failure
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

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """For a long stretch of separate work. If one host fails, the others save and stop."""
        if self.count == 1:
            yield
            return
        alarm, over = f"flaxcls/alarm/{next(_rounds)}", threading.Event()

        def listen() -> None:
            while not over.wait(_POLL_MILLISECONDS / 1000):
                if _store().key_value_dir_get(alarm):
                    interruption.request()

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            yield
        except BaseException as error:
            _store().key_value_set(f"{alarm}/{self.index}", "")
            if getattr(error, "signal_number", None) != interruption.REQUEST:
                self.gather(_describe(error))
                _known_to_all(error)
                raise
        finally:
            over.set()
            listener.join()
        self.exchange(None)

    def gather(self, note: dict[str, Any], seconds: float = math.inf) -> list[dict[str, Any]]:
        """Every host's note. Raises `TimeoutError` if one does not come."""
        number, deadline = next(_rounds), time.monotonic() + seconds
        _store().key_value_set(f"flaxcls/{number}/{self.index}", json.dumps(note))
        notes = [_read(f"flaxcls/{number}/{index}", deadline) for index in range(self.count)]
        # Every host has written again, so it has read the round before.
        _store().key_value_delete(f"flaxcls/{number - 1}/{self.index}")
        return notes


@contextlib.contextmanager
def together() -> Iterator[None]:
    """The hosts leave this block, or decorated function, together. All fail if one does.

    An error with `strands_hosts` set has not reached them all, since some wait on a device.
    """
    hosts = Hosts.everyone()
    if hosts.count > 1:
        start_jax()  # it waits for every host, even one that will have no use for its devices
    try:
        yield
        hosts.exchange(None)
    except BaseException as error:
        if hosts.count == 1 or "known_to_all_hosts" in vars(error):
            raise
        if _is_cut_off(error):
            lost = HostLostError(f"Another host has gone: {str(error).splitlines()[0][:200]}")
            vars(lost)["strands_hosts"] = True
            raise _known_to_all(lost) from error
        try:
            hosts.gather(_describe(error), _PATIENCE_SECONDS)
        except TimeoutError:
            vars(error)["strands_hosts"] = True
        _known_to_all(error)
        raise


def _store() -> Any:
    return global_state.client


def _read(key: str, deadline: float) -> dict[str, Any]:
    while time.monotonic() < deadline:
        try:
            return json.loads(_store().blocking_key_value_get(key, _POLL_MILLISECONDS))
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
    raise TimeoutError


def _describe(error: BaseException) -> dict[str, Any]:
    if isinstance(error, KeyboardInterrupt):
        return {"signal": getattr(error, "signal_number", signal.SIGINT)}
    return {"mistake" if isinstance(error, UserError) else "fault": str(error) or repr(error)}


def _failure_among(notes: list[dict[str, Any]]) -> BaseException | None:
    for index, note in enumerate(notes):
        if "signal" in note:
            return _known_to_all(Interrupted(note["signal"]))
        if "value" not in note:
            kind = UserError if "mistake" in note else HostLostError
            return _known_to_all(kind(f"On host {index}: {note.get('mistake') or note['fault']}"))
    return None


def _known_to_all(error: BaseException) -> BaseException:
    vars(error)["known_to_all_hosts"] = True
    return error


def _is_cut_off(error: BaseException) -> bool:
    from_a_device = isinstance(error, jax.errors.JaxRuntimeError) or type(error) is ValueError
    return from_a_device and any(sign in str(error) for sign in ("Gloo", "NCCL", "UNAVAILABLE"))
