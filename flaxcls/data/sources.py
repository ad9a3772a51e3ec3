"""Finds the splits in a folder, a Hub data set or a mapping."""

import os
import re
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

from flaxcls.data.files import existing_path, unreadable
from flaxcls.data.rows import listing
from flaxcls.errors import UserError
from flaxcls.paths import children


@runtime_checkable
class Frame(Protocol):
    """A pandas frame, known by a method because importing pandas is slow."""

    def itertuples(self) -> Any: ...


@runtime_checkable
class Dataset(Protocol):
    """A `datasets.Dataset`, likewise. A `DatasetDict` is a mapping of them."""

    def flatten_indices(self) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | Frame | Dataset | Mapping[str, "Source"]

SPLITS = ("train", "dev", "test")
_SPLIT_SYNONYMS = {"validation": "dev", "valid": "dev", "val": "dev"}
_HUB_NAME = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)(?::(.+))?")


class SplitSet:
    """The members of a folder, Hub data set or mapping, under the split that each is named for."""

    def __init__(self, source: Any) -> None:
        self.name = "the data" if isinstance(source, Mapping) else str(source)
        self._members: dict[str, dict[str, Source]] = {}
        if isinstance(source, Mapping) or _is_hub_name(source):
            members = source if isinstance(source, Mapping) else _load_from_hub(source)
            for name, member in members.items():
                self._add(str(name), str(name), member)
            return
        try:
            for path in children(existing_path(source)):
                if path.is_file() and not path.name.startswith("."):
                    self._add(path.name.partition(".")[0], path.name, str(path))
        except OSError as error:
            raise unreadable(source, error) from None

    def __contains__(self, split: str) -> bool:
        return split_name(split) in self._members

    def __getitem__(self, split: str) -> Source:
        if split not in self:
            names = [name for members in self._members.values() for name in members]
            raise UserError(
                f"There is no {split} split in {self.name}, which holds "
                f"{listing(names) or 'nothing'}. Splits are named train, dev (or validation) and "
                "test, as in train.csv. A file with another name can be passed by itself."
            )
        members = self._members[split_name(split)]
        if len(members) > 1:
            raise UserError(
                f"The {split} split of {self.name} could be any of {listing(members)}. Keep one, "
                "or name the files with --config.data.train=..., --config.data.dev=... and "
                "--config.data.test=..."
            )
        return choose_split(next(iter(members.values())), split)

    def overlooked(self) -> list[str]:
        """Members whose names come close to a split's, such as `validation_matched`."""
        near = re.compile(r"(?<![a-z])(dev|val|eval|test)")
        others = (members for split, members in self._members.items() if split not in SPLITS)
        return [name for members in others for name in members if near.search(name.lower())]

    def _add(self, split: str, name: str, member: Source) -> None:
        if member is not None:
            self._members.setdefault(split_name(split), {})[name] = member


def split_name(name: str) -> str:
    return _SPLIT_SYNONYMS.get(name.lower(), name.lower())


def is_split_set(source: Source) -> bool:
    if isinstance(source, Mapping) or _is_hub_name(source):
        return True
    return isinstance(source, str | os.PathLike) and existing_path(source).is_dir()


def choose_split(source: Source, split: str) -> Source:
    """A file or frame as it is, or the named split of a set of them."""
    return SplitSet(source)[split] if is_split_set(source) else source


def _is_hub_name(source: Source) -> bool:
    return isinstance(source, str) and source.startswith("hf:")


def _load_from_hub(source: str) -> Mapping[str, Source]:
    match = _HUB_NAME.fullmatch(source)
    if not match:
        raise UserError(
            f"Name a Hub data set as hf:owner/name or hf:owner/name:config, not {source}."
        )
    import datasets

    try:
        return datasets.load_dataset(*match.groups())
    except Exception as error:  # the network, the Hub and each file format raise their own kinds
        raise UserError(f"{source} could not be loaded from the Hub: {error}") from error
