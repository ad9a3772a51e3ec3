import shutil
import signal

import jax
import numpy as np
import pandas as pd
import pytest
from miniatures import assert_same_weights, command, toy_frame, weights_of
from processes import Command
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import flaxcls
from flaxcls import UserError
from flaxcls.cli import main
from flaxcls.config.building import build_config
from flaxcls.files import read_json
from flaxcls.stages import keys, store
from flaxcls.stages.preparation import Preparer

ROWS = toy_frame(400)
SPLITS = {"train": ROWS[:160], "dev": ROWS[160:280], "test": ROWS[280:]}
RATES = {"optim.learning_rate": [1e-5, 5e-3]}
LEARNT = {"train.epochs": 8}


@pytest.fixture
def fits(monkeypatch):
    """The number of jobs in each fit that has started."""
    sizes, fit_together = [], store.Fitter.fit_together

    def counted(fitter, jobs):
        sizes.append(len(jobs))
        return fit_together(fitter, jobs)

    monkeypatch.setattr(store.Fitter, "fit_together", counted)
    return sizes


@pytest.fixture
def ablate(recipe, tmp_path):
    def ablate(data=SPLITS, seeds=2, **options):
        options = {"workdir": tmp_path / "study", "overrides": LEARNT} | options
        return flaxcls.ablate(data, config=recipe, seeds=seeds, **options)

    return ablate


@pytest.fixture(scope="module")
def finished(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    flaxcls.ablate(SPLITS, workdir=folder, vary=RATES, config=recipe, overrides=LEARNT)
    return folder


@pytest.fixture
def study(finished, tmp_path):
    """A copy of the finished study, where `ablate` works."""
    return shutil.copytree(finished, tmp_path / "study")


def scores(results):
    return [{**arm, "train_seconds": None} for arm in results["arms"]]


def test_the_winner_is_a_run_that_its_recipe_repeats(study, tmp_path):
    results, winner = read_json(study / "results.json"), flaxcls.load(study)
    assert results["winner"]["name"] == "optim.learning_rate=0.005"
    assert results["arms"][1]["verdict"] == "better"
    assert winner.metrics["test"]["macro_f1"] == results["arms"][1]["scores"][winner.config.seed]

    again = flaxcls.train(SPLITS, workdir=tmp_path / "again", config=study / "recipe.py")
    assert_same_weights(weights_of(again), weights_of(winner))
    assert again.folder.step_log.read_text() == winner.folder.step_log.read_text()
    assert (flaxcls.export(study, tmp_path / "export") / "model.safetensors").exists()


def test_losers_keep_their_predictions_and_no_weights(study):
    assert list(study.rglob("final")) == [study / "winner" / "checkpoints" / "final"]
    rows = pd.read_csv(study / "predictions" / "test.csv")
    accuracy = (rows["optim.learning_rate=1e-05, seed 2"] == rows.label).mean()
    assert len(rows) == 120 and 0.1 < accuracy < 0.6


def test_tensorboard_reads_each_runs_steps(study):
    boards = sorted(study.glob("tensorboard/*/*/seed-*"))
    winner = flaxcls.load(study)
    (board,) = [b for b in boards if "0.005" in str(b) and f"seed-{winner.config.seed}" in b.name]
    events = EventAccumulator(str(board)).Reload()
    steps = pd.read_json(winner.folder.step_log, lines=True)
    assert len(boards) == 6
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(
        list(steps.loss)
    )
    assert [event.step for event in events.Scalars("dev/macro_f1")] == list(range(10, 81, 10))


def test_only_what_is_new_is_trained(study, ablate, fits):
    before = read_json(study / "results.json")
    assert ablate(vary=RATES, seeds=3) == before
    assert fits == []
    more = ablate(vary={"optim.learning_rate": [1e-5, 5e-3, 1e-4]}, seeds=4)
    assert len(fits) == 2 + 4
    assert more["arms"][1]["scores"][:3] == before["arms"][1]["scores"]


@pytest.mark.parametrize("split", ["train", "dev"])
@pytest.mark.parametrize("cell", [{"text": "rice tea soup"}, {"label": "travel"}])
def test_editing_one_row_trains_again(study, ablate, fits, split, cell):
    edited = pd.concat([SPLITS[split][:-1], SPLITS[split][-1:].assign(**cell)])
    plan = ablate(SPLITS | {split: edited}, vary=RATES, dry_run=True)
    assert [stage["to_do"] for stage in plan["stages"] if stage["stage"] == "fit"] == [2, 2]
    assert fits == []


def test_test_labels_decide_nothing(study, finished, ablate, fits, tmp_path):
    labels = np.random.default_rng(0).permutation(SPLITS["test"].label)
    shuffled = SPLITS | {"test": SPLITS["test"].assign(label=labels)}
    for folder, trained in ((study, 0), (tmp_path / "fresh", 6)):
        results = ablate(shuffled, vary=RATES, seeds=3, workdir=folder)
        assert len(fits) == trained
        assert results["arms"][1]["verdict"] == "inconclusive"
        assert results["winner"] == read_json(finished / "results.json")["winner"]
        assert_same_weights(weights_of(flaxcls.load(folder)), weights_of(flaxcls.load(finished)))
        assert flaxcls.load(folder).metrics["test"]["accuracy"] < 0.6


def test_arms_that_share_a_fit_get_what_they_would_get_alone(ablate, train, fits, tmp_path):
    noisy = {name: rows.copy() for name, rows in SPLITS.items()}
    noisy["train"].iloc[::2, 1] = "food"
    arms = {
        "ema": {"train.ema": 0.9},
        "impatient": {"train.patience": 1, "train.metric": "loss"},
        "both": {"train.ema": 0.5, "train.patience": 2},
    }
    ablate(noisy, study={"arms": arms}, seeds=1, keep_weights=True)
    assert fits == [4]
    steps = set()
    for name, settings in {"baseline": {}, **arms}.items():
        shared = flaxcls.load(tmp_path / "study" / "runs" / name / "seed-0")
        alone = train(LEARNT | settings, noisy)
        assert_same_weights(weights_of(shared), weights_of(alone))
        assert shared.metrics | {"speed": None} == alone.metrics | {"speed": None}
        steps.add(alone.metrics["training"]["steps"])
    assert len(steps) > 1


def test_a_study_killed_halfway_ends_with_the_same_table(finished, ablate, recipe, fits, tmp_path):
    data, folder = tmp_path / "data", tmp_path / "study"
    data.mkdir()
    for name, rows in SPLITS.items():
        rows.to_csv(data / f"{name}.csv", index=False)
    settings = {k: v for k, v in (recipe | LEARNT).items() if k not in RATES}
    flags = ("--vary=optim.learning_rate=1e-5,5e-3", "--workdir", folder)
    process = Command("ablate", data, *flags, settings=settings | {"train.checkpoint_every": 30})
    process.wait_until(lambda: "[4/6]" in process.err)
    process.wait_until(lambda: any(folder.glob("store/unfinished/*/latest/30")))
    process.send(signal.SIGKILL)
    process.expect(-signal.SIGKILL)
    results = ablate(data, vary=RATES, seeds=3)
    assert 1 <= len(fits) <= 3
    assert scores(results) == scores(read_json(finished / "results.json"))


def test_a_winner_whose_weights_were_not_kept_is_trained_again(study, ablate, fits, train):
    notes = study / "winner" / "notes.txt"
    notes.write_text("mine")
    assert ablate(vary=RATES, seeds=1, dry_run=True)["stages"][-1]["to_do"] == 1
    results = ablate(vary=RATES, seeds=1)
    assert (results["winner"]["name"], fits) == ("optim.learning_rate=1e-05", [1])
    alone = train(LEARNT | {"optim.learning_rate": 1e-5}, SPLITS)
    assert_same_weights(weights_of(flaxcls.load(study)), weights_of(alone))
    assert notes.read_text() == "mine"


def test_a_diverged_arm_is_reported_and_the_others_go_on(ablate, fits):
    vary = {"optim.learning_rate": [5e-3, 1e30, 1e-5]}
    results = ablate(vary=vary, seeds=3)
    assert [arm["verdict"] for arm in results["arms"]] == [None, None, "worse"]
    assert "diverged" in results["arms"][1]["failure"]
    assert ablate(vary=vary, seeds=3) == results
    assert len(fits) == 3 + 1 + 3


def test_an_arm_that_runs_out_of_memory_is_tried_again_next_time(ablate, monkeypatch):
    def short_of_memory(fitter, jobs):
        if jobs[0].config.optim.learning_rate == 1e-5:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return fit_together(fitter, jobs)

    with monkeypatch.context() as patch:
        fit_together = store.Fitter.fit_together
        patch.setattr(store.Fitter, "fit_together", short_of_memory)
        results = ablate(vary=RATES)
    assert "Out of memory" in results["arms"][0]["failure"]
    assert results["winner"]["name"] == "optim.learning_rate=0.005"
    assert ablate(vary=RATES)["arms"][0]["failure"] is None


def test_an_arm_that_changes_nothing_costs_nothing_and_is_pointed_out(ablate, fits, capsys):
    arms = {
        "no text is that long": {"data.truncation": "tail"},
        "the checkpoint's own": {"model.dropout": 0.1, "optim.head_learning_rate": 3e-3},
    }
    results = ablate(study={"arms": arms}, seeds=1)
    assert len(fits) == 1
    assert [arm["same_as"] for arm in results["arms"]] == [None, "baseline", "baseline"]
    assert capsys.readouterr().err.count("changes nothing") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"model.freeze": ["none", 7]}}, "'model.freeze=7'.*only 2 layers"),
        ({"vary": {"model.name": ["./no/model", "./x"]}}, "no such folder"),
        ({"vary": {"train.accumulation": [1, 99]}}, "cannot exceed"),
        ({"vary": {"train.epochs": [1, 2]}}, "leave out --config.train.epochs"),
    ],
)
def test_every_arm_is_checked_before_any_trains(ablate, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        ablate(**options)
    assert not (tmp_path / "study").exists()


def test_a_users_folder_is_no_study(ablate, tmp_path):
    (tmp_path / "study.json").write_text("[]")
    with pytest.raises(UserError, match="not a flaxcls study"):
        ablate(vary=RATES, workdir=tmp_path)


def test_several_data_sets_backbones_and_sizes(ablate, checkpoint, toy_file, tmp_path):
    arms = {"electra": {"model.name": checkpoint("electra")}, "half": {"data.train_fraction": 0.5}}
    results = ablate([toy_file, SPLITS], study={"arms": arms})
    assert list(results["data"]) == ["toy", "data"]
    for data in results["data"].values():
        assert len({tuple(arm["scores"]) for arm in data["sets"]["dev"]["arms"]}) > 1
        assert flaxcls.load(tmp_path / "study" / data["winner"]["run"]).labels[0] == "food"
    assert "| arm | toy test | data test |" in (tmp_path / "study" / "report.md").read_text()
    assert "training rows" in (tmp_path / "study" / "report.html").read_text()
    with pytest.raises(UserError, match="has 2 winners"):
        flaxcls.load(tmp_path / "study")


def test_one_label_against_the_rest_with_a_live_set(recipe, toy_file, tmp_path, capsys):
    live = toy_frame(90, seed=9).replace({"food": "eats", "sport": "games"})
    live.set_axis(["query", "topic"], axis=1).to_csv(tmp_path / "live.csv", index=False)
    settings = recipe | {
        "train.epochs": 12,
        "data.positive": "food",
        "tests.live": tmp_path / "live.csv",
        "tests.live.label_map": "eats=food",
    }
    flags = ("--workdir", tmp_path / "study", "--study=ema", "--seeds=2")
    words = command("ablate", toy_file, *flags, settings=settings)[3:]
    assert main([*words, "--dry-run"]) == 0
    assert "Fits to train: 2." in capsys.readouterr().out
    assert not (tmp_path / "study").exists()
    assert main(words) == 0
    assert "positive_f1 on live" in capsys.readouterr().out

    winner = flaxcls.load(tmp_path / "study")
    found, true = np.array(winner.predict(live.text)) == "food", live.label == "eats"
    assert winner.labels == ("not food", "food")
    assert winner.metrics["live"]["positive_recall"] == (found & true).sum() / true.sum() > 0.5
    assert winner.metrics["live"]["positive_precision"] == (found & true).sum() / found.sum()
    evaluated = winner.evaluate(live, overrides={"data.label_map": "eats=food"})
    assert evaluated["positive_f1"] == winner.metrics["live"]["positive_f1"]


def test_a_change_to_what_a_fit_computes_comes_with_a_new_version(run):
    """If this fails, stored fits are stale: raise the version, and record the new losses."""
    losses = pd.read_json(run.folder.step_log, lines=True).loss
    assert keys.VERSIONS["fit"] == 4
    assert list(losses[[0, 20, 40]]) == pytest.approx([1.0642, 1.0522, 0.3594], abs=2e-3)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"data.max_length": 8},
        {"data.split_seed": 1},
        {"model.attention_dropout": 0},
        {"model.dropout": 0},
        {"model.freeze": 1},
        {"optim.head_learning_rate": 1},
        {"optim.weight_decay": 0},
        {"train.ema": 0.9},
        {"train.eval_every": 3},
        {"train.metric": "loss"},
        {"train.patience": 1},
    ],
)
def test_a_setting_that_matters_changes_the_key(recipe, toy_file, change):
    preparer = Preparer()
    before, after = (preparer.job(toy_file, build_config(recipe, each)) for each in ({}, change))
    assert keys.model_key(before) != keys.model_key(after)


def test_an_arm_that_trains_on_a_held_out_set_is_refused(ablate, tmp_path):
    for name, rows in {**SPLITS, "all": ROWS}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    held_out = {f"data.{name}": tmp_path / f"{name}.csv" for name in ("dev", "test")}
    vary = {"data.train": [tmp_path / "train.csv", tmp_path / "all.csv"]}
    with pytest.raises(UserError, match=r"all\.csv', every text of dev is also a training text"):
        ablate(None, vary=vary, overrides=held_out)


def test_the_winner_follows_renamed_columns_without_training(study, ablate, fits):
    renamed = {name: rows.set_axis(["body", "topic"], axis=1) for name, rows in SPLITS.items()}
    ablate(renamed, vary=RATES, seeds=3)
    assert (flaxcls.load(study).columns.text, fits) == ("body", [])


def test_keeping_weights_later_refits_the_losers_as_the_dry_run_says(study, finished, ablate, fits):
    options = {"vary": {"optim.learning_rate": [4e-3, 5e-3]}, "seeds": 3, "keep_weights": True}
    stages = ablate(**options, dry_run=True)["stages"]
    results = ablate(**options)
    assert sum(stage["to_do"] for stage in stages if stage["stage"] == "fit") == len(fits) == 5
    assert results["winner"]["name"] == "optim.learning_rate=0.004"
    former = flaxcls.load(finished)
    kept = flaxcls.load(study / "runs" / "optim.learning_rate=0.005" / f"seed-{former.config.seed}")
    assert_same_weights(weights_of(kept), weights_of(former))


@pytest.mark.parametrize("option", ["config", "data.test"])
def test_a_study_never_replaces_its_own_input(study, recipe, option):
    given = {"config": study / "recipe.py"}
    if option != "config":
        given = {"config": recipe, "overrides": {option: study / "predictions" / "test.csv"}}
    with pytest.raises(UserError, match="is an output of this study"):
        flaxcls.ablate(SPLITS, workdir=study, vary=RATES, **given)


def test_files_of_an_earlier_command_do_not_linger(study, ablate):
    without_test = {name: SPLITS[name] for name in ("train", "dev")}
    (study / "predictions" / "mine.csv").write_text("mine")
    ablate(without_test, vary=RATES, seeds=3, overrides=LEARNT | {"data.test_fraction": 0})
    assert {path.name for path in (study / "predictions").iterdir()} == {"dev.csv", "mine.csv"}


def test_data_sets_with_like_names_all_count(ablate, toy_file, tmp_path):
    names = ["a.csv", "a.x.csv", "a-1.csv"]
    paths = [shutil.copy(toy_file, tmp_path / name) for name in names]
    stages = ablate(paths, vary=RATES, dry_run=True)["stages"]
    assert list(dict.fromkeys(stage["data"] for stage in stages)) == names
