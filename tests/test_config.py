import pytest

import flaxcls
from flaxcls import UserError
from flaxcls.config.building import build_config, flatten, shipped_configs
from flaxcls.config.options import OPTIONS


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("optim.learning_rate", "3e-5", 3e-5),
        ("optim.learning_rate", "auto", None),
        ("train.eval_every", "1e3", 1000),
        ("data.header", "No", False),
        ("data.text", 2, "2"),
        ("data.truncation", "Head+Tail", "head_tail"),
        ("model.freeze", "true", "encoder"),
    ],
)
def test_values_take_their_settings_type(key, typed, value):
    assert repr(flatten(build_config({key: typed}))[key]) == repr(value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optim.lr": 1}, "Did you mean optim.learning_rate"),
        ({"train.epocs": 1}, "Did you mean train.epochs"),
        ({"optim.schedule": "cosin"}, "Did you mean cosine"),
        ({"train.batch_size": "1.5"}, "a whole number"),
        ({"optim.learning_rate": "nan"}, "a number"),
        ({"train.ema": 1}, "below 1"),
        ({"data.dev_fraction": 0.5, "data.test_fraction": 0.5}, "nothing to train on"),
        ({"train.accumulation": 64}, "cannot exceed"),
        ("quik", "Did you mean quick"),
    ],
)
def test_a_mistake_is_named_with_its_fix(settings, message):
    with pytest.raises(UserError, match=message):
        build_config(settings)


def test_later_sources_win(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import flaxcls\n"
        "def get_config():\n"
        "    config = flaxcls.default_config()\n"
        "    config.train.epochs, config.seed = 7, 4\n"
        "    return config\n"
    )
    config = build_config(tmp_path / "mine.py", {"seed": 5})
    assert (config.train.epochs, config.seed) == (7, 5)


def test_the_defaults_hold_every_option_and_take_no_other():
    assert flatten(flaxcls.default_config()).keys() == OPTIONS.keys()
    with pytest.raises(AttributeError):
        flaxcls.default_config().train.epoch = 1


@pytest.mark.parametrize("name", shipped_configs("recipe"))
def test_a_shipped_recipe_is_valid_and_changes_something(name):
    assert flatten(build_config(name)) != flatten(build_config())
