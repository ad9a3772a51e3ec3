import csv
import io
import json
import subprocess
import sys

import pytest

from flaxcls.cli import main


@pytest.fixture
def cli(capsys):
    def cli(*words, status=0):
        assert main(list(map(str, words))) == status
        return capsys.readouterr()

    return cli


def test_the_verbs_from_a_file_to_an_export(cli, recipe, toy_file, tmp_path):
    flags, run = [f"--config.{key}={value}" for key, value in recipe.items()], tmp_path / "run"
    summary = json.loads(cli("inspect", toy_file, "--json", *flags).out)
    assert (summary["rows"], summary["labels"]) == (200, {"food": 67, "sport": 67, "travel": 66})
    assert "Read 200 rows" in cli("inspect", toy_file, *flags).out

    trained = cli("train", toy_file, "--workdir", run, *flags, "--config.train.epochs", 12)
    assert "TF-IDF model" in trained.out
    assert "skipped 0" in trained.err and "0 rows truncated" in trained.err
    assert "1 CPU device" in trained.err

    scores = json.loads(cli("evaluate", run, toy_file, "--json").out)
    assert (scores["rows"], scores["seen_in_train"]) == (200, 160)
    assert f"{scores['macro_f1']:.4f}" in cli("evaluate", run, toy_file).out
    printed = cli("predict", run, "--text=rice and soup", "--text=goal, the 球", "--text=").out
    predictions = [row["prediction"] for row in csv.DictReader(printed.splitlines())]
    assert predictions[:2] == ["food", "sport"] and len(predictions) == 3
    assert cli("predict", run, "--probabilities", toy_file).out.count("\n") == 201
    assert "cannot take pairs" in cli("predict", run, "--text=a", "--text-pair=b", status=2).err
    cli("export", run, tmp_path / "export")
    assert (tmp_path / "export" / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train missing.csv --workdir=run", "missing.csv"),
        ("train missing.csv", "--workdir"),
        ("train missing.csv --workdir=run --config.optim.lr=1", "optim.learning_rate"),
        ("train missing.csv --workdir=run --config.seed", "needs a value"),
        ("train a.csv --workdir=run --config.data.train=b.csv", "either DATA or"),
        ("export ~nobody-at-all out", "not a flaxcls run"),
        ("evaluate . data.csv", "not a flaxcls run"),
        ("predict run", "either a DATA file or --text"),
        ("export run out --config.seed=1", "takes no"),
        ("ablate a.csv --workdir=run --vary=optim.warmup=0,0.5 --shard=4/4", "from 0 to N-1"),
        ("train a.csv --workdir=run --process=0/2", "together"),
        ("train a.csv --workdir=run --process=0/2 --coordinator=nowhere", "HOST:PORT"),
        ("train a.csv --workdir=run --config.train.devices=2", "found only 1 CPU device"),
        ("trian", "invalid choice"),
    ],
)
def test_a_mistake_exits_2_with_one_line(cli, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    out, err = cli(*words.split(), status=2)
    assert message in err
    assert (out, err.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])


def test_piped_output_is_utf_8_in_any_locale(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["predict", str(run.path), "--text=米汤"]) == 0
    assert "米汤,food" in sys.stdout.buffer.getvalue().decode()


def test_help_loads_no_heavy_library():
    words = [sys.executable, "-X", "importtime", "-m", "flaxcls", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "ablate" in done.stdout
    assert not [name for name in ("numpy", "jax", "ml_collections") if name in done.stderr]
