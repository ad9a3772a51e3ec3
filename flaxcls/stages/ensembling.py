"""Makes one run of several: a mean of their answers, or a soup of their weights."""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from scipy.stats import rankdata

from flaxcls.claims import claiming
from flaxcls.config.building import build_config, defaults_of, parse_settings
from flaxcls.config.options import ENSEMBLE_METHODS
from flaxcls.data.columns import Columns
from flaxcls.data.corpus import Corpus, Split
from flaxcls.data.outputs import Logits, Output, comparable
from flaxcls.errors import UserError
from flaxcls.evaluation.crossfitting import Rows, cross_fit
from flaxcls.evaluation.decisions import combine, known_parts, task_rows
from flaxcls.evaluation.metrics import check_metric, deciding_rows, merit, score, score_part
from flaxcls.evaluation.outcomes import Trial
from flaxcls.files import content_hash, copy, read_array, write_array, write_json
from flaxcls.models.weights import Weights
from flaxcls.paths import is_path
from flaxcls.progress import log
from flaxcls.stages.classifier import Classifier
from flaxcls.stages.deciding import average, decided, greedy_soup, has_decisions, judge
from flaxcls.stages.held_out import HeldOut, load_held_out
from flaxcls.stages.model import Model
from flaxcls.stages.predictor import Predictor
from flaxcls.stages.run_folder import RunFolder, find_run
from flaxcls.stages.scoring import write_scores
from flaxcls.stages.strategies import check_decisions

MOST_RUNS = 64
_DECISIONS = defaults_of("decision")
_SETTINGS = (*_DECISIONS, "train.metric")

Shares = Float[np.ndarray, "outputs members"]


def ensemble(
    runs: Sequence[str | os.PathLike[str]],
    *,
    workdir: str | os.PathLike[str],
    method: str = "mean",
    overrides: Mapping[str, Any] | None = None,
) -> Classifier:
    """Writes a run that answers for all of `runs`, and needs none of their folders afterwards.

    `method` is `mean`, `rank` (weighted for each output by the runs' ranks on dev) or `soup`.
    `overrides` may set `decision.*` and `train.metric`.
    """
    if method not in ENSEMBLE_METHODS:
        raise UserError(f"The method must be one of {', '.join(ENSEMBLE_METHODS)}, not {method!r}.")
    if is_path(runs) or not 2 <= len(runs) <= MOST_RUNS:
        raise UserError(f"An ensemble takes from 2 to {MOST_RUNS} runs.")
    members, folder = [Predictor(find_run(run)) for run in runs], RunFolder(workdir)
    config, first = _config(members[0], method, overrides), members[0]
    _check_alike(members, method)
    sets = _shared_sets(members)
    splits = {name: _unseen_by_all(own) for name, own in sets.items()}
    columns = Columns(**first.manifest["columns"][first.tasks[0]])
    corpus = Corpus(splits, first.outputs, columns, first.manifest["data"])
    if "dev" not in sets and (method != "mean" or has_decisions(config)):
        raise UserError("That is fitted on dev, and these runs have no dev set in common.")
    check_decisions(config, corpus)

    content = content_hash(*(member.folder.metrics for member in members), prefix=method)
    identity = {"model": content} | {key: config[key] for key in _SETTINGS}
    folder.check_is_ours()
    with claiming(folder.path):
        if not folder.is_finished_as(identity):
            _write(folder, members, method, config, corpus, sets, identity)
    return Classifier(workdir)


def _write(
    folder: RunFolder,
    members: Sequence[Predictor],
    method: str,
    config: ConfigDict,
    corpus: Corpus,
    sets: dict[str, list[HeldOut]],
    identity: dict[str, Any],
) -> None:
    first, metric = members[0], config.train.metric
    names = [member.manifest["base_model"] for member in members]
    manifest = {key: value for key, value in first.manifest.items() if key != "shares"} | {
        "identity": identity,
        "model_key": identity["model"],
        "base_model": " + ".join(dict.fromkeys(names)),
    }
    if method == "soup":
        shares, weights, logits = _soup(members, corpus, metric)
    else:
        shares, logits = _mean(corpus, sets, len(members), metric if method == "rank" else None)
        manifest["shares"] = shares.tolist()
    seconds = sum(member.metrics["speed"]["train_seconds"] for member in members)
    dev_merit = judge(corpus, metric, logits["dev"]).merit if "dev" in logits else []
    facts = {
        "speed": {"train_seconds": seconds},
        "training": {
            "metric": metric,
            "dev_merit": dev_merit,
            "ensemble": method,
            "transductive": any(own.metrics["training"]["transductive"] for own in members),
        },
        "members": [
            {"run": _short_name(member, members), "model": name, "share": share}
            | {"scores": {set_: _score(corpus, set_, metric, own[n]) for set_, own in sets.items()}}
            for n, (member, name, share) in enumerate(
                zip(members, names, shares.mean(0), strict=True)
            )
        ],
    }
    write_json(folder.manifest, manifest)
    write_json(folder.config, config.to_dict())
    seen = [read_array(member.folder.train_hashes) for member in members]
    read = [read_array(member.folder.texts_read) for member in members]
    write_array(folder.texts_read, np.unique(np.concatenate(read)))
    write_array(folder.train_hashes, np.unique(np.concatenate(seen)))
    if method == "soup":
        copy(first.folder.tokenizer, folder.tokenizer)
        Model([weights], facts, {}).save(folder.checkpoints)
    for number, member in enumerate(members if method != "soup" else ()):
        member.folder.copy_model_to(folder.members / str(number))
    trial = decided(Trial(config.seed, facts, logits, []), corpus, config)
    write_scores(folder, config, corpus, trial, {name: sets[name][0].reference for name in sets})


def _config(first: Predictor, method: str, overrides: Mapping[str, Any] | None) -> ConfigDict:
    given = parse_settings(overrides)
    if others := given.keys() - set(_SETTINGS):
        raise UserError(
            f"{min(others)} is settled by the trained runs. "
            f"Only these can be set here: {', '.join(_SETTINGS)}."
        )
    # Members of a mean bring their own decisions. A soup's are fitted anew.
    config = build_config(first.config, None if method == "soup" else _DECISIONS, given)
    check_metric(config.train.metric, first.outputs)
    return config


def _check_alike(members: Sequence[Predictor], method: str) -> None:
    def answers(member: Predictor) -> Any:
        return comparable(member.outputs), member.takes_pairs

    def design(member: Predictor) -> Any:
        network, tokenizer = member.network, member.tokenizer
        return network.spec, network.design, tokenizer.definition, tokenizer.settings

    first = members[0]
    for member in members:
        path, training = member.folder.path, member.metrics["training"]
        if answers(member) != answers(first):
            raise UserError(f"{path} has other labels, tasks or inputs than {first.folder.path}.")
        if method == "soup" and (member.members or training.keys() & {"folds", "refit_share"}):
            raise UserError(
                f"A soup takes single models that have not seen dev. {path} is not one."
            )
        if method == "soup" and design(member) != design(first):
            raise UserError(
                f"A soup needs one architecture and tokenizer, and {path} differs from "
                f"{first.folder.path}. Use --method=mean."
            )


def _shared_sets(members: Sequence[Predictor]) -> dict[str, list[HeldOut]]:
    def content(own: HeldOut) -> tuple[str, ...]:
        return own.split.text_fingerprint, *(str(each.tobytes()) for each in own.split.targets)

    stored, sets = [load_held_out(member.folder.held_out) for member in members], {}
    for name in dict.fromkeys(name for own in stored for name in own):
        each = [own[name] for own in stored if name in own]
        if len(each) == len(members) and len(set(map(content, each))) == 1:
            sets[name] = each
        else:
            log.warning(f"The runs do not all have the same {name} rows, so it is not scored.")
    return sets


def _unseen_by_all(each: Sequence[HeldOut]) -> Split:
    seen = np.logical_or.reduce([own.split.seen_in_train for own in each])
    return replace(each[0].split, seen_in_train=seen)


def _mean(
    corpus: Corpus, sets: dict[str, list[HeldOut]], count: int, ranked_by: str | None
) -> tuple[Shares, dict[str, Logits]]:
    def combined(name: str, shares: Shares) -> Logits:
        return combine(corpus.outputs, [own.logits for own in sets[name]], shares)

    shares, honest = np.full((len(corpus.outputs), count), 1 / count), {}
    if ranked_by:
        choose = functools.partial(rank_shares, ranked_by, corpus.outputs, sets["dev"])
        predict = functools.partial(combined, "dev")
        shares, honest["dev"] = cross_fit(corpus.outputs, corpus.splits["dev"], choose, predict)
    return shares, {name: combined(name, shares) for name in sets} | honest


def rank_shares(
    metric: str, outputs: Sequence[Output], dev: Sequence[HeldOut], rows: Rows
) -> Shares:
    """Each run's rank on each output, the worst being 1, over the sum of ranks."""
    parts = (known_parts(outputs, own.split.targets, own.logits, rows) for own in dev)
    ranks = rankdata(
        [[merit(metric, score_part(metric, part) or 0) for part in own] for own in parts], axis=0
    )
    return (ranks / ranks.sum(axis=0)).T


def _soup(
    members: Sequence[Predictor], corpus: Corpus, metric: str
) -> tuple[Shares, Weights, dict[str, Logits]]:
    first = members[0]

    def predict(name: str, weights: Weights) -> Logits:
        split, parts = corpus.splits[name], []
        for task, rows in task_rows(corpus.outputs, split.targets).items():
            if rows.any():
                own = split.take(np.flatnonzero(rows))
                pairs = own.pairs if first.manifest["columns"][task]["text_pair"] else None
                parts.append(first.compute(weights, first.encode(own.texts, pairs, task)))
        return np.concatenate(parts)

    ingredients = [Model.load(member.folder.checkpoints).members[0] for member in members]
    chosen, dev = greedy_soup(corpus, metric, ingredients, functools.partial(predict, "dev"))
    weights = average([ingredients[place] for place in chosen])
    logits = {name: dev if name == "dev" else predict(name, weights) for name in corpus.splits}
    return np.isin(np.arange(len(members)), chosen)[None] / len(chosen), weights, logits


def _short_name(member: Predictor, members: Sequence[Predictor]) -> str:
    """As much of the end of its path as tells it from the others."""
    own, every = member.folder.path.parts, {other.folder.path.parts for other in members}
    count = next(n for n in itertools.count(1) if sum(x[-n:] == own[-n:] for x in every) == 1)
    return "/".join(own[-count:])


def _score(corpus: Corpus, name: str, metric: str, own: HeldOut) -> float | None:
    rows = deciding_rows(corpus.splits[name].seen_in_train)
    return score(metric, corpus.outputs, own.split.targets, own.logits, rows)
