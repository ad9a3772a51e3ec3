"""Whole texts cut into passages for a masked language model, with their words marked."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from jaxtyping import Bool, Int

from flaxcls.data.mapping import ArrayWriter
from flaxcls.data.tokens import Tokens, backend_of
from flaxcls.data.words import SENTENCE_ENDS, word_spans

# A token's role: never masked, the first of those that are masked together, or a later one.
FIXED, FIRST, LATER = range(3)
_ID, _TYPE, _ROLE, _START, _END, _ENDS_SENTENCE = range(6)
_CHARACTERS_PER_CALL = 500_000


@dataclasses.dataclass(frozen=True, eq=False)
class Passages:
    tokens: Tokens
    roles: Int[np.ndarray, " tokens"]
    spans: Int[np.ndarray, "tokens 2"]  # the characters of each, within its text
    texts: Int[np.ndarray, " passages"]  # which each is from
    is_foreign: Bool[np.ndarray, " passages"]  # whether its second half is another text's

    @property
    def text_of_each_token(self) -> Int[np.ndarray, " tokens"]:
        return np.repeat(self.texts, self.tokens.lengths)


class _Passage(NamedTuple):
    text: int
    table: Int[np.ndarray, "tokens 6"]
    is_foreign: bool = False


def cut_passages(
    texts: Sequence[str],
    definition: str,
    max_length: int,
    whole_words: bool,
    pairing: np.random.Generator | None = None,
) -> Passages:
    """With `pairing`, each has two halves, and half of the second ones are foreign."""
    backend = backend_of(definition)
    opening, closing = (np.array([[mark, 0, FIXED, 0, 0, 0]]) for mark in backend.encode("").ids)
    room = max_length - 2 - (pairing is not None)
    passages: Iterable[_Passage] = (
        _Passage(number, table[start : start + room])
        for number, table in enumerate(_tables(texts, backend, whole_words))
        for start in range(0, len(table), room)
    )
    if pairing is not None:
        passages = _paired(passages, closing, room, pairing)
    about = []
    with (
        ArrayWriter(np.int32) as ids,
        ArrayWriter(np.int8) as types,
        ArrayWriter(np.int8) as roles,
        ArrayWriter(np.int32) as spans,
    ):
        for text, table, is_foreign in passages:
            table = np.concatenate([opening, table, closing])
            table[1, _ROLE], table[-1, _TYPE] = FIRST, table[-2, _TYPE]
            for writer, column in ((ids, _ID), (types, _TYPE), (roles, _ROLE)):
                writer.append(table[:, column])
            spans.append(table[:, _START : _END + 1].ravel())
            about.append((len(table), text, is_foreign))
        lengths, owners, foreign = np.array(about, np.int64).reshape(-1, 3).T.copy()
        tokens = Tokens(ids.array(), types.array(), np.cumsum(lengths) - lengths, lengths, lengths)
        return Passages(tokens, roles.array(), spans.array().reshape(-1, 2), owners, foreign > 0)


def _tables(
    texts: Sequence[str], backend: tokenizers.Tokenizer, whole_words: bool
) -> Iterator[Int[np.ndarray, "tokens 6"]]:
    calls = np.cumsum(list(map(len, texts))) // _CHARACTERS_PER_CALL
    for rows in np.split(np.arange(len(texts)), np.flatnonzero(np.diff(calls)) + 1):
        some = [texts[row] for row in rows]
        encodings = backend.encode_batch(some, add_special_tokens=False)
        for text, encoding in zip(some, encodings, strict=True):
            table = np.zeros((len(encoding), 6), np.int32)
            table[:, _ID], table[:, _ROLE] = encoding.ids, FIRST
            table[:, _START : _END + 1] = np.reshape(encoding.offsets, (-1, 2))
            table[:, _ENDS_SENTENCE] = [text[end - 1] in SENTENCE_ENDS for end in table[:, _END]]
            if whole_words:
                table[1:, _ROLE] += _continues(text, table[:, _START], table[:, _END])
            yield table


def _continues(
    text: str, starts: Int[np.ndarray, " tokens"], ends: Int[np.ndarray, " tokens"]
) -> Bool[np.ndarray, " tokens-1"]:
    """Whether each token but the first lies in the word, or the character, of the one before."""
    words = np.full(len(text), -1)
    for start, end in word_spans(text):
        words[start:end] = start
    own = np.where(ends > starts, words[ends - 1], -1)  # by its end, since it may start at a space
    return ((own[1:] == own[:-1]) & (own[1:] >= 0)) | (ends[1:] == ends[:-1]) & (own[1:] < 0)


def _paired(
    passages: Iterable[_Passage], closing: np.ndarray, room: int, rng: np.random.Generator
) -> Iterator[_Passage]:
    """Each is cut after one of its sentences or, if it has only one, between two of its words."""
    seconds: list[_Passage] = []  # recent ones, to draw the foreign from
    for text, table, _ in passages:
        cuts = np.flatnonzero(table[:-1, _ENDS_SENTENCE]) + 1
        cuts = cuts if len(cuts) else np.flatnonzero(table[1:, _ROLE] == FIRST) + 1
        cut = rng.choice(cuts) if len(cuts) else len(table)
        own = _Passage(text, table[cut:] + np.eye(6, dtype=np.int32)[_TYPE])
        other = seconds[rng.integers(len(seconds))] if seconds else own
        second = other if rng.random() < 0.5 and other.text != text else own
        seconds = [*seconds[-255:], own]
        halves = np.concatenate([table[:cut], closing, second.table[: room - cut]])
        yield _Passage(text, halves, second is not own)
