"""Orbax checkpoints: the latest states of a fit in progress, and the weights of a finished one.

They hold whole arrays, and one host writes them. So any number of devices can resume one, and no
host waits on another's disk.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
import xxhash

from flaxcls.errors import UserError
from flaxcls.files import creating_folder, remove_folder, sweep
from flaxcls.models.weights import Weights
from flaxcls.paths import children, in_bucket, local_copy
from flaxcls.progress import log

_WRITTEN_LAST = "_CHECKPOINT_METADATA"
_ORBAX_IN_USE = threading.Lock()  # it numbers its operations in a global


class Saved(NamedTuple):
    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]


def require_storable(folder: Path) -> None:
    """Orbax takes `[` for a pattern and silently saves nothing usable; it takes `\\` for `/`."""
    path = folder if in_bucket(folder) else folder.absolute()
    for character in sorted({"[", "\\"} - {os.sep}):
        if character in str(path):
            raise UserError(
                f"Checkpoints cannot be stored under a path that holds {character}, as {path} "
                "does. Name another work folder."
            )


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._latest = folder / "latest"
        self._final = folder / "final"

    def save_latest(self, step: int, saved: Saved, spared_step: int) -> None:
        """Keeps one earlier checkpoint, in case this one is damaged later."""
        self.drop_latest(spared_step)
        _save(self._latest / str(step), saved)

    def steps(self) -> list[int]:
        """Those that have a whole checkpoint, the newest first."""
        whole = (path.name for path in children(self._latest) if (path / _WRITTEN_LAST).exists())
        return sorted(map(int, filter(str.isdecimal, whole)), reverse=True)

    def load_latest(self) -> Saved | None:
        """The newest that can be read."""
        steps = self.steps()
        for step in steps:
            try:
                return _load(self._latest / str(step))
            except UserError as error:
                if step == steps[-1]:
                    raise UserError(
                        f"{error} Restore it from a copy, or delete {self._latest} to train from "
                        "the start."
                    ) from error
                log.warning(f"{error} Using the one before.")
        return None

    def drop_latest(self, spared_step: int | None = None) -> None:
        sweep(self.folder)
        for path in children(self._latest):
            if path.name != str(spared_step):
                remove_folder(path, _WRITTEN_LAST)
        if spared_step is None:
            remove_folder(self._latest, _WRITTEN_LAST)

    @property
    def has_final(self) -> bool:
        return (self._final / _WRITTEN_LAST).exists()

    def save_final(self, weights: Weights, facts: dict[str, Any]) -> None:
        _save(self._final, Saved(weights, facts))

    def load_final(self) -> Saved:
        return _load(self._final)

    def drop_all(self) -> None:
        remove_folder(self._final, _WRITTEN_LAST)
        remove_folder(self.folder, _WRITTEN_LAST)


def _save(path: Path, saved: Saved) -> None:
    with creating_folder(path, _WRITTEN_LAST) as partial, _orbax() as checkpointer:
        metadata = saved.facts | {"checksum": _checksum(saved.arrays)}
        checkpointer.save(partial.absolute(), saved.arrays, custom_metadata=metadata)


def _load(path: Path) -> Saved:
    with local_copy(path) as local, _orbax() as checkpointer:
        try:
            arrays = checkpointer.restore(local.absolute())
            facts = dict(checkpointer.metadata(local.absolute()).custom_metadata)
            checksum = _checksum(arrays)
        except MemoryError:
            raise
        except Exception as error:  # each damaged file fails in its own way
            reason = str(error).partition("\n")[0][:200]
            raise UserError(f"The checkpoint {path} cannot be read: {reason}.") from error
    if facts.pop("checksum", None) != checksum:
        raise UserError(f"The checkpoint {path} cannot be read: it is not as it was written.")
    return Saved(arrays, facts)


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = xxhash.xxh3_128()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """A checkpointer for this process alone. Orbax's `v1` always waits for every host."""
    alone = ocp.options.MultiprocessingOptions()
    if jax.distributed.is_initialized():
        index = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(index, {index}, f"host{index}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    with _ORBAX_IN_USE, ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
        yield checkpointer
