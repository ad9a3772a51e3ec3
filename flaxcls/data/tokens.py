"""Texts to token ids, cut to the length limit."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tokenizers
import xxhash
from jaxtyping import Int

from flaxcls.data.truncation import HEAD_SHARES, kept_positions

# An Encoding is some fifty times the size of its ids, so few are held at once.
_TEXTS_PER_CALL = 2048


@dataclass(frozen=True)
class Tokens:
    """The tokens of many examples, end to end."""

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
        examples: Iterator = iter(texts) if pairs is None else zip(texts, pairs, strict=True)
        chunks = [self._encode_chunk([])]
        while chunk := list(itertools.islice(examples, _TEXTS_PER_CALL)):
            chunks.append(self._encode_chunk(chunk))
        ids, type_ids, lengths, uncut_lengths = (
            np.concatenate(parts) for parts in zip(*chunks, strict=True)
        )
        if not self.settings.uses_type_ids:
            type_ids[:] = 0
        return Tokens(ids, type_ids, np.cumsum(lengths) - lengths, lengths, uncut_lengths)

    def _encode_chunk(self, examples: list) -> tuple[np.ndarray, ...]:
        encodings = self._backend.encode_batch_fast(examples)
        kept = [self._truncate(encoding) for encoding in encodings]
        return (
            np.fromiter(itertools.chain.from_iterable(ids for ids, _ in kept), np.int32),
            np.fromiter(itertools.chain.from_iterable(types for _, types in kept), np.int8),
            np.fromiter((len(ids) for ids, _ in kept), np.int32),
            np.fromiter(map(len, encodings), np.int32),
        )

    def _truncate(self, encoding: tokenizers.Encoding) -> tuple[list[int], list[int]]:
        # The library's own truncation takes time quadratic in the length of a pair.
        ids, type_ids = encoding.ids, encoding.type_ids
        if len(ids) <= self.settings.max_length:
            return ids, type_ids
        head_share = HEAD_SHARES[self.settings.truncation]
        kept = kept_positions(encoding.sequence_ids, self.settings.max_length, head_share)
        return [ids[position] for position in kept], [type_ids[position] for position in kept]
