"""An advertising team's table for finding one label in Chinese queries, from their frozen baseline.

flaxcls ablate DATA --workdir=DIR --study=one_label --config.data.positive=car \\
    --config.data.descriptions=car=汽车 --config.tests.live=live.csv
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.baseline = {
        "model.name": "google-bert/bert-base-chinese",
        "model.freeze": "encoder",
        "model.head": "linear",
        "data.tokens": "characters",
    }
    study.arms = {
        "multilingual": {"model.name": "google-bert/bert-base-multilingual-cased"},
        "three layers": {"model.keep_layers": 3},
        "tuned": {"model.freeze": "none"},
        "deeper head": {"model.head": "mlp"},
        "WordPiece": {"data.tokens": "subwords"},
        "label as second sentence": {"data.second_sentence": "{label}"},
        "label and keywords": {"data.second_sentence": "{label}", "data.keywords": 8},
    }
    return study
