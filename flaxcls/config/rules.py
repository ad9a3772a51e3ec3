"""What a setting is, and the conditions on its value."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """A condition on a value, and the words for it."""

    holds: Callable[[Any], bool]
    wording: str


@dataclass(frozen=True)
class Option:
    """One setting. A default of None means unset, and `meaning` says what happens then."""

    key: str
    type: type
    default: Any
    meaning: str
    rule: Rule | None = None
    choices: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        choices = ", ".join(f"`{choice}`" for choice in self.choices)
        return self.meaning + f" One of {choices}." * bool(choices)


POSITIVE = Rule(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Rule(lambda value: value >= 0, "0 or more")
FRACTION = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")
SHARE = Rule(lambda value: 0 < value <= 1, "above 0 and at most 1")
PROPORTION = Rule(lambda value: 0 <= value <= 1, "from 0 to 1")
FEW = Rule(lambda value: value == 0 or 2 <= value <= 20, "0, or from 2 to 20")
ASCENTS = Rule(lambda value: 1 <= value <= 50, "from 1 to 50")
FUNCTION = Rule(lambda value: all(value.rpartition(":")), "a function, or FILE.py:NAME")
SEED = Rule(lambda value: 0 <= value < 2**31, f"from 0 to {2**31 - 1}")
LENGTH = Rule(lambda value: value >= 8, "8 or more")
LABEL_MAP = Rule(
    lambda value: all(all(map(str.strip, pair.rpartition("="))) for pair in value.split("|")),
    "OLD=NEW pairs joined by |",
)
FREEZE = Rule(
    lambda value: value in ("none", "embeddings", "encoder") or value.isdecimal(),
    "none, embeddings, encoder or a number of layers",
)
AT_LEAST_ONE = Rule(lambda value: value >= 1, "1 or more")
CHUNKS = Rule(lambda value: 2 <= value <= 1024, "from 2 to 1,024")
TOP_K = Rule(lambda value: 1 <= value <= 16, "from 1 to 16")
TEMPLATE = Rule(lambda value: "{label}" in value, "a sentence with {label} in it")
LAYERS = Rule(
    lambda value: bool(re.fullmatch(r"last|all|(first|last)?[1-9]\d*", value)),
    "last, all, a number from 1, or such as first4 or last4",
)
POOLINGS = ("cls", "mean", "max", "topk", "attention", "pooler")
POOLING = Rule(
    lambda value: set(value.split("+")) <= set(POOLINGS),
    f"one of {', '.join(POOLINGS)}, or several joined by +",
)

CLEANINGS = ("html", "emoji", "punctuation")
CLEANING = Rule(
    lambda value: value == "all" or set(value.split("+")) <= set(CLEANINGS),
    f"all, or some of {', '.join(CLEANINGS)} joined by +",
)
WIDTH = Rule(lambda value: 1 <= value <= 4096, "from 1 to 4,096")
VOCABULARY = Rule(lambda value: 100 <= value <= 2_000_000, "from 100 to 2,000,000")
COPIES = Rule(lambda value: 1 <= value <= 50, "from 1 to 50")
ROUNDS = Rule(lambda value: 0 <= value <= 20, "from 0 to 20")
FOLDS = Rule(lambda value: 2 <= value <= 20, "from 2 to 20")
