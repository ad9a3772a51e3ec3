"""The files of a study. docs/studies.md describes each."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from flaxcls.config.building import named_inputs, several_paths
from flaxcls.errors import UserError
from flaxcls.files import read_json, require_unused, write_json
from flaxcls.paths import children, remove, user_path
from flaxcls.stages.jobs import Job
from flaxcls.stages.model import Model
from flaxcls.stages.run_folder import STUDY_MARKER, WINNER, RunFolder
from flaxcls.stages.store import Store
from flaxcls.training.checkpoints import require_storable

FORMAT_VERSION = 1
_OUTPUTS = re.compile(r"(data/[^/]+/)?(recipe\.py|predictions|winner|runs)(/|$)")


class WorkFolder:
    """What a study's folder and a search's have in common."""

    def __init__(self, path: str | os.PathLike[str], marker: str) -> None:
        self.path = user_path(path)
        self.results = self.path / "results.json"
        self.store = Store(self.path / "store")
        self._marker = self.path / marker
        self._kind, self._version_field = self._marker.stem, f"flaxcls_{self._marker.stem}_format"

    def check_is_ours(self) -> None:
        require_storable(self.path)
        try:
            require_unused(self.path, self._kind)
            return
        except UserError:  # looked for second, since a shard may be writing it right now
            marker = read_json(self._marker) if self._marker.exists() else None
            if not isinstance(marker, dict) or self._version_field not in marker:
                raise
        if marker[self._version_field] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer flaxcls. Upgrade to open it.")

    def check_spares(self, files: Iterable[Any], jobs: Iterable[Job]) -> None:
        """Refuses any of these files, or of the jobs' inputs, that would be written over."""
        names = {name for job in jobs for name in named_inputs(job.config).values()}
        for given in (*files, *(path for name in names for path in (name, *several_paths(name)))):
            if isinstance(given, str | os.PathLike) and (path := user_path(given)).exists():
                place = os.path.relpath(str(path.resolve()), str(self.path.resolve()))
                if _OUTPUTS.match(Path(place).as_posix()):
                    raise UserError(
                        f"{given} is an output of this {self._kind}, which would replace it. "
                        "Copy it elsewhere, or name a new work folder."
                    )

    def _mark(self, content: dict[str, Any]) -> None:
        write_json(self._marker, {self._version_field: FORMAT_VERSION, **content})


class StudyFolder(WorkFolder):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, STUDY_MARKER)

    def begin(self) -> None:
        if not self._marker.exists():
            self.replace_files([])
        remove(self.results)  # no stale winner is used while this is unfinished

    def replace_files(self, written: Iterable[Path]) -> None:
        """Notes the recipes and predictions of these results, and deletes those of earlier ones."""
        names = list(map(self.place_of, written))
        earlier = read_json(self._marker)["files"] if self._marker.exists() else []
        for name in set(earlier) - set(names):
            if _OUTPUTS.match(name) and ".." not in Path(name).parts:
                remove(self.path / name)
        self._mark({"files": names})

    def place_of(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def home(self, data: str, data_sets: int) -> Path:
        """Where one data set's winner, recipe and predictions go."""
        return self.path if data_sets == 1 else self.path / "data" / folder_name(data)

    def board(self, data: str, arm: str, job: Job) -> Path:
        # The key keeps apart the curves of an arm whose data or settings have changed.
        run = f"seed-{job.config.seed}-{self.store.key(job)[:6]}"
        return self.path / "tensorboard" / folder_name(data) / folder_name(arm) / run

    def has_weights(self, job: Job) -> bool:
        return self.store.weights(job).has_final or self._run_of(job) is not None

    def load_model(self, job: Job) -> Model:
        stored = self.store.weights(job)
        run = None if stored.has_final else self._run_of(job)
        return Model.load(run.checkpoints if run else stored)

    def runs(self) -> Iterator[tuple[RunFolder, str]]:
        """Every finished run folder, with the key of its model."""
        for home in (self.path, *children(self.path / "data")):
            kept = (run for arm in children(home / "runs") for run in children(arm))
            for run in map(RunFolder, (home / WINNER, *kept)):
                if run.metrics.exists():
                    yield run, run.read_manifest()["model_key"]

    def _run_of(self, job: Job) -> RunFolder | None:
        return next((run for run, key in self.runs() if key == self.store.key(job)), None)


def folder_name(name: str) -> str:
    """Safe on any file system, and different whenever `name` is."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.=-]{0,79}", name):
        return name
    readable = re.sub(r"[^\w.=]+", "_", name).strip("._")[:60]
    return f"{readable}-{xxhash.xxh32_hexdigest(name.encode())[:6]}"
