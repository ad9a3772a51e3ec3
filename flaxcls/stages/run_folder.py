"""The files of a run. docs/runs.md describes each."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from flaxcls.config.options import OUT_OF_FOLD, TOKEN_KEYS
from flaxcls.errors import UserError
from flaxcls.files import (
    copy,
    read_json,
    require_unused,
    sweep,
    write_array,
    write_json,
)
from flaxcls.paths import children, remove, user_path
from flaxcls.stages.keys import deciding_settings, fit_key, model_key
from flaxcls.training.checkpoints import Checkpoints, require_storable

if TYPE_CHECKING:  # predicting does without all that a job imports
    from flaxcls.stages.jobs import Job

FORMAT_VERSION = 1

STUDY_MARKER, SEARCH_MARKER = "study.json", "search.json"
WINNER = "winner"  # their run


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = user_path(path)
        self.manifest = self.path / "run.json"
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.json"  # written last: the run is finished if it exists
        self.results = self.path / "results.json"
        self.tensorboard = self.path / "tensorboard"
        self.step_log = self.path / "steps.jsonl"
        self.tokenizer = self.path / "tokenizer"
        self.predictions = self.path / "predictions"
        self.held_out = self.path / "held_out"
        self.members = self.path / "members"
        self.train_hashes = self.path / "train_hashes.npy"
        self.texts_read = self.path / "unlabelled_hashes.npy"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.stages = self.checkpoints.folder / "stages"

    def read_manifest(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            raise UserError(f"{self.path} is not a flaxcls run: it has no {self.manifest.name}.")
        manifest = read_json(self.manifest)
        version = manifest.get("flaxcls_run_format") if isinstance(manifest, dict) else None
        if version is None:
            raise UserError(f"{self.path} is not a flaxcls run: its run.json is another tool's.")
        if version > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer flaxcls. Upgrade to open it.")
        return manifest

    def check_is_whole(self) -> None:
        if not self.metrics.exists():
            raise UserError(f"{self.path} has not finished training. Repeat its command to resume.")
        parts = [self.config, self.train_hashes]
        if "shares" not in self.read_manifest():  # an ensemble's members have their own
            parts += [self.checkpoints.final_receipt, self.tokenizer / "tokenizer.json"]
        if missing := [part for part in parts if not part.exists()]:
            raise UserError(f"The run lacks {missing[0]}. Copy its whole folder, or train anew.")

    def check_is_ours(self) -> None:
        require_storable(self.path)
        if self.manifest.exists():
            self.read_manifest()
        else:
            require_unused(self.path, "run")

    def check_free_for(self, job: Job) -> None:
        """Refuses a run of any other job, unless that has saved nothing."""
        checkpoints = self.checkpoints
        if not (
            self.metrics.exists()
            or checkpoints.has_final
            or checkpoints.steps()
            or children(self.stages)
        ):
            return
        self._refuse_another(_identity(job))

    def is_finished_as(self, identity: dict[str, Any]) -> bool:
        """For an ensemble. Refuses any other run, finished or not."""
        if self.manifest.exists():
            self._refuse_another(identity)
        return self.metrics.exists()

    def _refuse_another(self, now: dict[str, Any]) -> None:
        before = self.read_manifest()["identity"]
        differing = [key for key, old in before.items() if old != now.get(key, old)]
        changes = [
            f"the {key} differs"
            if key in ("data", "model", "fit", "loss.custom", "distill.teacher")
            else f"{key} was {before[key]}, not {now[key]}"
            for key in [key for key in differing if key != "fit"] or differing  # those say how
        ]
        if changes:
            raise UserError(
                f"{self.path} holds another run: {'; '.join(changes)}. "
                "Name a new work folder, or delete that one."
            )

    def holds(self, job: Job) -> bool:
        """Whether this is that job's finished run."""
        if not self.metrics.exists():
            return False
        manifest = self.read_manifest()
        return (
            manifest["identity"] == _identity(job)
            and manifest["model_key"] == model_key(job)
            and json.dumps(manifest["columns"]) == json.dumps(_columns(job))
            and read_json(self.config) == job.config.to_dict()
        )

    def copy_model_to(self, destination: Path) -> None:
        """All that predicting needs."""
        parts = (self.manifest, self.config, self.train_hashes, self.tokenizer, self.members)
        for part in (*parts, self.checkpoints.folder, self.metrics):
            copy(part, destination / part.name)

    def clear(self) -> None:
        """Makes room for another run. What a user has put beside the run's files stays."""
        self.check_is_ours()
        self.metrics.unlink(missing_ok=True)
        if self.manifest.exists():
            for split in (*self.read_manifest()["data"]["splits"], OUT_OF_FOLD):
                (self.predictions / f"{split}.csv").unlink(missing_ok=True)
        remove(self.held_out)
        self.checkpoints.drop_all()

    def start(self, job: Job) -> None:
        """Writes what is known before training. The manifest comes first: it claims the folder."""
        manifest = {
            "flaxcls_run_format": FORMAT_VERSION,
            "identity": _identity(job),
            "model_key": model_key(job),
            "outputs": list(map(dataclasses.asdict, job.corpus.outputs)),
            "columns": _columns(job),
            "token_settings": dataclasses.asdict(job.tokenizer.settings),
            "base_model": job.backbone.public_name,
            "model_config": job.backbone.config,
            "data": job.summary,
        }
        write_json(self.manifest, manifest)
        write_json(self.config, job.config.to_dict())
        sweep(self.path)
        remove(self.tokenizer)
        job.backbone.save_tokenizer(self.tokenizer, job.tokenizer)
        write_array(self.texts_read, job.texts_read)
        write_array(self.train_hashes, np.unique(np.concatenate(list(_train_hashes(job)))))


def find_run(path: str | os.PathLike[str]) -> RunFolder:
    """The run at `path` or, if a study or a search is there, its winner."""
    folder = RunFolder(path)
    if (folder.path / SEARCH_MARKER).exists():
        winner = RunFolder(folder.path / WINNER)
        if not winner.metrics.exists():
            raise UserError(
                f"The search {folder.path} has not finished. Repeat its command to resume."
            )
        return winner
    if not (folder.path / STUDY_MARKER).exists():
        return folder
    if not folder.results.exists():
        raise UserError(f"The study {folder.path} has not finished. Repeat its command to resume.")
    listed = read_json(folder.results)["data"]
    winners = [folder.path / data["winner"]["run"] for data in listed.values() if data["winner"]]
    if len(winners) != 1:
        problem = f"Name one of {', '.join(map(str, winners))}" if winners else "See its report"
        raise UserError(f"The study {folder.path} has {len(winners)} winners. {problem}.")
    return RunFolder(winners[0])


def _columns(job: Job) -> dict[str, Any]:
    """For each task. A lone one has no name."""
    tasks = job.corpus.tasks or {"": job.corpus}
    return {name: dataclasses.asdict(corpus.columns) for name, corpus in tasks.items()}


def _train_hashes(job: Job) -> Iterator[np.ndarray]:
    for corpus in job.corpus.tasks.values() or [job.corpus]:
        for name in corpus.splits.keys() & {"train", job.config.train.refit and "dev"}:
            yield corpus.splits[name].hashes
    yield from job.supplies.labelled_hashes
    if job.teacher:
        yield job.teacher.hashes
    for parent in job.parents:
        yield from _train_hashes(parent.job)


def _identity(job: Job) -> dict[str, Any]:
    """All that decides a run's result. Fingerprints stand for paths and for how files are read."""
    return {
        "data": job.corpus.fingerprint,
        "model": job.backbone.fingerprint,
        **{key: job.config[key] for key in TOKEN_KEYS},
        **deciding_settings(job),
        "fit": fit_key(job),
    }
