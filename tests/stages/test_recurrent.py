import runpy

import numpy as np
import pytest
from miniatures import assert_same_weights, shaped_frame, toy_frame, weights_of

import flaxcls
from flaxcls.config.building import build_config
from flaxcls.models.weights import FIXED_VECTORS, WORD_TABLE
from flaxcls.stages import fitting
from flaxcls.stages.defaults import default_epochs
from flaxcls.stages.preparation import Preparer

SMALL = {"recurrent": {"width": 8, "vector_width": 8, "tuned_words": 5, "layers": 1}}
TEXTS = [*toy_frame(4, seed=4, longest=70).text, "TEA [SEP] Ricey 猫的米汤", ""]
CASES = {
    "aspects": {"data.aspects": "topic,old", "pretrain.steps": 6, "mixup.alpha": 1},
    "pairs": {"recurrent": {"cell": "gru", "fusion": "semantic", "words": "sentencepiece"}}
    | {"model.layers": "all", "train.remat": True, "data.clean": "all"},
    "regression": {"recurrent": {"characters": False, "fusion": "none", "vectors": "random"}}
    | {"adversarial.method": "fgm", "model.hierarchy": "max", "data.max_length": 12},
}


@pytest.mark.parametrize("shape", CASES)
def test_pytorch_gives_the_packed_runs_answers_from_raw_text(tmp_path, shape):
    config = build_config("recurrent", SMALL, CASES[shape], {"train.epochs": 2})
    run = flaxcls.train(shaped_frame(shape, 60), workdir=tmp_path / "run", config=config)
    inputs = (TEXTS, TEXTS[::-1]) if shape == "pairs" else (TEXTS,)
    ours, folder = run.predict_proba(*inputs), run.export(tmp_path / "exported")
    assert np.ptp(ours, axis=0).max() > 1e-4
    np.testing.assert_allclose(
        run.predict_proba(*(side[1:2] for side in inputs)), ours[1:2], 1e-5, 1e-5
    )
    classifier = runpy.run_path(folder / "classifier.py")["TextClassifier"](folder)
    np.testing.assert_allclose(classifier.probabilities(*inputs), ours, 1e-5, 1e-5)
    assert ("rjieba" in (folder / "README.md").read_text()) == (shape != "pairs")


def test_it_learns_from_elmo_and_tunes_only_the_commonest_words(toy_file, tmp_path, monkeypatch):
    tasks, fit = [], fitting.fit
    monkeypatch.setattr(fitting, "fit", lambda task, *rest: tasks.append(task) or fit(task, *rest))
    changes = {"pretrain.steps": 40, "train.epochs": 15, "optim.learning_rate": 2e-2}
    config = build_config("recurrent", SMALL, changes)
    run = flaxcls.train(toy_file, workdir=tmp_path / "run", config=config)
    assert run.metrics["test"]["accuracy"] > 0.8
    assert (
        tasks[0].weights[WORD_TABLE].shape == (4 + 5, 8) and FIXED_VECTORS not in tasks[0].weights
    )
    start = Preparer().job(toy_file, config).backbone._lexicon.vectors
    assert np.array_equal(weights_of(run)[FIXED_VECTORS], start)
    assert not np.array_equal(tasks[0].weights[WORD_TABLE], start[:9])  # as ELMo left it
    again = flaxcls.train(workdir=tmp_path / "again", config=run.folder.config)
    assert_same_weights(weights_of(again), weights_of(run))


def test_no_held_out_word_is_in_the_vocabulary():
    frame = toy_frame(40)
    marked = frame[30:].assign(text=frame.text + " zebra")
    job = Preparer().job({"train": frame[:30], "test": marked}, build_config("recurrent"))
    assert "z" not in job.backbone.stock_tokenizer().get_vocab()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.freeze": "encoder"}, "random start"),
        ({"pretrain.steps": 1, "pretrain.masking": "word"}, "BERT-style"),
        ({"augment.method": "mlm"}, "augment.model"),
        ({"model.name": "a/b", "recurrent.cell": "gru"}, "needs model.name=recurrent"),
    ],
)
def test_what_it_cannot_do_is_refused(toy_file, tmp_path, changes, message):
    with pytest.raises(flaxcls.UserError, match=message):
        flaxcls.train(toy_file, workdir=tmp_path, config="recurrent", overrides=changes)


@pytest.mark.parametrize(
    "changes",
    [{"data.candidates": "是{label}"}, {"data.second_sentence": "哪个类别"}, {"data.clean": "all"}],
)
def test_all_that_it_is_trained_on_is_in_the_vocabulary(changes):
    frame = toy_frame(40).replace({"label": {"food": "褒义"}})
    job = Preparer().job(frame.assign(text=frame.text + "😀。"), build_config("recurrent", changes))
    assert job.summary["tokens"]["unknown_share"] == 0


def test_a_recurrent_student_of_any_size_gets_the_recurrent_default_of_epochs(toy_file):
    job = Preparer().job(toy_file, build_config({"model.name": "recurrent"}))
    about = job.config, job.network.design, job.corpus.outputs
    assert [default_epochs(*about, rows) for rows in (100, 1920, 50_000)] == [40, 10, 6]
