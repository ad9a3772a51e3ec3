"""A first result in seconds: the two-layer English BERT.

flaxcls train reviews.csv --workdir=runs/quick --config=quick
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    config = flaxcls.default_config()
    config.model.name = "google/bert_uncased_L-2_H-128_A-2"
    return config
