"""Workbooks, Parquet, frames and Hub data sets."""

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest

from flaxcls.config.building import build_config
from flaxcls.data.corpus import read_corpus, read_evaluation_split
from flaxcls.data.tables import open_table
from flaxcls.errors import UserError


def options(**given):
    return build_config({"data": given}).data


def workbook(path, sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def dataset(prefix, labels):
    features = {
        "sentence": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["no", "yes"]),
    }
    columns = {"sentence": [f"{prefix} {i}" for i in range(len(labels))], "label": labels}
    return datasets.Dataset.from_dict(columns, features=datasets.Features(features))


def test_a_workbook_is_read_below_its_title_and_beside_its_notes(tmp_path):
    rows = [["Spring"], [], ["text", "label"], ["a_x000D_\nb", 1], [12, 2.5], ["c", "#N/A"]]
    path = workbook(tmp_path / "data.xlsx", {"Read me": [["Labelled in May."]], "Data": rows})
    table = open_table(path, options())
    assert table.layout == "Excel, sheet 'Data', header on row 3"
    assert list(table.rows()) == [(4, ["a\r\nb", "1"]), (5, ["12", "2.5"]), (6, ["c", ""])]


def test_two_sheets_of_data_need_a_choice(tmp_path):
    sheets = {month: [["text", "label"], [month, "a"]] for month in ("May", "June")}
    path = workbook(tmp_path / "data.xlsx", sheets)
    with pytest.raises(UserError, match=r"'May', 'June'.*--config.data.sheet"):
        open_table(path, options())
    with pytest.raises(UserError, match="no sheet 'July'"):
        open_table(path, options(sheet="July"))
    assert list(open_table(path, options(sheet="june")).rows()) == [(2, ["June", "a"])]


def test_a_frame_and_its_parquet_file_agree(tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["null", None],
            "label": pd.array([7, None], "Int64"),
            "score": [np.nan, 0.5],
            "tags": [np.array([1, 2]), np.array([], int)],
        }
    )
    frame.to_parquet(tmp_path / "data.parquet")
    for source in (frame, tmp_path / "data.parquet"):
        table = open_table(source, options())
        assert table.columns == ["text", "label", "score", "tags"]
        assert list(table.rows()) == [(1, ["null", "7", "", "[1, 2]"]), (2, ["", "", "0.5", "[]"])]


def test_class_ids_become_names_in_a_data_set_and_in_its_parquet_file(tmp_path):
    shuffled = dataset("text", [0, 1, -1]).select([2, 1, 0])
    shuffled.to_parquet(tmp_path / "data.parquet")
    for source in (shuffled, tmp_path / "data.parquet"):
        rows = [cells for _, cells in open_table(source, options()).rows()]
        assert rows == [["text 2", ""], ["text 1", "yes"], ["text 0", "no"]]


def test_a_hub_set_with_hidden_test_labels(monkeypatch):
    calls = []
    splits = {"train": [0, 1] * 10, "validation": [1, 0, 1], "test": [-1, -1]}
    loaded = datasets.DatasetDict({name: dataset(name, ids) for name, ids in splits.items()})
    monkeypatch.setattr(datasets, "load_dataset", lambda *args: calls.append(args) or loaded)

    corpus = read_corpus("hf:owner/glue:sst2", options())
    assert calls == [("owner/glue", "sst2")]
    assert corpus.outputs[0].labels == ("no", "yes")
    assert corpus.splits["dev"].targets[0].tolist() == [1, 0, 1]
    assert corpus.summary["splits"]["test"]["carved"]
    assert "set aside" in corpus.summary["notes"][0]
    assert read_corpus(loaded, options()).fingerprint == corpus.fingerprint

    split, _ = read_evaluation_split("hf:owner/glue", options(), corpus.outputs, corpus.columns)
    assert split.texts == corpus.splits["dev"].texts


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf:owner/gone", "could not be loaded from the Hub: offline"),
        ("hf:../folder", "as hf:owner/name"),
        ("hf://datasets/owner/name", "as hf:owner/name"),
        ("owner/name", "no file or folder"),
    ],
)
def test_only_a_well_formed_hub_name_is_looked_up(monkeypatch, source, message):
    def load_dataset(name, config):
        raise ConnectionError("offline" if name == "owner/gone" else "looked up")

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    with pytest.raises(UserError, match=message):
        read_corpus(source, options())
