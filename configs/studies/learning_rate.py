"""How high can the rate go before the model forgets its pre-training? The curves show it.

flaxcls ablate DATA --workdir=DIR --study=learning_rate
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.sweep = {"optim.learning_rate": [2e-5, 5e-5, 1e-4, 4e-4, 1e-3]}
    return study
