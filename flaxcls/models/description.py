"""What `transformers` makes of a checkpoint's small files.

It is cached under a hash of those files, since importing that library, and PyTorch with it, takes
longer than training a small model.
"""

import contextlib
import json
import tempfile
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from flaxcls.errors import UserError
from flaxcls.files import content_hash, read_json, write_text
from flaxcls.paths import cache_folder

_VERSION = 1  # raise it when `describe` or `Backbone.stock_tokenizer` changes its result


class Description(NamedTuple):
    config: dict[str, Any]
    definition: str  # the tokenizer.json, less any padding and truncation
    tokenizer_files: dict[str, str]  # its other JSON files
    token_count: int
    special_ids: list[int]
    unknown_id: int | None
    mask_id: int | None
    takes_type_ids: bool


def describe(config: dict[str, Any], tokenizer: Any) -> Description:
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer.save_pretrained(scratch)
        saved = (path for path in Path(scratch).glob("*.json") if path.name != "tokenizer.json")
        files = {path.name: path.read_text(encoding="utf-8") for path in saved}
    return Description(
        json.loads(json.dumps(config)),  # as it will come back from the cache
        tokenizer.backend_tokenizer.to_str(),
        files,
        len(tokenizer),
        tokenizer.all_special_ids,
        tokenizer.unk_token_id,
        tokenizer.mask_token_id,
        "token_type_ids" in tokenizer.model_input_names,
    )


def remembered(files: Sequence[Path], make: Callable[[], Description]) -> Description:
    about = [_VERSION, version("transformers"), version("tokenizers"), [f.name for f in files]]
    path = cache_folder() / "models" / f"{content_hash(*files, prefix=repr(about))}.json"
    with contextlib.suppress(OSError, UserError, TypeError):  # absent or damaged
        return Description(**read_json(path))
    description = make()
    with contextlib.suppress(OSError, UserError):  # a read-only or full disk only costs time
        write_text(path, json.dumps(description._asdict()))
    return description
