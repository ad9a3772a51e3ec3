import json

import numpy as np
import pandas as pd
import pytest
from miniatures import FAMILIES, NO_SPLITS, TOPICS, shaped_frame, toy_frame

from flaxcls.config.building import build_config
from flaxcls.data.corpus import read_corpus
from flaxcls.data.sentences import candidate_sentences, fixed_sentence, mine_keywords
from flaxcls.data.supervision import of_matches
from flaxcls.data.tokenizer_edits import by_character, with_second_sentence
from flaxcls.data.tokens import Tokenizer, TokenSettings
from flaxcls.models.backbone import Backbone

SETTINGS = TokenSettings(40, "head", True)


def read(frame, **settings):
    options = build_config(NO_SPLITS, {"data": settings}).data
    return read_corpus(frame, options), options


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fixed_sentence_is_the_pair_that_the_tokenizer_would_make(checkpoint, family):
    definition = Backbone(str(checkpoint(family))).tokenizer_json
    fixed = Tokenizer(with_second_sentence(definition, "rice tea", 40), SETTINGS)
    ours, theirs = (
        fixed.encode(["a ball"]),
        Tokenizer(definition, SETTINGS).encode(["a ball"], ["rice tea"]),
    )
    assert ours.fingerprint == theirs.fingerprint
    long = fixed.encode(["ball " * 99])
    assert long.lengths[0] == 40
    assert np.array_equal(long.ids[-4:], ours.ids[-4:])


def test_characters_chunks_and_candidates_by_hand(checkpoint):
    backbone = Backbone(str(checkpoint("bert")))

    def words(text, definition=backbone.tokenizer_json, settings=SETTINGS):
        ids = Tokenizer(definition, settings).encode([text]).ids.tolist()
        return " ".join(backbone.stock_tokenizer().convert_ids_to_tokens(ids))

    assert words("Tea 米汤", by_character(backbone.tokenizer_json)) == "[CLS] t e a 米 汤 [SEP]"
    chunks = TokenSettings(4, "tail", True, max_chunks=2)
    assert words("a b c", settings=chunks) == "[CLS] a b [SEP] [CLS] c [SEP]"
    assert words("a b c d e", settings=chunks) == "[CLS] b c [SEP] [CLS] d e [SEP]"
    candidates = TokenSettings(40, "head", True, candidates=("tea", "map"))
    assert words("a", settings=candidates) == "[CLS] a [SEP] tea [SEP] [CLS] a [SEP] map [SEP]"


def test_keywords_are_the_words_that_mark_each_label():
    corpus, _ = read(toy_frame(300))
    for label, keywords in zip(corpus.outputs[0].labels, mine_keywords(corpus, 4), strict=True):
        assert set(keywords) == set(TOPICS[label][:4])
    chinese = pd.DataFrame(
        {"text": ["新汽车", "汽车很快", "米饭好", "吃米饭"], "label": list("aabb")}
    )
    assert mine_keywords(read(chinese)[0], 1) == [["汽车"], ["米饭"]]


def test_descriptions_fill_in_the_templates(tmp_path):
    (path := tmp_path / "about.json").write_text(json.dumps({"FOOD": "a|b=c"}))
    sentences = candidate_sentences(
        *read(toy_frame(30), candidates="is {label} {x}", descriptions=path)
    )
    assert sentences == ("is a|b=c {x}", "is sport {x}", "is travel {x}")
    one = read(toy_frame(30), second_sentence="{label}?", positive="food", descriptions="food=吃")
    assert fixed_sentence(*one) == "吃?"


def test_an_aspects_candidates_name_the_aspect_and_the_label():
    options = {
        "aspects": "topic,old",
        "candidates": "{label}.",
        "descriptions": "old=aged|True=yes",
    }
    corpus, options = read(shaped_frame("aspects", 30), **options)
    assert candidate_sentences(corpus, options) == (
        *("topic food.", "topic sport.", "topic travel.", "aged False.", "aged yes."),
    )
    targets = np.array([-1, 2]), np.array([1, 0])
    pairs = np.arange(10)
    matches, weights = of_matches(corpus.outputs, targets)(pairs, pairs)
    assert matches.ravel().tolist() == [0, 0, 0, 0, 1, 0, 0, 1, 1, 0]
    assert (weights.ravel() > 0).tolist() == [False] * 3 + [True] * 7
