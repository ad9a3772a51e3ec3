"""Each output's loss: cross-entropy, binary cross-entropy for each label, or squared error."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from flaxcls.data.batches import Batch
from flaxcls.data.outputs import Kind
from flaxcls.models.classifier import Network
from flaxcls.models.dropout import Dropout
from flaxcls.models.families import DropoutRates
from flaxcls.models.weights import Weights

LOG_VARIANCES = "head.tasks.log_variance"


@dataclass(frozen=True)
class Classification:
    network: Network
    kinds: tuple[Kind, ...]
    flattened: bool = False  # one softmax over all outputs' classes
    # Each output's task, if their weights are learnt (Kendall et al. 2018, arXiv 1705.07115).
    weighed_tasks: tuple[int, ...] = ()

    def __call__(
        self, weights: Weights, batch: Batch, key: PRNGKeyArray, rates: DropoutRates
    ) -> Float[Array, ""]:
        """The part of the step's mean loss that lies in one shard of one micro-batch."""
        logits = self.network.logits(weights, batch.inputs, Dropout(key, rates))
        losses = self.losses(logits, batch.targets)
        if self.weighed_tasks:
            log_variances = weights[LOG_VARIANCES][np.array(self.weighed_tasks)]
            losses = losses * jnp.exp(-log_variances) + log_variances
        return jnp.sum(losses * batch.weights)

    def losses(
        self, logits: Float[Array, "slots columns"], targets: Float[Array, "slots columns"]
    ) -> Float[Array, "slots outputs"]:
        widths = np.array(self.network.widths)
        own = np.repeat(np.eye(len(widths), dtype=bool), widths, axis=1)  # [outputs, columns]

        def total(values: Array) -> Array:
            return jnp.sum(values[:, None] * own, axis=-1)

        def cross_entropy() -> Array:
            rivals = jnp.where(own | self.flattened, logits[:, None], -jnp.inf)
            return jax.nn.logsumexp(rivals, axis=-1) - total(logits * targets)

        by_kind = {
            "single_label": cross_entropy,
            "multi_label": lambda: (
                total(optax.sigmoid_binary_cross_entropy(logits, targets)) / widths
            ),
            "regression": lambda: total(optax.squared_error(logits, targets)),
        }
        kinds = np.array(self.kinds)
        terms = [by_kind[kind]() * (kinds == kind) for kind in dict.fromkeys(self.kinds)]
        return sum(terms[1:], terms[0])
