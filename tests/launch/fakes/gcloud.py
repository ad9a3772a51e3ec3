"""A gcloud with one TPU, whose workers are folders. Remote commands really run, in those folders.

All state is under $FAKE. `faults.json` lists what should go wrong; see `Cloud.fault`.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

FAKE = Path(os.environ["FAKE"])
ARGUMENTS = sys.argv[1:]
WORDS = [word for word in ARGUMENTS if not word.startswith("--")]
FLAGS = dict(word[2:].partition("=")[::2] for word in ARGUMENTS if word.startswith("--"))
EVERYWHERE = {"zone", "project", "quiet"}
CREATING = {"accelerator-type", "labels", "spot", "network"}
KNOWN_FLAGS = {
    "tpu-vm create": CREATING | {"version", "preemptible"},
    "tpu-vm list": {"format"},
    "tpu-vm delete": set(),
    "tpu-vm ssh": {"worker", "command", "ssh-flag", "output-directory", "internal-ip"},
    "tpu-vm scp": {"worker", "scp-flag", "internal-ip"},
    "queued-resources create": CREATING | {"node-id", "runtime-version", "valid-until-duration"},
    "queued-resources list": {"format"},
    "queued-resources delete": {"force"},
}


def load(name):
    path = FAKE / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def save(name, value):
    path = FAKE / f"{name}.{os.getpid()}"
    path.write_text(json.dumps(value))
    path.replace(FAKE / f"{name}.json")


def wipe_workers():
    for path in FAKE.glob("workers/*/flaxcls-launch/job/pid"):
        with contextlib.suppress(OSError, ValueError):
            pid = int(path.read_text())
            if Path(f"/proc/{pid}/cwd").readlink().is_relative_to(FAKE):  # not a reused id
                os.killpg(os.getpgid(pid), signal.SIGKILL)
    shutil.rmtree(FAKE / "workers", ignore_errors=True)


def preempt(state="PREEMPTED"):
    if request := load("request"):
        save("request", request | {"states": ["SUSPENDED"]})
    save("vm", None if request or state == "gone" else load("vm") | {"state": state})
    wipe_workers()


def boot(vm):
    wipe_workers()
    for worker in range(2 if int(vm["acceleratorType"].split("-")[1]) > 8 else 1):
        (FAKE / "workers" / str(worker)).mkdir(parents=True)
    save("vm", vm | {"state": "READY"})


def described():
    if load("vm") or load("request"):
        sys.exit("ALREADY_EXISTS")
    labels = dict(pair.split("=") for pair in FLAGS.get("labels", "other=").split(","))
    return {
        "name": f"projects/p/locations/z/nodes/{WORDS[4]}",
        "labels": labels,
        "acceleratorType": FLAGS["accelerator-type"],
        "schedulingConfig": {key: True for key in ("spot", "preemptible") if key in FLAGS},
    }


def show(resource):
    """Prints the fields that --format names. As in gcloud, an unknown one is empty."""
    cells = []
    for field in re.fullmatch(r"csv\[no-heading\]\((.*)\)", FLAGS["format"])[1].split(","):
        value = resource
        for key in re.findall(r"[\w()]+", field):
            if key == "basename()":
                value = Path(value).name
            elif value:
                value = value[int(key)] if key.isdigit() else value.get(key, "")
        cells.append(str(value))
    print(",".join(cells))


def tpu_vm_create():
    boot(described())


def tpu_vm_list():
    show({"name": "projects/p/locations/z/nodes/neighbour", "state": "READY"})
    if vm := load("vm"):
        show(vm)


def tpu_vm_delete():
    if load("request") or not load("vm"):
        sys.exit("There is no such VM, or a queued resource owns it.")
    save("vm", None)
    wipe_workers()


def queued_resources_create():
    states = load("queue") or ["WAITING_FOR_RESOURCES", "ACTIVE"]
    save("request", described() | {"states": states})


def queued_resources_list():
    if request := load("request"):
        state, *later = request["states"]
        specification = {"nodeSpec": [{"node": request}]}
        show({"name": request["name"], "state": {"state": state}, "tpu": specification})
        if later:
            save("request", request | {"states": later})
        if later == ["ACTIVE"]:
            boot(request)


def queued_resources_delete():
    save("request", None)
    tpu_vm_delete() if load("vm") else None


def homes():
    if (load("vm") or {}).get("state") != "READY":
        sys.exit("The TPU is not ready.")
    workers = sorted((FAKE / "workers").iterdir())
    return workers if FLAGS["worker"] == "all" else [workers[int(FLAGS["worker"])]]


def tpu_vm_ssh():
    sessions = []
    for home in homes():
        folder = FLAGS.get("output-directory")
        output = folder and Path(folder, f"{home.name}.log").open("w")  # noqa: SIM115
        environment = {"HOME": str(home), "PATH": os.environ["PATH"], "FAKE": str(FAKE)}
        command = ["bash", "-c", FLAGS["command"]]
        sessions.append(subprocess.Popen(command, cwd=home, env=environment, stdout=output))
    if status := max(session.wait() for session in sessions):
        sys.exit(status)


def tpu_vm_scp():
    for home in homes():
        paths = [home / path.partition(":")[2] if ":" in path else path for path in WORDS[4:]]
        for source in paths[:-1]:
            shutil.copy(source, paths[-1])


def dispatch():
    if WORDS == ["config", "get-value", "account"]:
        print(load("account") or "me@example.com")
        return
    if WORDS[:2] == ["storage", "cp"]:
        source = FAKE / "buckets" / WORDS[2].removeprefix("gs://")
        subprocess.run(["cp", "-R", source, WORDS[3]], check=True)
        return
    command = " ".join(WORDS[2:4])
    assert WORDS[:2] == ["compute", "tpus"]
    assert EVERYWHERE <= FLAGS.keys() <= EVERYWHERE | KNOWN_FLAGS[command], FLAGS
    globals()[command.replace("-", "_").replace(" ", "_")]()


def due_fault():
    faults = load("faults") or []
    for fault in faults:
        if fault["times"] and fault["match"] in " ".join(ARGUMENTS):
            spared = fault["after"] > 0
            fault["after" if spared else "times"] -= 1
            save("faults", faults)
            if not spared:
                return fault["effect"]
    return None


def main():
    if WORDS[0] == "preempt":
        return preempt(*WORDS[1:])
    with (FAKE / "calls.jsonl").open("a") as calls:
        print(json.dumps(ARGUMENTS), file=calls)
    effect = due_fault()
    if effect == "preempt":
        preempt()
    if effect == "hang up":
        os.killpg(0, signal.SIGHUP)  # the script's own group: `Cloud.spawn` gives it a session
    if effect == "rival":
        boot(described() | {"labels": {}})
    if effect in ("repeat", "fail late"):
        dispatch()
    if effect in ("fail", "fail late"):
        sys.exit("gcloud: UNAVAILABLE")
    return None if effect == "ignore" else dispatch()


if __name__ == "__main__":
    main()
