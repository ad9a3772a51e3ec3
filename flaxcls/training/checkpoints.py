"""Orbax checkpoints: the latest states of a fit in progress, and the weights of a finished one.

They hold whole arrays, and one host writes them. So any number of devices can resume one, and no
host waits on another's disk.
"""

import contextlib
import errno
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp

from flaxcls.errors import UserError
from flaxcls.files import content_hash, creating_folder, read_json, remove_folder, sweep, write_json
from flaxcls.models.weights import Weights
from flaxcls.paths import children, in_bucket, local_copy
from flaxcls.progress import log

_RECEIPT = "receipt.json"  # written last: a hash of every other file
_ARRAYS, _FACTS = "arrays", "facts.json"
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
        self.final_receipt = self._final / _RECEIPT

    def save_latest(self, step: int, saved: Saved, spared_step: int) -> None:
        """Keeps one earlier checkpoint, in case this one is damaged later."""
        self.drop_latest(spared_step)
        _save(self._latest / str(step), saved)

    def steps(self) -> list[int]:
        """Those that have a whole checkpoint, the newest first."""
        whole = (path.name for path in children(self._latest) if (path / _RECEIPT).exists())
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
                remove_folder(path, _RECEIPT)
        if spared_step is None:
            remove_folder(self._latest, _RECEIPT)

    @property
    def has_final(self) -> bool:
        return self.final_receipt.exists()

    def save_final(self, weights: Weights, facts: dict[str, Any]) -> None:
        _save(self._final, Saved(weights, facts))

    def load_final(self) -> Saved:
        return _load(self._final)

    def drop_all(self) -> None:
        remove_folder(self._final, _RECEIPT)
        remove_folder(self.folder, _RECEIPT)


def _save(path: Path, saved: Saved) -> None:
    with creating_folder(path, _RECEIPT) as partial:
        partial.mkdir()
        # Orbax's threads would print pages of tracebacks.
        if shutil.disk_usage(partial).free < sum(array.nbytes for array in saved.arrays.values()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with _orbax() as checkpointer:
            checkpointer.save(partial.absolute() / _ARRAYS, saved.arrays)
            checkpointer.metadata(partial.absolute() / _ARRAYS)  # raises if an array was left out
        write_json(partial / _FACTS, saved.facts)
        files = (file for file in partial.rglob("*") if file.is_file())
        hashes = {file.relative_to(partial).as_posix(): content_hash(file) for file in files}
        write_json(partial / _RECEIPT, hashes)


def _load(path: Path) -> Saved:
    with local_copy(path) as local:
        for name, hashed in read_json(local / _RECEIPT).items():
            if not (local / name).is_file() or content_hash(local / name) != hashed:
                raise UserError(f"The checkpoint {path} is damaged: {name} is not as it was saved.")
        with _orbax() as checkpointer:
            return Saved(
                checkpointer.restore(local.absolute() / _ARRAYS), read_json(local / _FACTS)
            )


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """A checkpointer for this process alone. Orbax's `v1` always waits for every host."""
    alone = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    with _ORBAX_IN_USE, contextlib.ExitStack() as stack:
        if jax.process_index():  # whatever its options, Orbax writes NumPy arrays on process 0 only
            stack.enter_context(mock.patch.object(jax, "process_index", return_value=0))
        # Floats hardly compress, and nothing changes an array while this thread waits to save it.
        handlers = ocp.type_handlers
        registry = handlers.create_type_handler_registry(
            (np.ndarray, handlers.NumpyHandler(deepcopy_host_arrays=False)),
            (jax.Array, handlers.ArrayHandler()),  # unused, but Orbax warns without it
        )
        handler = ocp.PyTreeCheckpointHandler(
            use_compression=False,
            multiprocessing_options=alone,
            type_handler_registry=registry,
        )
        yield stack.enter_context(ocp.Checkpointer(handler, multiprocessing_options=alone))
