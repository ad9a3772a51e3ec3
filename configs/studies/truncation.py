"""Which part of a long text matters? (Sun et al. 2019, arXiv 1905.05583)

flaxcls ablate DATA --workdir=DIR --study=truncation
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.grid = {"data.truncation": ["head", "tail", "head_tail"]}
    return study
