import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from miniatures import toy_frame
from sklearn import metrics

import flaxcls
from flaxcls import UserError
from flaxcls.stages import prediction

FRESH = toy_frame(50, seed=7, longest=50)


def test_evaluate_agrees_with_scikit_learn(run):
    rows = FRESH.assign(label=[*FRESH.label[:35], *["sport"] * 15])
    scores = run.evaluate(rows)
    truth, guess, shares = rows.label, run.predict(rows.text), run.predict_proba(rows.text)
    report = metrics.classification_report(truth, guess, output_dict=True)
    expected = {
        "accuracy": report["accuracy"],
        "macro_f1": report["macro avg"]["f1-score"],
        "macro_recall": report["macro avg"]["recall"],
        "weighted_precision": report["weighted avg"]["precision"],
        "mcc": metrics.matthews_corrcoef(truth, guess),
        "auc": metrics.roc_auc_score(truth, shares, multi_class="ovr"),
        "loss": metrics.log_loss(truth, shares),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert scores["per_class"]["food"]["f1"] == report["food"]["f1-score"]
    assert scores["confusion_matrix"]["counts"] == metrics.confusion_matrix(truth, guess).tolist()


def test_labels_are_matched_by_name(run):
    some = FRESH[FRESH.label != "food"]
    expected = np.mean(run.predict(some.text) == some.label)
    assert run.evaluate(some.assign(label=some.label.str.upper()))["accuracy"] == expected > 0.6
    with pytest.raises(UserError, match="'music' is not among the model's labels"):
        run.evaluate(FRESH.replace("food", "music"))


def test_predictions_keep_order_across_batches_and_chunks(run, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "_ROWS_AT_ONCE", 16)
    rows = FRESH.assign(prediction="mine")
    rows.loc[3, "text"] = ""
    rows.to_csv(tmp_path / "in.csv", index=False)
    flaxcls.predict(run.path, tmp_path / "in.csv", tmp_path / "out.csv", probabilities=True)

    written = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    alone = np.concatenate([run.predict_proba([text]) for text in rows.text])
    pd.testing.assert_frame_equal(written[rows.columns], rows)
    np.testing.assert_allclose(written[["p_food", "p_sport", "p_travel"]], alone, 0, 1e-5)
    np.testing.assert_allclose(written.confidence, alone.max(axis=1), 0, 1e-5)
    assert list(written.prediction_2) == [run.labels[best] for best in alone.argmax(axis=1)]


def test_a_frame_keeps_its_index_and_types(run):
    rows = FRESH.assign(stars=range(50)).sample(frac=1, random_state=0)
    result = flaxcls.predict(run.path, rows)
    pd.testing.assert_frame_equal(result[rows.columns], rows)
    assert list(result.prediction) == run.predict(rows.text)


def test_texts_never_become_formulas(run, tmp_path):
    texts = ['=HYPERLINK("x")', "=1+1", "@SUM(A1)", "- nice tea", "+1 for the soup"]
    frame, stream = pd.DataFrame({"text": texts}), io.StringIO()
    flaxcls.predict(run.path, frame, stream)
    cells = [row["text"] for row in csv.DictReader(io.StringIO(stream.getvalue()))]
    assert cells == [*(f"'{text}" for text in texts[:3]), *texts[3:]]

    flaxcls.predict(run.path, frame, tmp_path / "out.xlsx")
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in column] == [(text, "s") for text in texts]
    flaxcls.predict(run.path, frame, tmp_path / "out.jsonl")
    assert list(pd.read_json(tmp_path / "out.jsonl", lines=True).text) == texts


def test_predict_overwrites_neither_its_input_nor_the_run(run, toy_file):
    with pytest.raises(UserError, match="is the input"):
        flaxcls.predict(run.path, toy_file, toy_file)
    with pytest.raises(UserError, match="part of the run"):
        flaxcls.predict(run.path, toy_file, run.path / "predictions" / "dev.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["tea"], "not a str"), ([[None]], "not a string"), ([["a"], ["b"]], "cannot take pairs")],
)
def test_wrong_arguments_are_named(run, arguments, message):
    with pytest.raises(UserError, match=message):
        run.predict(*arguments)


def test_no_texts_give_no_predictions(run):
    assert run.predict([]) == []


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".xlsx"])
def test_predict_replaces_predictions_and_no_other_file(run, tmp_path, suffix):
    for rows in (FRESH[:3], FRESH[:1]):
        flaxcls.predict(run.path, rows, tmp_path / f"out{suffix}")
    (tmp_path / f"mine{suffix}").write_text("text,label\nkeep,me\n")
    with pytest.raises(UserError, match="does not hold predictions"):
        flaxcls.predict(run.path, FRESH, tmp_path / f"mine{suffix}")


@pytest.mark.parametrize("header", ["customer_message", False])
def test_a_quoted_one_column_csv_gives_its_texts(run, tmp_path, header):
    texts = ["It broke, twice", 'He said "no"\nand left', "fine"]
    pd.Series(texts).to_csv(tmp_path / "one.csv", index=False, header=header and [header])
    assert list(flaxcls.predict(run.path, tmp_path / "one.csv").iloc[:, 0]) == texts


def test_numbers_are_not_taken_for_the_text(run):
    with pytest.raises(UserError, match="no column that is obviously the text"):
        flaxcls.predict(run.path, pd.DataFrame({"id": [1, 2], "price": [3.5, 4.5]}))


def test_half_an_emoji_is_no_error(run):
    assert run.predict(["rice \ud83d"]) == run.predict(["rice \ufffd"])


def test_evaluate_refuses_a_misspelt_label_option(run):
    with pytest.raises(UserError, match="Did you mean food"):
        run.evaluate(FRESH, overrides={"data.skip_labels": "fod"})
