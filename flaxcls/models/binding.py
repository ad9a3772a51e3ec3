"""Between Linen's nested variables and our flat weights."""

import re
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import traverse_util

from flaxcls.data.batches import Packed
from flaxcls.models.weights import Weights

Module = TypeVar("Module", bound=nn.Module)
WeightShapes: TypeAlias = dict[str, tuple[int, ...]]


def bind(module: Module, weights: Weights) -> Module:
    # Linen calls the first of a list `layers_0`, and we `layers.0`.
    named = {re.sub(r"\.(?=\d)", "_", name): weight for name, weight in weights.items()}
    return module.bind({"params": traverse_util.unflatten_dict(named, ".")})


def shapes_of(module: nn.Module, arguments: Callable[[], tuple]) -> WeightShapes:
    """`arguments` are made within the trace, where making an array compiles nothing."""
    variables = jax.eval_shape(lambda: module.init(jax.random.key(0), *arguments()))
    flat = traverse_util.flatten_dict(variables["params"], sep=".")
    return {re.sub(r"_(?=\d)", ".", name): array.shape for name, array in flat.items()}


def empty_inputs() -> Packed:
    tokens = jnp.zeros((1, 8), int)
    return Packed(tokens, tokens, tokens, tokens, tokens[0], tokens[0])
