"""Sun et al.'s fine-tuning of BERT-base (2019, arXiv 1905.05583), on all of train.

Unlike their code, it corrects Adam's bias and never chooses on test.

flaxcls train trec --workdir=RUN --config=sun
"""

from ml_collections import ConfigDict

import flaxcls


def get_config() -> ConfigDict:
    config = flaxcls.default_config()
    config.data.dev_fraction = 0.0
    config.data.truncation = "head_tail"
    config.model.name = "google-bert/bert-base-uncased"
    config.optim.learning_rate = 2e-5
    config.train.batch_size = 24
    config.train.epochs = 4.0
    config.train.metric = "accuracy"
    return config
