import numpy as np
import pytest
import transformers
from miniatures import toy_frame

from flaxcls.data.language import main_language
from flaxcls.data.tokens import Tokenizer, TokenSettings
from flaxcls.data.truncation import HEAD_SHARES, kept_positions


def encode(stock, texts, pairs=None, max_length=15, truncation="head"):
    settings = TokenSettings(max_length, truncation, uses_type_ids=True)
    tokens = Tokenizer(stock.backend_tokenizer.to_str(), settings).encode(texts, pairs)
    return [ids.tolist() for ids in np.split(tokens.ids, tokens.offsets[1:])]


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(("truncation", "side"), [("head", "right"), ("tail", "left")])
@pytest.mark.parametrize("max_length", [15, 16])
@pytest.mark.parametrize("paired", [False, True])
def test_truncation_equals_the_stock_tokenizers(
    checkpoint, family, truncation, side, max_length, paired
):
    stock = transformers.AutoTokenizer.from_pretrained(checkpoint(family), truncation_side=side)
    texts = list(toy_frame(80, longest=25).text)
    pairs = list(toy_frame(80, seed=1, longest=25).text) if paired else None
    ours = encode(stock, texts, pairs, max_length, truncation)
    assert ours == stock(texts, pairs, truncation=True, max_length=max_length).input_ids


def test_head_and_tail_keep_128_and_382():
    kept = kept_positions([None, *[0] * 1000, None], 512, HEAD_SHARES["head_tail"])
    assert kept == [*range(129), *range(1001 - 382, 1002)]


def test_a_special_token_in_a_text_is_text(checkpoint):
    stock = transformers.AutoTokenizer.from_pretrained(checkpoint("bert"))
    assert encode(stock, ["tea [SEP] rice"])[0].count(stock.sep_token_id) == 1


def test_the_language_is_that_of_nearly_all_texts():
    english = ["The room was clean and the staff were friendly, but breakfast was late."] * 300
    chinese = ["房间很干净，服务员也很热情，就是早餐有点晚。"] * 300
    assert main_language(english) == "en"
    assert main_language(chinese) == "zh"
    assert main_language(english + chinese) is None
