"""Multi-label, regression, aspects and tasks, from files to predictions, studies and exports."""

import json
import runpy
import signal

import numpy as np
import pandas as pd
import pytest
from miniatures import NO_DROPOUT, assert_same_weights, shaped_frame, toy_frame, weights_of
from processes import Command

import flaxcls
from flaxcls.cli import main
from flaxcls.config.building import build_config, shipped_configs
from flaxcls.config.studies import build_study
from flaxcls.stages import fitting
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.starting import in_own_units, starting_weights
from flaxcls.study.plan import make_plans

LEARNT = NO_DROPOUT | {"train.epochs": 12}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, paths = tmp_path_factory.mktemp("shapes"), {}
    for seed, shape in enumerate(("multi_label", "regression", "aspects", "pairs", "single")):
        paths[shape] = folder / f"{shape}.csv"
        shaped_frame(shape, 100 if shape == "pairs" else 300, 2 * seed).to_csv(
            paths[shape], index=False
        )
    return paths


@pytest.mark.parametrize(
    ("shape", "changes", "metric", "columns"),
    [
        ("multi_label", {}, "micro_f1", ["prediction", "confidence"]),
        ("regression", {}, "r2", ["prediction"]),
        (
            "aspects",
            {"data.aspects": "topic,old"},
            "accuracy",
            ["prediction_old", "confidence_old"],
        ),
    ],
)
def test_a_shape_learns_evaluates_and_predicts(train, files, shape, changes, metric, columns):
    run = train(LEARNT | changes, files[shape])
    assert run.metrics["test"][metric] > 0.8
    assert run.evaluate(shaped_frame(shape, 60, seed=99))[metric] > 0.8
    assert list(flaxcls.predict(run.path, files[shape]).columns[-len(columns) :]) == columns


def test_one_model_serves_tasks_of_every_kind(recipe, files, tmp_path, capsys):
    settings = (
        recipe | LEARNT | {f"tasks.{shape}": files[shape] for shape in ("regression", "pairs")}
    )
    settings |= {"tasks.tags": files["multi_label"], "tasks.tags.weight": 2}
    settings |= {"train.task_temperature": 2, "train.task_weights": "learned"}
    run = tmp_path / "run"
    assert (
        main(["train", f"--workdir={run}", *(f"--config.{k}={v}" for k, v in settings.items())])
        == 0
    )
    scores = flaxcls.load(run).metrics["test"]["outputs"]
    assert min(scores["regression"]["r2"], scores["tags"]["micro_f1"]) > 0.7

    assert main(["predict", str(run), "--text=tea"]) == 2
    assert "--task: " in capsys.readouterr().err
    assert (
        main(["evaluate", str(run), str(files["regression"]), "--task=regression", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["r2"] > 0.7
    folder = flaxcls.export(run, tmp_path / "export")
    exported = runpy.run_path(folder / "classifier.py")["TextClassifier"](folder, "tags")
    assert exported.predict(["old tea soup"]) == flaxcls.load(run, "tags").predict(["old tea soup"])


def test_flattened_tasks_tell_equal_texts_apart_by_their_embedding(recipe, tmp_path):
    frame, settings = toy_frame(200), recipe | LEARNT | {"model.flatten_tasks": True}
    for name, labels in (("topic", frame.label), ("food", frame.label == "food")):
        frame.assign(label=labels).to_csv(tmp_path / f"{name}.csv", index=False)
        settings[f"tasks.{name}"] = tmp_path / f"{name}.csv"
    run = flaxcls.train(workdir=tmp_path / "run", config=settings)
    assert json.loads(run.folder.step_log.read_text().splitlines()[-1])["loss"] < 0.4  # < ln 2
    assert flaxcls.load(run.path, "topic").predict(["the ball goal"]) == ["sport"]
    folder, texts = run.export(tmp_path / "export"), ["old tea " * 50, "a map"]
    for task in ("topic", "food"):
        theirs = runpy.run_path(folder / "classifier.py")["TextClassifier"](folder, task)
        ours = flaxcls.load(run.path, task).predict_proba(texts)
        np.testing.assert_allclose(theirs.probabilities(texts), ours, 0, 1e-5)


def test_merging_averages_the_encoders_and_each_output_keeps_its_own(recipe, files):
    tasks = {"tasks.single": files["single"], "tasks.regression": files["regression"]}
    design = {"model.pooling": "attention", "model.separate_heads": True, "train.alone_epochs": 1}
    preparer = Preparer()
    job = preparer.job(None, build_config(recipe, tasks, design))
    values = {name: number for number, name in enumerate(job.corpus.tasks, 1)}
    parents = [
        {
            name: np.full(shape, value, np.float32)
            for name, shape in each.job.network.weight_shapes().items()
        }
        for each, value in zip(job.parents, values.values(), strict=True)
    ]
    supervision = job.supervision()
    merged = in_own_units(
        starting_weights(job, preparer.pretrained(job), parents, supervision), supervision
    )
    assert {float(merged[name].mean()) for name in merged if name.startswith("encoder")} == {1.5}
    assert [merged[f"head.dense.{n}.kernel"].mean() for n in (0, 1)] == [1, 2]
    expected = np.repeat([1, 2], [output.width for output in job.corpus.outputs])
    np.testing.assert_allclose(merged["head.output.bias"], expected, 1e-3)


def test_earlier_stages_shard_and_resume(recipe, files, tmp_path):
    """Alone, merged, jointly and followed up: on two devices with a stop, against one device."""
    settings = recipe | NO_DROPOUT | {"tasks.other": files["multi_label"], "train.alone_epochs": 1}
    settings |= {"train.epochs": 1, "train.joint_epochs": 4, "model.hierarchy": "attention"}
    settings |= {"data.max_length": 12, "model.keep_layers": 1, "optim.learning_rate": 1e-3}
    words = ("train", files["single"], "--workdir", tmp_path / "run")
    first = Command(*words, settings=settings | {"train.sharding": "fsdp"}, devices=2)
    first.wait_until(lambda: len(list(tmp_path.glob("run/checkpoints/stages/*/final"))) == 2)
    first.send(signal.SIGTERM)
    first.expect(143)
    resumed = flaxcls.train(files["single"], workdir=tmp_path / "run", config=settings)
    whole = flaxcls.train(files["single"], workdir=tmp_path / "whole", config=settings)
    assert_same_weights(weights_of(resumed), weights_of(whole), tolerance=5e-4)
    assert resumed.labels == ("food", "sport", "travel")
    assert [path.name for path in resumed.folder.checkpoints.folder.iterdir()] == ["final"]


def test_arms_share_the_joint_stage_and_pair_with_a_single_task(
    recipe, files, tmp_path, monkeypatch
):
    started, fit = [], fitting.fit
    monkeypatch.setattr(fitting, "fit", lambda *given: started.append(1) or fit(*given))
    joint = {"tasks.other": files["multi_label"], "train.joint_epochs": 1}
    arms = {"joint first": joint, "and longer": joint | {"train.epochs": 4}}
    options = {"workdir": tmp_path, "config": recipe | NO_DROPOUT, "seeds": 1}
    results = flaxcls.ablate(files["single"], study={"arms": arms}, **options)
    assert len(started) == 3 + 1
    assert [arm["paired"] for arm in results["arms"]] == [True] * 3


def test_a_study_of_aspects_has_verdicts_and_a_table_of_them(recipe, files, tmp_path):
    config = recipe | LEARNT | {"data.aspects": "topic,old"}
    vary = {"optim.learning_rate": [1e-5, 3e-3]}
    results = flaxcls.ablate(files["aspects"], workdir=tmp_path, config=config, vary=vary)
    assert results["arms"][1]["verdict"] == "better"
    assert list(results["arms"][1]["per_output"]) == ["topic", "old"]
    assert len(pd.read_csv(tmp_path / "predictions" / "test.csv")) == 30


@pytest.mark.parametrize("name", ["long_text", "layers", "pooling", "label_sentence"])
@pytest.mark.parametrize("shape", ["pairs", "multi_label", "aspects", "regression"])
def test_a_shipped_study_suits_any_data_and_depth(recipe, files, name, shape):
    study = build_study(shipped_configs("study")[name], None, 1)
    changes = {"model.keep_layers": 1} | {"data.aspects": "old,new" * (shape == "aspects")}
    (plan,) = make_plans(Preparer(), files[shape], study, recipe, changes)
    assert len(plan.fits()) > 1
    assert len(plan.skipped) == 2 * ((name, shape) == ("label_sentence", "regression"))


@pytest.mark.parametrize(
    "name", ["training", "pretraining", "self_training", "augmentation", "few_shot", "recurrent"]
)
def test_a_study_of_strategies_or_stages_runs_every_arm_on_plain_data(recipe, files, name):
    study = build_study(shipped_configs("study")[name], None, 1)
    pool = {"data.unlabeled": files["regression"]} if name == "self_training" else {}
    (plan,) = make_plans(Preparer(), files["single"], study, recipe, pool)
    assert {arm.name for arm in plan.skipped.values()} <= {
        "back-translation"
    }  # for no one language
    readers = {job.reader for arm in plan.arms for job in arm.jobs} - {None}
    assert len(readers) == {"pretraining": 3, "few_shot": 1, "recurrent": 7}.get(name, 0)


def test_an_unsuited_arm_is_reported_and_the_rest_go_on(recipe, files, tmp_path):
    arms = {"new top": {"model.reinit_layers": 1}, "longer": {"train.epochs": 4}}
    options = {"workdir": tmp_path, "config": recipe | {"model.freeze": "encoder"}, "seeds": 1}
    with pytest.raises(flaxcls.UserError, match="In the arm 'new top'"):
        flaxcls.ablate(files["single"], study={"arms": arms}, **options)
    study = {"arms": arms, "skip_unsuited": True}
    _, skipped, longer = flaxcls.ablate(files["single"], study=study, **options)["arms"]
    assert "only 0 layers are trained" in skipped["failure"] and longer["scores"]
    assert "| skipped |" in (tmp_path / "report.md").read_text()


def test_a_mean_over_tasks_is_not_compared_with_one_task(recipe, files, tmp_path):
    config = recipe | {"tasks.a": files["single"], "tasks.b": files["pairs"]}
    with pytest.raises(flaxcls.UserError, match="scored on other tasks"):
        flaxcls.ablate(workdir=tmp_path, config=config, vary={"train.follow_up": [None, "a"]})


def test_a_follow_up_knows_what_the_other_tasks_trained_on(recipe, files):
    other = dict.fromkeys(("tasks.other", "tasks.other.dev", "tasks.other.test"), files["single"])
    job = Preparer().job(pd.read_csv(files["single"]), build_config(recipe, other))
    copies = job.corpus.splits["test"].seen_in_train.sum()
    assert job.summary["splits"]["test"]["seen_in_train"] == copies > 0
    assert job.parents[0].job.config.train.epochs == recipe["train.epochs"]


def test_a_dev_set_that_cannot_rank_models_is_refused(train):
    frame = shaped_frame("regression", 60)
    with pytest.raises(flaxcls.UserError, match="pearson, which is undefined"):
        train(data={"train": frame[:50], "dev": frame[50:].assign(label=1.5)})
