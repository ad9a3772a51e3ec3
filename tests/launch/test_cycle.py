"""`tpu.sh run`: what reaches the workers, and what becomes of the VM."""

import os
import re
import shlex
import signal
import subprocess

import pytest

ONE, SLICE = "--type=v5litepod-8", "--type=v4-16"
LOCAL = ("--", "train", "a.csv", "--workdir=run")
BUCKET = ("--", "train", "a.csv", "--workdir=gs://b/run")
WARNING = "MAY STILL BE RUNNING, AND BILLED"
FIRST_LINGERS = "((start > 1)) || linger; finish"


def assert_warned(cloud, done):
    """The VM is left, and the command that the warning gives does delete it."""
    assert WARNING in done.stderr and not cloud.is_empty
    cloud.save("faults", [])
    cloud.gcloud(*shlex.split(re.search("To delete it: gcloud (.*)", done.stderr)[1]), "--quiet")
    assert cloud.is_empty


def test_a_run_is_fetched_into_a_new_folder_and_its_vm_deleted(cloud):
    (cloud.here / "runs/box").mkdir(parents=True)
    done = cloud.tpu("run", ONE, *LOCAL)
    assert cloud.starts == [["train", "--config.train.platform=tpu", "a.csv", "--workdir=run"]]
    assert done.stdout == "the results\n" and "progress of 0" in done.stderr
    results = cloud.here / "runs/box.2"
    files = {str(path.relative_to(results)) for path in results.rglob("*.*")}
    assert files == {"run/metrics.json", "logs/0.log"}
    assert cloud.is_empty and WARNING not in done.stderr
    assert not any((cloud.fake / "tmp").iterdir())


def test_every_worker_of_a_slice_gets_the_words_unchanged(cloud, awkward):
    done = cloud.tpu("run", SLICE, *BUCKET, *awkward)
    expected = ["train", "--config.train.platform=tpu", "--distributed", *BUCKET[2:], *awkward]
    assert cloud.starts == [expected, expected]
    assert (cloud.fake / "installed").read_text() == "./source[tpu]\n" * 2
    assert shlex.join(["flaxcls", *expected[:5]]) in done.stderr
    assert "progress of 1" in (cloud.here / "runs/box/logs/1.log").read_text()
    assert (cloud.here / "runs/box/run/metrics.json").exists()
    assert not list(cloud.here.rglob("ran")) and cloud.is_empty


@pytest.mark.parametrize("queued", [(), ("--queued", "--create-flag=--valid-until-duration=6h")])
def test_a_dry_run_prints_the_commands_of_a_real_one(cloud, awkward, queued):
    words = (SLICE, "--spot", *queued, "--into=my '结果'", *BUCKET, *awkward)
    dry = cloud.tpu("run", "--dry-run", *words)
    assert not cloud.calls() and [path.name for path in cloud.here.iterdir()] == ["a.csv"]
    shown = re.search("Starting: (.*?'')\n", dry.stderr, re.DOTALL)[1]
    assert shlex.split(shown)[-len(awkward) :] == awkward
    cloud.tpu("run", *words)

    def steady(calls):  # without the lists, whose number depends on the queue, or random names
        lines = (shlex.join(call) for call in calls if "list" not in call)
        user = r"\d+-\d+(?=-run-)"  # a dry run does not ask gcloud for the account
        return [re.sub(rf"tmp\.\w+|\.\d+\.\d+|{user}", "", line) for line in lines]

    printed = [shlex.split(line) for line in dry.stdout.splitlines()]
    assert steady(call[1:] for call in printed if call[0] == "gcloud") == steady(cloud.calls())
    assert "--spot" in cloud.calls(" create ")[0] and cloud.is_empty


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((ONE, "--spot", *LOCAL), "preemption would destroy run"),
        ((ONE, "--create-flag=--preemptible", *LOCAL), "preemption would destroy run"),
        ((SLICE, "--", "export", "gs://b/run", "out"), "share no disk"),
        ((ONE, "--", "train", "a.csv", "--workdir", "/run"), "would not be fetched"),
        ((ONE, "--", "predict", "gs://b/run", "a.csv", "--output=../b"), "would not be fetched"),
        ((ONE, "--", "train", "a.csv", "--workdir=~/run"), "would not be fetched"),
        ((ONE, "--", "export", "gs://b/run", "~me/out"), "would not be fetched"),
        ((ONE, "--", "predict", "gs://b/run", "--prob", "--output=/p.csv"), "--prob needs a value"),
        ((ONE, "--", "train", "a.csv", "--work=run"), "needs --workdir"),
        ((ONE, *LOCAL, "--config=typo.py"), "no typo.py here"),
        ((ONE, *LOCAL, "--study", "studies/typo"), "no studies/typo here"),
        ((ONE, "--", "train", "a.csv", "--workdir=s3://b/run"), "nor in a gs:// bucket"),
        ((ONE, *LOCAL, "--config.model.name=s3://b/model"), "nor in a gs:// bucket"),
        ((ONE, *LOCAL, "--config.data.dev=hf://a/b"), "nor in a gs:// bucket"),
        ((ONE, "--", "train", "b.csv", "--workdir=run"), "no b.csv here"),
        ((ONE, "--", "train", "a.csv"), "needs --workdir"),
        ((ONE, "--env=UNSET", *LOCAL), "UNSET is not set"),
        ((ONE, "--upload=nothing", *LOCAL), "no nothing to upload"),
        ((ONE, "--restarts=many", *LOCAL), "whole number"),
        ((ONE, "--zone=", *LOCAL), "Give --zone"),
        ((ONE, "train"), "goes after --"),
        (("--type=v3-8", *LOCAL), "Give --runtime"),
    ],
)
def test_mistakes_are_refused_before_anything_is_created(cloud, words, message):
    assert message in cloud.tpu("run", *words, status=2).stderr
    assert not cloud.calls()


@pytest.mark.parametrize(
    ("options", "state"), [((SLICE, "--queued"), "PREEMPTED"), ((ONE,), "gone")]
)
def test_a_preempted_vm_is_replaced(cloud, options, state):
    cloud.behave(FIRST_LINGERS)
    process = cloud.begin("run", *options, "--spot", *BUCKET)
    cloud.wait_until_followed()
    cloud.gcloud("preempt", state)
    assert cloud.end(process).stdout == "the results\n"
    assert len(cloud.calls(" create ")) == 2 and cloud.is_empty


def test_restarts_are_bounded(cloud):
    cloud.fault("worker.sh install", "preempt", times=9)
    cloud.fault(" create ", after=1)  # no capacity, once
    done = cloud.tpu("run", ONE, "--spot", "--restarts=2", *BUCKET, status=1)
    assert "Gave up after 2 restarts" in done.stderr
    assert len(cloud.calls(" create ")) == 3 and cloud.is_empty


def test_a_vm_that_someone_deleted_stays_deleted(cloud):
    cloud.behave("linger")
    process = cloud.begin("run", ONE, *BUCKET)
    cloud.wait_until_followed()
    cloud.gcloud("preempt", "gone")
    assert "Something else has deleted" in cloud.end(process, 1).stderr
    assert len(cloud.calls(" create ")) == 1


def test_a_job_that_one_worker_interrupts_resumes_on_the_same_vm(cloud):
    cloud.behave("((start > 1)) || exit $((worker ? 143 : 1)); finish")
    cloud.tpu("run", SLICE, *BUCKET)
    assert len(cloud.starts) == 4 and len(cloud.calls(" create ")) == 1 and cloud.is_empty


@pytest.mark.parametrize(("statuses", "status"), [("2 : 134", 2), ("0 : 137", 137)])
def test_a_failed_job_is_not_retried(cloud, statuses, status):
    cloud.behave(f"echo broken >&2; exit $((worker ? {statuses}))")
    cloud.tpu("run", SLICE, "--spot", *BUCKET, status=status)
    assert "broken" in (cloud.here / "runs/box/logs/0.log").read_text()
    assert len(cloud.starts) == 2 and cloud.is_empty


def test_passing_gcloud_errors_change_nothing(cloud):
    cloud.fault(" create ", "fail late")
    cloud.fault("worker.sh start", "fail late")
    cloud.fault("worker.sh start", "repeat")
    cloud.fault("tpu-vm list", after=1)
    cloud.fault(" delete ", "ignore")
    for match in ("scp", "worker.sh follow", "worker.sh status", "worker.sh output"):
        cloud.fault(match)
    assert cloud.tpu("run", ONE, "--spot", *BUCKET).stdout == "the results\n"
    assert len(cloud.starts) == len(cloud.calls(" create ")) == 1 and cloud.is_empty


def test_a_failed_request_is_deleted(cloud):
    cloud.save("queue", ["ACCEPTED", "FAILED"])
    assert "FAILED" in cloud.tpu("run", ONE, "--queued", *BUCKET, status=1).stderr
    assert len(cloud.calls(" create ")) == 1 and cloud.is_empty


def test_a_failed_installation_deletes_the_vm(cloud):
    cloud.fault("worker.sh install", times=9)
    cloud.tpu("run", ONE, *LOCAL, status=1)
    assert not cloud.starts and cloud.is_empty


@pytest.mark.parametrize(
    ("match", "after", "command", "reason"),
    [
        (" delete ", 0, BUCKET, "could not be deleted"),
        ("flaxcls-results.tgz", 0, LOCAL, "only copy"),
        ("tpu-vm list", 1, LOCAL, "cannot say whether it exists"),
        ("worker.sh status", 0, BUCKET, "does not answer"),
    ],
)
def test_a_vm_that_stays_is_announced(cloud, match, after, command, reason):
    cloud.fault("worker.sh follow", times=99)
    cloud.fault(match, times=99, after=after)
    done = cloud.tpu("run", ONE, *command, status=1)
    assert reason in done.stderr
    assert_warned(cloud, done)


def test_a_vm_stays_if_the_output_is_not_among_the_fetched_files(cloud):
    cloud.behave("workdir=$HOME/elsewhere; finish")
    done = cloud.tpu("run", ONE, *LOCAL, status=1)
    assert "run is not among the fetched files" in done.stderr
    assert_warned(cloud, done)


def test_a_kept_request_is_announced_and_fetched(cloud):
    assert_warned(cloud, cloud.tpu("run", ONE, "--queued", "--keep", *LOCAL))
    assert (cloud.here / "runs/box/run/metrics.json").exists()


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
def test_an_interruption_saves_fetches_and_deletes(cloud, send, number):
    cloud.behave("linger")
    process = cloud.begin("run", ONE, *LOCAL)
    cloud.wait_until_followed()
    process.stderr.close()  # as when Ctrl-C also ends `tee`
    process.stderr = None
    send(process.pid, number)
    cloud.end(process, 128 + number)
    assert (cloud.here / "runs/box/run/checkpoint").exists() and cloud.is_empty


def test_a_second_interruption_gives_up_loudly(cloud):
    cloud.behave("trap '' TERM; touch $FAKE/lingering; until [[ -e $FAKE/go ]]; do sleep 0.1; done")
    process = cloud.begin("run", ONE, *LOCAL)
    cloud.wait_until_followed()
    os.killpg(process.pid, signal.SIGINT)
    cloud.wait_for((cloud.fake / "workers/0/flaxcls-launch/job/stopped").exists)
    os.killpg(process.pid, signal.SIGINT)
    process.wait(60)
    (cloud.fake / "go").touch()  # the fake worker shares the script's pipes
    assert_warned(cloud, cloud.end(process, 130))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGHUP, 129), (signal.SIGKILL, -9)])
def test_the_job_outlives_the_script_and_is_rejoined(cloud, number, status):
    cloud.behave("linger; finish")
    process = cloud.begin("run", ONE, *LOCAL, stdout=subprocess.DEVNULL)
    cloud.wait_until_followed()
    os.killpg(process.pid, number)
    assert "is billed" in cloud.end(process, status).stderr
    other = cloud.tpu("run", ONE, "--adopt", *BUCKET, status=2)
    assert "running another job" in other.stderr

    process = cloud.begin("run", ONE, *LOCAL)
    cloud.wait_for(lambda: len(cloud.calls("follow")) == 2)
    (cloud.fake / "go").touch()
    assert cloud.end(process).stdout == "the results\n"
    assert len(cloud.starts) == 1 and cloud.is_empty


@pytest.mark.parametrize("step", ["queued-resources list", "worker.sh install", "flaxcls-command"])
def test_a_terminal_that_closes_before_the_job_starts_leaves_no_vm(cloud, step):
    if "list" in step:
        cloud.save("queue", ["WAITING_FOR_RESOURCES"])
    cloud.fault(step, "hang up", after=2 if "list" in step else 0)
    cloud.tpu("run", ONE, "--queued", *BUCKET, status=129)
    assert cloud.calls(" create ") and not cloud.starts and cloud.is_empty


def test_only_its_own_success_spares_a_command_from_running(cloud):
    cloud.tpu("run", ONE, "--keep", *LOCAL)
    assert cloud.tpu("run", ONE, "--keep", *LOCAL).stdout == "the results\n"
    assert len(cloud.starts) == 1 and (cloud.here / "runs/box.2/run/metrics.json").exists()
    cloud.tpu("run", ONE, "--adopt", *BUCKET)
    assert len(cloud.starts) == 2 and cloud.is_empty


def test_another_vm_of_the_same_name_is_left_alone_unless_adopted(cloud):
    cloud.fault(" create ", "rival")
    assert "left alone" in cloud.tpu("run", ONE, *LOCAL, status=1).stderr
    assert "--adopt" in cloud.tpu("run", ONE, *LOCAL, status=2).stderr
    assert "--adopt" in cloud.tpu("delete", "--force", status=2).stderr
    assert not cloud.calls(" delete ") and not cloud.calls(" ssh ")
    cloud.tpu("run", ONE, "--adopt", *LOCAL)
    assert len(cloud.starts) == 1 and cloud.is_empty
