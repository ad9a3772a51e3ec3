import jax
import numpy as np
import pytest
import torch
from miniatures import toy_frame

from flaxcls.config.building import build_config
from flaxcls.data.batches import Placement, Shape
from flaxcls.data.lexicon import Lexicon
from flaxcls.data.packing import assign_rows
from flaxcls.errors import UserError
from flaxcls.models import two_way
from flaxcls.models.binding import bind, shapes_of
from flaxcls.models.dropout import Dropout
from flaxcls.models.recurrent import Bidirectional
from flaxcls.models.untrained import RecurrentBackbone
from flaxcls.models.weights import complete
from flaxcls.stages.language_model import Reader

SEGMENTS = np.array([[0, 0, 0, 1, 1, 1, 1], [2, 3, 3, 3, 3, -1, -1]])
TEXTS = [*toy_frame(60).text, "我爱北京天安门", "我爱北京"]


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_packed_outputs_and_gradients_are_pytorchs_one_at_a_time(cell):
    rng, layer = np.random.default_rng(0), Bidirectional(3, cell)
    inputs, pulls = (
        rng.standard_normal((14, 5), np.float32),
        rng.standard_normal((14, 6), np.float32),
    )
    pulls[SEGMENTS.ravel() < 0] = 0
    weights = {
        name: rng.standard_normal(shape, np.float32)
        for name, shape in shapes_of(layer, lambda: (inputs, SEGMENTS)).items()
    }
    ours, backward = jax.vjp(lambda own, x: bind(layer, own)(x, SEGMENTS), weights, inputs)
    gradients, of_inputs = backward(pulls)

    theirs, names = getattr(torch.nn, cell.upper())(5, 3, bidirectional=True), {}
    for way, suffix in (("forward", "l0"), ("backward", "l0_reverse")):
        parts = {
            "input.kernel": "weight_ih",
            "kernel": "weight_hh",
            "input.bias": "bias_ih",
            "bias": "bias_hh",
        }
        for part, their_part in parts.items():
            parameter = names[f"{way}.{part}"] = getattr(theirs, f"{their_part}_{suffix}")
            parameter.data = torch.tensor(weights.get(f"{way}.{part}", np.zeros(12, "f")).T.copy())
    given = torch.tensor(inputs, requires_grad=True)
    outputs = torch.cat([theirs(part)[0] for part in given[:12].split([3, 4, 1, 4])])
    outputs.backward(torch.tensor(pulls[:12]))
    np.testing.assert_allclose(ours[:12], outputs.detach(), atol=1e-5)
    np.testing.assert_allclose(of_inputs, given.grad, atol=1e-5)
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient.T, names[name].grad, atol=1e-5, err_msg=name)


@pytest.fixture(scope="module")
def language_model():
    config = build_config({"recurrent.width": 8, "recurrent.tuned_words": 5})
    backbone = RecurrentBackbone(Lexicon(TEXTS, "words", 100, "random", 8), config.recurrent)
    reader = Reader(config, backbone, backbone.tokenizer_json, TEXTS)
    masker, network = reader.masker(np.arange(4)), reader.network
    rows = assign_rows(masker.passages.tokens.lengths, 32)
    placement = Placement(np.arange(4), rows, Shape(1, 1, rows.max() + 1, 32, 4), 0 * rows)
    batch = jax.tree.map(lambda array: array[0, 0], masker(placement, None)[0])
    shapes = network.weight_shapes()
    weights = complete(backbone.weights(network.spec, shapes), network.spec, shapes, 0)
    return network, jax.device_put(weights), batch


def test_neither_direction_sees_the_word_that_it_predicts(language_model):
    network, weights, batch = language_model
    guess = jax.jit(lambda batch: network.guesses(weights, batch, Dropout()).reshape(2, -1, 8))
    is_real, segments = batch.shares > 0, batch.inputs.segment_ids.ravel()
    picks = batch.picks[is_real]
    assert len(picks) == (segments >= 0).sum() - 2 * 4
    for place in picks:
        ids = batch.inputs.token_ids.copy()
        ids.ravel()[place] = 1
        changed = guess(batch._replace(inputs=batch.inputs._replace(token_ids=ids))) != guess(batch)
        forward, backward = np.asarray(changed).any(axis=-1)[:, is_real]
        is_same_text = segments[picks] == segments[place]
        assert (forward == (is_same_text & (picks > place))).all()
        assert (backward == (is_same_text & (picks < place))).all()


def test_the_sampled_loss_estimates_the_full_softmax(language_model, monkeypatch):
    network, weights, batch = language_model
    logits = network.guesses(weights, batch, Dropout()) @ weights[two_way.FIXED_VECTORS].T
    targets = torch.tensor(np.tile(batch.targets, 2)).long()
    exact = torch.nn.functional.cross_entropy(
        torch.tensor(np.array(logits)), targets, reduction="none"
    )
    exact = exact.reshape(2, -1).mean(0).numpy()
    np.testing.assert_allclose(network.losses(weights, batch, Dropout())[0], exact, 1e-5)
    monkeypatch.setattr(two_way, "RIVALS", 16)
    keys = jax.random.split(jax.random.key(0), 200)
    sampled = jax.vmap(lambda key: network.losses(weights, batch, Dropout(), key)[0])(keys)
    assert sampled.std(0).min() > 0
    np.testing.assert_allclose(sampled.mean(0), exact, atol=0.04)


def test_words_run_from_the_commonest_and_a_rare_one_is_spelt_out():
    lexicon = Lexicon(
        ["我爱北京天安门", "北京 Big", "big, 北京的 bigger"], "words", 100, "random", 4
    )
    assert lexicon.words[4:6] == ["北京", "big"] and "天安门" not in lexicon.words
    assert lexicon.tokenizer.encode("北京 天安门 BIGGER 猫").tokens[1:-1] == [
        *("北京", "天", "安", "门", "big", "g", "e", "r", "[UNK]")
    ]
    north, capital = (lexicon.spellings[lexicon.words.index(word)] for word in ("北", "北京"))
    assert north[0] == capital[0] != capital[1] > north[1] == 0


def test_vectors_are_trained_the_same_every_time_or_read(tmp_path):
    one, other = (Lexicon(TEXTS, "sentencepiece", 200, "fasttext", 8) for _ in range(2))
    assert one.fingerprint == other.fingerprint and np.array_equal(one.vectors, other.vectors)
    (path := tmp_path / "words.vec").write_text(
        "3 2\nrice 1 0\nZebra 0 1\n北京 -1 2\n", encoding="utf-8"
    )
    read = Lexicon(TEXTS, "words", 200, str(path), 8)
    rows = [read.words.index(word) for word in ("rice", "zebra", "北京")]
    np.testing.assert_allclose(
        read.vectors[rows], np.array([[1, -1], [0, 0], [-1, 1]]) * 1.5**0.5, 1e-6
    )
    path.write_text("rice 1 0\n")
    with pytest.raises(UserError, match="vec file: UTF-8"):
        Lexicon(TEXTS, "words", 200, str(path), 8)
