"""Tells the language of a data set, to choose a model for it."""

from collections import Counter
from collections.abc import Sequence

import chardet

_SAMPLES = 10
_TEXTS_PER_SAMPLE = 30
_CHARACTERS_PER_TEXT = 200


def main_language(texts: Sequence[str]) -> str | None:
    """The ISO 639-1 code that nearly all of the data is in, or None if it is mixed."""
    spread = texts[:: max(1, len(texts) // (_SAMPLES * _TEXTS_PER_SAMPLE))]
    # A single short text says too little, so neighbours are judged together.
    samples = [
        " ".join(text[:_CHARACTERS_PER_TEXT] for text in spread[start : start + _TEXTS_PER_SAMPLE])
        for start in range(0, max(1, len(spread) - _TEXTS_PER_SAMPLE + 1), _TEXTS_PER_SAMPLE)
    ]
    votes = Counter(chardet.detect(sample.encode())["language"] for sample in samples)
    language, count = votes.most_common(1)[0]
    return language if count >= 0.9 * len(samples) else None
