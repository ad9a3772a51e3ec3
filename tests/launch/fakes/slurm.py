"""sbatch, srun and scontrol. A job runs during `sbatch`, and again whenever it is requeued."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

FAKE = Path(os.environ["FAKE"])


def split(arguments):
    count = next(index for index, word in enumerate(arguments) if not word.startswith("--"))
    return dict(word[2:].partition("=")[::2] for word in arguments[:count]), arguments[count:]


def sbatch(arguments):
    flags, (script, *words) = split(arguments)
    job = 100 + (FAKE / "calls.jsonl").read_text().count('["sbatch"')
    if (FAKE / f"refuse-{job}").exists():
        sys.exit("sbatch: error: over the limit")
    spooled = shutil.copy(script, FAKE / "slurm_script")
    tasks = int(flags["nodes"]) * int(flags["ntasks-per-node"])
    shared = {"SLURM_JOB_ID": job, "SLURM_NTASKS": tasks}
    jobs = [shared]
    if "array" in flags:
        count = int(flags["array"].removeprefix("0-")) + 1
        shared |= {"SLURM_ARRAY_JOB_ID": job, "SLURM_ARRAY_TASK_COUNT": count}
        jobs = [shared | {"SLURM_ARRAY_TASK_ID": index} for index in range(count)]
    for variables in jobs:
        run_job([spooled, *words], variables)
    print(f"{job};cluster")


def run_job(command, variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, stdout=sys.stderr)
    print(f"job ended with {done.returncode}", file=sys.stderr)
    if (FAKE / "requeued").exists():
        (FAKE / "requeued").unlink()
        restarts = variables.get("SLURM_RESTART_COUNT", 0) + 1
        run_job(command, variables | {"SLURM_RESTART_COUNT": restarts})


def srun(arguments):
    """A task that lingers meets the time limit's signal, or a cancellation."""
    tasks = [
        subprocess.Popen(split(arguments)[1], env=os.environ | {"SLURM_PROCID": str(task)})
        for task in range(int(os.environ["SLURM_NTASKS"]))
    ]
    while any(task.poll() is None for task in tasks):
        if (FAKE / "lingering").exists():
            (FAKE / "lingering").unlink()
            if (FAKE / "cancelled").exists():
                os.kill(os.getppid(), signal.SIGTERM)
            for task in tasks:
                task.terminate()
        time.sleep(0.01)
    sys.exit(max(task.returncode for task in tasks))


def scontrol(arguments):
    if arguments[0] == "requeue":
        (FAKE / "requeued").touch()
    else:
        print("JobState=" + ("COMPLETING" if (FAKE / "cancelled").exists() else "RUNNING"))


if __name__ == "__main__":
    with (FAKE / "calls.jsonl").open("a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    {"sbatch": sbatch, "srun": srun, "scontrol": scontrol}[sys.argv[1]](sys.argv[2:])
