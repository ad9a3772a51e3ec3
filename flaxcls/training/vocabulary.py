"""Trains only the rows of the word table that the training texts use.

Any other row gets no gradient, so all that AdamW does to it is to scale it by weight decay, and
all that averaging does is linear too. One extra row of ones, which no token reads, undergoes the
same and ends up holding the factor. Results equal those of training the whole table.
"""

import dataclasses

import numpy as np

from flaxcls.data.mapping import ArrayWriter, pieces
from flaxcls.data.tokens import Tokens
from flaxcls.models.weights import WORD_TABLE, Weights
from flaxcls.training import cpu


class UsedVocabulary:
    def __init__(self, tokens: Tokens, weights: Weights) -> None:
        self._table = weights[WORD_TABLE]
        self._used = np.zeros(len(self._table), bool)
        self._used[tokens.ids] = True
        new_ids = np.cumsum(self._used, dtype=np.int32) - 1
        with ArrayWriter(np.int32) as ids:
            for piece in pieces(tokens.ids):
                ids.append(new_ids[piece])
            self.tokens = dataclasses.replace(tokens, ids=ids.array())
        witness = np.ones_like(self._table[:1])
        self.weights = weights | {WORD_TABLE: np.concatenate([self._table[self._used], witness])}

    def restore(self, weights: Weights) -> Weights:
        """`weights` with the whole word table, for use on any text."""
        trained = np.asarray(weights[WORD_TABLE])
        table = np.multiply(self._table, trained[-1], out=cpu.shareable(self._table.shape))
        table[self._used] = trained[:-1]
        return weights | {WORD_TABLE: table}
