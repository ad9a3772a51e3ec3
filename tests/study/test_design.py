import pytest

import flaxcls
from flaxcls import UserError
from flaxcls.config.building import build_config, flatten, recipe_source, shipped_configs
from flaxcls.config.studies import build_study


def arms(vary=None, **fields):
    return build_study(fields, vary, None).arms


def test_a_sweep_varies_one_factor_at_a_time():
    assert arms(sweep={"train.ema": [0.9], "optim": {"layer_decay": ["0.8", 0.5]}}) == {
        "baseline": {},
        "train.ema=0.9": {"train.ema": 0.9},
        "optim.layer_decay=0.8": {"optim.layer_decay": 0.8},
        "optim.layer_decay=0.5": {"optim.layer_decay": 0.5},
    }


def test_a_grid_starts_with_its_first_values():
    assert list(arms({"train.ema": [0, 0.9]}, grid={"train.epochs": ["auto", 2]})) == [
        "train.epochs=auto, train.ema=0",
        "train.epochs=auto, train.ema=0.9",
        "train.epochs=2, train.ema=0",
        "train.epochs=2, train.ema=0.9",
    ]


def test_leaving_out_drops_each_part_of_the_full_recipe():
    ema, decay = {"train.ema": 0.9}, {"optim.layer_decay": 0.8, "optim.learning_rate": 1e-4}
    assert arms(leave_out={"EMA": ema, "decay": decay}) == {
        "baseline": ema | decay,
        "without EMA": decay,
        "without decay": ema,
    }


def test_a_grid_gives_every_named_arm_a_twin():
    crossed = arms({"train.ema": [0, 0.9]}, arms={"frozen": {"model.freeze": "encoder"}})
    assert len(crossed) == 4
    assert crossed["frozen, train.ema=0.9"] == {"model.freeze": "encoder", "train.ema": 0.9}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "something to compare"),
        ({"arm": {}}, "Did you mean arms"),
        (flaxcls.default_config(), "no field"),
        ({"arms": {"a": {"optim.lr": 1}}}, "Did you mean optim.learning_rate"),
        ({"arms": {"a": 0.9}}, "must be a mapping"),
        ({"arms": {"baseline": {"train.ema": 0.9}}}, "Two arms have one name"),
        ({"sweep": {"train.ema": 0.9}}, "a list of values"),
        ({"grid": {"train.ema": [0.9]}}, "two or more"),
        ({"grid": {"train.ema": [0.9, "0.90"]}}, "same value twice"),
        ({"grid": {"seed": [1, 2]}}, "--seeds"),
        ({"grid": {"train.ema": [0, 0.9]}, "sweep": {"train.ema": [0.5]}}, "cannot also be"),
        ({"grid": {"train.epochs": range(1, 99), "train.batch_size": range(1, 99)}}, "9,604 arms"),
        ({"sweep": {"train.ema": [0.9]}, "seeds": 0}, "number of seeds"),
        ("layer_decai", "Did you mean layer_decay"),
    ],
)
def test_a_mistake_in_a_study_is_named(fields, message):
    with pytest.raises(UserError, match=message):
        build_study(fields, None, None)


@pytest.mark.parametrize("name", shipped_configs("study"))
def test_a_shipped_study_has_distinct_valid_arms(name):
    study = build_study(name, None, None)
    configs = {str(build_config(study.baseline, settings)) for settings in study.arms.values()}
    assert len(configs) == len(study.arms) > 2


def test_a_written_recipe_reads_back_whatever_its_text(tmp_path):
    odd = 'it\'s "汽车"\n"""\\'
    config = build_config({"data.positive": odd, "tests.live-2": odd, "tests.live-2.header": False})
    (tmp_path / "recipe.py").write_text(recipe_source(config, "Odd."), encoding="utf-8")
    assert flatten(build_config(tmp_path / "recipe.py")) == flatten(config)
