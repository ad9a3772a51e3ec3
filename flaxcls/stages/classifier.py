"""A trained run, ready to use. It needs neither the training files nor the Hub."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from flaxcls.config.building import reading_options, task_config
from flaxcls.data.columns import Columns
from flaxcls.data.corpus import read_evaluation_split
from flaxcls.data.outputs import Logits, Output, by_output
from flaxcls.data.rows import as_cell
from flaxcls.data.tables import Source
from flaxcls.errors import UserError
from flaxcls.evaluation.decisions import decisions, probabilities
from flaxcls.exporting.pytorch import write_export
from flaxcls.exporting.verification import verify
from flaxcls.files import read_array
from flaxcls.paths import user_path
from flaxcls.progress import log
from flaxcls.report.data import describe_evaluation_data
from flaxcls.stages.predictor import Predictor
from flaxcls.stages.run_folder import find_run
from flaxcls.training.hosts import Hosts, together


class Classifier:
    """The model in a run folder, with the run's `outputs`, `config` and `metrics`.

    Of several tasks, it serves the one named `task`. Exporting needs none.
    """

    def __init__(self, run: str | os.PathLike[str], task: str | None = None) -> None:
        self.folder = find_run(run)
        self._predictor = predictor = Predictor(self.folder)
        self.path, self.config, self.metrics = self.folder.path, predictor.config, predictor.metrics
        self._tasks, self._chosen = predictor.tasks, task or ""
        if task and task not in self._tasks:
            raise self._no_such_task()

    def __repr__(self) -> str:
        return f"Classifier({str(self.path)!r})"

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(output for output in self._predictor.outputs if output.task == self._task)

    @property
    def labels(self) -> tuple[str, ...]:
        """Of each output in turn."""
        return tuple(label for output in self.outputs for label in output.labels)

    @property
    def columns(self) -> Columns:
        return Columns(**self._predictor.manifest["columns"][self._task])

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[Any]:
        """Each text's label, list of labels or value; with several aspects, those by name.

        A pair model takes the second texts as `pairs`.
        """
        return decisions(self.outputs, self.logits(texts, pairs))

    def predict_proba(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None
    ) -> Float[np.ndarray, "texts columns"]:
        """Each text's probabilities, in the order of `labels`. A regression gives its value."""
        return probabilities(self.outputs, self.logits(texts, pairs))

    def logits(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> Logits:
        self.check_input(paired=pairs is not None)
        texts, pairs = _strings(texts), None if pairs is None else _strings(pairs)
        if pairs is not None and len(pairs) != len(texts):
            raise UserError(f"There are {len(texts)} texts but {len(pairs)} second texts.")
        return _of_task(self._predictor, self._task, texts, pairs)[0]

    def check_input(self, paired: bool) -> None:
        if not paired and self.columns.text_pair is not None:
            raise UserError("This model was trained on pairs, so each text needs its second text.")
        if paired and self.columns.text_pair is None:
            raise UserError("This model was trained on single texts, and cannot take pairs.")

    def evaluate(
        self, data: Source, split: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Scores on labelled data: a file, a frame, or a folder's `split` (test, or else dev)."""
        from flaxcls.evaluation.metrics import score_split  # predicting needs no scikit-learn

        config = task_config(self.config, self._task or self.config.train.follow_up)
        rows, source = read_evaluation_split(
            data, reading_options(overrides, config), self.outputs, self.columns, split, config.data
        )
        logits, truncated = _of_task(self._predictor, self._task, rows.texts, rows.pairs)
        seen = np.isin(rows.hashes, read_array(self.folder.train_hashes))
        log.info(describe_evaluation_data(source, int(truncated.sum()), int(seen.sum())))
        return score_split(self.outputs, rows.targets, logits, seen)

    @together()
    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a folder for PyTorch and, if that is installed, tries it on sample texts."""
        destination = user_path(folder)

        def write() -> None:
            exact = Predictor(self.folder, exact=True)

            def expected(task: str, texts: list[str], pairs: list[str] | None = None) -> Logits:
                outputs = [output for output in exact.outputs if output.task == task]
                return probabilities(outputs, _of_task(exact, task, texts, pairs)[0])

            trained = exact.for_export()
            write_export(destination, trained)
            verify(destination, trained, expected)

        Hosts.everyone().on_leader(write)
        return destination

    @property
    def _task(self) -> str:
        if self._chosen not in self._tasks:
            raise self._no_such_task()
        return self._chosen

    def _no_such_task(self) -> UserError:
        if len(self._tasks) == 1:
            return UserError(f"{self.path} has one task, so leave out --task.")
        return UserError(f"Name one of this run's tasks with --task: {', '.join(self._tasks)}.")


def load(run: str | os.PathLike[str], task: str | None = None) -> Classifier:
    """The classifier in a run folder, or the winner in a study's."""
    return Classifier(run, task)


@together()
def evaluate(
    run: str | os.PathLike[str],
    data: Source,
    split: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    task: str | None = None,
) -> dict[str, Any]:
    """Scores a run on labelled data; see `Classifier.evaluate`."""
    return Classifier(run, task).evaluate(data, split, overrides)


@together()
def export(run: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Path:
    """Exports a run to PyTorch; see `Classifier.export`."""
    return Classifier(run).export(folder)


def _of_task(
    predictor: Predictor, task: str, texts: list[str], pairs: list[str] | None
) -> tuple[Logits, Bool[np.ndarray, " texts"]]:
    logits, truncated = predictor(texts, pairs, task)
    parts = by_output(predictor.outputs, logits)
    return np.hstack([own for output, own in parts if output.task == task]), truncated


def _strings(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str) or (hasattr(texts, "keys") and not hasattr(texts, "dtype")):
        raise UserError(
            f"Pass a list of texts, not a {type(texts).__name__}. "
            "flaxcls.predict takes files and frames."
        )
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise UserError(f"Text {index} is {text!r}, which is not a string.")
    return list(map(as_cell, texts))
