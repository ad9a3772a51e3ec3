"""Is the fit long enough? On small data, too few steps is the usual fault (Mosbach et al. 2021).

flaxcls ablate DATA --workdir=DIR --study=duration
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.grid = {"train.epochs": [3, 2, 6, 12, 24]}
    return study
