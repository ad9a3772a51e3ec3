"""Should lower layers learn more slowly than higher ones?

flaxcls ablate DATA --workdir=DIR --study=layer_decay
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.grid = {"optim.layer_decay": [1.0, 0.95, 0.9, 0.8]}
    return study
