"""Runs an export in PyTorch, as its card says to, and holds it to the run's own answers."""

import contextlib
import importlib.util
import io
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from flaxcls.errors import UserError
from flaxcls.exporting.card import stock_snippet
from flaxcls.exporting.trained import Trained
from flaxcls.paths import local_copy
from flaxcls.progress import log

_TOLERANCE = 1e-3  # rounding gives about 1e-6
_MOST_LONG_PAIRS = 20
_TEXTS = ["Fast delivery, but the lid was cracked.", "这家店的米饭很香，服务一般。", "OK [SEP] 42?"]


def verify(folder: Path, trained: Trained, expected: Callable[..., np.ndarray]) -> None:
    """`expected` takes a task, texts and any pairs. One text is longer than a segment."""
    if importlib.util.find_spec("torch") is None:
        log.info("The export was not tried, since PyTorch is not installed.")
        return
    length = min(trained.token_settings.max_length, 512)
    is_cheap = len(trained.token_settings.candidates) <= _MOST_LONG_PAIRS
    texts = _TEXTS + [" ".join(_TEXTS * (length // 16 + 1))] * is_cheap
    with local_copy(folder) as local:
        for task, paired in trained.paired.items():
            inputs = (texts, _TEXTS[:1] * len(texts)) if paired else (texts,)
            ours, theirs = expected(task, *inputs), _load(local, trained, task)(*inputs).numpy()
            if not (error := np.abs(ours - theirs).max() / max(1, np.abs(ours).max())) < _TOLERANCE:
                raise UserError(
                    f"In PyTorch, {folder} differs from the run by {error:.2g}. Do not deploy it."
                )
    log.info("In PyTorch, the export gives the run's answers on sample texts.")


def _load(folder: Path, trained: Trained, task: str) -> Callable[..., Any]:
    if not trained.is_stock:
        module = runpy.run_path(str(folder / "classifier.py"))
        return module["TextClassifier"](folder, task).probabilities
    names: dict[str, Any] = {}
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        exec(stock_snippet(trained, str(folder)), names)
    return names["probabilities"]
