import shutil
import sys

import pytest
import safetensors.torch
import torch
import transformers
from miniatures import assert_same_weights, save_model

from flaxcls.errors import UserError
from flaxcls.files import read_json, write_json
from flaxcls.models.backbone import Backbone
from flaxcls.models.classifier import stock_network
from flaxcls.models.weights import from_torch


def read(folder):
    backbone = Backbone(str(folder))
    shapes = stock_network(backbone.spec, 2).weight_shapes()
    return from_torch(backbone.read_tensors(), backbone.spec, shapes)


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("bert"), tmp_path / "model")


def rewrite(folder, change):
    path = folder / "model.safetensors"
    safetensors.torch.save_file(change(safetensors.torch.load(path.read_bytes())), path)


def test_gamma_and_beta_under_a_prefix_are_read(folder):
    def legacy(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    expected = read(folder)
    rewrite(folder, lambda tensors: {legacy(name): value for name, value in tensors.items()})
    assert_same_weights(read(folder), expected)


def test_bfloat16_weights_are_read(folder):
    expected = read(folder)
    rewrite(folder, lambda tensors: {name: value.bfloat16() for name, value in tensors.items()})
    assert_same_weights(read(folder), expected, tolerance=0.005)


def test_bin_weights_are_read_and_need_pytorch(folder, monkeypatch):
    expected = read(folder)
    torch.save(
        safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()
    assert_same_weights(read(folder), expected)
    backbone = Backbone(str(folder))
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match="`torch` extra"):
        backbone.read_tensors()


def test_a_missing_encoder_weight_is_an_error(folder):
    gone = "encoder.layer.1.output.LayerNorm.bias"
    rewrite(folder, lambda tensors: {name: t for name, t in tensors.items() if name != gone})
    with pytest.raises(UserError, match=gone):
        read(folder)


def test_another_tasks_output_layer_is_not_reused(tmp_path):
    weights = read(save_model("bert", tmp_path, transformers.AutoModelForSequenceClassification))
    assert {name for name in weights if "head" in name} == {"head.dense.kernel", "head.dense.bias"}


def test_capitals_are_lowered_where_the_vocabulary_has_none(folder):
    path = folder / "tokenizer_config.json"
    write_json(path, read_json(path) | {"do_lower_case": False})
    assert transformers.AutoTokenizer.from_pretrained(folder).tokenize("TEA") == ["[UNK]"]
    assert Backbone(str(folder)).stock_tokenizer().tokenize("TEA") == ["tea"]


def test_the_fingerprint_follows_the_weights_and_not_the_folder(folder, checkpoint):
    original = Backbone(str(checkpoint("bert"))).fingerprint
    assert Backbone(str(folder)).fingerprint == original
    rewrite(folder, lambda tensors: tensors | {"pooler.dense.bias": torch.zeros(32)})
    assert Backbone(str(folder)).fingerprint != original


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "'gpt2' are not supported"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"vocab_size": 10}, "tokenizer files are missing or another model's"),
        ({"intermediate_size": 40}, "does not match its config"),
    ],
)
def test_a_model_that_would_compute_wrongly_is_refused(folder, change, message):
    write_json(folder / "config.json", read_json(folder / "config.json") | change)
    with pytest.raises(UserError, match=message):
        read(folder)


def test_a_damaged_file_and_a_mistyped_folder_are_named(folder):
    (folder / "model.safetensors").write_bytes(b"half a file")
    with pytest.raises(UserError, match="damaged"):
        read(folder)
    with pytest.raises(UserError, match="no such folder"):
        read(folder / "typo")


def test_the_cached_description_is_the_fresh_one_and_follows_the_files(
    checkpoint, tmp_path, monkeypatch
):
    monkeypatch.setenv("FLAXCLS_CACHE_DIR", str(tmp_path / "cache"))
    folder = shutil.copytree(checkpoint("bert"), tmp_path / "model")
    fresh = Backbone(str(folder))
    assert Backbone(str(folder)).description == fresh.description
    (entry,) = (tmp_path / "cache" / "models").iterdir()
    for damaged in ('{"config": {', '{"config": 1}'):
        entry.write_text(damaged)
        assert Backbone(str(folder)).description == fresh.description

    definition = folder / "tokenizer.json"
    definition.write_text(definition.read_text().replace('"tea"', '"chai"'))
    assert '"chai"' in Backbone(str(folder)).tokenizer_json


def test_a_cache_that_cannot_be_written_only_costs_time(checkpoint, tmp_path, monkeypatch):
    expected = Backbone(str(checkpoint("bert"))).description
    (tmp_path / "file").touch()
    monkeypatch.setenv("FLAXCLS_CACHE_DIR", str(tmp_path / "file"))
    assert Backbone(str(checkpoint("bert"))).description == expected
