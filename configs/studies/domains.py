"""Which texts are worth pre-training on? (Sun et al. 2019, arXiv 1905.05583)

Run this beside files of the names below, or copy it and name your own.

flaxcls ablate DATA --workdir=DIR --study=domains
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    task = {"pretrain.steps": 8000}
    study.arms = {
        "within the task": task,
        "in the domain": task | {"pretrain.corpus": "domain.txt"},
        "across domains": task | {"pretrain.corpus": "domain.txt|other.txt"},
    }
    return study
