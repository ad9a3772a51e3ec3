"""Orbax checkpoints: the latest state of a fit in progress, and the weights of a finished one."""

import os
import shutil
from pathlib import Path
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from flaxcls.errors import UserError
from flaxcls.models.weights import Weights


def require_storable(folder: Path) -> None:
    """Orbax takes `[` for a pattern and silently saves nothing usable; it takes `\\` for `/`."""
    for character in sorted({"[", "\\"} - {os.sep}):
        if character in str(folder.absolute()):
            raise UserError(
                f"Checkpoints cannot be stored under a path that holds {character}, as "
                f"{folder.absolute()} does. Name another work folder."
            )


class Checkpoints:
    """Orbax commits by renaming, so a checkpoint is whole or absent however the process ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._latest = folder.absolute() / "latest"
        self._final = folder.absolute() / "final"

    def save_latest(self, step: int, arrays: Any, facts: dict[str, Any]) -> None:
        with self._open() as checkpointer:
            checkpointer.save(step, arrays, force=True, custom_metadata=facts)

    def latest_facts(self) -> dict[str, Any] | None:
        if not self._latest.exists():
            return None
        with self._open() as checkpointer:
            return checkpointer.metadata().custom_metadata if checkpointer.latest else None

    def load_latest(self, like: Any) -> Any:
        """The arrays, placed as those of `like` are, whatever devices saved them."""
        with self._open() as checkpointer:
            return checkpointer.load(abstract_state=like)

    def save_final(self, weights: Weights, facts: dict[str, Any]) -> None:
        ocp.save(self._final, jax.device_get(weights), custom_metadata=facts)

    def drop_latest(self) -> None:
        shutil.rmtree(self._latest, ignore_errors=True)

    @property
    def has_final(self) -> bool:
        return self._final.exists()

    def final_facts(self) -> dict[str, Any] | None:
        return ocp.metadata(self._final).custom_metadata if self.has_final else None

    def load_final(self) -> Weights:
        try:
            return ocp.load(self._final)
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0][:200]
            raise UserError(f"The weights in {self._final} cannot be read: {reason}") from error

    def _open(self) -> Any:
        return ocp.training.Checkpointer(
            self._latest,
            preservation_policy=ocp.training.preservation_policies.LatestN(1),
            cleanup_tmp_directories=True,
        )
