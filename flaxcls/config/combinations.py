"""Refuses settings that contradict each other, or that have nothing to act on."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from flaxcls.config.options import (
    MADE_VECTORS,
    MAIN_TASK,
    OPTIONS,
    OWN_TASK_KEYS,
    POSITIVE_METRICS,
    RECURRENT,
    SELF,
)
from flaxcls.config.strategy_options import COSTLY_STRATEGIES, DATA_STAGES
from flaxcls.errors import UnsuitedError, UserError

MOST_TASKS = 32
_OVER_TOKENS, _BESIDE_POOLER = ("bilstm", "transformer"), "a pooling besides pooler"
NEED_TASKS = (
    *("model.flatten_tasks", "optim.joint_learning_rate", "train.task_temperature"),
    *("train.task_weights", "train.alone_epochs", "train.follow_up", "train.joint_epochs"),
)
_UNLABELLED_USERS = ("pretrain.steps", "self_train.rounds", "distill.teacher", "data.rules")
UNLABELLED_USERS = f"one of {', '.join(_UNLABELLED_USERS)}, model.name={RECURRENT}"
_OF_SOME_METHODS = {
    **dict.fromkeys(("rate", "model"), ("eda", "mlm", "conditional")),
    **dict.fromkeys(("out", "back"), ("translation",)),
    "thesaurus": ("eda",),
    "steps": ("conditional",),
}
_EXCLUSIVE = {
    ("data.second_sentence", "data.candidates"): "each is the second text",
    ("model.hierarchy", "data.candidates"): "most chunks would lack the label",
    ("model.hierarchy", "mixup.alpha"): "mixup blends examples of one segment",
    ("train.ema", "train.swa"): "a model is one average or the other",
    ("train.soup", "train.refit"): "a refit has no dev set to choose a soup on",
    ("train.soup", "train.folds"): "each fold's model is its best checkpoint",
    ("data.keywords", "train.folds"): "the keywords would be mined from every fold",
    ("data.keywords", "audit.drop"): "the keywords would be mined from every fold",
    ("loss.custom", "loss.focal"): "yours replaces that loss",
    ("loss.custom", "loss.class_weights"): "yours replaces that loss, so weigh classes in it",
    ("loss.custom", "model.flatten_tasks"): "yours sees one task's classes at a time",
    ("decision.thresholds", "decision.precision"): "each sets the thresholds",
}


def check_combinations(config: ConfigDict) -> None:
    """What `config` alone shows. A recipe may be completed later, so nothing is missing yet."""
    if config.data.dev_fraction + config.data.test_fraction >= 1:
        raise UserError("data.dev_fraction and data.test_fraction leave nothing to train on.")
    if config.train.accumulation > config.train.batch_size:
        raise UserError(
            "train.accumulation splits a batch, so it cannot exceed train.batch_size "
            f"({config.train.batch_size})."
        )
    if config.train.metric in POSITIVE_METRICS and not (config.data.positive or config.tasks):
        raise UserError(f"train.metric is {config.train.metric}, so set data.positive to a label.")
    for section, kind in (("tests", "test set"), ("extras", "extra set")):
        for name, given in config[section].items():
            if not given.get("data"):
                raise UserError(
                    f"The {kind} {name} has no file. Set --config.{section}.{name}=FILE."
                )
    for (one, other), reason in _EXCLUSIVE.items():
        if config[one] and config[other]:
            raise UnsuitedError(f"Give either {one} or {other}: {reason}.")


def strategies_on(config: ConfigDict) -> list[str]:
    """Of the costly ones."""
    return [name for name, key in COSTLY_STRATEGIES.items() if config[name][key] not in (0, "none")]


def data_stages_on(config: ConfigDict) -> list[str]:
    return [name for name, key in DATA_STAGES.items() if config[name][key]]


def check_complete(config: ConfigDict, has_data: bool) -> None:
    """For a config that is about to be trained. `has_data` is whether there is a DATA."""
    data, model, train = config.data, config.model, config.train
    for name, given in config.tasks.items():
        if not given.get("data"):
            raise UserError(f"The task {name} has no data. Set --config.tasks.{name}=DATA.")
    names = [*[MAIN_TASK] * has_data, *config.tasks]
    if config.tasks and not 2 <= len(names) <= MOST_TASKS:
        raise UserError(f"There must be 2 to {MOST_TASKS} tasks, counting DATA as one.")
    if config.tasks and train.follow_up not in (None, *names[: 1 if has_data else None]):
        raise UserError(
            f"train.follow_up is {train.follow_up}. It must name one of the tasks, or be left out "
            "if there is a DATA, which the model is always for."
        )
    follows_up = bool(config.tasks and (has_data or train.follow_up))
    if model.flatten_tasks and (follows_up or train.alone_epochs):
        raise UserError("model.flatten_tasks makes one model, so no task can be trained alone.")
    if train.folds and (follows_up or train.alone_epochs):
        raise UnsuitedError(
            "train.folds cannot hold a fold out of an earlier stage, which sees all."
        )
    if config.tasks and config.tests and not has_data:
        raise UserError("tests.NAME is for DATA. Give each task's own as tasks.NAME.test.")

    speaks_of_labels = "{label}" in (data.second_sentence or data.candidates or "")
    has_attention = "attention" in (model.pooling or "attention" * (model.head == "bilstm"))
    needs = {
        **dict.fromkeys(NEED_TASKS, (bool(config.tasks), "several tasks, as tasks.NAME=DATA")),
        **dict.fromkeys(
            ("train.joint_epochs", "optim.joint_learning_rate"), (follows_up, "train.follow_up")
        ),
        # Not data.descriptions, which a study gives to its arms without sentences too.
        "data.keywords": (speaks_of_labels, "{label} in data.second_sentence or data.candidates"),
        **dict.fromkeys(
            OWN_TASK_KEYS, (has_data or not config.tasks, "a DATA; set it as tasks.NAME.KEY")
        ),
        "data.candidates": (not config.tasks, "a single task"),
        "model.head": (model.pooling != "pooler" or model.head not in _OVER_TOKENS, _BESIDE_POOLER),
        "model.layer_combine": (model.pooling != "pooler", _BESIDE_POOLER),
        "model.layers": (model.pooling != "pooler" or model.layers.isdecimal(), _BESIDE_POOLER),
        "data.max_chunks": (model.hierarchy is not None, "model.hierarchy"),
        "train.negatives": (data.candidates is not None, "data.candidates"),
        "model.top_k": ("topk" in (model.pooling or ""), "model.pooling=topk"),
        "model.separate_pooling": (has_attention, "model.pooling=attention"),
        **{
            f"{name}.start": (name in strategies_on(config), f"{name}.{switch}")
            for name, switch in COSTLY_STRATEGIES.items()
        },
        **{
            f"loss.{name}": (config.loss.soft_f1 < 1, "loss.soft_f1 below 1")
            for name in ("smoothing", "focal", "class_weights", "custom")
        },
        **{
            f"recurrent.{name}": (model.name == RECURRENT, f"model.name={RECURRENT}")
            for name in config.recurrent
        },
        "adversarial.epsilon": (config.adversarial.method != "none", "adversarial.method"),
        "adversarial.steps": (config.adversarial.method == "pgd", "adversarial.method=pgd"),
    }
    _check_stages(config, is_one_task=not config.tasks or follows_up)
    require(config, needs)


def _check_stages(config: ConfigDict, is_one_task: bool) -> None:
    switches = [f"{name}.{key}" for name, key in DATA_STAGES.items()]
    if config.extras and not is_one_task:
        raise UnsuitedError("extras.NAME is for one task: a DATA, or train.follow_up.")
    require(
        config,
        dict.fromkeys([*switches, "data.rules"], (is_one_task, "a DATA, or train.follow_up")),
    )
    _check_sections(config)
    if config.distill.teacher not in (None, SELF) and (
        config.self_train.rounds or config.train.folds
    ):
        raise UnsuitedError(
            "Another run as distill.teacher rules out self_train.rounds, since it labels those "
            "texts itself, and train.folds, since it has seen every fold."
        )
    needs = {
        "data.transductive": (uses_unlabelled(config), UNLABELLED_USERS),
        "audit.drop": (not config.tasks, "a single task, whose folds no earlier stage has seen"),
    }
    require(config, needs)


def uses_unlabelled(config: ConfigDict) -> bool:
    return config.model.name == RECURRENT or any(config[key] for key in _UNLABELLED_USERS)


def _check_sections(config: ConfigDict) -> None:
    """Refuses the settings of a stage that is off, or of another method of augmentation."""
    for section, switch in (*DATA_STAGES.items(), ("pretrain", "steps")):
        keys = [f"{section}.{name}" for name in config[section]]
        require(config, dict.fromkeys(keys, (config[section][switch], f"{section}.{switch}")))
    is_made = config.recurrent.vectors in MADE_VECTORS
    require(config, {"recurrent.vector_width": (is_made, "vectors that are not from a file")})
    augment = config.augment
    for name, methods in _OF_SOME_METHODS.items():
        needed = f"augment.method={' or '.join(methods)}"
        require(config, {f"augment.{name}": (augment.method in methods, needed)})
    require(config, {"augment.model": (not augment.thesaurus, "no augment.thesaurus")})
    if bool(augment.out) != bool(augment.back):
        raise UserError("Give augment.out and augment.back together.")


def require(config: ConfigDict, needs: Mapping[str, tuple[Any, str]]) -> None:
    """For each key, whether what it needs is there, and the words for that."""
    for key, (is_met, needed) in needs.items():
        if not is_met and config[key] != OPTIONS[key].default:
            raise UnsuitedError(f"{key} has nothing to act on: it needs {needed}.")
