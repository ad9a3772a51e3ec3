"""Everything before training: read the data, find the model, settle the config, tokenise."""

import copy
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from ml_collections import ConfigDict

from flaxcls.config.building import build_config, defaults_of, flatten, named_sets, task_config
from flaxcls.config.combinations import check_complete
from flaxcls.config.options import (
    MAIN_TASK,
    RECURRENT,
    SELF,
    TOKEN_KEYS,
    UNLABELLED_KEYS,
    UNWATCHED,
)
from flaxcls.config.strategy_options import DATA_STAGES
from flaxcls.data.corpus import Corpus, Split, read_corpus
from flaxcls.data.lexicon import Lexicon
from flaxcls.data.sentences import candidate_sentences, fixed_sentence
from flaxcls.data.tables import Source
from flaxcls.data.tasks import having_seen, join_tasks
from flaxcls.data.tokens import Tokenizer, Tokens, concatenate
from flaxcls.errors import in_section
from flaxcls.models.backbone import Backbone
from flaxcls.models.classifier import stock_network
from flaxcls.models.untrained import RecurrentBackbone
from flaxcls.models.weights import Weights
from flaxcls.progress import log
from flaxcls.stages import defaults
from flaxcls.stages.augmenting import Augmenter
from flaxcls.stages.jobs import Job, Parent
from flaxcls.stages.language_model import Reader
from flaxcls.stages.supplies import Supplier, Supplies
from flaxcls.stages.teachers import Teacher
from flaxcls.stages.tokenizing import build_tokenizer, cleaner_for, edited_definition

Value = TypeVar("Value")

# How a fit is watched is the final stage's affair. Earlier ones are then shared by more arms.
_AS_A_PARENT = UNWATCHED | defaults_of(*DATA_STAGES)


class Preparer:
    """Makes jobs, which share whatever their data and settings let them share."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._pretrained: dict[Backbone, Weights] = {}
        self._reading_weights = threading.Lock()

    def corpus(self, data: Source | None, config: ConfigDict) -> Corpus:
        """What the finished model is trained and scored on."""
        check_complete(config, has_data=data is not None or config.data.train is not None)
        corpus = self._joint(data, config) if config.tasks else self._read(data, config)
        if config.tasks and (name := _follow_up(data, config)):
            trains = [task.splits["train"].hashes for task in corpus.tasks.values()]
            corpus = self._having_seen(corpus.tasks[name], trains)
        if teacher := self._teacher(config):
            teacher.check_suits(corpus)
            corpus = self._having_seen(corpus, [teacher.hashes])
        if config.train.refit and "dev" in corpus.splits:
            return self._having_seen(corpus, [corpus.splits["dev"].hashes], spared="dev")
        return corpus

    def all_tasks(self, data: Source | None, config: ConfigDict) -> Corpus:
        """What the encoder is trained on, earlier stages included."""
        return self._joint(data, config) if config.tasks else self.corpus(data, config)

    def supplier(self, corpus: Corpus, config: ConfigDict) -> Supplier:
        return Supplier(corpus, config, self._once)

    def backbone(self, name: str) -> Backbone:
        return self._once(("backbone", name), lambda: Backbone(name))

    def pretrained(self, job: Job) -> Weights:
        backbone = job.backbone
        with self._reading_weights:
            if backbone not in self._pretrained:
                self._pretrained.clear()  # one model at a time, however many a study compares
                shapes = stock_network(backbone.spec, 1).weight_shapes()
                self._pretrained[backbone] = backbone.weights(backbone.spec, shapes)
            return self._pretrained[backbone]

    def job(self, data: Source | None, config: ConfigDict) -> Job:
        corpus, joint = self.corpus(data, config), self.all_tasks(data, config)
        config = copy.deepcopy(config)
        if data is not None:
            config.data.train = str(data) if isinstance(data, str | os.PathLike) else None
        config.model.name = config.model.name or self._choose_model(joint.splits["train"])
        supplier = self.supplier(corpus, config)
        supplies, name = supplier.supplies(), config.model.name
        if name == RECURRENT:
            backbone = self._recurrent(
                config, corpus, supplier.texts_to_pretrain_on(joint), supplies
            )
        else:
            backbone = self.backbone(name)
        job = self._chain(
            corpus,
            joint,
            _follow_up(data, config) if config.tasks else None,
            config,
            backbone,
            supplies,
        )
        if config.pretrain.steps:
            job = self._pretrained_first(job, supplier.texts_to_pretrain_on(joint))
        augmenter = None
        if config.augment.method and supplies.guard:
            backbone = self.backbone(config.augment.model) if config.augment.model else backbone
            augmenter = Augmenter(job.config, backbone, supplies.guard)
        return replace(job, supplies=supplies, augmenter=augmenter, teacher=self._teacher(config))

    def _chain(
        self,
        corpus: Corpus,
        joint: Corpus,
        name: str | None,
        config: ConfigDict,
        backbone: Backbone,
        supplies: Supplies,
    ) -> Job:
        """The job, after any on several tasks. `name` is the task to follow up with."""
        more_rows = sum(len(split) for split, *_ in supplies.labelled)
        if not config.tasks:
            return self._job(corpus, config, backbone, more_rows)
        if name is None:
            return self._joint_job(corpus, config, backbone)
        config.train.follow_up = name
        job = self._job(corpus, config, backbone, more_rows, follows_up=True)
        rate = config.optim.joint_learning_rate or 2 * job.config.optim.learning_rate
        earlier = {
            "train.epochs": config.train.joint_epochs or config.train.epochs,
            "optim.learning_rate": rate,
        }
        earlier |= dict.fromkeys(
            ("train.follow_up", "train.joint_epochs", "optim.joint_learning_rate")
        )
        parent = self._joint_job(joint, build_config(config, _AS_A_PARENT, earlier), backbone)
        return replace(job, parents=(Parent(parent, dict(enumerate(_outputs_of(joint, name)))),))

    def _joint_job(self, joint: Corpus, config: ConfigDict, backbone: Backbone) -> Job:
        job, parents = self._job(joint, config, backbone), []
        for name, corpus in joint.tasks.items() if config.train.alone_epochs else ():
            alone = {"train.epochs": config.train.alone_epochs}
            parent = self._job(
                corpus, build_config(task_config(config, name), _AS_A_PARENT, alone), backbone
            )
            places = {ours: theirs for theirs, ours in enumerate(_outputs_of(joint, name))}
            parents.append(Parent(parent, places))
        return replace(job, parents=tuple(parents))

    def _pretrained_first(self, job: Job, texts: list[str]) -> Job:
        definition = self._definition(job.backbone, job.config, texts)
        reader = Reader(job.config, job.backbone, definition, texts)
        reader = self._once(("reader", reader.fingerprint), lambda: reader)
        reader.wanted_steps.add(job.config.pretrain.steps)

        def with_reader(own: Job) -> Job:
            parents = tuple(Parent(with_reader(parent), places) for parent, places in own.parents)
            return replace(own, reader=reader, parents=parents)

        return with_reader(job)

    def _recurrent(
        self, config: ConfigDict, corpus: Corpus, texts: list[str], supplies: Supplies
    ) -> Backbone:
        """Its words are those of all that it will read, but dev and test."""
        own, data = config.recurrent, config.data
        sentences = (fixed_sentence(corpus, data), *candidate_sentences(corpus, data))
        choices = (own.words, own.vocabulary, own.vectors, own.vector_width)

        def make() -> Lexicon:
            extra = [
                text for rows, *_ in supplies.labelled for text in rows.texts + (rows.pairs or [])
            ]
            cleaning = data.clean and cleaner_for(data, corpus.splits["train"].texts)
            return Lexicon([*texts, *extra, *filter(None, 2 * sentences)], *choices, cleaning)

        key = (
            "lexicon",
            id(texts),
            supplies if supplies.labelled else None,
            sentences,
            data.clean,
            choices,
        )
        lexicon = self._once(key, make)
        return self._once((lexicon, *own.values()), lambda: RecurrentBackbone(lexicon, own))

    def _teacher(self, config: ConfigDict) -> Teacher | None:
        path = config.distill.teacher
        return (
            None if path in (None, SELF) else self._once(("teacher", path), lambda: Teacher(path))
        )

    def _definition(self, backbone: Backbone, config: ConfigDict, texts: Sequence[str]) -> str:
        key = ("definition", backbone, config.data.tokens, config.data.clean, id(texts))
        return self._once(key, lambda: edited_definition(backbone, config.data, texts))

    def _job(
        self,
        corpus: Corpus,
        config: ConfigDict,
        backbone: Backbone,
        more_rows: int = 0,
        follows_up: bool = False,
    ) -> Job:
        config, train = copy.deepcopy(config), corpus.splits["train"]
        defaults.resolve(config, backbone.spec, len(train) + more_rows, corpus.outputs, follows_up)
        choices = (config.model.hierarchy is None, *(config[key] for key in TOKEN_KEYS))
        definition = self._definition(backbone, config, train.texts)
        tokenizer = self._once(
            ("tokenizer", backbone, id(corpus), choices),
            lambda: build_tokenizer(corpus, config, backbone, definition),
        )
        tokens = {
            part: self._tokens(corpus, part, tokenizer, config.model.flatten_tasks)
            for part in corpus.splits
        }
        return Job(config, corpus, backbone, tokenizer, tokens)

    def _read(self, data: Source | None, config: ConfigDict) -> Corpus:
        reading = flatten({"data": config.data, "tests": config.tests}) | dict.fromkeys(
            TOKEN_KEYS + UNLABELLED_KEYS
        )
        reading["data.train"] = reading["data.train"] if data is None else id(data)
        return self._once(
            ("corpus", tuple(reading.items())),
            lambda: read_corpus(data, config.data, named_sets(config, "tests")),
        )

    def _joint(self, data: Source | None, config: ConfigDict) -> Corpus:
        parts = {}
        if data is not None or config.data.train:
            parts[MAIN_TASK] = self._read(data, config)
        for name in config.tasks:
            with in_section(f"tasks.{name}", f"In the task {name}: "):
                parts[name] = self._read(None, task_config(config, name))
        return self._once(("joint", *parts, *map(id, parts.values())), lambda: join_tasks(parts))

    def _having_seen(self, corpus: Corpus, hashes: list[np.ndarray], spared: str = "") -> Corpus:
        key = ("seen", id(corpus), *map(id, hashes))
        return self._once(key, lambda: having_seen(corpus, np.concatenate(hashes), spared))

    def _choose_model(self, train: Split) -> str:
        name, reason = self._once(
            ("language", train.text_fingerprint), lambda: defaults.choose_model(train.texts)
        )
        notice = f"Using {name}, since {reason}. --config.model.name picks another model."
        self._once(notice, lambda: log.info(notice))
        return name

    def _tokens(self, corpus: Corpus, part: str, tokenizer: Tokenizer, mark_tasks: bool) -> Tokens:
        def encode(split: Split, task: int = 0) -> Tokens:
            return self._once(
                (tokenizer.definition, tokenizer.settings, split.text_fingerprint, task),
                lambda: tokenizer.encode(split.texts, split.pairs, task),
            )

        if not corpus.tasks:
            return encode(corpus.splits[part])
        each = [
            encode(task.splits[part], number * mark_tasks)
            for number, task in enumerate(corpus.tasks.values())
            if part in task.splits
        ]
        return self._once(tuple(each), lambda: concatenate(each))

    def _once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def _follow_up(data: Source | None, config: ConfigDict) -> str | None:
    return MAIN_TASK if data is not None or config.data.train else config.train.follow_up


def _outputs_of(joint: Corpus, task: str) -> list[int]:
    return [place for place, output in enumerate(joint.outputs) if output.task == task]
