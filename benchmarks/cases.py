"""The rows of the speed table."""

from dataclasses import dataclass, field, replace
from typing import Any

from inputs import BASE, CHINESE, MINI, TINY, XLM_R


@dataclass(frozen=True)
class Case:
    data: str  # a folder within the benchmark's DATA
    model: str
    # Of train. Tuned Trainer sorts by length within 50 batches, so fewer would be unfair to it.
    rows: int | None = None
    work: dict[str, Any] = field(default_factory=dict)  # what differs from `Work`'s defaults
    contenders: tuple[str, ...] = ("flaxcls", "default", "tuned")
    # Default Trainer's batches are random, so fewer are as fair a sample, and save much time.
    default_rows: int | None = None
    label: str | None = None
    layers: int | None = None
    long_share: float = 0  # of texts, repeated up to the length limit
    held_out: int | None = 0  # rows each of dev and test; None for all
    warm: bool = False  # whether flaxcls finds its caches filled
    as_a_whole: bool = False  # judged by the whole command's time


_GRID = {"rates": (3e-4, 5e-5, 1e-4, 5e-4), "layer_decays": (1.0, 0.8), "seeds": (0, 1, 2)}
_STUDY = Case(
    "sst2", TINY, work={"verb": "ablate", "epochs": 3} | _GRID, held_out=None, as_a_whole=True
)
_SMALL = Case("yahoo_answers", TINY, 300, {"epochs": 3}, held_out=50, warm=True, as_a_whole=True)
_PREDICT = Case("goemotions", MINI, 10_000, {"verb": "predict"}, warm=True)

ON_A_CPU = {
    "tiny": Case("sst2", TINY, work={"epochs": 3}),
    "minilm": Case("sst2", MINI, 1600),
    "base": Case("sst2", BASE, 1600, default_rows=480),
    "xlm-r": Case("sst2", XLM_R, 1600, default_rows=480),
    "long": Case("imdb", MINI, 800, {"batch_size": 16}, default_rows=160),
    "pretrain": Case("sst2", BASE, 1600, {"verb": "pretrain"}, default_rows=480),
    "study": _STUDY,
    "predict": _PREDICT,
    "one-text": replace(
        _PREDICT, rows=500, work={"verb": "answer"}, contenders=("flaxcls", "default")
    ),
    "300-rows": _SMALL,
    "mixed": Case("goemotions", MINI, 1600, long_share=0.005),
    "chinese": Case("tnews", CHINESE, 1600, layers=2),
    "pairs": Case("ocnli", CHINESE, 1600, layers=2, default_rows=480),
    "50-classes": Case("trec", MINI, 1600, label="fine_label"),
    "50000-rows": Case("tnews", TINY, 50_000),
}

_ALL = ("flaxcls", "default", "tuned", "compiled")
ON_A_GPU = {
    "base": Case("sst2", BASE, work={"epochs": 3}, contenders=_ALL),
    "long": Case("imdb", BASE, contenders=_ALL),
    "large-batch": Case(
        "ag_news_desc", BASE, work={"batch_size": 512, "epochs": 3}, contenders=_ALL
    ),
    "study": _STUDY,
    "predict": replace(_PREDICT, model=BASE),
}
