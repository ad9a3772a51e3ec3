"""What a finished fit gives: its weights, and what is known of them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flaxcls.data.outputs import Logits
from flaxcls.data.tokens import Tokens
from flaxcls.errors import DivergedError
from flaxcls.evaluation.decisions import combine
from flaxcls.models.weights import Weights, head_of
from flaxcls.training.checkpoints import Checkpoints
from flaxcls.training.devices import Devices
from flaxcls.training.features import can_precompute, precomputed
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.inference import compute_logits

if TYPE_CHECKING:  # predicting does without all that a job imports
    from flaxcls.stages.jobs import Job

_STORED_NAME = re.compile(r"(?:member(\d+)\.)?(logits\.)?(.*)")


class Model(NamedTuple):
    members: list[Weights]  # one, or one for each fold
    facts: dict[str, Any]  # the `speed` and `training` of metrics.json
    # By split, where the members' own would flatter them: `train` is out of fold.
    logits: dict[str, Logits]

    def save(self, checkpoints: Checkpoints) -> None:
        arrays = {f"logits.{split}": logits for split, logits in self.logits.items()}
        for number, weights in enumerate(self.members):
            arrays |= {f"member{number}." * (number > 0) + name: weights[name] for name in weights}
        checkpoints.save_final(arrays, self.facts)

    @classmethod
    def load(cls, checkpoints: Checkpoints) -> Model:
        arrays, facts = checkpoints.load_final()
        members, logits = dict[int, Weights](), dict[str, Logits]()
        for stored, array in arrays.items():
            number, is_logits, name = _STORED_NAME.findall(stored)[0]
            (logits if is_logits else members.setdefault(int(number or 0), {}))[name] = array
        return cls([members[number] for number in sorted(members)], facts, logits)

    def predict(self, job: Job, split: str, devices: Devices) -> Logits:
        if split in self.logits:
            return self.logits[split]
        return self.answer(job, job.tokens[split], devices)

    def answer(self, job: Job, tokens: Tokens, devices: Devices) -> Logits:
        each = [_predict(job, weights, tokens, devices) for weights in self.members]
        return combine(job.corpus.outputs, each)


def _predict(job: Job, weights: Weights, tokens: Tokens, devices: Devices) -> Logits:
    network = with_fused_attention(job.network, job.config, devices)
    if can_precompute(network, tokens):  # the other seeds will want them too
        tokens = precomputed(network, weights, job.encoder_fingerprint, tokens, devices)
        weights = head_of(weights)
    logits = compute_logits(network, weights, tokens, devices)
    if not np.isfinite(logits).all():
        raise DivergedError("Training diverged: the model's outputs are not finite.")
    return logits
