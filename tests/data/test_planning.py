import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from miniatures import supervised

from flaxcls.data.batches import examples_by_slot, pack, training_batch
from flaxcls.data.packing import plan_prediction
from flaxcls.data.planning import Planner
from flaxcls.data.sampling import by_temperature, true_and_false
from flaxcls.data.tokens import Tokens

LENGTHS = st.lists(st.integers(2, 40) | st.integers(2, 512), min_size=1, max_size=120).map(np.array)


def numbered_tokens(lengths):
    ids = np.arange(1, lengths.sum() + 1)
    return Tokens(ids, ids % 2, np.cumsum(lengths) - lengths, lengths, lengths)


def unpack(tokens, placement):
    """The examples of a batch, each checked to lie whole in one row."""
    packed, examples = pack(tokens, placement)
    for micro_batch, shard, slot in np.argwhere(examples >= 0):
        group, example = (micro_batch, shard), examples[micro_batch, shard, slot]
        own, length = packed.segment_ids[group] == slot, tokens.lengths[example]
        expected = tokens.ids[tokens.offsets[example] :][:length]
        assert np.array_equal(packed.token_ids[group][own], expected)
        assert np.array_equal(packed.type_ids[group][own], expected % 2)
        assert np.array_equal(packed.positions[group][own], np.arange(length))
        assert own.any(axis=1).sum() == 1
        assert packed.starts[group][slot] == own.argmax()
    return examples[examples >= 0].tolist()


@settings(max_examples=60)
@given(LENGTHS, st.integers(1, 40), st.integers(1, 3), st.integers(1, 4), st.integers(0, 99))
def test_an_epoch_holds_every_example_once(lengths, batch_size, micro_batches, shards, seed):
    planner, tokens = Planner(lengths, batch_size, micro_batches, shards), numbered_tokens(lengths)
    placements = list(planner.steps(seed, 0, planner.steps_per_epoch))
    batches = [unpack(tokens, placement) for placement in placements]
    assert sorted(example for batch in batches for example in batch) == list(range(len(lengths)))
    assert max(map(len, batches)) <= batch_size
    assert len({placement.shape for placement in placements}) <= 3
    batch = training_batch(tokens, supervised(lengths % 5), placements[-1], range(shards))
    assert batch.weights.sum() == pytest.approx(1)


@settings(max_examples=40)
@given(LENGTHS, st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))
def test_the_hosts_shares_make_up_the_batch(lengths, micro_batches, hosts, each):
    planner = Planner(lengths, 16, micro_batches, hosts * each, width_multiple=128)
    tokens, placement = numbered_tokens(lengths), next(planner.steps(0, 0, 1))

    def arrays(start, stop):
        inputs, *rest = training_batch(
            tokens, supervised(lengths % 5), placement, range(start, stop)
        )
        return *inputs[:6], rest[1], np.where(rest[1], rest[0], 0)

    shares = [arrays(host * each, (host + 1) * each) for host in range(hosts)]
    for whole, *parts in zip(arrays(0, hosts * each), *shares, strict=True):
        assert np.array_equal(whole, np.concatenate(parts, axis=1))
    assert np.array_equal(examples_by_slot(placement), pack(tokens, placement)[1])
    assert placement.shape.width % 128 == 0


@settings(max_examples=60)
@given(LENGTHS, st.integers(1, 4))
def test_prediction_holds_every_example_once(lengths, shards):
    tokens = numbered_tokens(lengths)
    batches = [unpack(tokens, placement) for placement in plan_prediction(lengths, shards, 256)]
    assert sorted(example for batch in batches for example in batch) == list(range(len(lengths)))


def sentences(count=6000):
    return np.random.default_rng(0).gamma(4, 6, count).astype(int).clip(3, 70)


def test_the_plan_follows_seed_and_step_alone():
    def plan(seed, start, stop):
        planner = Planner(sentences(160), 16)
        return [placement.examples.tolist() for placement in planner.steps(seed, start, stop)]

    assert plan(1, 14, 25) == plan(1, 0, 25)[14:]
    assert plan(1, 0, 10) != plan(1, 10, 20)
    assert plan(1, 0, 10) != plan(2, 0, 10)


@pytest.mark.parametrize(("long_texts", "least_fill"), [(0, 0.95), (30, 0.9)])
def test_batches_are_nearly_full_even_with_a_few_long_texts(long_texts, least_fill):
    lengths = sentences()
    lengths[:long_texts] = 512
    planner = Planner(lengths, 32)
    shapes = [placement.shape for placement in planner.steps(5, 0, planner.steps_per_epoch)]
    assert lengths.sum() / sum(shape.tokens for shape in shapes) > least_fill
    assert sum(shape.width >= 512 for shape in shapes) == long_texts


def test_batches_have_even_totals_and_new_company_even_if_no_lengths_tie():
    lengths = np.arange(100, 500)
    planner = Planner(lengths, 16)
    first, second = ([p.examples for p in planner.steps(0, start, start + 25)] for start in (0, 25))
    assert np.ptp([lengths[batch].sum() for batch in first]) <= 25  # by chance, about 110
    assert np.mean([np.isin(a, b).sum() for a in first for b in second if a[0] == b[0]]) < 4


def documents_in(tokens, placement):
    """The examples of a batch, each checked to lie whole, in chunks, in one group."""
    packed, examples = pack(tokens, placement)
    for *group, slot in np.argwhere(examples >= 0).tolist():
        group, ids = tuple(group), packed.token_ids[tuple(group)]
        chunks = [
            ids[packed.segment_ids[group] == n]
            for n in np.flatnonzero(packed.owners[group] == slot)
        ]
        example = examples[group][slot]
        expected = tokens.ids[tokens.offsets[example] :][: tokens.lengths[example]]
        assert np.array_equal(np.concatenate(sorted(chunks, key=min)), expected)
        assert max(map(len, chunks)) <= tokens.segment_length
    return examples[examples >= 0].tolist()


@settings(max_examples=40)
@given(LENGTHS, st.sampled_from([16, 50]), st.integers(1, 12), st.integers(1, 2), st.integers(1, 3))
def test_a_documents_chunks_stay_together(lengths, chunk, batch_size, micro_batches, shards):
    tokens = dataclasses.replace(numbered_tokens(lengths), segment_length=chunk)
    planner = Planner(lengths, batch_size, micro_batches, shards, segment_length=chunk)
    for placements in (
        planner.steps(0, 0, planner.steps_per_epoch),
        plan_prediction(lengths, shards, 256, segment_length=chunk),
    ):
        found = [example for each in placements for example in documents_in(tokens, each)]
        assert sorted(found) == list(range(len(lengths)))


def test_each_text_meets_its_true_candidate_once_and_fresh_false_ones():
    rng = np.random.default_rng(0)
    lengths, truth = rng.integers(5, 90, 40 * 7), rng.integers(7, size=40)
    planner = Planner(
        lengths, 8, shards=2, segment_length=32, sampler=true_and_false(lengths, truth, 2)
    )
    tokens = dataclasses.replace(numbered_tokens(lengths), segment_length=32)
    epochs = [
        np.concatenate([documents_in(tokens, each) for each in planner.steps(0, start, start + 5)])
        for start in (0, 5)
    ]
    for texts, candidates in (np.divmod(epoch, 7) for epoch in epochs):
        assert np.bincount(texts).tolist() == [3] * 40
        assert sorted(texts[candidates == truth[texts]]) == list(range(40))
    assert len(set(epochs[0])) == 120 and set(epochs[0]) != set(epochs[1])


@pytest.mark.parametrize(("temperature", "drawn"), [(1, 25), (2, 100), (1e9, 400)])
def test_temperature_repeats_the_smaller_task_evenly(temperature, drawn):
    sampler = by_temperature(np.ones(425, int), [400, 25], temperature)
    counts = np.bincount(sampler.choose(np.arange(len(sampler.bounds)), (0,)))
    assert counts.tolist() == [1] * 400 + [drawn // 25] * 25
