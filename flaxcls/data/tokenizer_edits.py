"""Changes to a tokenizer.json. Being part of the tokenizer, they reach an export by themselves."""

import itertools
import json

import tokenizers
from tokenizers.processors import TemplateProcessing

from flaxcls.errors import UserError


def by_character(definition: str) -> str:
    """Every character is a word of its own, Latin letters too."""
    whole = json.loads(definition)
    split = {"type": "Split", "pattern": {"Regex": r"\s*\S"}, "behavior": "Isolated"}
    steps = filter(None, (split | {"invert": False}, whole["pre_tokenizer"]))
    whole["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": list(steps)}
    return json.dumps(whole, ensure_ascii=False)


def with_second_sentence(definition: str, sentence: str, max_length: int) -> str:
    """A single text is paired with `sentence`, and a pair's second text ends with it."""
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    tokenizer.encode_special_tokens = True
    own, probe = tokenizer.encode(sentence, add_special_tokens=False), tokenizer.encode("a", "b")
    if not 0 < len(own) <= max_length // 2 - 2:
        raise UserError(
            f"data.second_sentence has {len(own)} tokens. It needs at least one, and must leave "
            f"half of data.max_length ({max_length}) to the text."
        )
    marks = [{"id": "sentence", "ids": own.ids, "tokens": own.tokens}]
    pair: list[str] = []
    for owner, run in itertools.groupby(range(len(probe)), probe.sequence_ids.__getitem__):
        for position in list(run)[: None if owner is None else 1]:
            token, type_id = probe.tokens[position], probe.type_ids[position]
            if owner is None:
                marks.append({"id": token, "ids": [probe.ids[position]], "tokens": [token]})
            names = {None: [token], 0: ["$A"], 1: ["$B", "sentence"]}[owner]
            pair += [f"{name}:{type_id}" for name in names]
    single = [piece for piece in pair if not piece.startswith("$B")]
    tokenizer.post_processor = TemplateProcessing(single, pair, marks)
    return tokenizer.to_str()
