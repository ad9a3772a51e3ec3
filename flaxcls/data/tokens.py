"""Texts to token ids, cut to the length limit."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tokenizers
import xxhash
from jaxtyping import Int

from flaxcls.data.mapping import ArrayWriter, pieces
from flaxcls.data.texts import check_size, count_characters
from flaxcls.data.truncation import HEAD_SHARES, kept_positions

# An Encoding is some fifty times the size of its ids, so few are held at once.
_TEXTS_PER_CALL = 2048
_CHARACTERS_PER_CALL = 1_000_000


@dataclass(frozen=True)
class Tokens:
    """The tokens of many examples, end to end. Many tokens are mapped from disk, not held."""

    ids: Int[np.ndarray, " tokens"]
    type_ids: Int[np.ndarray, " tokens"]
    offsets: Int[np.ndarray, " examples"]
    lengths: Int[np.ndarray, " examples"]
    uncut_lengths: Int[np.ndarray, " examples"]

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def fingerprint(self) -> str:
        arrays = (self.ids, self.type_ids, self.lengths)
        return "".join(xxhash.xxh3_64_hexdigest(array.data) for array in arrays)

    def share_of(self, token_id: int | None) -> float:
        if token_id is None:
            return 0.0
        return sum(int((piece == token_id).sum()) for piece in pieces(self.ids)) / len(self.ids)


@dataclass(frozen=True)
class TokenSettings:
    """What a tokenizer.json leaves unsaid."""

    max_length: int
    truncation: str
    uses_type_ids: bool


class Tokenizer:
    """Encodes exactly as the `transformers` tokenizer does, without importing that library."""

    def __init__(self, tokenizer_json: str, settings: TokenSettings) -> None:
        self.settings = settings
        self._backend = tokenizers.Tokenizer.from_str(tokenizer_json)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True  # "[SEP]" in a text is text

    def encode(self, texts: Sequence[str], pairs: Sequence[str] | None = None) -> Tokens:
        lengths: list[int] = []
        uncut_lengths: list[int] = []
        with ArrayWriter(np.int32) as ids, ArrayWriter(np.int8) as type_ids:
            for examples in _chunks(texts, pairs):
                flat_ids: list[int] = []
                flat_types: list[int] = []
                for encoding in self._backend.encode_batch_fast(examples):
                    kept_ids, kept_types = self._truncate(encoding)
                    flat_ids += kept_ids
                    flat_types += kept_types
                    lengths.append(len(kept_ids))
                    uncut_lengths.append(len(encoding))
                ids.append(np.fromiter(flat_ids, np.int32))
                type_ids.append(np.fromiter(flat_types, np.int8) * self.settings.uses_type_ids)
            cut, uncut = np.array(lengths, np.int32), np.array(uncut_lengths, np.int32)
            return Tokens(ids.array(), type_ids.array(), np.cumsum(cut) - cut, cut, uncut)

    def _truncate(self, encoding: tokenizers.Encoding) -> tuple[list[int], list[int]]:
        # The library's own truncation takes time quadratic in the length of a pair.
        ids, type_ids = encoding.ids, encoding.type_ids
        if len(ids) <= self.settings.max_length:
            return ids, type_ids
        head_share = HEAD_SHARES[self.settings.truncation]
        kept = kept_positions(encoding.sequence_ids, self.settings.max_length, head_share)
        return [ids[position] for position in kept], [type_ids[position] for position in kept]


def _chunks(texts: Sequence[str], pairs: Sequence[str] | None) -> Iterator[list]:
    """The examples, a few at a time. One that is too long is refused before any is encoded."""
    sizes = count_characters(texts, pairs)
    if len(sizes):
        check_size(int(sizes.max()), "Text {}".format, int(sizes.argmax()))
    examples: Iterator = iter(texts) if pairs is None else zip(texts, pairs, strict=True)
    start = 0
    while start < len(sizes):
        totals = sizes[start : start + _TEXTS_PER_CALL].cumsum()
        count = max(1, int(totals.searchsorted(_CHARACTERS_PER_CALL)))
        yield list(itertools.islice(examples, count))
        start += count
