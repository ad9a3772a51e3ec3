"""Shows what training would read, without training."""

from collections.abc import Mapping
from typing import Any

from flaxcls.config.building import ConfigSource, build_config
from flaxcls.data.tables import Source
from flaxcls.errors import ModelUnavailableError
from flaxcls.progress import log
from flaxcls.stages.preparation import Preparer


def inspect(
    data: Source | None = None,
    config: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Rows, columns, labels, splits, lengths and duplicates of `data`, as training sees them."""
    settings, preparer = build_config(config, overrides), Preparer()
    try:
        return preparer.job(data, settings).summary
    except ModelUnavailableError as error:
        if settings.model.name:
            raise
        log.warning(f"Tokens were not counted. {error}")
        return preparer.corpus(data, settings).summary
