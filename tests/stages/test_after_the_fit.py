"""Decisions, soups, folds, refits and ensembles, through to `evaluate`, `predict` and exports."""

import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import transformers
from miniatures import NO_SPLITS, assert_same_weights, shaped_frame, toy_frame, weights_of

import flaxcls
from flaxcls.cli import main
from flaxcls.stages import fitting
from flaxcls.stages.model import Model

TEXTS = list(toy_frame(12, seed=9).text)
TUNED = {"decision.thresholds": True, "decision.calibrate": True}


def splits(shape):
    frame = shaped_frame(shape, 240)
    return {"train": frame[:120], "dev": frame[120:200], "test": frame[200:]}


def assert_holds_together(run, test, folder):
    """Its stored scores, a fresh evaluation and its export agree."""
    stored, fresh = run.metrics["test"], flaxcls.evaluate(run.path, test)
    for name in ("loss", "macro_f1", "ece"):
        assert fresh[name] == pytest.approx(stored[name], abs=1e-5)
    if (run.export(folder) / "config.json").exists():
        answers = transformers.pipeline("text-classification", str(folder), top_k=None)(TEXTS)
        theirs = pd.DataFrame([{a["label"]: a["score"] for a in row} for row in answers])
        theirs = theirs[list(run.labels)]
    else:
        theirs = runpy.run_path(folder / "classifier.py")["TextClassifier"](folder).probabilities(
            TEXTS
        )
    np.testing.assert_allclose(theirs, run.predict_proba(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "base", "decision"),
    [
        ("multi_label", {}, TUNED),
        ("single", {"data.positive": "food"}, {"decision.precision": 0.9}),
        ("single", {"data.candidates": "{label}", "data.label_map": "sport=food"}, TUNED),
    ],
)
def test_decisions_leave_the_weights_and_reach_every_use(train, tmp_path, shape, base, decision):
    data = splits(shape)
    plain, tuned = train(base, data), train(base | decision, data)
    assert_same_weights(weights_of(tuned), weights_of(plain))
    (fitted,) = tuned.metrics["decisions"]["outputs"]
    assert any(fitted["offsets"].values()) or fitted["temperature"] != 1
    expected = (plain.logits(TEXTS) + list(fitted["offsets"].values())) / fitted["temperature"]
    np.testing.assert_allclose(tuned.logits(TEXTS), expected, 1e-5, 1e-5)
    assert_holds_together(tuned, data["test"], tmp_path)
    assert (tmp_path / "config.json").exists() == ("data.candidates" not in base)
    if "decision.precision" in decision:
        assert tuned.evaluate(data["dev"])["positive_precision"] >= 0.9


def test_arms_after_the_steps_share_one_fit_and_get_what_they_would_alone(
    recipe, train, tmp_path, monkeypatch
):
    started, fit, data = [], fitting.fit, splits("single")
    arms = {"ema": {"train.ema": 0.9}, "swa": {"train.swa": 0.5}, "soup": {"train.soup": 3}}
    options = {"workdir": tmp_path, "config": recipe, "seeds": 1, "keep_weights": True}
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "fit", lambda *given: started.append(1) or fit(*given))
        flaxcls.ablate(data, study={"arms": arms}, **options)
        arms["tuned"] = TUNED | arms["soup"]
        results = flaxcls.ablate(data, study={"arms": arms}, **options)
    assert len(started) == 1
    assert results["arms"][-1]["ece"] != results["arms"][-2]["ece"]
    for name in ("swa", "tuned"):
        shared, alone = flaxcls.load(tmp_path / "runs" / name / "seed-0"), train(arms[name], data)
        assert_same_weights(weights_of(shared), weights_of(alone))
        assert shared.metrics["dev"] == alone.metrics["dev"]


def test_a_soup_is_the_mean_of_its_checkpoints(train, monkeypatch):
    kept, model = [], fitting.Fitter._model
    monkeypatch.setattr(fitting.Fitter, "_model", lambda *a: kept.append(a[-1]) or model(*a))
    noisy = {"optim.schedule": "constant", "optim.learning_rate": 3e-2, "train.eval_every": 2}
    noise = toy_frame(200).assign(label=np.random.default_rng(0).choice(list("abc"), 200))
    run = train(noisy | {"train.soup": 5, "train.metric": "loss", "seed": 1}, noise)
    training, (fit,) = run.metrics["training"], kept
    best = sorted(training["dev_curve"], key=lambda point: point["loss"])[:5]
    assert fit.history.kept_steps == [point["step"] for point in best]
    by_step, name = dict(zip(fit.history.kept_steps, fit.kept, strict=True)), "head.dense.kernel"
    assert len(training["soup_steps"]) > 1
    expected = np.mean([by_step[step][name] for step in training["soup_steps"]], axis=0)
    np.testing.assert_allclose(weights_of(run)[name], expected, atol=1e-6)


def test_each_row_is_predicted_by_the_fold_that_never_saw_it(train, tmp_path):
    frame = toy_frame(90, longest=5)
    frame["label"] = np.random.default_rng(0).permutation(frame.label)
    data = {"train": pd.concat([frame[:60]] * 2, ignore_index=True), "test": frame[60:]}
    memorising = {"train.epochs": 40, "optim.learning_rate": 1e-2, "data.dev_fraction": 0}
    run = train(memorising | {"train.folds": 3}, data)
    assert (
        run.metrics["out_of_fold"]["accuracy"] < 0.55 < 0.8 < run.evaluate(frame[:60])["accuracy"]
    )
    rows = pd.read_csv(run.folder.predictions / "out_of_fold.csv")
    assert list(rows.text) == list(data["train"].text)
    np.testing.assert_allclose(rows.p_food[:60], rows.p_food[60:], atol=1e-4)
    assert len(Model.load(run.folder.checkpoints).members) == 3
    assert_holds_together(run, data["test"], tmp_path)


def test_a_refit_trains_on_dev_too_and_reports_the_dev_scores_from_before(train):
    data = splits("single")
    data["test"] = pd.concat([data["test"], data["dev"][:2]])
    first, refit = train({}, data), train({"train.refit": True}, data)
    assert refit.metrics["dev"] == first.metrics["dev"]
    assert refit.metrics["test"]["seen_in_train"] == 2
    assert refit.evaluate(data["dev"])["seen_in_train"] == 80
    epochs = first.metrics["training"]["kept_step"] / 8
    by_hand = train(NO_SPLITS | {"train.epochs": epochs}, pd.concat([data["train"], data["dev"]]))
    assert_same_weights(weights_of(refit), weights_of(by_hand))


def test_an_ensemble_of_other_backbones_stands_alone(train, checkpoint, tmp_path, capsys):
    data, folder = splits("multi_label"), tmp_path / "both"
    runs = [
        train({"model.name": checkpoint(family), **changes}, data, tmp_path / family)
        for family, changes in (("bert", TUNED), ("roberta", {"train.folds": 2}))
    ]
    each = np.stack([run.predict_proba(TEXTS) for run in runs])
    words = ["ensemble", *(str(run.path) for run in runs), f"--workdir={folder}"]
    assert main([*words, "--method=rank"]) == main([*words, "--method=rank"]) == 0
    assert main(words) == 2 and "holds another run" in capsys.readouterr().err
    tuned = flaxcls.ensemble([folder, runs[0].path], workdir=tmp_path / "nested", overrides=TUNED)
    for run in runs:
        shutil.rmtree(run.path)

    both = flaxcls.load(folder)
    members = both.metrics["members"]
    shares = [own["share"] for own in sorted(members, key=lambda own: own["scores"]["dev"])]
    assert shares == pytest.approx([1 / 3, 2 / 3])
    expected = np.tensordot([own["share"] for own in members], each, 1)
    np.testing.assert_allclose(both.predict_proba(TEXTS), expected, atol=1e-6)
    assert_holds_together(tuned, data["test"], tmp_path / "exported")


def test_a_soup_of_runs_is_one_stock_model(train, tmp_path):
    data = splits("single")
    rates = (2.9e-3, 3e-3, 1e-9)
    runs = [train({"optim.learning_rate": rate}, data) for rate in rates]
    options = {"method": "soup", "overrides": {"train.metric": "loss"}}
    soup = flaxcls.ensemble([run.path for run in runs], workdir=tmp_path / "soup", **options)
    shares = [own["share"] for own in soup.metrics["members"]]
    assert shares[2] == 0
    parts = list(zip(shares, map(weights_of, runs), strict=True))
    expected = {name: sum(share * own[name] for share, own in parts) for name in parts[0][1]}
    assert_same_weights(weights_of(soup), expected, 1e-6)
    assert_holds_together(soup, data["test"], tmp_path / "exported")
    assert json.loads((tmp_path / "exported" / "config.json").read_text())["id2label"]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"data.positive": "food"}, {}, "other labels"),
        ({"data.split_seed": 1}, {"method": "rank"}, "no dev set in common"),
        ({"data.max_length": 12}, {"method": "soup"}, "one architecture and tokenizer"),
        ({"train.refit": True}, {"method": "soup"}, "have not seen dev"),
        (None, {"method": "vote"}, "one of mean, rank, soup"),
        (None, {"overrides": {"train.epochs": 1}}, "settled by the trained runs"),
        (None, {"overrides": {"decision.precision": 0.5}}, "needs data.positive"),
    ],
)
def test_an_ensemble_that_cannot_be_is_refused(train, run, tmp_path, changes, options, message):
    other = train(changes) if changes else run
    with pytest.raises(flaxcls.UserError, match=message):
        flaxcls.ensemble([run.path, other.path], workdir=tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()
