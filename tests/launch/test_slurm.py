"""slurm.sh, and the batch script that it submits."""

import shlex

import pytest

TRAIN = ("--", "train", "a.csv", "--workdir=run")
ABLATE = ("--", "ablate", "a.csv", "--workdir=study")
GPU = "--config.train.platform=gpu"


def test_each_gpu_gets_a_task_and_the_words_unchanged(cloud, awkward):
    words = ("--nodes=2", "--gpus-per-node=a100:2", "--comment=my 项目", *TRAIN, *awkward)
    dry = cloud.slurm("--dry-run", *words)
    assert not cloud.calls()
    assert cloud.slurm(*words).stdout == "101\n"
    assert cloud.starts == [["train", GPU, "--distributed", *TRAIN[2:], *awkward]] * 4
    [call] = cloud.calls("sbatch")
    assert shlex.split(dry.stdout) == call
    assert {"--gpus-per-node=a100:2", "--comment=my 项目", "--signal=TERM@300"} <= set(call)
    assert not list(cloud.here.rglob("ran"))


@pytest.mark.parametrize(
    "words", [("--", "predict", "run", "a.csv"), ("--gpus-per-node=4", "--", "demo")]
)
def test_a_single_task_is_not_distributed(cloud, words):
    cloud.slurm(*words)
    assert cloud.starts == [list(words[words.index("--") + 1 :])]


@pytest.mark.parametrize(("nodes", "tasks", "flags"), [(1, 1, []), (2, 4, ["--distributed"])])
def test_a_study_on_one_node_is_one_task_with_all_gpus(cloud, nodes, tasks, flags):
    cloud.slurm(f"--nodes={nodes}", "--gpus-per-node=2", *ABLATE)
    assert cloud.starts == [["ablate", GPU, *flags, *ABLATE[2:]]] * tasks
    assert "--gpus-per-node=2" in cloud.calls("sbatch")[0]


def test_the_time_limit_saves_and_requeues(cloud):
    cloud.behave("((start > 1)) || linger; finish")
    done = cloud.slurm(*TRAIN)
    assert cloud.calls("scontrol requeue") == [["scontrol", "requeue", "101"]]
    assert {path.name for path in (cloud.here / "run").iterdir()} == {"checkpoint", "metrics.json"}
    assert done.stderr.endswith("job ended with 0\n")


def test_requeues_are_bounded(cloud):
    cloud.behave("linger")
    assert "Gave up after 2 restarts" in cloud.slurm("--restarts=2", *TRAIN).stderr
    assert len(cloud.starts) == 3


def test_a_cancelled_job_saves_and_is_not_requeued(cloud):
    cloud.behave("linger")
    (cloud.fake / "cancelled").touch()
    assert "job ended with 143" in cloud.slurm(*TRAIN).stderr
    assert (cloud.here / "run/checkpoint").exists() and len(cloud.starts) == 1


def test_a_failed_job_is_not_requeued(cloud):
    cloud.behave("exit 2")
    assert "job ended with 2" in cloud.slurm(*TRAIN).stderr
    assert not cloud.calls("scontrol")


def test_a_study_is_an_array_and_a_report_on_the_same_gpus(cloud):
    cloud.behave("((start != 2)) || linger; finish")
    assert cloud.slurm("--shards=2", "--gpus-per-node=4", *ABLATE).stdout == "101\n102\n"
    shards = [["--shard=0/2"], ["--shard=1/2"], ["--shard=1/2"], []]
    assert cloud.starts == [["ablate", *shard, GPU, *ABLATE[2:]] for shard in shards]
    assert cloud.calls("scontrol requeue") == [["scontrol", "requeue", "101_1"]]
    report = set(cloud.calls("sbatch")[1])
    assert {"--dependency=afterok:101", "--gpus-per-node=4", "--kill-on-invalid-dep=yes"} <= report


def test_a_refused_report_names_the_queued_shards(cloud):
    (cloud.fake / "refuse-102").touch()
    assert "shards are queued as 101" in cloud.slurm("--shards=1", *ABLATE, status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--shards=2", *TRAIN), "is for ablate"),
        (("--shards=2", "--nodes=2", *ABLATE), "one node"),
        (("--gpus-per-task=1", *TRAIN), "is set for you"),
        (("--gpus-per-node=0", *TRAIN), "whole number"),
        (("--time", "1:00", *TRAIN), "--NAME=VALUE"),
        (("--", "flaxcls", "train"), "command after --"),
    ],
)
def test_mistakes_are_refused(cloud, words, message):
    assert message in cloud.slurm(*words, status=2).stderr
    assert not cloud.calls()
