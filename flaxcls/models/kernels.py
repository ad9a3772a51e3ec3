"""Fused attention kernels. They take scaled queries, and none of them has dropout."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import jax
from jaxtyping import Array, Float, Int

Heads: TypeAlias = Float[Array, "rows heads tokens head_width"]
Segments: TypeAlias = Int[Array, "rows tokens"]
Kernel: TypeAlias = Callable[[Heads, Heads, Heads, Segments], Heads]

_LARGEST_BLOCK = 512


def splash(
    queries: Heads, keys: Heads, values: Heads, segments: Segments, interpret: bool = False
) -> Heads:
    """Pallas splash attention for TPUs, on rows of a multiple of 128 tokens."""
    from jax.experimental.pallas.ops.tpu import splash_attention as tpu

    _, heads, tokens, _ = queries.shape
    names = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
    blocks = {f"block_{name}": math.gcd(tokens, _LARGEST_BLOCK) for name in names}
    one_row = tpu.make_splash_mha_single_device(
        tpu.MultiHeadMask([tpu.FullMask((tokens, tokens))] * heads),
        block_sizes=tpu.BlockSizes(**blocks),  # type: ignore[arg-type]
        interpret=interpret,
    )
    return jax.vmap(one_row)(queries, keys, values, tpu.SegmentIds(segments, segments))


def cudnn(
    queries: Heads,
    keys: Heads,
    values: Heads,
    segments: Segments,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Heads:
    """cuDNN's flash attention for GPUs. It knows no segments, so they become a mask."""
    mixed = jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        mask=segments[:, None, :, None] == segments[:, None, None, :],
        scale=1.0,
        implementation=implementation,
    )
    return mixed.swapaxes(1, 2)
