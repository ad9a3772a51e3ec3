"""Text files, as people save them."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flaxcls.config.building import build_config
from flaxcls.data.corpus import read_corpus
from flaxcls.data.tables import open_table
from flaxcls.errors import UserError

ENGLISH = [
    ["The kettle boils fast", "good"],
    ["Sturdy, light; easy | clean", "good"],
    ["null", "NA"],
    ['"Waterproof" it says', "bad"],
    ["Better than the café downstairs", "good"],
    ["The lid cracked after a day", "bad"],
    ["It comes in a cardboard box", "NA"],
    ["The paint peels off", "bad"],
]
CHINESE = [
    ["房间很干净，服务也很周到", "好评"],
    ["隔音太差，一晚上没有睡好", "差评"],
    ["早餐种类很多，下次还会再来", "好评"],
    ["前台的态度让人非常失望", "差评"],
]
HEADER = ["text", "label"]
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def options(**given):
    return build_config({"data": given}).data


def delimited(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return buffer.getvalue()


def joined(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


def cells(table):
    return [row for _, row in table.rows()]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **given):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_table(tmp_path / name, options(**given))

    return read


CSV = delimited([HEADER, *ENGLISH])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ENGLISH]
JSON_LINES = "\n".join(map(json.dumps, RECORDS))
SAME_TABLE = {
    "plain.csv": CSV,
    "semicolons.csv": delimited([HEADER, *ENGLISH], delimiter=";"),
    "bars.txt": delimited([HEADER, *ENGLISH], delimiter="|"),
    "quoted.tsv": delimited([HEADER, *ENGLISH], delimiter="\t"),
    "unquoted.tsv": joined([HEADER, *ENGLISH], "\t"),
    "spaced.csv": joined(
        [HEADER, *([t.replace('"', '""').join('""'), f'"{y}"'] for t, y in ENGLISH)], ", "
    ),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": CSV.replace("\n", "\r"),
    "marked.csv": CSV.encode("utf-8-sig"),
    "title.csv": "Shop reviews,\n,\nExported on,Monday\n" + CSV,
    "gaps.csv": CSV.replace("good\n", "good\n\n,\n"),
    "padded.csv": " text , label,,\n" + delimited(ENGLISH).replace("bad\n", "bad,\n"),
    "packed.CSV.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "lines.txt": JSON_LINES,
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": '{"version": 1, "data": [\n' + ",\n".join(map(json.dumps, RECORDS)) + "]}",
    "columns.json": json.dumps({key: [record[key] for record in RECORDS] for key in HEADER}),
    "pandas.json": json.dumps({k: {i: r[k] for i, r in enumerate(RECORDS)} for k in HEADER}),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_way_of_saving_a_table_reads_the_same(read, name):
    table = read(SAME_TABLE[name], name)
    assert table.columns == HEADER
    assert cells(table) == cells(table) == ENGLISH


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gb18030", "utf-16"])
def test_chinese_encodings_are_detected_and_reported(read, encoding):
    content = "四月的评论\n\n" + delimited([["文本", "标签"], *CHINESE], delimiter=";")
    table = read(content.encode(encoding))
    assert cells(table) == CHINESE
    assert table.layout == f"CSV, {encoding}, separator ';', header on line 3"


def test_rows_are_numbered_by_the_line_they_start_on(read):
    table = read('text,label\n"two\r\nlines",a\n\nlast,b')
    assert list(table.rows()) == [(2, ["two\nlines", "a"]), (5, ["last", "b"])]


def test_stray_quotes_in_an_unquoted_tsv_do_not_swallow_rows(read):
    rows = [['"It opens', "a"], ["in between", "b"], ['a stand of 15"', "a"]]
    assert cells(read(joined([HEADER, *rows], "\t"), "data.tsv")) == rows


@pytest.mark.parametrize("rows", [ENGLISH, CHINESE, [["Why?", "question"], *ENGLISH] * 2])
@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_first_row_of_data_is_not_taken_for_a_header(read, rows, separator):
    rows = [[f"{text} {number}", label] for number, (text, label) in enumerate(rows)]
    table = read(delimited(rows, delimiter=separator), "data.txt")
    assert table.columns == ["1", "2"]
    assert cells(table) == rows


@pytest.mark.parametrize("header", [["Blurb", "Final verdict"], ["留言", "结果"], ["0", "1"]])
def test_an_unfamiliar_header_is_recognised(read, header):
    assert read(delimited([header, *ENGLISH])).columns == header


def test_the_header_option_overrules_detection(read):
    assert cells(read(CSV, header=False))[0] == HEADER
    assert read(delimited(ENGLISH), header=True).columns == ENGLISH[0]


def test_column_names_are_made_unique(read):
    assert read(",text,label,label\n0,a,b,c\n").columns == ["1", "text", "label", "label (2)"]


@pytest.mark.parametrize("name", ["texts.txt", "texts.csv"])
@pytest.mark.parametrize("header", [[], ["text"]])
@pytest.mark.parametrize(
    "lines",
    [
        [text for text, _ in ENGLISH],
        [f"Order {number} arrived, thank you" for number in range(30)],
        ["房间很干净,服务也很周到", "很好,下次还会再来"],
        ['"It opens', "", '"Closed", it says', "a\ttab", "[1] and {2}"],
        ["No comma", "None here", "Description, price and size were wrong", "Nor here"],
        ["No comma", "Only the last line has one,see"],
    ],
)
def test_one_text_per_line_keeps_every_line(read, name, header, lines):
    table = read("\n".join(header + lines) + "\n\n", name)
    assert table.columns == (header or ["1"])
    assert cells(table) == [[line] for line in lines]


def test_a_one_column_csv_is_unquoted(read):
    rows = [["a, b"], ["two\nlines"], [""], ['say "hi"']]
    assert cells(read(delimited([["text"], *rows]))) == rows


def test_expected_names_reveal_the_header_of_one_column(tmp_path):
    (tmp_path / "new.csv").write_text("blurb\nIt works\n")
    assert cells(open_table(tmp_path / "new.csv", options(), ["blurb", None])) == [["It works"]]


def test_separators_can_be_named(read):
    assert cells(read(joined(CHINESE, "_!_"), separator="_!_")) == CHINESE
    assert cells(read(joined(CHINESE, "\t"), separator="tab")) == CHINESE
    assert cells(read("a\tb\nc\td\n", separator="none")) == [["a\tb"], ["c\td"]]


def test_a_pattern_names_the_columns(read):
    pattern = r"(?P<label>[A-Z]+):\S+ (?P<text>.+)"
    table = read("NUM:dist How far, roughly ?\n\nHUM:desc Who ?", "q.txt", pattern=pattern)
    assert table.columns == ["label", "text"]
    assert list(table.rows()) == [(1, ["NUM", "How far, roughly ?"]), (3, ["HUM", "Who ?"])]


def test_fasttext_tags_may_lead_trail_or_repeat(read):
    table = read("__label__a one, two\nthree\t__label__b\n__label__a __label__b four\nfive\n")
    assert cells(table) == [["a", "one, two"], ["b", "three"], ['["a", "b"]', "four"], ["", "five"]]


def test_json_values_become_strings(read):
    first = r'{"text": "cut \ud83d", "id": 1.10, "meta": {"by": null, "tags": ["x"]}}'
    table = read(first + '\n{"late": true}', "data.jsonl")
    assert table.columns == ["text", "id", "meta.by", "meta.tags", "late"]
    assert cells(table) == [["cut \ufffd", "1.10", "", '["x"]', ""], ["", "", "", "", "True"]]


def test_a_very_long_cell_is_kept_whole(read):
    assert cells(read(f"text,label\n{'word ' * 50_000},a\n"))[0][0] == "word " * 50_000


BROKEN = [
    ("a.csv", b"", {}, "is empty"),
    ("a.csv", " \n\n", {}, "no rows"),
    ("a.csv", "text,label\n", {}, "no rows"),
    ("a.csv", CSV + "Nice, but small,bad\n", {}, "line 10: the table has 2 columns, but this"),
    ("a.csv", "text,label,note\na,b,\nc,d,\nNice, but small,bad,\n", {}, "line 4"),
    ("a.csv", 'text,label\na,b\n"never closed,c\nd,e\n', {}, "line 3: a cell opens"),
    ("a.tsv", joined(ENGLISH, "\t") + "no label\n", {}, "line 9"),
    ("a.csv.gz", gzip.compress(CSV.encode())[:40], {}, "cut short"),
    ("a.csv", b"PK\x03\x04rest", {}, "Excel workbook"),
    ("a.xls", b"\xd0\xcf\x11\xe0rest", {}, "old .xls"),
    ("a.xlsx", CSV, {}, "not an .xlsx workbook"),
    ("a.parquet", CSV, {}, "not Parquet"),
    ("a.bin", bytes(range(256)) * 4, {}, "is not text"),
    ("a.jsonl", '{"text": "a"}\n\n{"text": "b', {}, "line 3: not valid JSON"),
    ("a.json", '[\n{"text": "a"},\n]', {}, "line 3: not valid JSON"),
    ("a.json", "[" * 100_000, {}, "nested too deeply"),
    ("a.json", '[{"text": "a"}, [1]]', {}, "record 2: a record must be an object"),
    ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), {}, "'train', 'test'"),
    ("a.csv", CSV.encode("cp1252"), {"encoding": "utf-8"}, "line 6: the bytes are not valid"),
    ("a.csv", CSV, {"encoding": "klingon"}, "not a text encoding"),
    ("a.csv", CSV, {"encoding": "hex"}, "not a text encoding"),
    ("a.csv", CSV, {"separator": "_!_"}, "does not divide"),
    ("a.csv", CSV, {"pattern": "("}, "not a regular expression"),
    ("a.csv", CSV, {"pattern": "(.+)"}, "named group"),
    ("a.csv", CSV, {"pattern": r"(?P<text>\d+)"}, "line 1: --config.data.pattern does not"),
    ("a.csv", CSV, {"sheet": "1"}, "--config.data.sheet does not apply"),
    ("a.jsonl", JSON_LINES, {"separator": ";"}, "--config.data.separator does not apply"),
]


@pytest.mark.parametrize(
    ("name", "content", "given", "message"), BROKEN, ids=[b[3] for b in BROKEN]
)
def test_a_broken_file_gets_its_cause_and_line(read, name, content, given, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(content, name, **given)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("reviews.cvs", "Did you mean reviews.csv"),
        ("owner/name", "write hf:owner/name"),
        ("s3://bucket/reviews.csv", "is a URL"),
        (".", "is a folder"),
        ("x" * 5000, "cannot be read"),
        ("nul\0.csv", "no file or folder"),
        (["a text"], "not list"),
    ],
    ids=range(7),
)
def test_a_source_that_is_not_a_file_is_explained(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reviews.csv").write_text(CSV, "utf-8")
    with pytest.raises(UserError, match=message):
        open_table(source, options())


@seeded
@given(
    texts=st.lists(st.text("ab ,;|\t\"'\n好é", max_size=12), min_size=1, max_size=6),
    separator=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_comes_back(read, texts, separator, quoting):
    rows = [[text, "x"] for text in texts]
    content = delimited([HEADER, *rows], delimiter=separator, quoting=quoting)
    assert cells(read(content, encoding="utf-8")) == rows


@seeded
@given(
    name=st.sampled_from(sorted(SAME_TABLE)),
    start=st.integers(0, 300),
    length=st.integers(0, 300),
    junk=st.binary(max_size=4) | st.text(',"\t\n{}[]', max_size=3).map(str.encode),
)
def test_damage_raises_nothing_but_a_user_error(tmp_path, name, start, length, junk):
    content = SAME_TABLE[name]
    content = content if isinstance(content, bytes) else content.encode()
    (tmp_path / name).write_bytes(content[:start] + junk + content[start + length :])
    try:
        corpus = read_corpus(tmp_path / name, options())
    except UserError as error:
        assert name in str(error)
    else:
        assert len(corpus.outputs[0].labels) > 1


def test_reading_a_csv_imports_no_heavy_library(tmp_path):
    (tmp_path / "data.csv").write_text(CSV, "utf-8")
    script = (
        "import sys; from flaxcls.config.building import build_config;"
        "from flaxcls.data.corpus import read_corpus; read_corpus('data.csv', build_config().data);"
        "print({'jax', 'pandas', 'pyarrow', 'openpyxl', 'datasets', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"set()"
