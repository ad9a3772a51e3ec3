"""What suits each kind of device: precision, row widths, batch sizes and the attention kernel."""

import re
from dataclasses import dataclass

import jax

from flaxcls.models import kernels

_FIRST_GPU_WITH_BFLOAT16 = 8  # NVIDIA's compute capability, from Ampere on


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
