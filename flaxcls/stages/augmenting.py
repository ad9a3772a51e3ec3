"""Changed copies of training texts, by each of `augment.method`'s ways."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import xxhash
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict
from scipy import sparse

from flaxcls.config.building import build_config, defaults_of
from flaxcls.data import editing
from flaxcls.data.corpus import Split
from flaxcls.data.files import existing_path
from flaxcls.data.masking import MaskedBatch, Masker
from flaxcls.data.outputs import Output, in_columns
from flaxcls.data.passages import FIRST, FIXED, Passages, cut_passages
from flaxcls.data.tokens import backend_of
from flaxcls.data.unlabelled import Guard
from flaxcls.data.words import is_chinese, word_spans
from flaxcls.errors import UnsuitedError
from flaxcls.files import content_hash
from flaxcls.models.backbone import Backbone
from flaxcls.models.dropout import Dropout
from flaxcls.models.masked import WORD_BIAS, MaskedNetwork
from flaxcls.models.weights import WORD_TABLE, Weights
from flaxcls.stages.defaults import pretraining_rate
from flaxcls.stages.language_model import Reader, ask, probed_weights
from flaxcls.stages.translating import back_translate, translators
from flaxcls.training.devices import Devices

_SUGGESTIONS, _PROBED_TEXTS = 10, 200
_LEANINGS, _MOST_LEAN, _NEUTRAL_USES = "head.leanings", 3, 5
_MOST_OWN_WORDS, _MOST_MODEL_WORDS = 20_000, 30_000


@dataclasses.dataclass(frozen=True, eq=False)
class Augmenter:
    config: ConfigDict
    backbone: Backbone  # that suggests words
    guard: Guard

    def check(self, texts: Sequence[str]) -> None:
        if self.config.augment.method == "translation":
            translators(self.config.augment, texts)
        elif not self._thesaurus and self.backbone.spec.recurrence:
            raise UnsuitedError("With the recurrent model, name a BERT-style one as augment.model.")

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of all that decides the copies but the rows themselves."""
        options = self.config.augment
        thesaurus = options.thesaurus and content_hash(existing_path(options.thesaurus))
        model = thesaurus or options.method == "translation" or self.backbone.fingerprint
        settings = options.to_dict() | {"thesaurus": None, "model": model}
        return xxhash.xxh3_128_hexdigest(repr(settings).encode() + self.guard.marks.tobytes())

    def copies(
        self,
        train: Split,
        outputs: Sequence[Output],
        devices: Devices,
        tune: Callable[[Reader, int], Weights],
    ) -> tuple[list[int], list[str]]:
        """Each new text, and the row that it copies. A pair keeps its second text."""
        rows = np.flatnonzero(self.guard.admits(train.texts, train.pairs))
        split, options = train.take(rows), self.config.augment
        if not split:
            return [], []
        if options.method == "translation":
            copies = back_translate(split.texts, options)
        elif options.method == "eda":
            copies = self._edited(split.texts)
        else:
            copies = self._refilled(split, outputs, devices, tune)
        found: dict[tuple[int, str], None] = {}
        for texts in copies:
            is_new = self.guard.admits(texts, split.pairs)
            for row, old, new in itertools.compress(
                zip(rows.tolist(), split.texts, texts, strict=True), is_new
            ):
                if new and new.casefold() != old.casefold():
                    found[row, new] = None
        ordered = sorted(found, key=lambda copy: copy[0])
        return [row for row, _ in ordered], [text for _, text in ordered]

    @functools.cached_property
    def _thesaurus(self) -> editing.Synonyms | None:
        path = self.config.augment.thesaurus
        return path and editing.read_thesaurus(path)

    def _edited(self, texts: Sequence[str]) -> list[list[str]]:
        options, synonyms = self.config.augment, self._thesaurus or self._neighbours(texts)
        rng = np.random.default_rng(options.seed)
        return [
            [editing.edit(text, synonyms, options.rate, rng) for text in texts]
            for _ in range(options.copies)
        ]

    def _neighbours(self, texts: Sequence[str]) -> editing.Synonyms:
        """A word's vector is the mean of its tokens' in the model's table."""
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        def carries_meaning(word: str) -> bool:
            is_long = len(word) > (1 if is_chinese(word) else 2)
            return is_long and word.isalpha() and word not in ENGLISH_STOP_WORDS

        backbone, words = (
            self.backbone,
            (t[slice(*span)].lower() for t in texts for span in word_spans(t)),
        )
        counts = collections.Counter(filter(carries_meaning, words))
        own = [word for word, _ in counts.most_common(_MOST_OWN_WORDS)]
        listed = (word.lower() for word in _whole_words(backbone).values())
        others = itertools.islice(filter(carries_meaning, listed), _MOST_MODEL_WORDS)
        candidates = list(dict.fromkeys([*own, *others]))
        shape = backbone.spec.vocabulary, backbone.spec.embedding_width
        table = backbone.weights(backbone.spec, {WORD_TABLE: shape})[WORD_TABLE]
        vectors = [table[ids or [0]].mean(axis=0) for ids in _ids_of(backbone, candidates)]
        return editing.neighbours(candidates, np.array(vectors), len(own)) if own else {}

    def _refilled(
        self,
        split: Split,
        outputs: Sequence[Output],
        devices: Devices,
        tune: Callable[[Reader, int], Weights],
    ) -> list[list[str]]:
        """Masks words of one token, and samples others in their place (Wu et al. 2019)."""
        options, backbone, texts = self.config.augment, self.backbone, split.texts
        reader = self._reader(split, outputs)
        probe = reader.masker(np.arange(min(len(texts), _PROBED_TEXTS)))
        weights, _ = probed_weights(reader, probe, devices)
        if options.method == "conditional":
            weights = tune(reader, options.steps)
        words = _whole_words(backbone)
        is_word = np.isin(np.arange(backbone.spec.vocabulary), list(words))
        weights[WORD_BIAS] = np.where(is_word, weights[WORD_BIAS], np.float32(-1e9))
        masker = self._masker(reader, is_word)
        if reader.conditions is not None:
            weights[_LEANINGS] = _leanings(masker.passages, reader.conditions, len(is_word))
        passages, rng = masker.passages, np.random.default_rng(options.seed)
        owners, copies = passages.text_of_each_token, []
        for _ in range(options.copies):
            chosen: dict[int, int] = {}
            for places, suggested in ask(_suggest, reader.network, weights, masker, devices, rng):
                logits, ids = suggested[:, 0], suggested[:, 1].astype(int)
                logits = np.where(ids == passages.tokens.ids[places, None], -np.inf, logits)
                drawn = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
                chosen |= dict(zip(places.tolist(), ids[np.arange(len(ids)), drawn], strict=True))
            copy = list(texts)
            for place in sorted(chosen, reverse=True):  # so that earlier spans stay where they are
                text, (start, end) = copy[owners[place]], passages.spans[place]
                old = text[start:end].lstrip()
                new = editing.like(words.get(chosen[place], old), old)
                copy[owners[place]] = text[: end - len(old)] + new + text[end:]
            copies.append(copy)
        return copies

    def _reader(self, split: Split, outputs: Sequence[Output]) -> Reader:
        options, backbone, conditions = self.config.augment, self.backbone, None
        if options.method == "conditional":
            conditions = np.nan_to_num(in_columns(outputs, split.targets))
            conditions = conditions - conditions.mean(axis=0)
            conditions /= np.maximum(np.abs(conditions).max(axis=0), 1e-12)
        own = {
            "pretrain.seed": options.seed,
            "pretrain.learning_rate": pretraining_rate(backbone.spec),
        }
        config = build_config(
            self.config, defaults_of("pretrain"), own, {"model.keep_layers": None}
        )
        return Reader(config, backbone, backbone.tokenizer_json, split.texts, conditions)

    def _masker(self, reader: Reader, is_word: Bool[np.ndarray, " vocabulary"]) -> Masker:
        length = min(reader.config.pretrain.max_length, self.backbone.spec.max_length)
        passages = cut_passages(reader.texts, reader.definition, length, whole_words=True)
        roles, ids = passages.roles, passages.tokens.ids
        stands_alone = (roles == FIRST) & (np.roll(roles, -1) <= FIRST)
        stands_alone |= np.isin(
            ids, [n for n, word in _whole_words(self.backbone).items() if is_chinese(word)]
        )
        owners, ends = passages.text_of_each_token, passages.spans[:, 1]
        lengths = np.array(list(map(len, reader.texts))) + 1
        in_a_word = np.zeros(lengths.sum(), bool)  # by the place after each character; not in HTML
        for text, origin in zip(reader.texts, starts := np.cumsum(lengths) - lengths, strict=True):
            for start, end in word_spans(text):
                in_a_word[origin + start + 1 : origin + end + 1] = True
        stands_alone &= in_a_word[starts[owners] + ends]
        passages = dataclasses.replace(
            passages, roles=np.where(stands_alone & is_word[ids], FIRST, FIXED)
        )
        mask_id = self.backbone.description.mask_id
        return Masker(passages, self.config.augment.rate, mask_id, None, reader.conditions)


@functools.lru_cache(maxsize=2)
def _whole_words(backbone: Backbone) -> dict[int, str]:
    """The tokens that are a word by themselves, by their ids."""
    backend = backend_of(backbone.tokenizer_json)
    decoded = backend.decode_batch([[number] for number in range(backend.get_vocab_size())])
    words = {number: word.strip() for number, word in enumerate(decoded) if word.strip().isalpha()}
    encoded = _ids_of(backbone, list(words.values()))
    return {
        n: word
        for (n, word), ids in zip(words.items(), encoded, strict=True)
        if ids[-1:] == [n] and (len(ids) == 1 or is_chinese(word))
    }


def _ids_of(backbone: Backbone, words: Sequence[str]) -> list[list[int]]:
    """As they are encoded in the middle of a text."""
    spaced = [word if is_chinese(word) else f" {word}" for word in words]
    encodings = backend_of(backbone.tokenizer_json).encode_batch_fast(
        spaced, add_special_tokens=False
    )
    return [encoding.ids for encoding in encodings]


def _leanings(
    passages: Passages, conditions: Float[np.ndarray, "texts columns"], vocabulary: int
) -> Float[np.ndarray, "columns vocabulary"]:
    """How far each word leans towards each label, by counts. Brief tuning learns little of it."""
    texts, ids = passages.text_of_each_token, passages.tokens.ids
    counts = sparse.csr_array(
        (np.ones(len(ids), np.float32), (ids, texts)), (vocabulary, len(conditions))
    )
    means = counts @ conditions / (counts.sum(axis=1)[:, None] + _NEUTRAL_USES)
    return (means / np.maximum(conditions.var(axis=0), 1e-6)).T


def _suggest(
    network: MaskedNetwork, weights: Weights, batch: MaskedBatch
) -> Float[Array, "picks 2 suggestions"]:
    """The highest logits, and their ids."""
    logits, _ = network.logits(weights, batch, Dropout())
    if batch.conditions is not None:
        own = batch.conditions[batch.inputs.segment_ids.ravel()[batch.picks]]
        logits += jnp.clip(own @ weights[_LEANINGS], -_MOST_LEAN, _MOST_LEAN)
    return jnp.stack(jax.lax.top_k(logits, _SUGGESTIONS), 1)
