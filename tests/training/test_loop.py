import json
import os
import subprocess
import time

import numpy as np
import pytest
from miniatures import (
    NO_DROPOUT,
    assert_same_weights,
    command,
    run_command,
    toy_frame,
    weights_of,
)

import flaxcls
from flaxcls.errors import DivergedError
from flaxcls.stages import task
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.run_folder import RunFolder


def logged(run):
    return [json.loads(line) for line in run.folder.step_log.read_text().splitlines()]


def test_a_run_killed_in_its_second_epoch_ends_as_an_uninterrupted_one(train, recipe, tmp_path):
    data, folder = tmp_path / "data.csv", RunFolder(tmp_path / "run")
    toy_frame(1200).to_csv(data, index=False)  # 60 steps an epoch
    changes = {"train.checkpoint_every": 7, "train.ema": 0.9}
    words = command("train", data, "--workdir", folder.path, settings=recipe | changes)
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        while not folder.step_log.exists() or folder.step_log.read_text().count("\n") < 75:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert 60 < folder.checkpoints.steps()[0] < 120
    with pytest.raises(flaxcls.UserError, match="has not finished"):
        flaxcls.load(folder.path)

    resumed, whole = train(changes, data, folder.path), train({"train.ema": 0.9}, data)
    assert_same_weights(weights_of(resumed), weights_of(whole))
    assert logged(resumed) == logged(whole)
    assert resumed.metrics["training"] == whole.metrics["training"]


def test_four_devices_take_the_same_steps_as_one(train, recipe, toy_file, tmp_path):
    settings = recipe | NO_DROPOUT | {"train.accumulation": 2}
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    run_command("train", toy_file, "--workdir", tmp_path, settings=settings, env=environment)
    four, one = flaxcls.load(tmp_path), train(NO_DROPOUT)

    assert four.metrics["speed"]["devices"] == "4 CPU devices"
    assert_same_weights(weights_of(four), weights_of(one), tolerance=1e-4)
    for ours, theirs in zip(logged(four), logged(one), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    assert four.metrics["test"]["loss"] == pytest.approx(one.metrics["test"]["loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("freeze", "frozen"),
    [
        ("embeddings", ("encoder.embeddings",)),
        ("1", ("encoder.embeddings", "encoder.layers.0")),
        ("encoder", ("encoder",)),
    ],
)
def test_frozen_weights_stay_and_the_others_move(train, toy_file, freeze, frozen):
    run, preparer = train({"model.freeze": freeze}), Preparer()
    trained = weights_of(run)
    for name, before in preparer.pretrained(preparer.job(toy_file, run.config)).items():
        assert np.array_equal(trained[name], before) == name.startswith(frozen), name


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"model.dropout": 0.3},
        {"model.attention_dropout": 0.3},
        {"optim.warmup": 0.5},
        {"model.precision": "bfloat16"},
    ],
)
def test_a_setting_changes_the_result(train, change):
    base, changed = train().metrics["dev"]["loss"], train(change).metrics["dev"]["loss"]
    assert changed != base
    assert changed == pytest.approx(base, abs=0.5)


def test_patience_stops_the_run_and_the_best_weights_are_kept(train):
    noise = toy_frame(200).assign(label=np.random.default_rng(0).choice(["a", "b", "c"], 200))
    changes = {"train.metric": "loss", "train.patience": 2, "train.eval_every": 5}
    metrics = train(changes | {"train.epochs": 30, "optim.warmup": 0}, noise).metrics
    curve, training = metrics["training"]["dev_curve"], metrics["training"]
    best = min(curve, key=lambda point: point["loss"])
    assert training["kept_step"] == best["step"] == training["steps"] - 10 < 290
    assert metrics["dev"]["loss"] == pytest.approx(best["loss"])


def test_a_non_finite_loss_stops_the_run_and_spares_the_checkpoint(train, tmp_path, monkeypatch):
    batches, build = [], task.training_batch

    def poisoned(*arguments):
        batches.append(batch := build(*arguments))
        return batch._replace(weights=batch.weights * np.nan) if len(batches) == 13 else batch

    with monkeypatch.context() as patch:
        patch.setattr(task, "training_batch", poisoned)
        with pytest.raises(DivergedError, match=r"at step 13.*step 10 is intact"):
            train({"train.checkpoint_every": 5}, workdir=tmp_path)
    assert_same_weights(weights_of(train(workdir=tmp_path)), weights_of(train()))
