from collections import Counter

import pytest

from flaxcls.data.labels import check_classes, find_separator, name_classes, split_cell
from flaxcls.errors import UserError


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Good", "good ", "good", "GOOD", "good.", "bad"], ("bad", "good")),
        (["Good", "Good", "good"], ("Good",)),
        (["1.0", "1.0", "1", "１", "0.00", "1.5"], ("0", "1", "1.5")),
        (["7", "070", "007"], ("007", "7", "070")),
        (["b", "10", "-2", "2", "-1", "a10", "A9"], ("-2", "-1", "2", "10", "A9", "a10", "b")),
        (["None", "NA", " "], ("NA", "None")),
        (["caf\u00e9", "cafe\u0301"], ("caf\u00e9",)),
    ],
)
def test_classes_are_merged_named_and_ordered_whatever_the_row_order(cells, expected):
    for ordered in (cells, cells[::-1]):
        spellings = Counter(label for cell in ordered for label in split_cell(cell, None))
        assert name_classes(spellings) == expected


@pytest.mark.parametrize(
    ("cells", "option", "known", "expected"),
    [
        (["joy", "anger", "Joy|anger"], None, [], "|"),
        (["4", "27", "4,27"], None, [], ","),
        (["joy|anger"], None, ["anger", "joy"], "|"),
        (["Arts, Culture", "Arts", "Sport"], None, [], None),
        (["a,b"], None, ["a", "b", "a,b"], None),
        (["a", "b", "a|b"], "none", [], ""),
        (["a+b"], "+", [], "+"),
    ],
)
def test_a_separator_is_detected_only_between_labels_that_occur_alone(
    cells, option, known, expected
):
    assert find_separator(cells, option, known) == expected


@pytest.mark.parametrize(
    ("cell", "separator", "expected"),
    [
        ("a | b|", "|", ["a", "b"]),
        ('["a, b", "say \\"c\\""]', ",", ["a, b", 'say "c"']),
        ("['a' 'b']", None, ["a", "b"]),
        ("[ 4 27]", None, ["4", "27"]),
        ("[]", None, []),
        ("[spam]", None, ["[spam]"]),
        ("[1-5]", None, ["[1-5]"]),
        ("[0, 5]", "", ["[0, 5]"]),
    ],
)
def test_a_cell_is_split_into_its_labels(cell, separator, expected):
    assert split_cell(cell, separator) == expected


@pytest.mark.parametrize(
    ("classes", "rows", "message"),
    [(1, 100, "only one class"), (95, 100, "ids or free text"), (5001, 10**6, "at most 5,000")],
)
def test_a_column_that_cannot_be_learnt_is_refused(classes, rows, message):
    with pytest.raises(UserError, match=message):
        check_classes([str(label) for label in range(classes)], rows, "The column")
