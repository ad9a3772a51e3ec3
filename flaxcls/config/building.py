"""Builds a checked ml-collections config from the defaults, a recipe and overrides."""

import json
import os
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ml_collections import ConfigDict, config_dict

from flaxcls.config.options import OPTIONS, READING_KEYS
from flaxcls.config.values import find_option, parse_value
from flaxcls.errors import UserError, did_you_mean

ConfigSource: TypeAlias = ConfigDict | Mapping[str, Any] | str | os.PathLike[str] | None

# A wheel holds the recipes inside the package; a checkout holds them beside it.
_RECIPE_FOLDERS = [folder / "configs" for folder in Path(__file__).parents[1:3]]


def default_config() -> ConfigDict:
    """The defaults, locked so that a misspelt key raises."""
    config = ConfigDict()
    for key, option in OPTIONS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict()
        value = config_dict.placeholder(option.type) if option.default is None else option.default
        (config[section] if section else config)[name] = value
    return config.lock()


def build_config(*sources: ConfigSource) -> ConfigDict:
    """The defaults overlaid with each source in turn: a recipe, a config or a mapping of keys."""
    config = default_config()
    for source in sources:
        settings = _read_recipe(source) if isinstance(source, str | os.PathLike) else source
        for key, value in flatten(settings or {}).items():
            config.update_from_flattened_dict({key: parse_value(key, value)})
    _check_combinations(config)
    return config


def reading_options(*sources: Mapping[str, Any] | None) -> ConfigDict:
    """The `data` section, from settings that only say how to read a file."""
    for key in (key for source in sources for key in flatten(source or {})):
        if find_option(key).key not in READING_KEYS:
            raise UserError(
                f"{key} is settled by the trained run. "
                f"Only these can be set here: {', '.join(READING_KEYS)}."
            )
    return build_config(*sources).data


def flatten(settings: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings under dotted keys."""

    def walk(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if isinstance(value, ConfigDict | Mapping):
                yield from walk(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}", value

    return dict(walk(settings, ""))


def shipped_recipes() -> dict[str, Path]:
    folder = next(folder for folder in _RECIPE_FOLDERS if folder.is_dir())
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _read_recipe(recipe: str | os.PathLike[str]) -> ConfigDict | Mapping[str, Any]:
    path = Path(recipe)
    if not path.is_file():
        shipped = shipped_recipes()
        name = str(recipe).removesuffix(".py")
        if name not in shipped:
            raise UserError(
                f"The recipe {recipe} is neither a file nor one of {', '.join(shipped)}."
                + did_you_mean(name, shipped)
            )
        path = shipped[name]
    try:
        if path.suffix == ".json":
            return flatten(json.loads(path.read_bytes()))
        return flatten(runpy.run_path(str(path))["get_config"]())
    except Exception as error:
        raise UserError(
            f"The recipe {path} must be a run's config.json, or a Python file whose get_config() "
            f"returns a config. Reading it raised {type(error).__name__}: {error}"
        ) from error


def _check_combinations(config: ConfigDict) -> None:
    if config.data.dev_fraction + config.data.test_fraction >= 1:
        raise UserError("data.dev_fraction and data.test_fraction leave nothing to train on.")
    if config.train.accumulation > config.train.batch_size:
        raise UserError(
            "train.accumulation splits a batch, so it cannot exceed train.batch_size "
            f"({config.train.batch_size})."
        )
    if config.model.freeze == "encoder" and config.optim.layer_decay != 1:
        raise UserError("optim.layer_decay has no layers to act on when model.freeze is encoder.")
