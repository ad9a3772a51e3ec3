"""A vocabulary of words, their spellings and their vectors, all made from the user's own texts."""

import collections
import functools
import io
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tokenizers
import xxhash
from jaxtyping import Float, Int
from tokenizers import models, normalizers, pre_tokenizers, processors

from flaxcls.config.options import MADE_VECTORS
from flaxcls.data.files import existing_path
from flaxcls.data.truncation import spaced
from flaxcls.data.words import sentences
from flaxcls.errors import UserError
from flaxcls.files import content_hash
from flaxcls.paths import local_copy
from flaxcls.progress import log

MARKS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")
_FEWEST_USES, _LONGEST_SPELLING = 2, 16
_MOST_SENTENCES, _CHARACTERS_PER_PIECE = 300_000, 100
_MOST_CHARACTERS = 100_000_000
_TOKENS_FOR_VECTORS, _FEWEST_EPOCHS, _MOST_EPOCHS = 15_000_000, 3, 20
_NORMALIZER = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])


class Lexicon:
    """Words are numbered from the commonest. A rarer one is read as shorter words or characters.

    `vectors` is `fasttext`, `random` or a .vec file.
    """

    def __init__(
        self,
        texts: Sequence[str],
        kind: str,
        size: int,
        vectors: str,
        width: int,
        cleaning: Any = None,
    ) -> None:
        self.texts, self._source, self.is_spaced = texts, vectors, kind == "words"
        self._given = {} if vectors in MADE_VECTORS else _read_vectors(vectors, size)
        self.width = len(next(iter(self._given.values()))) if self._given else width
        self._texts = list(map(spaced, texts)) if self.is_spaced else texts
        if cleaning:
            self._texts = list(map(cleaning.normalize_str, self._texts))
        if self.is_spaced:
            self.tokenizer = _of_words(self._texts, size - len(MARKS), self._given)
        else:
            self.tokenizer = _of_pieces(self._texts, size - len(MARKS))
        self.tokenizer.normalizer = _NORMALIZER
        self.tokenizer.add_special_tokens(list(MARKS))
        self.tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        numbers: dict[str, int] = self.tokenizer.get_vocab()
        self.words = sorted(numbers, key=numbers.__getitem__)

    @functools.cached_property
    def fingerprint(self) -> str:
        source = content_hash(existing_path(self._source)) if self._given else self._source
        digest = xxhash.xxh3_128(f"{source} {self.width} {self.tokenizer.to_str()}".encode())
        for text in self._texts:
            digest.update(text.encode() + b"\xff")
        return digest.hexdigest()

    @functools.cached_property
    def spellings(self) -> Int[np.ndarray, "words letters"]:
        """Characters count from 1. A long word keeps both its ends."""
        words = self.words[len(MARKS) :]
        length = min(_LONGEST_SPELLING, int(np.percentile(list(map(len, words)), 99)))
        numbers = {letter: n for n, letter in enumerate(dict.fromkeys(itertools.chain(*words)), 1)}
        table = np.zeros((len(self.words), length), np.int32)
        for row, word in zip(table[len(MARKS) :], words, strict=True):
            kept = (
                word if len(word) <= length else word[: length // 2] + word[length // 2 - length :]
            )
            row[: len(kept)] = [numbers[letter] for letter in kept]
        return table

    @functools.cached_property
    def vectors(self) -> Float[np.ndarray, "words width"]:
        """Centred, and of variance 1. A word that has none gets a random one."""
        table = np.random.default_rng(0).standard_normal((len(self.words), self.width), np.float32)
        if self._source != "random":
            found = self._given or self._train_fasttext()
            rows = [row for row, word in enumerate(self.words) if word.strip("▁") in found]
            if len(rows) < 2:
                raise UserError(f"{self._source} has no vectors for the words of this data.")
            log.info(
                f"{len(rows):,} of {len(self.words):,} words have vectors from {self._source}."
            )
            known = np.array([found[self.words[row].strip("▁")] for row in rows])
            known -= known.mean(axis=0)
            table[rows] = known / (known.std() or 1)
        return table

    def _train_fasttext(self) -> Any:
        from gensim.models import FastText

        log.info("Training word vectors.")
        words = [word.strip("▁") for word in self.words]
        texts = self._texts[:: sum(map(len, self._texts)) // _MOST_CHARACTERS + 1]
        encodings = (self.tokenizer.encode(text, add_special_tokens=False) for text in texts)
        corpus = [[words[number] for number in encoding.ids] for encoding in encodings]
        epochs = np.clip(_TOKENS_FOR_VECTORS // sum(map(len, corpus)), _FEWEST_EPOCHS, _MOST_EPOCHS)
        is_short = self.spellings.shape[1] <= 6  # as Chinese words are
        grams = {"min_n": 1, "max_n": 3} if is_short else {"min_n": 3, "max_n": 5}
        # One worker, since several would give other vectors every time.
        options = {"min_count": 1, "workers": 1, "bucket": 4 * len(words), "epochs": int(epochs)}
        return FastText(corpus, vector_size=self.width, alpha=0.05, **grams, **options).wv


def _read_vectors(source: str, most: int) -> dict[str, np.ndarray]:
    """Of the first words, which are the commonest. In lower case, the first spelling stands."""
    from gensim.models import KeyedVectors

    with local_copy(existing_path(source)) as path:
        try:
            read = KeyedVectors.load_word2vec_format(
                path.absolute(), limit=most, unicode_errors="replace"
            )
            if not (len(read) > 1 and np.isfinite(read.vectors).all()):
                raise ValueError("it has no words, or a number that is not finite")
        except (ValueError, EOFError, OSError) as error:
            raise UserError(
                f"{source} must be a .vec file: UTF-8, with the number of words and their width on "
                f"the first line, and then a word and its numbers on each, divided by spaces "
                f"({error})."
            ) from error
    vectors: dict[str, np.ndarray] = {}
    for word, vector in zip(read.index_to_key, read.vectors, strict=True):
        vectors.setdefault(_NORMALIZER.normalize_str(word), vector)
    return vectors


def _of_words(texts: Sequence[str], size: int, known: Collection[str]) -> tokenizers.Tokenizer:
    splitter = pre_tokenizers.BertPreTokenizer()
    counts = collections.Counter(
        word
        for text in texts
        for word, _ in splitter.pre_tokenize_str(_NORMALIZER.normalize_str(text))
    )
    common = counts.most_common(size)
    letters = dict.fromkeys(itertools.chain(*(word for word, _ in counts.most_common())))
    longer = (word for word, uses in common if uses >= _FEWEST_USES or word in known)
    listed = (word for word in known if word.isalnum())
    kept = list(dict.fromkeys([*letters, *longer, *listed]))[:size]
    ordered = [*MARKS, *sorted(kept, key=lambda word: -counts[word])]
    numbered = {word: number for number, word in enumerate(ordered)}
    tokenizer = tokenizers.Tokenizer(
        models.WordPiece(numbered, unk_token="[UNK]", continuing_subword_prefix="")
    )
    tokenizer.pre_tokenizer = splitter
    return tokenizer


def _of_pieces(texts: Sequence[str], size: int) -> tokenizers.Tokenizer:
    """SentencePiece's unigram model (Kudo 2018), with no more pieces than the texts can support."""
    import sentencepiece

    lines = [_NORMALIZER.normalize_str(line) for text in texts for line in sentences(text)]
    lines, written = lines[:: len(lines) // _MOST_SENTENCES + 1], io.BytesIO()
    letters = len(set(itertools.chain(*lines))) + 8
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=written,
        vocab_size=max(letters, min(size, letters + sum(map(len, lines)) // _CHARACTERS_PER_PIECE)),
        hard_vocab_limit=False,
        character_coverage=1,
        max_sentence_length=1 << 16,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    pieces = [(model.id_to_piece(n), model.get_score(n)) for n in range(3, len(model))]
    tokenizer = tokenizers.Tokenizer(models.Unigram([*((mark, 0.0) for mark in MARKS), *pieces], 1))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    return tokenizer
