"""Settings that make XLA's CPU backend faster, and change no result beyond rounding."""

import contextlib
import ctypes
import functools
import math
import os
import platform
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

_COMPILER_OPTIONS: dict[str, Any] = {
    # Otherwise the kernel library also takes elementwise work, which XLA's own loops do faster.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    ),
    # This pass would remove the barriers of `stored` before loops are fused.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}

_ALIGNMENT = 64

# From <malloc.h>, with the values at which glibc's own adjustment of them ends.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_USUAL_MALLOC = {_M_TRIM_THRESHOLD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_MMAP_MAX: 65536}
_keepers: list[None] = []  # a fit predicts dev, and a study's fits overlap


@functools.cache
def compiler_options() -> dict[str, Any]:
    """Those that this version of XLA knows."""
    known = {}
    for name, value in _COMPILER_OPTIONS.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(jax.lax.optimization_barrier).lower(0).compile({name: value})
            known[name] = value
    return known


def shareable(shape: tuple[int, ...]) -> np.ndarray:
    """An empty float32 array that XLA can read where it lies. It copies any other."""
    size = math.prod(shape) * 4
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(np.float32).reshape(shape)


def run_on_calling_thread() -> None:
    """Only the main thread's heap can keep a large block. Takes effect if JAX has not started."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stops glibc from returning each step's workspace to the kernel, to be faulted in again."""
    _keepers.append(None)
    _set_malloc({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1})
    try:
        yield
    finally:
        _keepers.pop()
        if not _keepers:
            _set_malloc(_USUAL_MALLOC)
            return_freed_memory()


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


def _set_malloc(values: dict[int, int]) -> None:
    is_the_users = any(name.startswith(("MALLOC_MMAP", "MALLOC_TRIM")) for name in os.environ)
    if not is_the_users and (libc := _glibc()):
        for parameter, value in values.items():
            libc.mallopt(parameter, value)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
