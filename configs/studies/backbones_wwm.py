"""Do the Chinese encoders that were pre-trained on whole words read better? (Cui et al. 2021)

Some have only PyTorch's own weight file, which needs the `torch` extra.

flaxcls ablate DATA --workdir=DIR --study=backbones_wwm
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.grid = {
        "model.name": [
            "google-bert/bert-base-chinese",
            "hfl/chinese-bert-wwm",
            "hfl/chinese-bert-wwm-ext",
            "hfl/chinese-roberta-wwm-ext",
            "hfl/chinese-roberta-wwm-ext-large",
            "hfl/rbt3",
        ]
    }
    return study
