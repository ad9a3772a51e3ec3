"""What came of training: the input to verdicts and reports. A run is one arm with one trial."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from flaxcls.data.corpus import Corpus


@dataclass(frozen=True)
class Trial:
    """One arm under one seed."""

    seed: int
    facts: dict[str, Any]
    logits: dict[str, Float[np.ndarray, "examples classes"]]  # for each held-out set
    losses: list[float]  # of each step

    @property
    def dev_merit(self) -> list[float]:
        return self.facts["training"]["dev_merit"]


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    settings: dict[str, Any]  # its own, as given
    config: ConfigDict  # whole, with every default filled in
    corpus: Corpus
    trials: list[Trial]  # none if it failed: a mean over the lucky seeds would flatter it
    failure: str | None = None

    @property
    def best_trial(self) -> Trial:
        return max(self.trials, key=lambda trial: trial.dev_merit)

    def logits(self, split: str) -> Float[np.ndarray, "seeds examples classes"]:
        return np.array([trial.logits[split] for trial in self.trials])

    def was_scored_on(self, split: str) -> bool:
        return bool(self.trials) and split in self.corpus.splits

    def shares_rows_with(self, other: "Arm", split: str) -> bool:
        """Whether both were scored on the same rows against the same labels."""
        if not (self.was_scored_on(split) and other.was_scored_on(split)):
            return False
        ours, theirs = self.corpus.splits[split], other.corpus.splits[split]
        sources = (arm.corpus.summary["sources"] for arm in (self, other))
        files = {read.get(split, read["train"])["name"] for read in sources}
        return (
            self.corpus.labels == other.corpus.labels
            # Another column of the same file is the same rows.
            and (ours.text_fingerprint == theirs.text_fingerprint or len(files) == 1)
            and np.array_equal(ours.lines, theirs.lines)
            and np.array_equal(ours.targets, theirs.targets)
        )


@dataclass(frozen=True)
class Outcome:
    """Every arm on one data set, the baseline first."""

    name: str
    summary: dict[str, Any]
    reference: dict[str, list[int]]  # the TF-IDF model's classes, for each held-out set
    arms: list[Arm]

    @property
    def metric(self) -> str:
        return self.arms[0].config.train.metric

    @property
    def sets(self) -> list[str]:
        """The held-out sets: test, the named ones, then dev."""
        return sorted(self.arms[0].corpus.held_out, key=lambda name: name == "dev")
