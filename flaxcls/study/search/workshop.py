"""Makes and fits a search's jobs. Only `whole_job` ever holds a test set."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from flaxcls.config.building import (
    ConfigSource,
    build_config,
    default_config,
    flatten,
    parse_settings,
    read_config_file,
)
from flaxcls.config.studies import Settings
from flaxcls.data.tables import Source
from flaxcls.errors import DivergedError, UserError
from flaxcls.stages.checking import checked_job
from flaxcls.stages.jobs import Job
from flaxcls.stages.model import Model
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.resplitting import without_tests
from flaxcls.study.search.budget import Budget, deadline
from flaxcls.study.search.ledger import SearchFolder
from flaxcls.study.search.prices import Prices
from flaxcls.training.devices import Devices
from flaxcls.training.journal import Watcher


class Workshop:
    def __init__(
        self,
        data: Source | None,
        recipe: ConfigSource,
        overrides: Mapping[str, Any] | None,
        folder: SearchFolder,
        budget: Budget,
    ) -> None:
        given = read_config_file(recipe, "recipe")
        self.config, self.fixed = build_config(given, overrides), _fixed_keys(given, overrides)
        self.folder, self.store, self.budget = folder, folder.store, budget
        self.preparer, self.devices = Preparer(), Devices.for_run(self.config)
        self.prices = Prices(self.preparer, self.store, self.devices)
        self._data = data
        self._job = functools.cache(self._make_job)
        if self.devices.hosts.count > 1:
            raise UserError("A search runs on one host. A study can span several.")
        self.corpus = self.preparer.corpus(data, self.config)
        self.all_tasks = self.preparer.all_tasks(data, self.config)
        if "dev" not in self.corpus.splits:
            raise UserError("A search needs a dev set: supply one, or raise data.dev_fraction.")

    def whole_job(self, settings: Settings) -> Job:
        return self._job(tuple(sorted(settings.items())))[0]

    def job(self, settings: Settings) -> Job:
        return self._job(tuple(sorted(settings.items())))[1]

    def suits(self, settings: Settings) -> bool:
        """Whether the user has left them open, and the data and the model allow them."""
        with contextlib.suppress(UserError):
            return not self.fixed & settings.keys() and bool(self.job(settings))
        return False

    def price(self, job: Job) -> float:
        return 0 if self.store.is_done(job) else self.prices.of_fit([job])

    def fit(
        self, jobs: Sequence[Job], seconds: float, watcher: Watcher | None = None
    ) -> dict[Job, Model]:
        """Jobs that share a fit, for at most so long. Each is then in the store."""
        started, pretrained = self.budget.spent, self.preparer.pretrained(jobs[0])
        with deadline(seconds):
            models = self.store.fit(jobs, pretrained, self.devices, [], watcher)
        self.require_sound(jobs)
        in_steps = models[jobs[0]].facts["speed"]["train_seconds"]  # with any before a resumption
        self.prices.learn(jobs, max(self.budget.spent - started, in_steps))
        return models

    def complete(
        self, jobs: Sequence[Job], seconds: float, watcher: Watcher | None = None
    ) -> dict[Job, Model]:
        """The same, unless they are there already."""
        if all(map(self.store.is_done, jobs)):
            self.require_sound(jobs)
            return {}
        return self.fit(jobs, seconds, watcher)

    def require_sound(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if failure := (self.store.record(job) or {}).get("failure"):
                raise DivergedError(failure)

    def _make_job(self, settings: tuple[tuple[str, Any], ...]) -> tuple[Job, Job]:
        config = build_config(self.config, dict(settings))
        job = checked_job(self.preparer, self._data, config, self.devices)
        if job.reader:  # or it would be trained for the longest that has been priced
            job.reader.wanted_steps.clear()
        return job, without_tests(job)


def _fixed_keys(recipe: Any, overrides: Mapping[str, Any] | None) -> frozenset[str]:
    """Those that the user has set. A whole config has every key, so there only changes count."""
    given, defaults = parse_settings(recipe), flatten(default_config())
    if given.keys() >= defaults.keys():
        given = {key: value for key, value in given.items() if value != defaults.get(key)}
    given |= parse_settings(overrides)
    return frozenset(key for key, value in given.items() if value is not None)
