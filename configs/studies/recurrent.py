"""The claims of AI Challenger 2018's winner, each taken away in turn.

flaxcls ablate DATA --workdir=DIR --study=recurrent --config.data.unlabeled=more.txt
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    study = flaxcls.default_study()
    study.skip_unsuited = True
    study.baseline = {
        "model": {"name": "recurrent", "pooling": "topk+attention", "head": "linear"},
        "model.separate_pooling": True,
        "pretrain.steps": 2000,
    }
    study.arms = {
        "without ELMo": {"pretrain.steps": 0},
        "GRU": {"recurrent.cell": "gru"},
        "wider": {"recurrent.width": 256},
        "semantic fusion": {"recurrent.fusion": "semantic"},
        "no self-attention": {"recurrent.fusion": "none"},
        "attention pooling alone": {"model.pooling": "attention"},
        "top-k pooling alone": {"model.pooling": "topk", "model.separate_pooling": False},
        "shared pooling": {"model.separate_pooling": False},
        "a head for each aspect": {"model.separate_heads": True},
        "random word vectors": {"recurrent.vectors": "random"},
        "only characters tuned": {"recurrent.tuned_words": 0},
        "words alone": {"recurrent.characters": False},
        "SentencePiece": {"recurrent.words": "sentencepiece"},
    }
    return study
