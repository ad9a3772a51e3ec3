"""One model to train, ready to start, and the earlier fits that it starts from."""

import functools
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import UInt64
from ml_collections import ConfigDict

from flaxcls.config.functions import find_function
from flaxcls.data.corpus import Corpus
from flaxcls.data.sampling import Sampler, by_temperature, each_once, true_and_false
from flaxcls.data.supervision import Guidance, Supervision, of_matches
from flaxcls.data.tokens import Tokenizer, Tokens
from flaxcls.data.unlabelled import likenesses
from flaxcls.evaluation.decisions import task_rows
from flaxcls.models.backbone import Backbone
from flaxcls.models.classifier import Network
from flaxcls.objectives.custom import CustomLoss, checked_loss
from flaxcls.objectives.losses import Columns
from flaxcls.stages.augmenting import Augmenter
from flaxcls.stages.language_model import Reader
from flaxcls.stages.networks import build_network
from flaxcls.stages.supplies import Supplies

if TYPE_CHECKING:
    from flaxcls.stages.teachers import Teacher


class Parent(NamedTuple):
    job: "Job"
    outputs: dict[int, int]  # for each of the child's that it has, its own number for it


@dataclass(frozen=True, eq=False)
class Job:
    config: ConfigDict
    corpus: Corpus
    backbone: Backbone
    tokenizer: Tokenizer
    tokens: dict[str, Tokens]
    parents: tuple[Parent, ...] = ()
    reader: Reader | None = None  # that is pre-trained first
    supplies: Supplies = field(default_factory=Supplies)
    augmenter: Augmenter | None = None
    teacher: "Teacher | None" = None
    guidance: Guidance | None = None
    fixed_steps: int | None = None  # in place of `train.epochs`
    length: float = 1  # the share of the steps that a refit takes
    whole: "Job | None" = None  # that this one has only some rows of

    @property
    def encoder_fingerprint(self) -> str:
        """Of the weights that the encoder starts from."""
        if self.reader:
            return f"{self.reader.fingerprint}-{self.config.pretrain.steps}"
        return self.backbone.fingerprint

    @functools.cached_property
    def network(self) -> Network:
        return build_network(self.config, self.backbone.spec, self.corpus.outputs)

    @functools.cached_property
    def columns(self) -> Columns:
        """Of the network's logits, as a loss sees them."""
        kinds = tuple(output.kind for output in self.corpus.outputs)
        kinds = ("multi_label",) if self.config.data.candidates else kinds
        return Columns(kinds, self.network.widths, self.config.model.flatten_tasks)

    @functools.cached_property
    def custom_loss(self) -> CustomLoss | None:
        name = self.config.loss.custom
        return name and checked_loss(find_function(name), self.columns)

    @property
    def scored_splits(self) -> list[str]:
        return [*self.corpus.held_out, *["train"] * bool(self.config.train.folds)]

    @property
    def steps(self) -> int:
        return max(1, round(self.length * self.whole_steps))

    @property
    def whole_steps(self) -> int:
        return self.fixed_steps or max(1, round(self.config.train.epochs * self._steps_per_epoch))

    @property
    def eval_every(self) -> int:
        return self.config.train.eval_every or self._steps_per_epoch

    @property
    def task_weights(self) -> dict[str, float]:
        return {
            name: self.config.tasks.get(name, {}).get("weight", 1.0) for name in self.corpus.tasks
        }

    def sampler(self, tokens: Tokens) -> Sampler:
        """Over the training examples, or over what a frozen encoder has made of them."""
        train, corpus = self.config.train, self.corpus
        if corpus.tasks:
            rows = task_rows(corpus.outputs, corpus.splits["train"].targets)
            sizes = [int(own.sum()) for own in rows.values()]
            return by_temperature(tokens.lengths, sizes, train.task_temperature)
        if tokens.per_text > 1 and [output.kind for output in corpus.outputs] == ["single_label"]:
            truth = corpus.splits["train"].targets[0]
            return true_and_false(tokens.lengths, truth, train.negatives)
        return each_once(tokens.lengths, min(tokens.per_text, 1 + train.negatives))

    def supervision(self) -> Supervision:
        outputs, targets = self.corpus.outputs, self.corpus.splits["train"].targets
        if self.config.data.candidates:
            return of_matches(outputs, targets, self.guidance)
        return Supervision(outputs, targets, self.task_weights, self.guidance)

    @functools.cached_property
    def _steps_per_epoch(self) -> int:
        bounds, _, per_text = self.sampler(self.tokens["train"])
        return math.ceil(len(bounds) / (self.config.train.batch_size * per_text))

    @functools.cached_property
    def is_transductive(self) -> bool:
        """By choice, or through what a teacher or a `flaxcls pretrain` has read."""
        if self.whole:
            return self.whole.is_transductive
        if self.config.data.transductive:
            return True
        tests = [split for name, split in self.corpus.held_out.items() if name != "dev"]
        read = self._texts_inherited
        return len(read) > 0 and any(
            np.isin(likenesses(own.texts, None), read)[~own.seen_in_train].any() for own in tests
        )

    @property
    def texts_read(self) -> UInt64[np.ndarray, " texts"]:
        """Likenesses of those that it learns from without their labels."""
        pool = self.supplies.unlabelled
        own = [*(self.reader.texts if self.reader else ()), *(pool.texts if pool else ())]
        return np.union1d(likenesses(own, None), self._texts_inherited)

    @property
    def _texts_inherited(self) -> UInt64[np.ndarray, " texts"]:
        read = self.backbone.texts_read
        return np.union1d(read, self.teacher.texts_read) if self.teacher else read

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """What was read, and what the model's tokenizer makes of it."""
        uncut = np.concatenate([tokens.uncut_by_text for tokens in self.tokens.values()])
        budget = self.tokenizer.settings.budget
        return self.corpus.summary | {
            "notes": [*self.corpus.summary["notes"], *self.supplies.notes],
            "tokens": {
                "model": self.config.model.name,
                "median": int(np.median(uncut)),
                "p95": int(np.percentile(uncut, 95)),
                "max": int(uncut.max()),
                "max_length": budget,
                "truncated": int((uncut > budget).sum()),
                "unknown_share": self.tokens["train"].share_of(
                    self.backbone.description.unknown_id
                ),
            },
        }
