"""Work folders and data in a mock object store, which has no folders, renames or appends."""

import io
import signal

import fsspec
import numpy as np
import pandas as pd
import pytest
import upath.registry
from miniatures import assert_same_weights, logged, toy_frame, weights_of
from upath.implementations.cloud import CloudPath

import flaxcls
from flaxcls import UserError, paths
from flaxcls.claims import claiming
from flaxcls.cli import main
from flaxcls.stages import task

ROOT = "objects://bucket"


class Objects(fsspec.AbstractFileSystem):
    protocol = "objects"
    stored = {}  # noqa: RUF012

    def ls(self, path, detail=True, **_):
        path, found = self._strip_protocol(path), {}
        for name, content in list(self.stored.items()):
            if name == path or name.startswith(f"{path}/"):
                child = "/".join(name.split("/")[: path.count("/") + 2])
                kind = "file" if child == name else "directory"
                found[child] = {"name": child, "type": kind, "size": len(content)}
        if not found:
            raise FileNotFoundError(path)
        return list(found.values() if detail else found)

    def info(self, path, **_):
        path, first = self._strip_protocol(path), self.ls(path)[0]
        return first if first["name"] == path else {"name": path, "type": "directory", "size": 0}

    def _open(self, path, mode="rb", **_):
        assert mode == "rb"
        if path not in self.stored:
            raise FileNotFoundError(path)
        return io.BytesIO(self.stored[path])

    def get_file(self, rpath, lpath, **options):
        if self.isfile(rpath):
            fsspec.filesystem("file", auto_mkdir=True).pipe_file(lpath, self.cat_file(rpath))

    def put_file(self, lpath, rpath, **_):
        self.stored[rpath] = fsspec.filesystem("file").cat_file(lpath)

    def _rm(self, path):
        self.stored.pop(path, None)


@pytest.fixture(autouse=True)
def bucket(monkeypatch, toy_file, tmp_path):
    fsspec.register_implementation("objects", Objects, clobber=True)
    upath.registry.register_implementation("objects", CloudPath, clobber=True)
    monkeypatch.setattr(paths, "BUCKET_PREFIXES", ("objects://",))
    monkeypatch.setattr(Objects, "stored", {"bucket/data/train.csv": toy_file.read_bytes()})
    monkeypatch.chdir(tmp_path)
    yield Objects.stored
    assert not list(tmp_path.glob("objects*"))


def at_batch(patch, number, action):
    build, batches = task.training_batch, []

    def counted(*arguments):
        batches.append(None)
        if len(batches) == number:
            action()
        return build(*arguments)

    patch.setattr(task, "training_batch", counted)


def test_a_run_resumes_predicts_and_exports_in_a_bucket(train, bucket, monkeypatch, toy_file):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_batch(patch, 14, lambda: signal.raise_signal(signal.SIGINT))
        train(data=f"{ROOT}/data", workdir=f"{ROOT}/my run/")
    run, local = train(data=f"{ROOT}/data/train.csv", workdir=f"{ROOT}/my run"), train()
    assert_same_weights(weights_of(run), weights_of(local))
    assert logged(run) == logged(local)
    assert not [name for name in bucket if "latest" in name or "/." in name]
    assert any("tfevents" in name for name in bucket)

    for _ in range(2):
        flaxcls.predict(f"{ROOT}/my run", f"{ROOT}/data/train.csv", f"{ROOT}/out.csv")
        flaxcls.export(f"{ROOT}/my run", f"{ROOT}/export")
    predicted = pd.read_csv(io.BytesIO(bucket["bucket/out.csv"]))
    np.testing.assert_array_equal(predicted.prediction, local.predict(pd.read_csv(toy_file).text))
    expected = (local.export("export") / "model.safetensors").read_bytes()
    assert bucket["bucket/export/model.safetensors"] == expected


def test_half_an_upload_is_no_checkpoint(train, monkeypatch, capsys):
    put_file = Objects.put_file

    def cut_off(self, lpath, rpath):
        if sum("latest/20/" in name for name in self.stored) == 3:
            raise ConnectionError
        put_file(self, lpath, rpath)

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(Objects, "put_file", cut_off)
        train({"train.checkpoint_every": 10}, workdir=f"{ROOT}/run")
    assert_same_weights(weights_of(train(workdir=f"{ROOT}/run")), weights_of(train()))
    assert "damaged" not in (notes := capsys.readouterr().err)
    assert "Resuming from step 10" in notes


def test_the_older_of_two_commands_stops_before_it_writes(train, bucket, monkeypatch):
    newer = claiming(paths.user_path(f"{ROOT}/run"))
    at_batch(monkeypatch, 14, newer.__enter__)
    with pytest.raises(UserError, match="Another command has taken over"):
        train({"train.checkpoint_every": 10}, workdir=f"{ROOT}/run")
    assert {name.split("/")[4] for name in bucket if "/latest/" in name} == {"10"}
    assert "bucket/run/.claim" in bucket


def test_a_study_in_a_bucket_leaves_a_recipe_that_works_from_there(recipe, bucket, capsys):
    flags = [f"--config.{key}={value}" for key, value in recipe.items()]
    words = ["ablate", f"{ROOT}/data", f"--workdir={ROOT}/study", "--vary=optim.warmup=0,0.5"]
    for shard in (["--shard=1/2"], ["--shard=0/2"], [], ["--keep-weights"]):
        assert main([*words, *flags, "--seeds=1", *shard]) == 0
    assert f"Report: {ROOT}/study/report.html" in capsys.readouterr().out
    assert not [name for name in bucket if "store/weights" in name or "unfinished" in name]
    again = flaxcls.train(workdir="again", config=f"{ROOT}/study/recipe.py")
    assert_same_weights(weights_of(again), weights_of(flaxcls.load(f"{ROOT}/study")))


def test_what_is_not_ours_in_a_bucket_is_left_alone(train, run, bucket):
    bucket["bucket/mine.csv"] = toy_frame(5).to_csv().encode()
    before, data = dict(bucket), f"{ROOT}/data/train.csv"
    for action, message in [
        (lambda: train(workdir=f"{ROOT}/data"), "not a flaxcls run"),
        (lambda: run.export(f"{ROOT}/data"), "not a flaxcls export"),
        (lambda: flaxcls.predict(run.path, data, data), "is the input"),
        (lambda: flaxcls.predict(run.path, data, f"{ROOT}/mine.csv"), "not hold predictions"),
        (lambda: train(data=f"{ROOT}/data/trian.csv"), "Did you mean objects://bucket/data/train"),
        (lambda: train(workdir=f"{ROOT}/d*"), "may not"),
        (lambda: train(workdir="s3://bucket/run"), "neither a local path nor"),
        (lambda: train(workdir="objects:/bucket/run"), "as a string"),
    ]:
        with pytest.raises(UserError, match=message):
            action()
    assert bucket == before
