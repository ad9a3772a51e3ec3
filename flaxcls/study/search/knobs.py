"""What a search may change on this data, in the order in which that usually pays."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flaxcls.config.studies import Settings
from flaxcls.data.supervision import Supervision
from flaxcls.stages.jobs import Job
from flaxcls.study.search.backbones import Rung

PLAIN = "as usual"
BACKBONE = "backbone"
# Their choices are multiples of what plain training would take for that model.
SCALED_KEYS = ("optim.learning_rate", "train.epochs")

_SKEW = 3  # the commonest class's rows over the rarest's
_FOR_RARE_CLASSES = ("macro_f1", "mcc", "score", "positive_f1")
_SOME_ARE_CUT, _MANY_ARE_CUT = 0.02, 0.25
_DEEP = 6
_PRETRAINING_STEPS, _MOST_PRETRAINING_EPOCHS = (1000, 4000, 16_000, 64_000), 40


class Knob(NamedTuple):
    name: str
    choices: dict[str, Settings]  # in an order in which each is nearest to its neighbours
    bet: str = PLAIN  # the choice to make when there is no time to compare
    stride: int = 1  # of a first move

    @property
    def keys(self) -> set[str]:
        return {key for settings in self.choices.values() for key in settings}

    def place(self, choice: str) -> int:
        return list(self.choices).index(choice)


def _multiples(name: str, key: str, least: float, most: float, bet: str = PLAIN) -> Knob:
    halves = range(round(2 * np.log2(least)), round(2 * np.log2(most)) + 1)
    choices = {
        f"x{2 ** (n / 2):.2g}" if n else PLAIN: {key: 2 ** (n / 2)} if n else {} for n in halves
    }
    return Knob(name, choices, bet, stride=2)


RATE = _multiples("rate", "optim.learning_rate", 1 / 8, 8)
DURATION = _multiples("duration", "train.epochs", 1 / 64, 16, bet="x1.4")


def backbone_knob(ladder: Sequence[Rung]) -> Knob:
    return Knob(BACKBONE, {rung.name: rung.settings for rung in ladder})


def strategy_knobs(job: Job, unlabelled: int) -> Iterator[Knob]:
    """For the baseline's job, beside which there are so many `unlabelled` texts."""
    cut_share = np.mean(job.tokens["train"].uncut_by_text > job.tokenizer.settings.budget)
    if cut_share >= _MANY_ARE_CUT:
        yield _knob("long texts", {"in chunks": {"model.hierarchy": "mean"}}, is_bet=True)
    elif cut_share >= _SOME_ARE_CUT:
        yield _knob("long texts", {"head and tail": {"data.truncation": "head_tail"}}, is_bet=True)
    if has_rare_classes(job):
        powers = {f"{power:g}": {"loss.class_weights": power} for power in (0.5, 1.0)}
        yield _knob("class weights", powers, is_bet=True)
    yield _knob("pooling", {"mean": {"model.pooling": "mean"}})

    texts = len(job.corpus.splits["train"]) + unlabelled
    most = _MOST_PRETRAINING_EPOCHS * texts / job.config.pretrain.batch_size
    lengths = [steps for steps in _PRETRAINING_STEPS if steps <= most]
    pretraining = _knob("pre-training", {f"{n:,} steps": {"pretrain.steps": n} for n in lengths})
    if unlabelled:  # these then gain more than any regulariser
        once: Settings = {"self_train.rounds": 1}
        if not any(output.labels for output in job.corpus.outputs):  # so there is no confidence
            once["self_train.select"] = "uncertainty"
        yield _knob("self-training", {"1 round": once}, is_bet=True)
        yield pretraining
    yield _knob("adversarial", {"FGM": {"adversarial.method": "fgm"}}, is_bet=True)
    yield _knob("R-Drop", {"on": {"rdrop.alpha": 1.0}})
    if job.network.spec.layers >= _DEEP:
        yield _knob("layer decay", {"0.85": {"optim.layer_decay": 0.85}})
    if not unlabelled:
        yield pretraining
    yield _knob("dropout", {"0.2": {"model.dropout": 0.2}})
    yield _knob("label smoothing", {"0.1": {"loss.smoothing": 0.1}})


def has_rare_classes(job: Job) -> bool:
    """Among single labels, and under a metric to which they matter as much as the others."""
    corpus = job.corpus
    if job.config.train.metric not in _FOR_RARE_CLASSES:
        return False
    for output, targets in zip(corpus.outputs, corpus.splits["train"].targets, strict=True):
        weights = Supervision([output], [targets]).class_weights(1)
        if output.kind == "single_label" and weights.max() > _SKEW * weights.min():
            return True
    return False


def wants_thresholds(job: Job) -> bool:
    is_multi_label = any(output.kind == "multi_label" for output in job.corpus.outputs)
    return has_rare_classes(job) or (is_multi_label and "f1" in job.config.train.metric)


def _knob(name: str, choices: dict[str, Settings], is_bet: bool = False) -> Knob:
    return Knob(name, {PLAIN: {}} | choices, next(iter(choices)) if is_bet else PLAIN)
