"""The single actions of tpu.sh, and what they upload."""

import os
import signal
import subprocess
import tarfile

import pytest

ONE = "--type=v6e-4"


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_the_actions_one_by_one(cloud):
    cloud.behave("((start > 1)) || linger; finish")
    train = ("--", "train", "a.csv", "--workdir=run")
    assert "billed until you delete it" in cloud.tpu("create", ONE).stderr
    assert "already exists" in cloud.tpu("create", ONE, status=2).stderr
    cloud.tpu("install", "--extras=tpu,torch")
    assert (cloud.fake / "installed").read_text() == "./source[tpu,torch]\n"

    cloud.tpu("start", *train)
    assert cloud.tpu("status").stdout == "vm: READY\nrequest: none\njob: running\n"
    assert "A job is running" in cloud.tpu("install", status=1).stderr
    assert "A job is running" in cloud.tpu("delete", status=1).stderr
    assert (cloud.fake / "lingering").exists()
    cloud.tpu("stop")
    assert "BILLED" in cloud.tpu("logs", status=143).stderr

    cloud.tpu("start", *train)
    assert cloud.tpu("logs").stdout == "the results\n"
    write(cloud.here / "run/metrics.json", "another run")
    assert "would replace" in cloud.tpu("start", "--", "export", "run", "out", status=1).stderr
    assert "not been fetched" in cloud.tpu("delete", status=1).stderr
    cloud.tpu("fetch", "--into=kept")
    assert files_in(cloud.here / "kept") == {"logs/0.log", "run/checkpoint", "run/metrics.json"}
    assert "billed" not in cloud.tpu("delete").stderr and cloud.is_empty
    assert "There is no box" in cloud.tpu("delete").stderr


@pytest.mark.parametrize("spot", ["--spot", "--create-flag=--preemptible"])
def test_a_spot_vm_is_recognised_and_its_bucket_outlives_it(cloud, spot):
    cloud.tpu("create", ONE, spot, "--create-flag=--labels=team=a")
    assert "would destroy" in cloud.tpu("start", "--", "demo", status=2).stderr
    cloud.tpu("delete")
    write(cloud.fake / "buckets/b/run/metrics.json")
    cloud.tpu("fetch", "--from=gs://b/run/")
    assert files_in(cloud.here / "runs/box") == {"run/metrics.json"}


def test_a_request_that_is_interrupted_in_the_queue_is_withdrawn(cloud):
    cloud.save("queue", ["WAITING_FOR_RESOURCES"])
    process = cloud.begin("create", ONE, "--queued", "--poll=60")
    while "Waiting" not in process.stderr.readline():
        assert process.poll() is None
    process.terminate()
    cloud.end(process, 143)
    assert cloud.is_empty


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("create", "tpu-vm create box"),
        ("install", "worker.sh install tpu"),
        ("start", "worker.sh start"),
        ("logs", "worker.sh follow"),
        ("status", "worker.sh status"),
        ("stop", "worker.sh stop"),
        ("fetch", "scp box:flaxcls-results.tgz"),
        ("delete", "tpu-vm delete box"),
    ],
)
def test_every_action_has_a_dry_run(cloud, action, expected):
    command = ("--", "options") if action == "start" else ()
    printed = cloud.tpu(action, ONE, "--dry-run", *command).stdout.splitlines()
    assert any(line.startswith("gcloud ") and expected in line for line in printed)
    assert not cloud.calls() and files_in(cloud.here) == {"a.csv"}


def test_the_named_files_and_no_others_reach_the_worker(cloud, make_clone):
    cloud.clone = make_clone("configs")
    for junk in (".env", "key.json", "configs/private.py", "configs/__pycache__/a.pyc"):
        write(cloud.clone / junk)
    write(cloud.clone / "configs/small.py", "edited")
    for recipe in (cloud.clone / "configs").glob("*.py"):
        if recipe.stem not in ("small", "private"):
            recipe.unlink()
    wanted = {"评论 's/train.csv", "recipe.py", "live.csv", "one/config.json", "extra.txt"}
    wanted |= {"task.csv", "task-dev.csv", "about.json"}
    for name in (*wanted, "评论 's/.env", "评论 's/.git/config", "label/secret", "study/old"):
        write(cloud.here / name)
    outside = write(cloud.here.parent / "two/blob").parent
    (outside / "link").symlink_to(outside / "blob")
    moved = str(outside).lstrip("/")
    cloud.environment["HF_TOKEN"] = "a 'secret'"
    cloud.behave('echo "$HF_TOKEN $B"')

    words = ["ablate", "评论 's", "hf:a/b", "--workdir=study", "--config", "recipe.py"]
    words += ["--config.tests.live=live.csv", "--config.tests.live.label=label"]
    words += ["--config.data.label=label", "--config.data.dev=评论 's/train.csv"]
    words += ["--config.tasks.a=task.csv", "--config.tasks.a.dev=task-dev.csv"]
    words += ["--config.tasks.a.label=label", "--config.data.descriptions=about.json"]
    options = [ONE, "--keep", "--upload=extra.txt", "--env=HF_TOKEN", "--env=B=1 2"]
    done = cloud.tpu("run", *options, "--", *words, "--vary", "model.name=one, ../two,hub/name")

    home = cloud.fake / "workers/0"
    assert files_in(home / "flaxcls-launch/work") == wanted | {f"{moved}/blob", f"{moved}/link"}
    assert not (home / "flaxcls-launch/work" / moved / "link").is_symlink()
    assert cloud.starts[0][2:] == [*words[1:], "--vary", f"model.name=one,{moved},hub/name"]
    with tarfile.open(home / "flaxcls-source.tgz") as source:
        names = {name for name in source.getnames() if not name.startswith("configs/studies/")}
        assert names == {"pyproject.toml", "README.md", "configs/small.py"}
        assert source.extractfile("configs/small.py").read() == b"edited"
    assert "configs/private.py" in done.stderr
    assert done.stdout == "a 'secret' 1 2\n"
    assert "secret" not in done.stderr + str(cloud.calls())
    assert not list(home.rglob("*environment"))


def test_a_tilde_is_the_home_here(cloud):
    home = write(cloud.here.parent / "recipe.py").parent
    write(home / "test.csv")
    words = ("inspect", "--config=~/recipe.py", "--config.data.test=~/test.csv")
    cloud.tpu("run", ONE, "--into=~/kept", "--", *words)
    assert cloud.starts == [[word.replace("~", str(home).lstrip("/")) for word in words]]
    assert (home / "kept/logs").exists()


def test_shipped_names_and_texts_are_not_taken_for_paths(cloud, make_clone):
    cloud.clone = make_clone("configs")
    for words in (
        ("ablate", "hf:a/b", "--workdir=study", "--config=small.py", "--study=ema.py"),
        ("inspect", "a.csv", "--config=gs://b/recipe.py"),
        ("predict", "gs://b/run", "--text=https://example.com"),
    ):
        cloud.tpu("run", ONE, "--dry-run", "--", *words)


def test_a_colleagues_vm_needs_adopting(cloud):
    cloud.tpu("create", ONE)
    cloud.save("account", "colleague@example.com")
    assert "--adopt" in cloud.tpu("delete", "--force", status=2).stderr
    cloud.save("account", None)
    cloud.environment["LOGNAME"] = "colleague"
    assert "--adopt" in cloud.tpu("install", status=2).stderr
    assert "job: unknown" in cloud.tpu("status").stdout
    assert not cloud.calls(" ssh ") and not cloud.is_empty
    cloud.tpu("delete", "--adopt")
    assert cloud.is_empty


def test_a_shutdown_lets_the_job_save(cloud):
    cloud.behave("linger")
    cloud.tpu("create", ONE)
    cloud.tpu("install")
    cloud.tpu("start", "--", "train", "a.csv", "--workdir=run")
    logs = cloud.begin("logs")
    cloud.wait_until_followed()
    root = cloud.fake / "workers/0/flaxcls-launch"
    group = os.getpgid(int((root / "job/pid").read_text()))
    os.killpg(group, signal.SIGTERM)
    os.killpg(group, signal.SIGHUP)
    cloud.end(logs, 143)
    assert (root / "work/run/checkpoint").exists() and (root / "job/status").read_text() == "143\n"


def test_a_start_replaces_earlier_uploads(cloud):
    write(cloud.here / "data/train.csv")
    stale = write(cloud.here / "data/dev.csv")
    write(cloud.here / "model/config.json")
    cloud.tpu("run", ONE, "--keep", "--upload=model", "--", "train", "data", "--workdir=run")
    stale.unlink()
    cloud.tpu("start", "--", "inspect", "data")
    work = cloud.fake / "workers/0/flaxcls-launch/work"
    assert files_in(work) == {"data/train.csv", "run/metrics.json"}
    assert not (work / "model").exists()


def test_variables_are_not_left_behind_by_a_declined_start(cloud):
    start = ("start", "--env=root=secret", "--", "options")
    cloud.behave('echo "$root"; linger')
    cloud.tpu("create", ONE)
    cloud.tpu(*start, status=1)
    assert not list(cloud.fake.rglob("*environment"))
    cloud.tpu("install")
    cloud.tpu(*start)
    assert "already running" in cloud.tpu(*start, status=1).stderr
    assert not list(cloud.fake.rglob("*environment"))
    (cloud.fake / "go").touch()
    assert cloud.tpu("logs").stdout == "secret\n"


def test_only_the_fake_gcloud_can_be_found(cloud):
    found = subprocess.run(
        [cloud.fake / "bin/bash", "-c", "type -ap gcloud"],
        env=cloud.environment,
        capture_output=True,
        text=True,
    )
    [path] = found.stdout.splitlines()
    assert "fakes/gcloud.py" in (cloud.fake / path).read_text()
