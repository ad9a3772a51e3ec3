"""Trains every arm of a grid under several seeds, and compares each with the first."""

import itertools
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from flaxcls.config.building import ConfigSource, build_config
from flaxcls.config.values import parse_value
from flaxcls.data.tables import Source
from flaxcls.errors import DivergedError, UserError
from flaxcls.evaluation.metrics import deciding_scores, merit
from flaxcls.files import read_json, require_unused, write_json
from flaxcls.progress import log
from flaxcls.report.data import describe_data
from flaxcls.stages.finetuning import finish_run, prepare_run
from flaxcls.stages.preparation import Job, Preparer
from flaxcls.stages.run_folder import RunFolder

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Arm:
    name: str
    settings: dict[str, Any]
    runs: list[tuple[Job, RunFolder]]  # one for each seed


def ablate(
    data: Source | None = None,
    *,
    workdir: str | os.PathLike[str],
    vary: Mapping[str, Sequence[Any]],
    seeds: int = 3,
    config: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Trains each combination of the values in `vary`, and returns what results.json holds.

    The first value of every key makes the baseline. Runs that are already done are not repeated.
    """
    if seeds < 1:
        raise UserError(f"The number of seeds must be 1 or more, not {seeds}.")
    base, grid = build_config(config, overrides), _grid(vary)
    seed_values = list(range(base.seed, base.seed + seeds))
    configs = [[build_config(base, arm, {"seed": seed}) for seed in seed_values] for arm in grid]
    folder, preparer = Path(workdir).expanduser(), Preparer(data)
    if not (folder / "study.json").exists():
        require_unused(folder, "study")

    arms = []
    for settings, arm_configs in zip(grid, configs, strict=True):
        name = ", ".join(f"{key}={_show(value)}" for key, value in settings.items())
        folders = [RunFolder(folder / "runs" / _slug(name) / f"seed-{s}") for s in seed_values]
        jobs = [prepare_run(preparer, *run) for run in zip(arm_configs, folders, strict=True)]
        arms.append(Arm(name, settings, list(zip(jobs, folders, strict=True))))
    split = _comparable_split([arm.runs[0][0] for arm in arms])
    log.info(describe_data(arms[0].runs[0][0].summary))
    write_json(folder / "study.json", {"flaxcls_study_format": FORMAT_VERSION})

    metric = configs[0][0].train.metric
    rows = [_run_arm(preparer, arm, metric, split, folder) for arm in arms]
    results = {"metric": metric, "split": split, "seeds": seed_values, **_compare(rows, metric)}
    reference = preparer.reference(arms[0].runs[0][0].corpus)
    results["tfidf"] = {name: by[metric] for name, by in reference.items() if metric in by}
    write_json(folder / "results.json", results)
    return results


def _grid(vary: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    if not vary:
        raise UserError("Name something to vary, as in --vary optim.layer_decay=1,0.9.")
    axes = []
    for key, given in vary.items():
        values = [
            parse_value(key, value) for value in ([given] if isinstance(given, str) else given)
        ]
        if key == "seed":
            raise UserError("Seeds are not arms: set their number with --seeds.")
        if len(values) < 2 or len(set(values)) < len(values):
            raise UserError(f"{key} needs two or more different values to vary over.")
        axes.append(values)
    return [dict(zip(vary, values, strict=True)) for values in itertools.product(*axes)]


def _comparable_split(jobs: list[Job]) -> str:
    """The split that arms are compared on: test if there is one."""
    for split in ("test", "dev"):
        if all(split in job.corpus.splits for job in jobs):
            return split
    raise UserError("Comparing arms needs a test or a dev set. Supply one, or raise its fraction.")


def _run_arm(preparer: Preparer, arm: Arm, metric: str, split: str, study: Path) -> dict[str, Any]:
    failure, finished = None, []
    try:
        for job, folder in arm.runs:
            log.info(f"\n{arm.name}, seed {job.config.seed}")
            finish_run(preparer, job, folder)
            finished.append(read_json(folder.metrics))
    except DivergedError as error:
        log.warning(str(error))
        failure, finished = str(error), []  # a mean over the lucky seeds alone would flatter it

    def scores_on(name: str) -> list[float]:
        scores = [deciding_scores(run[name])[metric] for run in finished if name in run]
        return [score for score in scores if score is not None]

    scores, dev_scores = scores_on(split), scores_on("dev")
    return {
        "name": arm.name,
        "settings": arm.settings,
        "runs": [folder.path.relative_to(study).as_posix() for _, folder in arm.runs],
        "failure": failure,
        "scores": scores,
        "mean": statistics.fmean(scores) if scores else None,
        "spread": statistics.stdev(scores) if len(scores) > 1 else None,
        "dev_scores": dev_scores,
        "dev_mean": statistics.fmean(dev_scores) if dev_scores else None,
    }


def _compare(arms: list[dict[str, Any]], metric: str) -> dict[str, Any]:
    for arm in arms:
        comparable = arm["scores"] and arms[0]["scores"]
        arm["delta"] = arm["mean"] - arms[0]["mean"] if comparable else None
    # Test data decides nothing.
    candidates = [arm for arm in arms if arm["dev_scores"]]
    if not candidates:
        return {"arms": arms, "best_on_dev": None}
    best = max(candidates, key=lambda arm: merit(metric, arm["dev_mean"]))
    runs = zip((merit(metric, score) for score in best["dev_scores"]), best["runs"], strict=True)
    return {"arms": arms, "best_on_dev": {"name": best["name"], "run": max(runs)[1]}}


def _show(value: Any) -> str:
    return "auto" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _slug(name: str) -> str:
    """A folder name that is safe anywhere, and differs whenever the arm's name does."""
    readable = re.sub(r"[^\w.=]+", "_", name, flags=re.ASCII)[:80]
    return f"{readable}-{xxhash.xxh32_hexdigest(name.encode())[:6]}"
