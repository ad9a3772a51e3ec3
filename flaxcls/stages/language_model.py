"""Trains a masked language model on the same step and loop as a classifier, and asks it things."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import xxhash
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from flaxcls.data.batches import Placement
from flaxcls.data.mapping import pieces
from flaxcls.data.masking import MaskedBatch, Masker
from flaxcls.data.passages import FIXED, Passages, cut_passages
from flaxcls.data.planning import Planner
from flaxcls.data.truncation import spaced
from flaxcls.errors import DivergedError, UnsuitedError
from flaxcls.models.backbone import Backbone
from flaxcls.models.dropout import Dropout
from flaxcls.models.execution import Execution
from flaxcls.models.families import DropoutRates
from flaxcls.models.masked import LABEL_TABLE, WORD_BIAS, MaskedNetwork
from flaxcls.models.two_way import TwoWayNetwork
from flaxcls.models.weights import Weights, complete, is_constant
from flaxcls.objectives.masked import masked_loss
from flaxcls.objectives.objective import Objective, Partial, Strengths
from flaxcls.progress import log
from flaxcls.training.checkpoints import Saved
from flaxcls.training.devices import Devices
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.inference import Reading, each_batch
from flaxcls.training.loop import Records, Task, fit
from flaxcls.training.optimizer import Hyperparameters, Optimizer
from flaxcls.training.step import Constants
from flaxcls.training.views import View

_HELD_SHARE, _MOST_HELD = 0.05, 500
# Fixed, like the rate after the warm-up, so that a short run is the start of a longer one.
_WARMUP_STEPS, _EPOCHS_WORTH_A_SHAPE = 100, 5
_WEIGHT_DECAY, _CLIP_NORM = 0.01, 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    """A masked LM to train on `texts`, as the `pretrain` section of `config` says."""

    config: ConfigDict
    backbone: Backbone
    definition: str  # of its tokenizer
    texts: list[str]
    conditions: Float[np.ndarray, "texts columns"] | None = None
    wanted_steps: set[int] = dataclasses.field(default_factory=set)  # by any job that shares it

    @functools.cached_property
    def network(self) -> MaskedNetwork:
        config, spec = self.config, self.backbone.spec
        execution = Execution(config.model.precision or "float32", config.train.remat)
        if own := spec.recurrence:
            first = dataclasses.replace(
                spec, layers=1, recurrence=own._replace(plain_layers=1, fusion="none")
            )
            return TwoWayNetwork(first, execution=execution)
        return MaskedNetwork(
            dataclasses.replace(spec, layers=config.model.keep_layers or spec.layers),
            config.pretrain.next_sentence,
            0 if self.conditions is None else self.conditions.shape[1],
            execution,
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of all that decides its weights but the number of steps."""
        settings = self.config.pretrain.to_dict() | dict.fromkeys(("steps", "corpus"))
        network = self.network.spec, self.network.execution.precision
        digest = xxhash.xxh3_128(repr([self.backbone.fingerprint, settings, network]).encode())
        for text in (self.definition, *self.texts):
            digest.update(text.encode() + b"\xff")
        digest.update(b"" if self.conditions is None else self.conditions.tobytes())
        return digest.hexdigest()

    def passages(self, texts: Sequence[str]) -> Passages:
        options = self.config.pretrain
        pairing = np.random.default_rng(options.seed) if options.next_sentence else None
        length = min(options.max_length, self.backbone.spec.max_length)
        texts = list(map(spaced, texts)) if self.backbone.is_spaced else texts
        return cut_passages(texts, self.definition, length, options.masking == "word", pairing)

    def masker(self, rows: Int[np.ndarray, " texts"]) -> Masker:
        about, passages = self.backbone.description, self.passages([self.texts[n] for n in rows])
        if self.backbone.spec.recurrence:
            return Masker(passages, 1, None)
        return Masker(
            passages,
            self.config.pretrain.mask_rate,
            about.mask_id,
            np.setdiff1d(np.arange(about.token_count), about.special_ids),
            None if self.conditions is None else self.conditions[rows],
        )


def train_reader(
    reader: Reader, steps: Sequence[int], devices: Devices, records: Records
) -> list[Saved]:
    """Its weights after each of these numbers of steps, and its loss on texts that it never saw."""
    order = np.random.default_rng(reader.config.pretrain.seed).permutation(len(reader.texts))
    held, train = map(reader.masker, np.split(order, [_held_count(len(order))]))
    if not (len(held.passages.tokens) and len(train.passages.tokens)):
        raise UnsuitedError("There is too little text to train a masked language model on.")
    weights, before = probed_weights(reader, held, devices, repair_from=train.passages)
    remedies = ["--config.train.accumulation=4", "--config.train.remat=true"]
    with devices.explaining_exhaustion(remedies):
        results = fit(masked_task(reader, train, weights, steps, devices), devices, records)
    stored = []
    for result in results:
        if isinstance(result, DivergedError):
            raise DivergedError(f"{result} Try a lower pretrain.learning_rate.")
        after = held_out_loss(reader, weights | result.kept[0], held, devices)
        facts = {"steps": result.history.steps, "texts": len(order), "loss": [before, after]}
        stored.append(
            Saved(
                result.kept[0], facts | {"speed": result.history.speed | {"devices": str(devices)}}
            )
        )
    return stored


def masked_task(
    reader: Reader, masker: Masker, weights: Weights, steps: Sequence[int], devices: Devices
) -> Task:
    config, options, hardware = reader.config, reader.config.pretrain, devices.hardware
    network, spec = with_fused_attention(reader.network, config, devices), reader.network.spec

    def batches(start: int) -> Iterator[MaskedBatch]:
        planner = Planner(
            masker.passages.tokens.lengths,
            options.batch_size,
            min(config.train.accumulation, options.batch_size),
            devices.count,
            hardware.compilation_price * devices.count / spec.width**2 / _EPOCHS_WORTH_A_SHAPE,
            hardware.width_multiple,
        )
        for step, placement in enumerate(planner.steps(options.seed, start, max(steps)), start):
            batch, _ = masker(placement, np.random.default_rng([options.seed, step, 3]))
            yield _own_share(batch, devices)

    objective, rate = Objective(Partial(masked_loss, network)), options.learning_rate
    rates = DropoutRates(*(own or None for own in spec.dropout))
    numbers = np.array([rate, rate, 1, _WEIGHT_DECAY, _CLIP_NORM], np.float32)
    return Task(
        objective_at=lambda _: objective,
        optimizer=Optimizer(spec.layers, "constant"),
        constants=Constants(
            seed=np.int32(options.seed),
            frozen={name: weights[name] for name in weights if is_constant(name)},
            optimizer_numbers=Hyperparameters(
                *numbers, *np.array([_WARMUP_STEPS, max(steps)], np.int32)
            ),
            strengths=jax.tree.map(np.float32, Strengths(rates)),
        ),
        weights={name: weights[name] for name in weights if not is_constant(name)},
        batches=batches,
        predict_dev=None,
        views=[View(None, None, 0, until=count) for count in steps],
        eval_every=max(steps),
        checkpoint_every=config.train.checkpoint_every,
    )


def probed_weights(
    reader: Reader, probe: Masker, devices: Devices, repair_from: Passages | None = None
) -> tuple[Weights, float]:
    """The checkpoint's weights and loss. Some have no masked-LM head, and some a random one."""
    spec, shapes = reader.network.spec, reader.network.weight_shapes()
    found = reader.backbone.weights(spec, shapes)

    def completed(found: Weights) -> tuple[Weights, float]:
        weights = complete(found, spec, shapes, reader.config.pretrain.seed)
        if conditions := reader.network.conditions:
            weights[LABEL_TABLE] = np.zeros((conditions, spec.embedding_width), np.float32)
        return weights, held_out_loss(reader, weights, probe, devices)

    weights, loss = completed(found)
    if loss < math.log(spec.vocabulary) and "head.transform.kernel" in found:
        return weights, loss
    problem = f"{reader.backbone.name} has no trained masked-LM head: its loss is {loss:.1f}."
    if repair_from is None:
        raise UnsuitedError(f"{problem} Name a model that has one, as augment.model.")
    if not spec.recurrence:
        log.warning(
            f"{problem} A new one starts from the words' frequencies, and needs more steps."
        )
    both = zip(pieces(repair_from.tokens.ids), pieces(repair_from.roles), strict=True)
    counts = 0.1 + sum(np.bincount(ids, roles != FIXED, spec.vocabulary) for ids, roles in both)
    kept = {name: found[name] for name in found if not name.startswith("head.transform")}
    return completed(kept | {WORD_BIAS: np.log(counts / np.sum(counts), dtype=np.float32)})


def held_out_loss(reader: Reader, weights: Weights, masker: Masker, devices: Devices) -> float:
    """Of the words alone, under masks that are the same every time."""
    answers = ask(_read_losses, reader.network, weights, masker, devices, seed=0)
    return float(np.concatenate([losses for _, losses in answers]).mean())


def ask(
    reading: Reading,
    network: MaskedNetwork,
    weights: Weights,
    masker: Masker,
    devices: Devices,
    seed: Any,
) -> Iterator[tuple[Int[np.ndarray, " picks"], np.ndarray]]:
    """Some picks at a time: their places among the tokens, and what `reading` gives for each."""
    rng, waiting = np.random.default_rng(seed), []

    def build(placement: Placement) -> MaskedBatch:
        batch, origins = masker(placement, rng)
        waiting.append(origins[0])
        return _own_share(batch, devices)

    tokens = masker.passages.tokens
    for _, outputs in each_batch(reading, network, weights, tokens, devices, build=build):
        origins = waiting.pop(0)
        yield origins[origins >= 0], outputs[origins >= 0]


def _read_losses(network: MaskedNetwork, weights: Weights, batch: MaskedBatch) -> Array:
    return network.losses(weights, batch, Dropout())[0]


def _own_share(batch: MaskedBatch, devices: Devices) -> MaskedBatch:
    own = slice(devices.own_shards.start, devices.own_shards.stop)
    return jax.tree.map(lambda array: array[:, own], batch)


def _held_count(texts: int) -> int:
    return min(_MOST_HELD, math.ceil(_HELD_SHARE * texts))
