"""Our weights by name and role, and their `transformers` names and layout in both directions."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from flaxcls.errors import UserError
from flaxcls.models.families import Architecture, Family

# NumPy or JAX arrays under names such as "encoder.layers.0.attention.query.kernel".
Weights: TypeAlias = dict[str, Any]

WORD_TABLE = "encoder.embeddings.words.embedding"
_LAYER_NUMBER = re.compile(r"(?<=layers\.)\d+")
_LEGACY_NAMES = {"gamma": "weight", "beta": "bias"}


def depth_of(name: str) -> int | None:
    """0 for the embeddings, N for the Nth layer, None for the head."""
    if name.startswith("head."):
        return None
    number = _LAYER_NUMBER.search(name)
    return int(number[0]) + 1 if number else 0


def is_matrix(name: str) -> bool:
    """Whether a weight is a kernel or an embedding table, and so neither a bias nor a norm."""
    return name.endswith((".kernel", ".embedding"))


def from_torch(
    tensors: Mapping[str, np.ndarray], spec: Architecture, shapes: Mapping[str, tuple[int, ...]]
) -> Weights:
    """The weights in `shapes` that a checkpoint provides: the whole encoder, and any pooler."""
    found = {_canonical(name, spec.family): tensor for name, tensor in tensors.items()}
    weights = {}
    for name, shape in shapes.items():
        their_name = _torch_name(name, spec.family)
        tensor = found.get(_canonical(their_name, spec.family))
        # An earlier task's output layer means nothing for these labels, whatever its size.
        if name.startswith("head.output") or (tensor is None and name.startswith("head.")):
            continue
        if tensor is None:
            raise UserError(f"The checkpoint lacks the encoder weight {their_name}.")
        weights[name] = _swap_layout(name, tensor)
        if weights[name].shape != shape:
            raise UserError(
                f"The checkpoint's {their_name} has shape {tensor.shape}, "
                "which does not match its config.json."
            )
    return weights


def to_torch(weights: Weights, spec: Architecture) -> dict[str, np.ndarray]:
    return {
        _torch_name(name, spec.family): _swap_layout(name, weight)
        for name, weight in weights.items()
    }


def complete(
    pretrained: Weights, spec: Architecture, shapes: Mapping[str, tuple[int, ...]], seed: int
) -> Weights:
    """`pretrained`, with the weights it lacks drawn as `transformers` draws them."""
    rng = np.random.default_rng(seed)

    def draw(name: str) -> np.ndarray:
        if is_matrix(name):
            return rng.standard_normal(shapes[name], np.float32) * spec.init_scale
        return np.full(shapes[name], name.endswith(".scale"), np.float32)

    return {name: pretrained[name] if name in pretrained else draw(name) for name in shapes}


def _torch_name(name: str, family: Family) -> str:
    part, _, rest = name.partition(".")
    module, _, leaf = rest.rpartition(".")
    if part == "head":
        their_module = family.head_names[module]
    else:
        template = family.encoder_names[_LAYER_NUMBER.sub("{}", module)]
        their_module = f"{family.prefix}.{template.format(*_LAYER_NUMBER.findall(module))}"
    return f"{their_module}.{'bias' if leaf == 'bias' else 'weight'}"


def _canonical(their_name: str, family: Family) -> str:
    module, _, leaf = their_name.removeprefix(f"{family.prefix}.").rpartition(".")
    return f"{module}.{_LEGACY_NAMES.get(leaf, leaf)}"


def _swap_layout(name: str, array: np.ndarray) -> np.ndarray:
    # Contiguous, because safetensors writes a transposed view's memory as it lies.
    return np.ascontiguousarray(array.T if name.endswith(".kernel") else array, np.float32)
