"""Fine-tune BERT-style text classifiers in JAX, find out what helps, export to PyTorch."""

import gc
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flaxcls.config.building import default_config as default_config
    from flaxcls.config.studies import default_study as default_study
    from flaxcls.errors import UserError as UserError
    from flaxcls.stages.auditing import audit as audit
    from flaxcls.stages.augmentation import augment as augment
    from flaxcls.stages.classifier import Classifier as Classifier
    from flaxcls.stages.classifier import evaluate as evaluate
    from flaxcls.stages.classifier import export as export
    from flaxcls.stages.classifier import load as load
    from flaxcls.stages.ensembling import ensemble as ensemble
    from flaxcls.stages.finetuning import train as train
    from flaxcls.stages.inspection import inspect as inspect
    from flaxcls.stages.labelling import label as label
    from flaxcls.stages.prediction import predict as predict
    from flaxcls.stages.pretraining import pretrain as pretrain
    from flaxcls.study.ablation import ablate as ablate
    from flaxcls.study.demonstration import demo as demo
    from flaxcls.study.search.searching import search as search

# Imported on first use, since JAX and its companions take seconds to load.
_HOMES = {
    "Classifier": "stages.classifier",
    "UserError": "errors",
    "ablate": "study.ablation",
    "audit": "stages.auditing",
    "augment": "stages.augmentation",
    "default_config": "config.building",
    "default_study": "config.studies",
    "demo": "study.demonstration",
    "ensemble": "stages.ensembling",
    "evaluate": "stages.classifier",
    "export": "stages.classifier",
    "inspect": "stages.inspection",
    "label": "stages.labelling",
    "load": "stages.classifier",
    "predict": "stages.prediction",
    "pretrain": "stages.pretraining",
    "search": "study.search.searching",
    "train": "stages.finetuning",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flaxcls' has no attribute {name!r}")
    was_collecting = gc.isenabled()
    gc.disable()  # imports make a million objects and no garbage
    try:
        globals()[name] = getattr(importlib.import_module(f"flaxcls.{_HOMES[name]}"), name)
    finally:
        if was_collecting:  # if not, that may be another thread's doing, which it will undo
            gc.enable()
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
