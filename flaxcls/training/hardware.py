"""What suits each kind of device: precision, row widths, batch sizes and the attention kernel."""

import functools
import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from flaxcls.models import kernels
from flaxcls.models.attention import attend
from flaxcls.models.dropout import Dropout
from flaxcls.progress import log

_FIRST_GPU_WITH_BFLOAT16 = 8  # NVIDIA's compute capability, from Ampere on
_KERNEL_TOLERANCE = 0.03  # relative; bfloat16's rounding gives under 0.01


@dataclass(frozen=True)
class Hardware:
    width_multiple: int  # of a row's tokens: what the matrix unit or the kernel tiles by
    prediction_tokens: int  # on one device at once
    # The tokens that a model of width 1 would train on while its step compiles once.
    compilation_price: float
    kernel: kernels.Kernel | None


# A CPU is fastest when the activations stay in its cache; an accelerator needs more to do.
HARDWARE = {
    "cpu": Hardware(8, 1024, 4e9, None),
    "gpu": Hardware(32, 8192, 2e12, kernels.cudnn),
    "tpu": Hardware(128, 8192, 2e12, kernels.splash),
}


def default_precision(device: jax.Device) -> str:
    capability = re.match(r"\d+", str(getattr(device, "compute_capability", "")))
    recent_gpu = capability and int(capability[0]) >= _FIRST_GPU_WITH_BFLOAT16
    return "bfloat16" if device.platform == "tpu" or recent_gpu else "float32"


@functools.cache
def kernel_works(kernel: kernels.Kernel, heads: int, head_width: int, device: jax.Device) -> bool:
    """Whether it compiles here, and gives the plain path's outputs and gradients on packed rows.

    Support varies with the chip, the driver and the head width, and nothing else can tell.
    """
    rng = np.random.default_rng(0)
    segments = np.sort(rng.integers(-1, 5, (2, 256), np.int32))[:, ::-1]
    arrays = rng.standard_normal((4, 2, heads, 256, head_width))
    arrays[0] *= head_width**-0.5
    inputs = jax.device_put((arrays.astype(jnp.bfloat16), segments), device)

    def results(function: kernels.Kernel) -> np.ndarray:
        def both_ways(arrays: jax.Array, segments: jax.Array) -> jax.Array:
            outputs, backward = jax.vjp(lambda q, k, v: function(q, k, v, segments), *arrays[:3])
            return jnp.stack([outputs, *backward(arrays[3])])

        return np.asarray(jax.jit(both_ways)(*inputs), np.float32).reshape(4, -1)

    expected = results(lambda q, k, v, segments: attend(q, k, v, segments, segments, Dropout()))
    try:
        errors = np.linalg.norm(results(kernel) - expected, axis=1)
        if (errors < _KERNEL_TOLERANCE * np.linalg.norm(expected, axis=1)).all():
            return True
        reason = "its results differ from the plain path's"
    except Exception as error:  # JAX, Pallas and cuDNN each refuse in their own way
        reason = str(error).strip().partition("\n")[0][:200]
    log.warning(f"Fused attention is not used: {reason}")
    return False
