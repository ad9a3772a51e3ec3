"""Cross-entropy over one label per example."""

from dataclasses import dataclass

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from flaxcls.data.batches import Batch
from flaxcls.models.classifier import Network
from flaxcls.models.dropout import Dropout
from flaxcls.models.families import DropoutRates
from flaxcls.models.weights import Weights


@dataclass(frozen=True)
class Classification:
    network: Network

    def __call__(
        self, weights: Weights, batch: Batch, key: PRNGKeyArray, rates: DropoutRates
    ) -> Float[Array, ""]:
        """The part of the step's mean loss that lies in one shard of one micro-batch."""
        logits = self.network.logits(weights, batch.inputs, Dropout(key, rates))
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.targets)
        return jnp.sum(losses * batch.weights)
