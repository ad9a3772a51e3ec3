"""Another run, as the teacher of a job."""

import functools

import numpy as np
from jaxtyping import UInt64

from flaxcls.data.corpus import Corpus, Split
from flaxcls.data.outputs import Logits, comparable
from flaxcls.errors import UserError
from flaxcls.files import content_hash, read_array
from flaxcls.stages.predictor import Predictor
from flaxcls.stages.run_folder import find_run
from flaxcls.training.devices import Devices


class Teacher:
    def __init__(self, path: str) -> None:
        self._folder = find_run(path)
        self._about = Predictor(self._folder)
        self.fingerprint = content_hash(self._folder.metrics, self._folder.manifest)
        self.texts_read = read_array(self._folder.texts_read)

    @functools.cached_property
    def hashes(self) -> UInt64[np.ndarray, " texts"]:
        """Of the texts whose labels it has learnt."""
        return read_array(self._folder.train_hashes)

    def check_suits(self, corpus: Corpus) -> None:
        theirs = comparable(self._about.outputs), self._about.takes_pairs
        if theirs != (comparable(corpus.outputs), [corpus.columns.text_pair is not None]):
            raise UserError(
                f"The teacher {self._folder.path} has other labels or inputs than the data."
            )

    def logits(self, split: Split, devices: Devices) -> Logits:
        return Predictor(self._folder, devices=devices)(split.texts, split.pairs, "")[0]
