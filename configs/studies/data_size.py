"""Would more labelled data help? Look at whether the curve is still rising.

flaxcls ablate DATA --workdir=DIR --study=data_size
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.grid = {"data.train_fraction": [1.0, 0.5, 0.25, 0.1, 0.03]}
    return study
