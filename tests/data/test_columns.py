import pytest

from flaxcls.config.building import build_config
from flaxcls.data.columns import Columns, find_columns
from flaxcls.data.rows import Table, column_names
from flaxcls.errors import UserError

# Tables are spelt with one letter for each column: text, label, phrase as a label, id.
CELLS = {
    "t": lambda row: f"this is the text of row {row}",
    "l": lambda row: str(row % 2),
    "p": lambda row: ["very good indeed", "not good at all"][row % 2],
    "i": lambda row: f"e{row}",
}


def find(kinds, header=None, *, labelled=True, trained_on=None, **given):
    names = column_names(header.split(",") if header else [""] * len(kinds))
    rows = [(row, [CELLS[kind](row) for kind in kinds]) for row in range(10)]
    table = Table("data", names, "test", lambda: iter(rows), has_header=bool(header))
    options = build_config({"data": given}).data
    return find_columns(table, options, labelled=labelled, trained_on=trained_on)


@pytest.mark.parametrize(
    ("kinds", "header", "expected"),
    [
        ("itll", "id,Text,LABEL,category", Columns("Text", None, "LABEL")),
        ("ltt", "类别,标题,内容", Columns("内容", None, "类别")),
        ("itp", "sku,blurb,verdict", Columns("blurb", None, "verdict")),
        ("ttl", "text,text_pair,label", Columns("text", "text_pair", "label")),
        ("lttl", "level,sentence1,sentence2,label", Columns("sentence1", "sentence2", "label")),
        ("ttl", "hypothesis,premise,gold_label", Columns("premise", "hypothesis", "gold_label")),
        ("pt", None, Columns("2", None, "1")),
        ("tli", None, Columns("1", None, "2")),
    ],
)
def test_obvious_columns_are_found(kinds, header, expected):
    assert find(kinds, header) == expected


def test_options_win_by_name_or_number():
    found = find("ttlli", "text,Title,label,fine,user", text="title", label="4", group="user")
    assert found == Columns("Title", None, "fine", "user")


def test_a_pair_can_be_switched_off_or_grouped_by_its_first_text():
    header = "premise,hypothesis,label"
    assert find("ttl", header, text="premise", text_pair="none").text_pair is None
    assert find("ttl", header, group="1") == Columns("premise", "hypothesis", "label", "premise")


@pytest.mark.parametrize(
    ("kinds", "header", "given", "message"),
    [
        ("tlp", "text,batch,shelf", {}, "'shelf'. Set --config.data.label=.*data.aspects="),
        ("tll", "text,topic,sentiment", {}, "could have its label in 'topic', 'sentiment'"),
        ("tll", "text,label,label", {}, r"'label', 'label \(2\)'"),
        ("ltt", None, {}, "--config.data.text=.*--config.data.text_pair="),
        ("t", None, {}, "--config.data.separator=.*--config.data.pattern="),
        ("tl", "text,label", {"text": "txet"}, "no column 'txet'. Did you mean text"),
        ("tl", "text,label", {"group": "3"}, "no column '3'"),
        ("tl", "text,label", {"text": "1", "label": "text"}, "twice"),
    ],
)
def test_doubt_names_the_option_to_set(kinds, header, given, message):
    with pytest.raises(UserError, match=message):
        find(kinds, header, **given)


def test_the_trained_columns_come_before_the_obvious_ones():
    trained_on = Columns("title", None, "fine", "user")
    found = find("tttll", "text,text_pair,Title,label,fine", trained_on=trained_on)
    assert found == Columns("Title", None, "fine")


def test_a_model_gets_the_number_of_texts_it_was_trained_on():
    single, pair = Columns("text", None, "label"), Columns("a", "b", "label")
    assert find("tt", "text,text_pair", labelled=False, trained_on=single) == Columns("text")
    found = find("tt", "premise,hypothesis", labelled=False, trained_on=pair)
    assert found == Columns("premise", "hypothesis")
    with pytest.raises(UserError, match="the model reads pairs"):
        find("t", "text", labelled=False, trained_on=pair)
    with pytest.raises(UserError, match="reads single texts"):
        find("tt", "a,b", labelled=False, trained_on=single, text_pair="b")


@pytest.mark.parametrize(
    ("kinds", "trained_on", "expected"),
    [
        ("ltt", Columns("3", None, "1"), Columns("3", None, "1")),
        ("t", Columns("2", None, "1"), Columns("1")),
        ("ti", Columns("2", None, "1"), Columns("1")),
        ("it", Columns("1", None, "2"), Columns("2")),
        ("tt", Columns("2", "3", "1"), Columns("1", "2")),
        ("tt", Columns("3", "2", "1"), Columns("2", "1")),
    ],
)
def test_trained_column_numbers_hold_only_for_the_same_layout(kinds, trained_on, expected):
    assert find(kinds, labelled=False, trained_on=trained_on) == expected


def test_a_number_is_not_trusted_once_the_label_column_has_gone():
    with pytest.raises(UserError, match="obviously the text"):
        find("tt", labelled=False, trained_on=Columns("2", None, "1"))


def test_a_named_label_column_is_optional_and_never_replaced():
    assert find("tl", "text,label", labelled=False, label="stars") == Columns("text")
    assert find("t", labelled=False, label="1") == Columns("1")
