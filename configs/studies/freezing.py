"""What does tuning the encoder gain over training only a head on it?

flaxcls ablate DATA --workdir=DIR --study=freezing
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.baseline = {"model.freeze": "encoder"}
    study.arms = {
        "under a BiLSTM": {"model.head": "bilstm"},
        "embeddings frozen": {"model.freeze": "embeddings"},
        "tuned": {"model.freeze": "none"},
    }
    return study
