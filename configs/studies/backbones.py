"""Which English encoder is worth its cost? Each gets the default rate for its size.

flaxcls ablate DATA --workdir=DIR --study=backbones
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.grid = {
        "model.name": [
            "google-bert/bert-base-uncased",
            "google/bert_uncased_L-2_H-128_A-2",
            "sentence-transformers/all-MiniLM-L6-v2",
            "distilbert/distilbert-base-uncased",
            "FacebookAI/roberta-base",
            "answerdotai/ModernBERT-base",
            "FacebookAI/roberta-large",
        ]
    }
    return study
