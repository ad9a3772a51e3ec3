import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from flaxcls.data.splits import carve, find_clusters

TENTHS = {"test": 0.1, "dev": 0.1}


def class_counts(targets, splits):
    return {name: np.bincount(targets[rows]).tolist() for name, rows in splits.items()}


def test_splits_are_stratified_exactly():
    targets = np.repeat([0, 1, 2], [700, 270, 30])
    splits = carve(targets, np.arange(1000), {"test": 0.2, "dev": 0.1}, seed=0)
    expected = {"train": [490, 189, 21], "test": [140, 54, 6], "dev": [70, 27, 3]}
    assert class_counts(targets, splits) == expected


def test_24_rows_give_every_split_every_class():
    targets = np.arange(24) % 3
    splits = carve(targets, np.arange(24), TENTHS, seed=0)
    assert class_counts(targets, splits) == {"train": [6] * 3, "test": [1] * 3, "dev": [1] * 3}


def test_many_small_classes_still_fill_the_splits():
    splits = carve(np.arange(300) % 100, np.arange(300), TENTHS, seed=0)
    assert [len(rows) for rows in splits.values()] == [240, 30, 30]


def test_groups_too_large_for_the_fraction_still_give_a_split():
    splits = carve(np.arange(100) % 2, np.arange(100) // 25, TENTHS, seed=0)
    assert [len(rows) for rows in splits.values()] == [50, 25, 25]


def test_the_seed_chooses_the_rows():
    first, again, other = (
        carve(np.arange(100) % 2, np.arange(100), TENTHS, seed)["test"].tolist()
        for seed in (0, 0, 1)
    )
    assert first == again != other


def test_clusters_chain_through_texts_and_groups():
    texts = np.array([1, 2, 2, 3, 4, 5], np.uint64)
    clusters = find_clusters(texts, ["ann", "Ann ", "bob", "bob", "", ""])
    assert clusters.tolist() == [0, 0, 0, 0, 1, 2]


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 60), st.integers(0, 40), st.integers(0, 4)),
        min_size=1,
        max_size=60,
    ),
    test=st.floats(0, 0.49),
    dev=st.floats(0, 0.49),
    seed=st.integers(0, 9),
)
def test_carving_keeps_its_promises(rows, test, dev, seed):
    def carved(rows, dev):
        texts, groups, targets = np.array(rows).T
        clusters = find_clusters(texts.astype(np.uint64), list(map(str, groups)))
        splits = carve(targets, clusters, {"test": test, "dev": dev}, seed)
        return {name: sorted(rows[row] for row in chosen) for name, chosen in splits.items()}

    splits = carved(rows, dev)
    assert sorted(row for split in splits.values() for row in split) == sorted(rows)
    assert {row[2] for row in splits["train"]} == {row[2] for row in rows}
    for key in (0, 1):  # no text and no group is on two sides
        sides = [{row[key] for row in split} for split in splits.values()]
        assert sum(map(len, sides)) == len(set().union(*sides))
    assert carved(rows[::-1], dev) == splits
    without_dev = carved(rows, 0)
    assert without_dev["test"] == splits["test"]
    assert without_dev["dev"] == []
