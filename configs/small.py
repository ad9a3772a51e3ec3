"""Most of a base model's accuracy on English at a speed that suits a CPU: six-layer MiniLM.

flaxcls train reviews.csv --workdir=runs/small --config=small
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    config = flaxcls.default_config()
    config.model.name = "sentence-transformers/all-MiniLM-L6-v2"
    return config
