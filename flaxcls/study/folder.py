"""The files of a study. docs/studies.md describes each."""

import os
import re
from pathlib import Path

import xxhash

from flaxcls.errors import UserError
from flaxcls.files import read_json, require_unused, write_json
from flaxcls.models.weights import Weights
from flaxcls.stages.preparation import Job
from flaxcls.stages.run_folder import STUDY_MARKER, RunFolder
from flaxcls.stages.store import Store

FORMAT_VERSION = 1
_VERSION_FIELD = "flaxcls_study_format"


class StudyFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.results = self.path / "results.json"
        self.store = Store(self.path / "store")
        self._marker = self.path / STUDY_MARKER

    def check_is_ours(self) -> None:
        marker = read_json(self._marker) if self._marker.exists() else None
        if not isinstance(marker, dict) or _VERSION_FIELD not in marker:
            require_unused(self.path, "study")
        elif marker[_VERSION_FIELD] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer flaxcls. Upgrade to open it.")

    def claim(self) -> None:
        write_json(self._marker, {_VERSION_FIELD: FORMAT_VERSION})

    def home(self, data: str, data_sets: int) -> Path:
        """Where one data set's winner, recipe and predictions go."""
        return self.path if data_sets == 1 else self.path / "data" / folder_name(data)

    def board(self, data: str, arm: str, job: Job) -> Path:
        # The key keeps apart the curves of an arm whose data or settings have changed.
        run = f"seed-{job.config.seed}-{self.store.key(job)[:6]}"
        return self.path / "tensorboard" / folder_name(data) / folder_name(arm) / run

    def has_weights(self, job: Job) -> bool:
        return self.store.weights(job).has_final or self._run_of(job) is not None

    def load_weights(self, job: Job) -> Weights:
        run = self._run_of(job)
        return (run.checkpoints if run else self.store.weights(job)).load_final()

    def _run_of(self, job: Job) -> RunFolder | None:
        for home in (self.path, *self.path.glob("data/*")):
            for run in map(RunFolder, (home / "winner", *home.glob("runs/*/*"))):
                if run.metrics.exists() and run.read_manifest()["model_key"] == self.store.key(job):
                    return run
        return None


def folder_name(name: str) -> str:
    """Safe on any file system, and different whenever `name` is."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.=-]{0,79}", name):
        return name
    readable = re.sub(r"[^\w.=]+", "_", name).strip("._")[:60]
    return f"{readable}-{xxhash.xxh32_hexdigest(name.encode())[:6]}"
