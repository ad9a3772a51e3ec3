"""Which training strategies help? Each arm adds one, at a usual strength.

The arms from EMA on share the baseline's fit.

flaxcls ablate DATA --workdir=DIR --study=training
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.skip_unsuited = True
    study.arms = {
        "label smoothing": {"loss.smoothing": 0.1},
        "focal loss": {"loss.focal": 2},
        "soft-F1": {"loss.soft_f1": 0.5},
        "class weights": {"loss.class_weights": 1},
        "more dropout": {"model.dropout": 0.2},
        "FGM": {"adversarial.method": "fgm"},
        "PGD, last half": {"adversarial.method": "pgd", "adversarial.start": 0.5},
        "AWP, last half": {"awp.gamma": 0.005, "awp.start": 0.5},
        "mixup": {"mixup.alpha": 0.2},
        "R-Drop": {"rdrop.alpha": 1},
        "cosine schedule": {"optim.schedule": "cosine"},
        "three folds": {"train.folds": 3},
        "EMA": {"train.ema": 0.999},
        "SWA": {"train.swa": 0.5},
        "early stopping": {"train.patience": 1},
        "soup": {"train.soup": 3},
        "thresholds": {"decision.thresholds": True},
        "temperature": {"decision.calibrate": True},
        "refit with dev": {"train.refit": True},
    }
    return study
