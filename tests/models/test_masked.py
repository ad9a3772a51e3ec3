import jax
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from miniatures import FAMILIES, save_model, toy_frame

from flaxcls.config.building import build_config
from flaxcls.data.batches import Placement, Shape
from flaxcls.data.masking import Masker
from flaxcls.data.packing import assign_rows
from flaxcls.data.passages import FIRST, FIXED, cut_passages
from flaxcls.models import masked
from flaxcls.models.backbone import Backbone
from flaxcls.models.weights import from_torch
from flaxcls.objectives.masked import masked_loss
from flaxcls.objectives.objective import Strengths
from flaxcls.stages.language_model import Reader

TEXTS = list(toy_frame(10, longest=30).text)


def placed(passages, shards=1, width=64):
    lengths = passages.tokens.lengths
    rows = assign_rows(lengths, width)
    shape = Shape(1, shards, rows.max() // shards + 1, width, len(lengths))
    return Placement(np.arange(len(lengths)), rows, shape, 0 * rows)


@pytest.mark.parametrize("case", [*FAMILIES, "next sentence", "every token"])
def test_the_loss_is_pytorchs_on_the_same_masks(tmp_path, case, monkeypatch):
    paired = case == "next sentence"
    kind = transformers.AutoModelForPreTraining if paired else transformers.AutoModelForMaskedLM
    backbone = Backbone(str(save_model(case if case in FAMILIES else "bert", tmp_path, kind)))
    config = build_config({"pretrain": {"next_sentence": paired, "max_length": 24}})
    if case == "every token":
        monkeypatch.setattr(masked, "_MOST_TOKENS_AS_ONE_ROW", 0)
    reader = Reader(config, backbone, backbone.tokenizer_json, TEXTS)
    masker, network = reader.masker(np.arange(10)), reader.network
    batch, _ = masker(placed(masker.passages), np.random.default_rng(0))
    batch = jax.tree.map(lambda array: array[0, 0], batch)
    weights = from_torch(backbone.read_tensors(), network.spec, network.weight_shapes())
    ours = jax.jit(masked_loss, static_argnums=0)(network, weights, batch, None, Strengths())

    inputs, labels = batch.inputs, np.full(batch.inputs.token_ids.size, -100)
    labels[batch.picks[batch.shares > 0]] = batch.targets[batch.shares > 0]

    def padded(values, empty=0):
        rows = [
            values.ravel()[inputs.segment_ids.ravel() == slot] for slot in range(len(inputs.starts))
        ]
        return torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(row).long() for row in rows], True, empty
        )

    more = {
        "token_type_ids": padded(inputs.type_ids),
        "next_sentence_label": torch.tensor(batch.is_foreign).long(),
    }
    theirs = kind.from_pretrained(tmp_path).eval()(
        padded(inputs.token_ids, backbone.stock_tokenizer().pad_token_id),
        attention_mask=padded(np.ones_like(labels)),
        labels=padded(labels, -100),
        **(more if paired else {}),
    )
    assert float(ours) == pytest.approx(theirs.loss.item(), abs=1e-5)


@pytest.fixture(scope="module")
def bert(checkpoint):
    return Backbone(str(checkpoint("bert")))


@pytest.mark.parametrize(("rate", "whole_words"), [(0.15, False), (0.4, True)])
def test_masks_have_the_configured_rates_and_are_fresh(bert, rate, whole_words):
    texts = [f"{text} abc de" for text in toy_frame(1500).text]
    passages = cut_passages(texts, bert.tokenizer_json, 64, whole_words)
    masker, placement = Masker(passages, rate, 4, np.arange(1000, 1100)), placed(passages)
    (batch, origins), (_, others) = (masker(placement, np.random.default_rng(n)) for n in (0, 1))
    picked = origins[origins >= 0]
    assert len(picked) / (passages.roles != FIXED).sum() == pytest.approx(rate, abs=1e-3)
    assert (passages.roles[picked] != FIXED).all() and batch.shares.sum() == pytest.approx(1, 1e-4)
    shown = batch.inputs.token_ids.ravel()[batch.picks[origins >= 0]]
    fates = [
        (shown == 4).mean(),
        (shown >= 1000).mean(),
        (shown == passages.tokens.ids[picked]).mean(),
    ]
    assert fates == pytest.approx([0.8, 0.1, 0.1], abs=0.025)
    assert np.isin(picked, others).mean() == pytest.approx(rate, abs=0.03)


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(2, 4))
def test_a_steps_masks_do_not_depend_on_its_shards(bert, seed, shards):
    masker = Masker(cut_passages(TEXTS, bert.tokenizer_json, 16, True), 0.3, 4)
    one, several = (
        masker(placed(masker.passages, n, 16), np.random.default_rng(seed))[1] for n in (1, shards)
    )
    assert set(one.ravel()) - {-1} == set(several.ravel()) - {-1}


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_words_are_masked_whole_in_both_languages(checkpoint, family):
    backbone, text = Backbone(str(checkpoint(family))), "the zebra ran, 米汤的跑车"
    passages = cut_passages([text], backbone.tokenizer_json, 64, whole_words=True)
    masker, seen = Masker(passages, 0.01, 4), set()
    for seed in range(60):
        origins = masker(placed(passages), np.random.default_rng(seed))[1]
        spans = passages.spans[origins[origins >= 0]]
        seen.add(text[spans.min() : spans.max()].strip())
    # That tiny Unigram vocabulary makes one unknown token of the last four characters.
    chinese = {"米", "汤的跑车"} if family == "xlm-roberta" else {"米汤", "的", "跑车"}
    assert seen - {""} == {"the", "zebra", "ran", ",", *chinese}


def test_a_long_text_is_read_whole_and_halves_are_cut_at_a_sentence(bert):
    texts = ["rice soup。tea bread", "ball goal! race team"] * 100
    whole = cut_passages([" ".join(TEXTS)], bert.tokenizer_json, 8, False)
    ids = bert.stock_tokenizer()(" ".join(TEXTS), add_special_tokens=False, verbose=False).input_ids
    assert whole.tokens.ids[whole.roles == FIRST].tolist() == ids

    paired = cut_passages(texts, bert.tokenizer_json, 16, False, np.random.default_rng(0))
    rows = paired.tokens.ids.reshape(200, 8)
    assert (paired.tokens.type_ids.reshape(200, 8) == [0] * 5 + [1] * 3).all()
    assert (rows[:, [4, 7]] == bert.stock_tokenizer().sep_token_id).all()
    is_mixed = rows[:, 5] != np.tile(
        bert.stock_tokenizer().convert_tokens_to_ids(["tea", "race"]), 100
    )
    assert (paired.is_foreign >= is_mixed).all() and is_mixed.any()
    assert paired.is_foreign.mean() == pytest.approx(0.5, abs=0.1)
