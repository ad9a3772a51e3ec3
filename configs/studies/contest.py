"""How should one model learn several tasks? The ways of the CLUE and Tianchi contest's entrants.

flaxcls ablate --workdir=DIR --study=contest --config.tasks.tnews=tnews \\
    --config.tasks.ocnli=ocnli --config.tasks.ocemotion=ocemotion
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.skip_unsuited = True
    own_head = {"model.separate_heads": True}
    study.arms = {
        "last four layers and pooler": {"model.layers": "last4", "model.pooling": "cls+pooler"},
        "an LSTM for each task": own_head | {"model.head": "bilstm"},
        "a layer for each task": own_head | {"model.head": "transformer"},
        "a query for each task": {
            "model.head": "transformer",
            "model.pooling": "attention",
            "model.separate_pooling": True,
        },
        "merged, then joint": {"train.alone_epochs": 1},
        "flattened": {"model.flatten_tasks": True},
        "learnt task weights": {"train.task_weights": "learned"},
    }
    return study
