"""The manual says what the product does."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from pretend_time import pretend_time

import flaxcls
from flaxcls import cli
from flaxcls.config.building import build_config, parse_settings, shipped_configs
from flaxcls.config.studies import build_study
from flaxcls.config.values import find_option
from flaxcls.report.settings import settings_page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CONFIGS = sorted(ROOT.glob("configs/**/*.py"))


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", read(page), re.MULTILINE | re.DOTALL)


def commands(script):
    """The words after `flaxcls`, in each line that starts so."""
    lines = re.findall(r"^flaxcls (.*)", re.sub(r"\\+\n", " ", script), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_the_tutorial_runs_from_a_csv_to_pytorch(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "flaxcls/study/demo_questions.csv", "posts.csv")
    brief = {"model.name": str(checkpoint("bert")), "train.epochs": 2, "data.max_length": 16}
    Path("quick").write_text(f"def get_config(): return {brief}")  # found before the shipped one
    names = {}
    with pretend_time():
        for language, code in blocks(ROOT / "docs/tutorial.md"):
            if language == "python":
                exec(code, names)
            for words in commands(code) if language == "sh" else ():
                assert cli.main(words) == 0, words
    assert [own["label"] for own in names["answers"]] == flaxcls.load("first").predict(
        names["texts"]
    )


@pytest.mark.parametrize("path", PAGES + CONFIGS, ids=lambda path: str(path.relative_to(ROOT)))
def test_every_command_names_real_flags_settings_and_studies(path):
    scripts = [code for language, code in blocks(path) if language == "sh"]
    for words in commands(read(path) if path in CONFIGS else "".join(scripts)):
        words, overrides = cli._split_overrides(words)
        arguments = vars(cli._parse(words))
        assert len(parse_settings(overrides)) == len(overrides)
        for flag, kind in (("config", "recipe"), ("study", "study")):
            name = arguments.get(flag)
            assert not name or name.endswith(".py") or name in shipped_configs(kind)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in titles]


def test_the_page_of_settings_is_current():
    assert read(ROOT / "docs/settings.md") == settings_page()


def test_each_method_is_tried_by_the_study_beside_it():
    rows = re.findall(r"^\|[^|]+\|(.+)\| `(\w+)` \|$", read(ROOT / "docs/methods.md"), re.MULTILINE)
    for settings, name in rows:
        study = build_study(name, None, None)
        arms = [build_config(study.baseline, arm) for arm in study.arms.values()]
        for key, value in re.findall(r"`([a-z_]+\.[a-z_0-9]+)=?([^`]*)`", settings):
            values = {arm.get(key) for arm in arms}
            assert len(values) > 1, (key, name)
            assert not value or parse_settings({key: value})[key] in values, (key, name)
    assert {name for _, name in rows} == shipped_configs("study").keys()


def test_the_guide_from_trainer_names_real_arguments_and_settings():
    from transformers import TrainingArguments

    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", read(ROOT / "docs/trainer.md"), re.MULTILINE)
    theirs = re.findall(r"`([a-z_0-9]+)`", "".join(row[0] for row in rows))
    ours = re.findall(r"`([a-z]+\.[a-z_]+)[=`]", "".join(row[1] for row in rows))
    assert len(theirs) > 15 and set(theirs) <= TrainingArguments.__dataclass_fields__.keys()
    assert [find_option(key).key for key in ours] == ours
