"""Which encoder reads Chinese best?

flaxcls ablate DATA --workdir=DIR --study=backbones_chinese
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.grid = {
        "model.name": [
            "google-bert/bert-base-chinese",
            "google-bert/bert-base-multilingual-cased",
            "FacebookAI/xlm-roberta-base",
        ]
    }
    return study
