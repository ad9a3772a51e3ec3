import datetime
import shutil
import signal

import numpy as np
import pytest
from miniatures import assert_same_weights, shaped_frame, toy_frame, weights_of
from pretend_time import pretend_time
from sklearn.metrics import f1_score

import flaxcls
from flaxcls import UserError, interruption
from flaxcls.files import read_json
from flaxcls.models.backbone import DEFAULT_MODELS
from flaxcls.study.search import backbones
from flaxcls.study.search.budget import OutOfTimeError, deadline, parse_budget
from flaxcls.training.journal import FileJournal

ROWS = toy_frame(400)
SPLITS = {"train": ROWS[:160], "dev": ROWS[160:280], "test": ROWS[280:]}
# Each of these would be compiled anew. A plain fit is 40 steps, at a rate that is too low.
FIXED = {
    "train.epochs": 4,
    "train.batch_size": 16,
    "model.pooling": "cls",
    "adversarial.method": "none",
    "rdrop.alpha": 0,
    "loss.smoothing": 0,
}


@pytest.fixture
def clock():
    with pretend_time() as clock:
        yield clock


@pytest.fixture(scope="module")
def fixed(checkpoint):
    return FIXED | {"model.name": str(checkpoint("bert"))}


@pytest.fixture
def search(clock, fixed, tmp_path):
    def search(budget="12m", data=SPLITS, **options):
        options = {"workdir": tmp_path / "search", "config": fixed} | options
        return flaxcls.search(data, budget=budget, **options)

    return search


@pytest.fixture(scope="module")
def finished(fixed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    with pretend_time() as clock:
        flaxcls.search(SPLITS, workdir=folder, budget="12m", config=fixed)
    assert 0.7 * 720 < clock.now <= 720
    return folder


@pytest.fixture
def results(finished, tmp_path):
    """Of the finished search, with a copy of it where `search` works."""
    return read_json(shutil.copytree(finished, tmp_path / "search") / "results.json")


def tried(results):
    return [(own["settings"], own["state"], own["score"]) for own in results["trials"]]


def test_it_finds_the_higher_rate_and_confirms_it(results):
    winner, (baseline, *leaders) = results["winner"], results["confirmation"]["trials"]
    assert winner["settings"]["optim.learning_rate"] > 3e-4
    assert results["confirmation"]["rounds"] >= 2
    (own,) = [each for each in leaders if each["number"] == winner["trial"]]
    assert own["mean"] > baseline["mean"] + 0.1
    assert not any(FIXED.keys() & trial["settings"].keys() for trial in results["trials"])


def test_the_folder_is_a_run_that_its_recipe_repeats(finished, results, tmp_path):
    winner, test = flaxcls.load(finished), SPLITS["test"]
    score = f1_score(test.label, winner.predict(test.text.tolist()), average="macro")
    assert results["winner"]["metrics"]["test"]["macro_f1"] == pytest.approx(score)
    assert winner.config.train.refit

    again = flaxcls.train(SPLITS, workdir=tmp_path / "again", config=finished / "recipe.py")
    assert_same_weights(weights_of(again), weights_of(winner))
    assert (flaxcls.export(finished, tmp_path / "export") / "model.safetensors").exists()
    assert "What mattered" in (finished / "report.html").read_text()


def test_the_test_set_chooses_nothing(results, search, tmp_path):
    other_test = toy_frame(90, seed=5).assign(label="food")
    other = search(data=SPLITS | {"test": other_test}, workdir=tmp_path / "other")
    assert (tried(other), other["confirmation"]) == (tried(results), results["confirmation"])
    assert other["winner"]["settings"] == results["winner"]["settings"]


def test_a_repeat_trains_nothing(results, search, clock):
    assert search() == results and clock.now == 0


def test_a_little_more_time_keeps_the_winner_and_its_rivals(results, search, clock):
    more = search("721s")
    assert (more["winner"], more["confirmation"]) == (results["winner"], results["confirmation"])
    assert clock.now == 0


def test_a_larger_budget_goes_on_from_a_smaller(search, clock):
    few, more = search("130s"), search("6m")
    assert more["trials"][: len(few["trials"])] == few["trials"] != more["trials"]
    assert more["seconds"] == clock.now <= 360


def test_an_interrupted_search_goes_on_as_if_it_had_not_been(
    results, search, clock, monkeypatch, tmp_path
):
    folder, step = tmp_path / "other", FileJournal.step

    def interrupting(*arguments):
        step(*arguments)
        if clock.now == 100:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(FileJournal, "step", interrupting)
    with pytest.raises(KeyboardInterrupt):
        search(workdir=folder)
    with pytest.raises(UserError, match="has not finished"):
        flaxcls.load(folder)
    resumed = search(workdir=folder)
    assert tried(resumed)[:5] == tried(results)[:5]
    assert resumed["seconds"] == clock.now <= 720


def test_the_baseline_stands_when_there_is_nothing_to_learn(search):
    labels = np.random.default_rng(0).permutation(ROWS.label)
    results = search("15m", ROWS.assign(label=labels), overrides={"train.metric": "accuracy"})
    assert len(results["trials"]) > 3
    assert results["winner"]["trial"] == 0


def test_a_carved_dev_set_is_checked_against_fresh_folds(search):
    results = search("15m", ROWS[:200])
    assert results["confirmation"]["on"] == "folds" and results["winner"]["trial"] > 0


@pytest.mark.parametrize(
    ("shape", "metric"), [("multi_label", "macro_f1"), ("regression", "pearson")]
)
def test_other_shapes_are_ranked_by_their_own_metric(search, shape, metric):
    results = search("4m", shaped_frame(shape, 200))
    assert results["metric"] == metric and len(results["trials"]) > 1
    baseline = results["trials"][0]
    assert baseline["score"] == pytest.approx(max(score for _, score in baseline["curve"]))


@pytest.mark.parametrize("setting", [{"train.refit": True}, {"train.refit": False}])
def test_a_refit_that_the_user_has_settled_stays_so(search, setting, tmp_path):
    search("3m", overrides=setting)
    winner = flaxcls.load(tmp_path / "search")
    assert ("refit_share" in winner.metrics["training"]) == setting["train.refit"]


def test_an_encoder_too_slow_for_the_budget_is_never_fetched(
    search, checkpoint, monkeypatch, caplog
):
    small, usual = str(checkpoint("bert")), DEFAULT_MODELS["en"]
    ladder = (backbones.Rung(small, 0.01), backbones.Rung(usual, 85))
    monkeypatch.setitem(backbones.LADDERS, usual, ladder)
    monkeypatch.setattr("flaxcls.stages.defaults.main_language", lambda texts: "en")
    results = search("3m", config=FIXED)
    assert {trial["settings"]["model.name"] for trial in results["trials"]} == {small}
    assert usual not in caplog.text  # fetching it would have failed here, with a warning


def test_few_labels_and_many_texts_call_for_self_training(search, monkeypatch):
    for name in ("_LEAST_STEPS", "_LEAST_STEPS_PER_CLASS"):  # for a brief student
        monkeypatch.setattr(f"flaxcls.stages.defaults.{name}", 1)
    few = {"data.train_fraction": 0.5, "data.unlabeled": "rest"}
    results = search("5m", overrides=few | {"optim.learning_rate": 3e-3})
    assert [list(trial["point"]) for trial in results["trials"]][:2] == [[], ["self-training"]]


def test_a_short_budget_shortens_the_only_fit(search, fixed, clock):
    results = search("2m", config=fixed | {"train.epochs": None})
    assert results["trials"][0]["settings"]["train.epochs"] < 10 and clock.now <= 120


def test_a_budget_for_no_fit_is_refused_at_once(search, clock, tmp_path):
    with pytest.raises(UserError, match="larger --budget"):
        search("10s")
    assert (clock.now, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": SPLITS | {"train": ROWS[:150]}}, "other training texts"),
        ({"overrides": {"optim.warmup": 0.2}}, "other labels, settings"),
        ({"overrides": {"optim.learning_rate": 3e-4}}, "other settings to search"),
    ],
)
def test_another_searchs_folder_is_refused(results, search, change, message):
    with pytest.raises(UserError, match=message):
        search(**change)


def test_a_deadline_stops_its_own_work_and_no_other():
    with pytest.raises(OutOfTimeError), deadline(0.01):
        while True:
            interruption.check()
    assert not interruption.pending()


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("90s", 90),
        ("30M", 1800),
        ("1.5h", 5400),
        ("1h 30m", 5400),
        ("2d", 172800),
        (datetime.timedelta(1), 86400),
    ],
)
def test_a_budget_is_a_time(given, seconds):
    assert parse_budget(given) == seconds


@pytest.mark.parametrize("given", ["30", 30, "", "soon", "-5m", "nan", "400d", "1e99h"])
def test_any_other_budget_is_refused(given):
    with pytest.raises(UserError, match="such as 90s"):
        parse_budget(given)
