"""Verdicts, the winner and reports, from made-up predictions whose answer is obvious."""

import html.parser

import numpy as np
import pandas as pd
import pytest

from flaxcls.config.building import build_config
from flaxcls.data.corpus import read_corpus
from flaxcls.evaluation.outcomes import Arm, Outcome, Trial
from flaxcls.evaluation.results import tabulate
from flaxcls.report import terminal
from flaxcls.report.documents import study_document
from flaxcls.report.pages import write_pages

CONFIG = build_config({"train.metric": "accuracy"})
HOSTILE = '<script>alert("汽车")</script> $x^$ | [red]\x1b[2J'


def frame(start, rows=400, labels=("no", "yes"), text="text"):
    numbers = range(start, start + rows)
    return pd.DataFrame(
        {"text": [f"{text} {n}" for n in numbers], "label": [labels[n % 2] for n in numbers]}
    )


def corpus(**changes):
    splits = {"train": frame(0), "dev": frame(1000), "test": frame(2000)}
    return read_corpus(splits | changes, CONFIG.data)


CORPUS = corpus()


def arm(name, dev, test, seeds=3, corpus=CORPUS, settings=None):
    """Right on about the first `dev` and `test` shares of the rows."""
    trials = []
    for seed in range(seeds):
        logits = {}
        for split, share in {"dev": dev, "test": test}.items():
            (targets,) = corpus.splits[split].targets
            right = np.arange(len(targets)) < round(share * len(targets)) + seed - 1
            logits[split] = np.eye(2, dtype=np.float32)[np.where(right, targets, 1 - targets)]
        training = {"dev_merit": [seed], "dev_curve": [{"step": 2, "accuracy": dev, "loss": 1}]}
        facts = {"speed": {"train_seconds": 10 * dev}, "training": training}
        trials.append(Trial(seed, facts, logits, [0.7, 0.6]))
    return Arm(name, settings or {}, build_config(CONFIG, settings), corpus, trials)


def outcome(*arms):
    reference = dict.fromkeys(("dev", "test"), [0, 1] * 30 + [0] * 340)
    return Outcome("made up", arms[0].corpus.summary, reference, list(arms))


def results_of(*arms):
    return tabulate([outcome(*arms)])


def test_lifts_and_verdicts_are_on_test_and_the_winner_on_dev():
    results = results_of(
        arm("base", 0.7, 0.8),
        arm("lucky on test", 0.7025, 0.95),
        arm("good on dev", 0.8, 0.8025),
        arm("best on dev", 0.9, 0.6),
    )
    base, lucky, *_ = arms = results["arms"]
    assert [arm["verdict"] for arm in arms] == [None, "better", "inconclusive", "worse"]
    assert (base["scores"], base["spread"]) == ([0.7975, 0.8, 0.8025], pytest.approx(0.0025))
    assert (lucky["delta"], lucky["relative"]) == pytest.approx((0.15, 0.1875))
    assert (results["winner"]["name"], results["winner"]["seed"]) == ("best on dev", 2)


@pytest.mark.parametrize(("seeds", "dev"), [(3, 0.705), (1, 0.95)])
def test_the_baseline_wins_over_noise_and_over_a_single_seed(seeds, dev):
    results = results_of(arm("base", 0.7, 0.7, seeds), arm("other", dev, 0.95, seeds))
    assert results["winner"]["name"] == "base"
    assert results["arms"][1]["verdict"] == ("better" if seeds > 1 else None)


def test_an_unstable_arm_is_pointed_out(capsys):
    wild = arm("wild", 0.7, 0.7)
    wild.trials[0] = arm("", 0.7, 0.6).trials[0]
    terminal.print_study(results_of(arm("base", 0.7, 0.7), arm("calm", 0.7, 0.705), wild))
    assert capsys.readouterr().out.count("is unstable") == 1


def test_the_arm_that_nearly_won_is_named(capsys):
    terminal.print_study(results_of(arm("base", 0.7, 0.7), arm("near", 0.705, 0.6)))
    assert "Closest on dev: near, at +0.5 (" in capsys.readouterr().out


def test_an_arm_that_repeats_another_changes_no_interval():
    base, other = arm("base", 0.7, 0.7), arm("other", 0.75, 0.75)
    alone = results_of(base, other)["arms"]
    repeated = results_of(base, other, arm("again", 0.75, 0.75), arm("nothing", 0.7, 0.7))["arms"]
    assert alone[1]["interval"] == repeated[1]["interval"] == repeated[2]["interval"]
    assert [arm["same_as"] for arm in repeated] == [None, None, "other", "base"]


def test_arms_on_other_rows_are_not_paired():
    def width(other):
        entry = results_of(arm("base", 0.7, 0.7), other)["arms"][1]
        return entry["paired"], np.ptp(entry["interval"])

    paired = width(arm("same rows", 0.7, 0.71))
    unpaired = width(arm("other rows", 0.7, 0.71, corpus=corpus(test=frame(3001))))
    assert (paired[0], unpaired[0]) == (True, False)
    assert unpaired[1] > 4 * paired[1]


def test_an_arm_with_other_dev_rows_cannot_win_and_the_reason_says_so():
    other = arm("other", 0.95, 0.95, corpus=corpus(dev=frame(3001)))
    winner = results_of(arm("base", 0.7, 0.7), other)["winner"]
    assert winner["name"] == "base" and "other dev rows" in winner["reason"]


def test_rows_that_any_arm_trained_on_count_for_none():
    leaky = arm("leaky", 0.7, 0.8, corpus=corpus(train=frame(1800)))  # half of test
    results = results_of(arm("base", 0.7, 0.75), leaky)
    test = results["data"]["made up"]["sets"]["test"]
    assert (test["rows"], test["tfidf"]["accuracy"]) == (200, 0.5)
    assert [arm["mean"] for arm in results["arms"]] == pytest.approx([0.5, 0.6])
    assert results["arms"][1]["mean_with_train_copies"] == pytest.approx(0.8)


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def test_reports_show_everything_and_keep_users_text_as_text(tmp_path, capsys):
    options = {"labels": ("no", HOSTILE), "text": HOSTILE}
    hostile = corpus(**{n: frame(1000 * i, **options) for i, n in enumerate(CORPUS.splits)})
    study = outcome(
        arm("base", 0.7, 0.7, corpus=hostile),
        arm(HOSTILE, 0.8, 0.8, corpus=hostile, settings={"optim.layer_decay": 0.9}),
        arm("close", 0.7, 0.6975, corpus=hostile),
        Arm("wild", {}, CONFIG, hostile, [], "Training diverged at step 3."),
    )
    results = tabulate([study])
    results["winner"] |= {"run": "winner", "recipe": "recipe.py"}
    write_pages(tmp_path, study_document([study], results))
    terminal.print_study(results)

    page = Page((tmp_path / "report.html").read_text())
    assert "script" not in page.tags and page.tags.count("svg") == 3
    assert all(link.startswith("#") for link in page.links)
    assert {"Fixed 40 on test", "Broke 1 on test", f"{HOSTILE} 2281"} <= set(page.texts)
    assert HOSTILE.replace("\x1b", " ") in page.texts  # in the forest plot
    markdown, printed = (tmp_path / "report.md").read_text(), capsys.readouterr().out
    assert r'\<script\>alert("汽车")\</script\> \$x^\$ \| \[red\]' in markdown
    assert "[red]" in printed and "\x1b" not in printed + markdown
    for text in ("".join(page.texts), markdown, printed):
        for words in ("+10.0 (+14.3%)", "42.5", "diverged", "8.0 s (1.1x)", "would help"):
            assert words in text


def test_a_narrow_terminal_chops_up_neither_names_nor_numbers(capsys, monkeypatch):
    name = "optim.learning_rate=0.0003, optim.layer_decay=0.9"
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    terminal.print_study(results_of(arm("base", 0.7, 0.7), arm(name, 0.7, 0.6975)))
    printed = capsys.readouterr().out
    assert f"\n{name}\n" in printed and "inconclusive" in printed and "7.0 s (1.0x)" in printed
