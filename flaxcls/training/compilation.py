"""Compiles each program once: within a process and, through JAX's cache on disk, across them."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from flaxcls.paths import cache_folder
from flaxcls.training import cpu

_MOST_BYTES = 2 << 30
_SECONDS_WORTH_KEEPING = 0.05


@functools.cache
def jit(function: Callable[..., Any], platform: str, **options: Any) -> jax.stages.Wrapped:
    compiler_options = cpu.compiler_options() if platform == "cpu" else None
    return jax.jit(function, compiler_options=compiler_options, **options)


def keep_programs_on_disk() -> None:
    """In the user's cache folder, unless they have set up JAX's cache themselves."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _SECONDS_WORTH_KEEPING)
