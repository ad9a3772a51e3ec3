"""Builds a checked ml-collections config from the defaults, a recipe and overrides."""

import json
import os
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict, config_dict

from flaxcls.config.combinations import NEED_TASKS, check_combinations
from flaxcls.config.options import (
    MADE_VECTORS,
    NAMED_SECTIONS,
    OPTIONS,
    OWN_TASK_KEYS,
    READING_KEYS,
    RECURRENT,
    REST,
    SELF,
    TASK_KEYS,
)
from flaxcls.config.values import find_option, parse_value
from flaxcls.errors import UserError, did_you_mean
from flaxcls.paths import in_bucket, local_copy, user_path

ConfigSource: TypeAlias = ConfigDict | Mapping[str, Any] | str | os.PathLike[str] | None

# A wheel holds the recipes inside the package; a checkout holds them beside it.
_CONFIG_FOLDERS = [folder / "configs" for folder in Path(__file__).parents[1:3]]
_SEVERAL_PATHS = ("data.unlabeled", "pretrain.corpus")
_SUBFOLDERS = {"recipe": ".", "study": "studies"}


def default_config() -> ConfigDict:
    """The defaults, locked so that a misspelt key raises."""
    config = ConfigDict()
    for key, option in OPTIONS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict(type_safe=section != "loss")  # which takes a function
        value = config_dict.placeholder(option.type) if option.default is None else option.default
        (config[section] if section else config)[name] = value
    for section in NAMED_SECTIONS:
        config[section] = ConfigDict(type_safe=False)
    config.lock()
    for section in NAMED_SECTIONS:
        config[section].unlock()
    return config


def build_config(*sources: ConfigSource) -> ConfigDict:
    """The defaults overlaid with each source in turn: a recipe, a config or a mapping of keys."""
    config = default_config()
    for source in sources:
        for key, value in parse_settings(read_config_file(source, "recipe")).items():
            *sections, name = key.split(".")
            section = config
            for part in sections:
                if part not in section:
                    section[part] = ConfigDict()
                section = section[part]
            section[name] = value
    check_combinations(config)
    return config


def parse_settings(settings: ConfigDict | Mapping[str, Any] | None) -> dict[str, Any]:
    """Checked values under their full dotted keys."""
    given = flatten(settings or {})
    return {find_option(key).key: parse_value(key, value) for key, value in given.items()}


def reading_options(layout: Mapping[str, Any] | None, task: ConfigDict | None = None) -> ConfigDict:
    """The `data` section for a further file: its own `layout`, and the classes of `task`."""
    for key in flatten(layout or {}):
        if find_option(key).key not in READING_KEYS:
            raise UserError(
                f"{key} is settled by the trained run. "
                f"Only these can be set here: {', '.join(READING_KEYS)}."
            )
    return build_config(task and {key: task[key] for key in TASK_KEYS}, layout).data


def named_sets(config: ConfigDict, section: str) -> dict[str, ConfigDict]:
    """For each of `config.tests` or `config.extras`, a `data` section whose `test` is that file."""
    sections = {}
    for name, given in config[section].items():
        layout = {key: value for key, value in given.items() if key not in ("data", "weight")}
        sections[name] = reading_options({"data": layout}, config)
        sections[name].test = given.data
    return sections


def defaults_of(*sections: str) -> dict[str, Any]:
    return {key: own.default for key, own in OPTIONS.items() if key.partition(".")[0] in sections}


def several_paths(value: str | None) -> list[str]:
    return [path.strip() for path in (value or "").split("|") if path.strip()]


def task_config(config: ConfigDict, name: str) -> ConfigDict:
    """A copy of `config` that has one task's data, and none of the settings for several."""
    own = {key: value for key, value in flatten(config).items() if not _is_for_tasks(key)}
    if name not in config.tasks:
        return build_config(own)
    shared = {
        key: value
        for key, value in own.items()
        if not (key in OWN_TASK_KEYS or key.startswith(("tests.", "extras.")))
    }
    given = {key: value for key, value in config.tasks[name].items() if key != "weight"}
    given["train"] = given.pop("data")
    return build_config(shared | {"train.metric": None}, {"data": given})


def _is_for_tasks(key: str) -> bool:
    return key.startswith("tasks.") or key in NEED_TASKS


def named_inputs(config: ConfigDict) -> dict[str, str]:
    """The settings that name data or a model."""
    keys = ["data.train", "data.dev", "data.test", "model.name", "data.unlabeled", "data.rules"]
    keys += ["pretrain.corpus", "augment.thesaurus", "augment.model", "distill.teacher"]
    keys += [f"{own}.{name}.data" for own in ("tests", "extras") for name in config[own]]
    keys += [
        f"tasks.{name}.{key}"
        for name, own in config.tasks.items()
        for key in own
        if key in ("data", "dev", "test")
    ]
    keys += ["recurrent.vectors"] * (config.recurrent.vectors not in MADE_VECTORS)
    keys += ["data.descriptions"] * ("=" not in (config.data.descriptions or "="))
    return {key: config[key] for key in keys if config[key]}


def input_paths(config: ConfigDict) -> dict[str, str]:
    """The settings that name data or a model, with any path on this machine made absolute."""

    def absolute(name: str) -> str:
        is_local = (
            name not in (REST, SELF, RECURRENT) and not in_bucket(name) and user_path(name).exists()
        )
        return str(user_path(name).absolute()) if is_local else name

    return {
        key: "|".join(map(absolute, several_paths(name) if key in _SEVERAL_PATHS else [name]))
        for key, name in named_inputs(config).items()
    }


def flatten(settings: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings under dotted keys."""

    def walk(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, ConfigDict | Mapping):
                yield from walk(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(walk(settings, ""))


def shipped_configs(kind: str) -> dict[str, Path]:
    """The files that ship, of the kind "recipe" or "study", by name."""
    folder = next(folder for folder in _CONFIG_FOLDERS if folder.is_dir()) / _SUBFOLDERS[kind]
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def read_config_file(source: ConfigSource, kind: str) -> ConfigDict | Mapping[str, Any]:
    """What a file, given by path or by shipped name, holds. Any other source is already read."""
    if not isinstance(source, str | os.PathLike):
        return source or {}
    path = user_path(source)
    if not path.is_file():
        shipped, name = shipped_configs(kind), str(source).removesuffix(".py")
        if name not in shipped:
            raise UserError(
                f"The {kind} {source} is neither a file nor one of {', '.join(shipped)}."
                + did_you_mean(name, shipped)
            )
        path = shipped[name]
    try:
        if path.suffix == ".json":
            return dict(json.loads(path.read_bytes()).items())
        with local_copy(path) as file:
            return dict(runpy.run_path(str(file))["get_config"]().items())
    except Exception as error:
        raise UserError(
            f"The {kind} {path} must be a JSON object, or a Python file whose get_config() "
            f"returns a config. Reading it raised {type(error).__name__}: {error}"
        ) from error


def recipe_source(config: ConfigDict, docstring: str) -> str:
    """A Python file that `build_config` reads back as `config`."""
    defaults = flatten(default_config())
    lines = [
        f"    config.{key} = {value!r}\n"
        for key, value in flatten(config).items()
        if key in defaults and value != defaults[key]
    ]
    lines += [
        f"    config.{section}[{name!r}] = {own.to_dict()!r}\n"
        for section in NAMED_SECTIONS
        for name, own in config[section].items()
    ]
    return (
        f'"""{docstring}"""\n\nimport flaxcls\n\n\ndef get_config():\n'
        f"    config = flaxcls.default_config()\n{''.join(lines)}    return config\n"
    )
