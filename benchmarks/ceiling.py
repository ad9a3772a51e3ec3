"""The fastest that this machine multiplies matrices, and the products that a fit cannot avoid.

python benchmarks/ceiling.py jax float32
"""

import functools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_SECONDS, _CALLS = 1, 4
_SHAPES = {"cpu": (1024, 1024), "gpu": (8192, 8192)}
_MASK_RATE = 0.15


def with_jax(precision: str) -> tuple[str, float]:
    import jax

    from flaxcls.models.execution import product
    from flaxcls.training.devices import Devices

    devices = Devices.first()
    multiply = functools.partial(devices.jit(product, static_argnums=0), "ij,jk->ik")
    matrix = jax.random.normal(jax.random.key(0), _SHAPES[devices.platform], precision)
    with devices.reusing_memory():
        return devices.platform, _best_flops(multiply, matrix, jax.block_until_ready)


def with_pytorch(precision: str) -> tuple[str, float]:
    import torch

    platform, device = ("gpu", "cuda") if torch.cuda.is_available() else ("cpu", "cpu")
    matrix = torch.randn(_SHAPES[platform], dtype=getattr(torch, precision), device=device)
    return platform, _best_flops(torch.mm, matrix, lambda results: results[-1][0, 0].item())


def _best_flops(multiply: Callable, matrix: Any, wait: Callable) -> float:
    wait([multiply(matrix, matrix)])
    best, until = 0.0, time.perf_counter() + _SECONDS
    while (started := time.perf_counter()) < until:
        wait([multiply(matrix, matrix) for _ in range(_CALLS)])
        best = max(best, _CALLS * 2 * len(matrix) ** 3 / (time.perf_counter() - started))
    return best


def flops_per_token(model: str, lengths: list[int], masked: bool) -> float:
    """Of a training step on real tokens. The last layer needs keys and values, and little else."""
    from flaxcls.models.families import read_architecture

    spec = read_architecture(json.loads(Path(model, "config.json").read_text()))
    seen = sum(length**2 for length in lengths) / sum(lengths)  # by the average token
    keys_and_values = 2 * spec.width**2
    rest = 2 * spec.width * (spec.width + spec.inner_width + seen)
    read = _MASK_RATE if masked else len(lengths) / sum(lengths)
    head = masked * spec.width * (spec.width + spec.vocabulary)
    forward = spec.layers * keys_and_values + (spec.layers - 1 + read) * rest + read * head
    return 3 * 2 * forward  # each product has two more in the backward pass


if __name__ == "__main__":
    print(json.dumps({"jax": with_jax, "pytorch": with_pytorch}[sys.argv[1]](sys.argv[2])))
