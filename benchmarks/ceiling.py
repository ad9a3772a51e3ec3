"""The fastest that this machine multiplies matrices, and the products that a fit cannot avoid.

python benchmarks/ceiling.py float32
"""

import json
import sys
import time
from pathlib import Path

_SECONDS = 2
_MASK_RATE = 0.15


def best_flops(precision: str) -> float:
    """The best of XLA's calls, on square matrices that are large for the device."""
    import jax

    from flaxcls.models.execution import product
    from flaxcls.training.devices import Devices

    devices = Devices.first()
    multiply, best = devices.jit(product, static_argnums=0), 0.0
    for size in (1024, 2048) if devices.platform == "cpu" else (4096, 8192):
        matrix = jax.random.normal(jax.random.key(0), (size, size), precision)
        multiply("ij,jk->ik", matrix, matrix).block_until_ready()
        until = time.perf_counter() + _SECONDS
        with devices.reusing_memory():
            while (started := time.perf_counter()) < until:
                jax.block_until_ready([multiply("ij,jk->ik", matrix, matrix) for _ in range(4)])
                best = max(best, 4 * 2 * size**3 / (time.perf_counter() - started))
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
    print(best_flops(sys.argv[1]))
