import errno
import io
import mmap
import tempfile

import numpy as np
import pandas as pd
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from miniatures import toy_frame

from flaxcls.config.building import build_config
from flaxcls.data import labels, mapping, tokens
from flaxcls.data.corpus import read_corpus
from flaxcls.data.packing import assign_rows
from flaxcls.data.texts import MOST_CHARACTERS
from flaxcls.errors import UserError
from flaxcls.evaluation import reference
from flaxcls.models.weights import WORD_TABLE
from flaxcls.training.vocabulary import UsedVocabulary

TEXTS = list(toy_frame(300, longest=25).text)


@pytest.fixture(scope="module")
def tokenizer(checkpoint):
    stock = transformers.AutoTokenizer.from_pretrained(checkpoint("bert")).backend_tokenizer
    return tokens.Tokenizer(stock.to_str(), tokens.TokenSettings(20, "head", uses_type_ids=True))


def shrink_thresholds(monkeypatch, folder):
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(mapping, "_MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(mapping, "_ITEMS_PER_PIECE", 300)
    monkeypatch.setattr(tokens, "_CHARACTERS_PER_CALL", 200)


def is_mapped(array):
    return isinstance(getattr(array.base, "obj", None), mmap.mmap)


def read(source, **options):
    return read_corpus(source, build_config({f"data.{k}": v for k, v in options.items()}).data)


def frame(label_cells):
    return pd.DataFrame(
        {"text": [f"row {n}" for n in range(len(label_cells))], "label": label_cells}
    )


def test_many_tokens_are_mapped_unchanged_and_leave_no_file(tokenizer, monkeypatch, tmp_path):
    held = tokenizer.encode(TEXTS, TEXTS[::-1])
    shrink_thresholds(monkeypatch, tmp_path)
    mapped = tokenizer.encode(TEXTS, TEXTS[::-1])
    assert not is_mapped(held.ids) and is_mapped(mapped.ids) and is_mapped(mapped.type_ids)
    assert mapped.fingerprint == held.fingerprint
    assert mapped.share_of(held.ids[0]) == (held.ids == held.ids[0]).mean()

    table = np.arange(held.ids.max() + 9.0)[:, None]
    vocabulary = UsedVocabulary(mapped, {WORD_TABLE: table})
    assert is_mapped(vocabulary.tokens.ids)
    assert np.array_equal(vocabulary.weights[WORD_TABLE][vocabulary.tokens.ids], table[held.ids])
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_an_error_that_names_the_folder(tokenizer, monkeypatch, tmp_path):
    class FullFile(io.BytesIO):
        def write(self, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    shrink_thresholds(monkeypatch, tmp_path)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: FullFile())
    with pytest.raises(OSError, match=f"{tmp_path}: No space left on device. Set TMPDIR"):
        tokenizer.encode(TEXTS)


def test_long_texts_are_tokenised_a_few_at_a_time():
    texts = ["a" * size for size in (400_000, 400_000, 400_000, MOST_CHARACTERS, 1, 1)]
    assert [
        len(chunk)
        for chunk in tokens._few_at_a_time(texts, None, tokens.TokenSettings(8, "head", True))
    ] == [2, 1, 1, 2]


def test_a_text_over_the_limit_is_refused_with_its_place(tokenizer, tmp_path):
    path, longest = tmp_path / "long.csv", "a" * MOST_CHARACTERS
    path.write_text(f"text,label\nsome tea,x\n{longest},y\n")
    assert read(path).summary["characters"]["max"] == MOST_CHARACTERS
    path.write_text(f"text,label\nsome tea,x\n{longest}a,y\n")
    with pytest.raises(UserError, match=r"long\.csv, line 3 has 2,000,001 characters"):
        read(path)
    with pytest.raises(UserError, match="Text 1 has 2,000,004 characters"):
        tokenizer.encode(["tea", longest], ["rice", "rice"])


@pytest.mark.parametrize("cell", ["{}", "text {}, and more", '["{}"]'])
def test_ids_are_refused_at_the_row_that_passes_the_limit(cell):
    with pytest.raises(UserError, match="5,001 different values in its first 5,001 rows"):
        read(frame([cell.format(number) for number in range(6000)]))


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        ([f"{a}|{b}" for a in "abc" for b in "abc"] + list("abc"), {}, 3),
        ([f"{a}+{b}" for a in "abc" for b in "abc"], {"label_separator": "+"}, 3),
        (["a", "A", "a.", "b", "B", "c"], {}, 3),
        (list("abcde"), {"skip_labels": "d", "label_map": "e=a"}, 3),
        (list("abcde"), {"positive": "e"}, 2),
    ],
)
def test_the_limit_is_on_classes_and_not_on_cells(monkeypatch, cells, options, classes):
    monkeypatch.setattr(labels, "MOST_CLASSES", 3)
    assert len(read(frame(cells * 3), **options).outputs[0].labels) == classes


@given(st.lists(st.integers(1, 9), min_size=1, max_size=60), st.none() | st.integers(1, 4))
def test_each_segment_takes_the_first_of_the_fullest_rows_with_room(lengths, most):
    for ordered in (lengths, sorted(lengths, reverse=True)):
        rows, expected = [[] for _ in ordered], []
        for length in ordered:
            fitting = [
                n for n, row in enumerate(rows) if sum(row) + length <= 16 and len(row) != most
            ]
            expected.append(max(fitting, key=lambda n: sum(rows[n])))
            rows[expected[-1]].append(length)
        assert assign_rows(np.array(ordered), 16, most).tolist() == expected


def test_the_reference_works_in_pieces_and_keeps_every_class(monkeypatch):
    corpus = read(toy_frame(200))
    whole = reference.predict_reference(corpus)
    monkeypatch.setattr(reference, "_ROWS_PER_PREDICTION", 7)
    assert reference.predict_reference(corpus) == whole
    monkeypatch.setattr(reference, "_MOST_CHARACTERS", 1)
    train = corpus.splits["train"]
    assert sorted(train.targets[0][reference._sample(train)]) == list(
        range(corpus.outputs[0].width)
    )
