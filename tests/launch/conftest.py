"""A sandbox for the launch scripts, whose PATH holds the fakes and a few listed programs only."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAKES = Path(__file__).parent / "fakes"
PROGRAMS = """bash cat chmod cksum comm cp cut dirname env find flock git grep gzip mkdir mktemp
    pgrep printenv rm rmdir sed setsid sleep sort tail tar touch tr true wc"""


class Cloud:
    """The user's folder, the scripts, and the state of the fakes."""

    def __init__(self, folder, clone, programs):
        self.clone, self.fake, self.here = clone, folder / "fake", folder / "my 项目"
        for path in (self.here, self.fake / "starts", self.fake / "buckets/b", self.fake / "tmp"):
            path.mkdir(parents=True)
        (self.fake / "bin").symlink_to(programs)
        (self.here / "a.csv").write_text("text,label\n")
        self.environment = {
            "PATH": str(programs),
            "HOME": str(folder),
            "TMPDIR": str(self.fake / "tmp"),
            "FAKE": str(self.fake),
            "CLOUDSDK_COMPUTE_ZONE": "zone-a",
            "CLOUDSDK_CORE_PROJECT": "project-1",
        }
        self.processes = []
        self.behave("finish")

    def behave(self, script):
        """Sets what the fake flaxcls does."""
        (self.fake / "behaviour").write_text(script)

    def fault(self, match, effect="fail", times=1, after=0):
        """Spoils `times` gcloud commands that hold `match`, having spared `after` of them.

        A command may `fail` before its work, `fail late` after it, `repeat` it, `ignore` it, or
        find that a `preempt`ion or a `rival` VM of the same name came first. Or the terminal may
        `hang up` during it.
        """
        fault = {"match": match, "effect": effect, "times": times, "after": after}
        self.save("faults", [*(self.load("faults") or []), fault])

    def spawn(self, script, *words, **options):
        process = subprocess.Popen(
            [self.clone / "launch" / script, *words],
            cwd=self.here,
            env=self.environment,
            encoding="utf-8",
            start_new_session=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )
        self.processes.append(process)
        return process

    def begin(self, action, *words, **options):
        return self.spawn("tpu.sh", action, "box", "--poll=0", *words, **options)

    def end(self, process, status=0):
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def tpu(self, action, *words, status=0):
        return self.end(self.begin(action, *words), status)

    def slurm(self, *words, status=0):
        return self.end(self.spawn("slurm.sh", *words), status)

    def gcloud(self, *words):
        subprocess.run([self.fake / "bin/gcloud", *words], env=self.environment, check=True)

    def wait_for(self, condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert self.processes[-1].poll() is None, self.processes[-1].communicate()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def wait_until_followed(self):
        self.wait_for(lambda: (self.fake / "lingering").exists() and self.calls("follow"))

    def load(self, name):
        path = self.fake / f"{name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def save(self, name, value):
        (self.fake / f"{name}.json").write_text(json.dumps(value))

    def calls(self, match=""):
        path = self.fake / "calls.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [call for call in map(json.loads, lines) if match in " ".join(call)]

    @property
    def starts(self):
        """The arguments of each flaxcls, by attempt and then by worker."""
        paths = sorted((self.fake / "starts").iterdir())
        return [path.read_bytes().decode().split("\0")[:-1] for path in paths]

    @property
    def is_empty(self):
        return not self.load("vm") and not self.load("request")

    def close(self):
        (self.fake / "go").touch()
        for process in self.processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.communicate()
        if self.load("vm"):
            self.gcloud("preempt")


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("The fake workers need Linux, as real ones have.")
    folder = tmp_path_factory.mktemp("bin")
    for name in PROGRAMS.split():
        path = shutil.which(name)
        assert path, f"These tests need {name}."
        (folder / name).symlink_to(path)
    for name in ("python3", "uv", "flaxcls"):
        shutil.copy(FAKES / name, folder)
    scripts = {name: [FAKES / "slurm.py", name] for name in ("sbatch", "srun", "scontrol")}
    for name, words in (scripts | {"gcloud": [FAKES / "gcloud.py"]}).items():
        command = shlex.join(map(str, [sys.executable, "-IS", *words]))
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(scope="session")
def make_clone(tmp_path_factory):
    """A git repository of the scripts and some other parts of this one."""

    def make_clone(*parts):
        folder = tmp_path_factory.mktemp("a clone")
        for part in ("launch", *parts):
            shutil.copytree(ROOT / part, folder / part)
        for part in ("pyproject.toml", "README.md", ".gitignore"):
            shutil.copy(ROOT / part, folder)
        for command in ("init", "add ."):
            environment = {"PATH": os.environ["PATH"]}  # without a git hook's GIT_DIR
            subprocess.run(
                ["git", *command.split()],
                cwd=folder,
                env=environment,
                check=True,
                capture_output=True,
            )
        return folder

    return make_clone


@pytest.fixture(scope="session")
def clone(make_clone):
    return make_clone()


@pytest.fixture
def cloud(tmp_path, clone, programs):
    cloud = Cloud(tmp_path.resolve(), clone, programs)
    assert shutil.which("gcloud", path=cloud.environment["PATH"]) == str(programs / "gcloud")
    yield cloud
    cloud.close()


@pytest.fixture
def awkward():
    """Overrides that any careless layer of shell would change, or run."""
    values = [
        "two  words ",
        'it\'s "quoted"',
        "$(touch ran) `touch ran` $HOME",
        "a\nb\n",
        "汽车=新闻，车",
        "* ; & | \\ ! ~ {a,b}",
    ]
    return [*(f"--config.data.positive={value}" for value in values), "--config.data.label", ""]
