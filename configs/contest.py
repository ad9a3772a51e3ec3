"""One model for three Chinese tasks, after the CLUE and Tianchi generalisation contest's entrants.

flaxcls train --workdir=RUN --config=contest --config.tasks.tnews=tnews \\
    --config.tasks.ocnli=ocnli --config.tasks.ocemotion=ocemotion
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    config = flaxcls.default_config()
    config.model.name = "google-bert/bert-base-chinese"
    config.model.layers = "last4"
    config.model.pooling = "mean+pooler"
    config.model.head = "linear"
    config.train.task_temperature = 2.0
    return config
