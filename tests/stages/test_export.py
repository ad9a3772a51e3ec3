import re

import numpy as np
import pytest
import transformers
from miniatures import NO_SPLITS, toy_frame

from flaxcls import UserError

TEXTS = [*toy_frame(8, seed=4, longest=40).text, "TEA [SEP] </s> Rice 猫", ""]
PAIRS = list(toy_frame(10, seed=5, longest=30).text)


@pytest.mark.parametrize(
    ("family", "truncation", "paired"),
    [
        ("bert", "head_tail", True),
        ("roberta", "head", True),
        ("xlm-roberta", "head", False),
        ("distilbert", "tail", True),
        ("electra", "head_tail", False),
    ],
)
def test_the_cards_snippet_gives_the_runs_probabilities(
    train, checkpoint, tmp_path, monkeypatch, family, truncation, paired
):
    frame = toy_frame(48)
    if paired:
        frame["text_pair"] = toy_frame(48, seed=1).text
    changes = {"data.truncation": truncation, "data.max_length": 24, "model.freeze": 1}
    run = train({"model.name": checkpoint(family), **changes, **NO_SPLITS}, frame)
    monkeypatch.chdir(run.export(tmp_path))
    snippet = {}
    exec(re.search(r"```python\n(.*?)```", (tmp_path / "README.md").read_text(), re.S)[1], snippet)

    inputs = (TEXTS, PAIRS) if paired else (TEXTS,)
    ours = run.predict_proba(*inputs)
    np.testing.assert_allclose(snippet["probabilities"](*inputs), ours, 0, 1e-5)
    assert np.ptp(ours, axis=0).max() > 1e-3


def test_a_stock_pipeline_loads_every_weight_and_names_the_labels(run, tmp_path):
    run.export(tmp_path)
    _, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(report.values())
    answers = transformers.pipeline("text-classification", str(tmp_path))(TEXTS, truncation=True)
    assert [answer["label"] for answer in answers] == run.predict(TEXTS)


def test_an_export_holds_no_training_text_and_no_local_path(run, checkpoint, tmp_path):
    private = [str(checkpoint("bert").parent), *toy_frame(200).text]
    for path in run.export(tmp_path).iterdir():
        assert not [text for text in private if text.encode() in path.read_bytes()], path


def test_an_export_replaces_only_an_export(run, tmp_path):
    notes = run.export(tmp_path / "export") / "notes.txt"
    notes.write_text("mine")
    run.export(tmp_path / "export")
    assert notes.read_text() == "mine"
    (tmp_path / "export" / "README.md").write_text("my own card")
    with pytest.raises(UserError, match=r"README\.md was edited"):
        run.export(tmp_path / "export")
    with pytest.raises(UserError, match="not a flaxcls export"):
        run.export(tmp_path)
