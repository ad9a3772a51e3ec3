"""Are keyword rules, a similar labelled set or a thesaurus worth their upkeep?

Run this beside files of the names below, or copy it and name your own.

flaxcls ablate DATA --workdir=DIR --study=resources --config.data.unlabeled=FILE
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.arms = {
        "keyword rules": {"data.rules": "rules.csv"},
        "a similar set": {"extras.similar": "similar.csv"},
        "synonyms": {"augment.method": "eda", "augment.thesaurus": "thesaurus.txt"},
    }
    return study
