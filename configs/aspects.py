"""Many aspects of a long Chinese review, with an attention query for each.

flaxcls train reviews.csv --workdir=RUN --config=aspects
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    config = flaxcls.default_config()
    config.data.aspects = "all"
    config.data.truncation = "head_tail"
    config.model.name = "google-bert/bert-base-chinese"
    config.model.pooling = "attention"
    config.model.separate_pooling = True
    config.model.head = "linear"
    config.optim.head_learning_rate = 5e-3
    config.train.batch_size = 16
    return config
