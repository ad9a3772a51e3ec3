"""The held-out examples worth reading: confident mistakes, and what an arm fixed or broke."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from flaxcls.data.corpus import Split
from flaxcls.evaluation.outcomes import Arm
from flaxcls.report.blocks import Block, Heading, Table, Text

_MISTAKES, _CHANGES = 15, 5
_CHARACTERS = 280


def confident_mistakes(arm: Arm, name: str) -> list[Block]:
    """Often these are wrong labels."""
    split, labels = arm.corpus.splits[name], arm.corpus.labels
    logits = arm.best_trial.logits[name].astype(np.float64)
    confidence, decisions = softmax(logits, axis=1).max(axis=1), logits.argmax(axis=1)
    rows = [
        [
            _text(split, row),
            labels[split.targets[row]],
            labels[decisions[row]],
            f"{confidence[row]:.3f}",
            str(split.lines[row]),
        ]
        for row in _strongest(decisions != split.targets, confidence, _MISTAKES)
    ]
    if not rows:
        return [Text("No mistakes.")]
    header = ["most confident mistakes", "label", "prediction", "confidence", "line"]
    return [Table(header, rows, words=3)]


def fixed_and_broken(
    arm: Arm, baseline: Arm, name: str, rows: Bool[np.ndarray, " examples"]
) -> list[Block]:
    """By each arm's probabilities averaged over seeds, so that one seed's luck counts for less."""
    split, labels = baseline.corpus.splits[name], baseline.corpus.labels
    before, after = (softmax(each.logits(name), axis=2).mean(axis=0) for each in (baseline, arm))
    old, new = before.argmax(axis=1), after.argmax(axis=1)
    shift = np.abs(after - before)[np.arange(len(split)), split.targets]
    was_right, is_right = old == split.targets, new == split.targets
    blocks: list[Block] = []
    for verb, changed in (("Fixed", is_right & ~was_right), ("Broke", was_right & ~is_right)):
        blocks.append(Heading(f"{verb} {int((changed & rows).sum()):,} on {name}", 4))
        listed = [
            [_text(split, row), *(labels[side[row]] for side in (split.targets, old, new))]
            for row in _strongest(changed & rows, shift, _CHANGES)
        ]
        if listed:
            blocks.append(Table(["text", "label", "baseline", "this arm"], listed, words=4))
    return blocks


def _strongest(
    chosen: Bool[np.ndarray, " examples"], strength: Float[np.ndarray, " examples"], most: int
) -> Int[np.ndarray, " _examples"]:
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(-strength[rows], kind="stable")[:most]]


def _text(split: Split, row: int) -> str:
    texts = [side[row] for side in (split.texts, split.pairs) if side]
    return " ⟶ ".join(text[:_CHARACTERS] + "…" * (len(text) > _CHARACTERS) for text in texts)
