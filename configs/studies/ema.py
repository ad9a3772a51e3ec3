"""Is an average of the weights better than the last ones? All arms share one fit.

flaxcls ablate DATA --workdir=DIR --study=ema
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.grid = {"train.ema": [0, 0.9, 0.999]}
    return study
