"""Pre-training, teachers, augmentation and auditing, as a user runs them."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from miniatures import TOPICS, assert_same_weights, save_model, shaped_frame, toy_frame, weights_of

import flaxcls
from flaxcls import interruption
from flaxcls.cli import main
from flaxcls.errors import StopRequested
from flaxcls.evaluation.pseudo_labels import surest
from flaxcls.stages import fitting, language_model, translating

FRAME = toy_frame(330, longest=8)
SPLITS = {"train": FRAME[:48], "dev": FRAME[48:90], "test": FRAME[90:130]}
ONE_LAYER = {"model.keep_layers": 1}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """New texts, and the held-out ones in other clothes."""
    disguised = FRAME.text[48:130].str.upper() + " !<br>"
    path = tmp_path_factory.mktemp("pool") / "pool.txt"
    path.write_text("\n".join([*FRAME.text[130:], *disguised]), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def speaker(tmp_path_factory):
    """A masked LM that knows the toy words."""
    folder = tmp_path_factory.mktemp("speaker")
    start = save_model("bert", folder / "start", transformers.AutoModelForMaskedLM)
    settings = ONE_LAYER | {"model.name": start, "pretrain": {"steps": 120, "learning_rate": 1e-2}}
    facts = flaxcls.pretrain(FRAME[130:], workdir=folder / "model", config=settings)
    assert facts["loss"][1] < facts["loss"][0]
    return folder / "model"


@pytest.fixture
def students(monkeypatch):
    """The job of each classifier's fit, as it was really trained."""
    jobs, tuning = [], fitting.FineTuning
    monkeypatch.setattr(fitting, "FineTuning", lambda *a: jobs.append(a[0][0]) or tuning(*a))
    return jobs


def test_the_stage_equals_the_folder_which_transformers_loads(
    train, recipe, pool, tmp_path, caplog
):
    settings = ONE_LAYER | {"pretrain.steps": 12, "data.unlabeled": pool, "data.clean": "all"}
    staged = train(settings, SPLITS)
    assert "no trained masked-LM head" in caplog.text
    facts = flaxcls.pretrain(SPLITS, workdir=tmp_path / "model", config=recipe, overrides=settings)
    assert facts["loss"] == staged.metrics["training"]["stages"]["pretraining"]["loss"]
    from_folder = train({"model.name": tmp_path / "model"}, SPLITS)
    assert_same_weights(weights_of(staged), weights_of(from_folder))
    assert not from_folder.metrics["training"]["transductive"]
    assert train({"model.name": tmp_path / "model"}, FRAME[130:]).metrics["training"][
        "transductive"
    ]

    loading = transformers.AutoModelForMaskedLM.from_pretrained(
        tmp_path / "model", output_loading_info=True
    )
    assert not loading[1]["missing_keys"]
    dirty, exported = ["ｒｉｃｅ<br />tea"], staged.export(tmp_path / "exported")
    np.testing.assert_allclose(staged.logits(dirty), staged.logits(["rice tea"]))
    (answer,) = transformers.pipeline("text-classification", str(exported))(dirty)
    assert answer["score"] == pytest.approx(staged.predict_proba(dirty).max(), abs=1e-5)
    with pytest.raises(flaxcls.UserError, match="other texts or settings"):
        flaxcls.pretrain(pool, workdir=tmp_path / "model", config=recipe, overrides=ONE_LAYER)


def test_a_study_over_steps_pretrains_once_even_if_it_is_stopped(
    train, recipe, tmp_path, monkeypatch
):
    steps, batch = [], language_model.masked_task

    def counting(*arguments):
        task = batch(*arguments)

        def batches(start):
            for step, own in enumerate(task.batches(start), start):
                steps.append(step)
                if len(steps) == 8:
                    interruption.request()
                yield own

        return language_model.dataclasses.replace(task, batches=batches)

    options = {"workdir": tmp_path, "config": recipe | ONE_LAYER, "keep_weights": True}
    options["vary"] = {"pretrain.steps": [5, 12], "model.freeze": ["none", "encoder"]}
    with monkeypatch.context() as patch:
        patch.setattr(language_model, "masked_task", counting)
        with pytest.raises(StopRequested):
            flaxcls.ablate(SPLITS, seeds=1, **options)
        flaxcls.ablate(SPLITS, seeds=1, **options)
        results = flaxcls.ablate(SPLITS, seeds=2, **options)
    assert steps == list(range(12))
    assert not any(arm["same_as"] for arm in results["arms"])
    (shared,) = tmp_path.glob("runs/pretrain.steps=5_model.freeze=none*/seed-0")
    alone = train(ONE_LAYER | {"pretrain.steps": 5}, SPLITS)
    assert_same_weights(weights_of(flaxcls.load(shared)), weights_of(alone))


@pytest.mark.parametrize("transductive", [False, True])
def test_no_form_of_a_held_out_text_reaches_training(
    train, pool, tmp_path, students, monkeypatch, transductive
):
    """Each held-out text is in the pool and the extra set, one is in train, and edits make more."""
    held, marked = pd.concat([SPLITS["dev"], SPLITS["test"]]), "zebra " + FRAME.text[0]
    FRAME[48:140].to_csv(tmp_path / "extra.csv", index=False)
    near = held.assign(text=held.text + " soup")
    copy = pd.DataFrame({"text": [marked], "label": [FRAME.label[0]]})
    data = {
        "train": pd.concat([near, copy]),
        "dev": SPLITS["dev"],
        "test": pd.concat([SPLITS["test"], copy]),
    }
    (rules := tmp_path / "rules.csv").write_text("keyword,label\nrice,food\nvisa,travel\n")
    read, passages = [], language_model.Reader.passages
    monkeypatch.setattr(
        language_model.Reader,
        "passages",
        lambda own, texts: read.extend(texts) or passages(own, texts),
    )
    settings = ONE_LAYER | {
        "data": {"unlabeled": pool, "rules": rules, "transductive": transductive}
    }
    settings |= {
        "pretrain.steps": 1,
        "augment.method": "eda",
        "augment.copies": 9,
        "train.epochs": 1,
    }
    settings |= {"self_train": {"rounds": 1, "share": 1, "balanced": False, "epochs": 0.1}}
    settings |= {
        "distill": {"teacher": "self", "epochs": 0.1},
        "extras.more": tmp_path / "extra.csv",
    }
    run = train(settings, data)

    def plain(texts):
        return {text.lower().removesuffix(" !<br>") for text in texts}

    trained = [text for job in students for text in job.corpus.splits["train"].texts]
    assert len(students) == 3 and set(FRAME.text[130:]) <= set(trained)
    assert {text for text in trained if "zebra" in text} == {marked}
    for texts in (plain(trained), plain(read)):
        assert not texts & set(SPLITS["dev"].text)
        assert texts & set(SPLITS["test"].text) == (
            set(SPLITS["test"].text) if transductive else set()
        )
    assert (marked in read) == transductive
    assert ("Transductive" in (run.path / "report.md").read_text()) == transductive


def test_the_surest_rows_are_taken_in_each_classs_share():
    certainty, classes = np.array([9, 8, 7, 6, 5, 4, 3, 2]), np.array([0, 0, 0, 0, 1, 0, 1, 1])
    assert surest(certainty, 0.5, classes, np.array([0.5, 0.5])).tolist() == [0, 1, 4, 6]
    assert surest(certainty, 0.5, 0 * classes, np.ones(1)).tolist() == [0, 1, 2, 3]


def test_each_round_learns_its_teachers_surest_labels(train, pool, students):
    base = ONE_LAYER | {"train.epochs": 12}
    teacher = train(base, SPLITS)
    settings = {"data.unlabeled": pool, "self_train": {"rounds": 2, "balanced": False, "epochs": 1}}
    run = train(base | settings | {"self_train.soft": True, "self_train.weight": 0.5}, SPLITS)
    assert run.metrics["training"]["stages"]["self_training"] == {"texts": 200, "taken": [60, 120]}
    first, shares = students[2], teacher.predict_proba(FRAME.text[130:])
    best = np.sort(np.argsort(-shares.max(axis=1))[:60])
    assert first.corpus.splits["train"].texts[48:] == list(FRAME.text[130:].iloc[best])
    np.testing.assert_allclose(first.guidance.answers[48:], shares[best], atol=1e-5)
    assert first.guidance.weights[0] == 2 * first.guidance.weights[-1]
    train(base | settings | {"self_train.select": "uncertainty"}, SPLITS)
    assert students[-2].corpus.splits["train"].texts != first.corpus.splits["train"].texts


def test_a_student_of_another_tokenizer_has_hintons_loss(train, run, checkpoint, pool, students):
    settings = {
        "model.name": checkpoint("xlm-roberta"),
        "distill.teacher": run.path,
        "data.unlabeled": pool,
    }
    settings |= {"distill": {"weight": 0.3, "temperature": 3, "epochs": 1}, "train.batch_size": 248}
    settings |= {"optim.learning_rate": 1e-12, "model.dropout": 0, "model.attention_dropout": 0}
    student = train(ONE_LAYER | settings, SPLITS)
    split = students[0].corpus.splits["train"]
    ours, theirs = (torch.tensor(model.logits(split.texts)) for model in (student, run))
    entropy = torch.nn.CrossEntropyLoss(reduction="none")
    soft, hard = (
        9 * entropy(ours / 3, (theirs / 3).softmax(1)),
        entropy(ours, torch.tensor(split.targets[0]).long()),
    )
    expected = ((0.3 * soft + 0.7 * hard)[:48].sum() + soft[48:].sum()) / 248
    assert fitting.read_losses(student.folder.step_log) == pytest.approx([expected.item()], 1e-5)
    seen = FRAME[48:90].text.isin(pd.read_csv(run.config.data.train).text)
    assert 0 <= student.metrics["dev"]["seen_in_train"] <= seen.sum()
    assert student.evaluate(run.config.data.train)["seen_in_train"] >= 160


@pytest.mark.parametrize(
    ("shape", "changes"),
    [
        (
            "multi_label",
            {"audit": {"drop": True, "folds": 2}, "self_train.rounds": 1, "mixup.alpha": 1},
        ),
        (
            "regression",
            {
                "self_train": {"rounds": 1, "select": "uncertainty", "soft": True},
                "train.refit": True,
            },
        ),
        (
            "aspects",
            {
                "data.aspects": "topic,old",
                "distill.teacher": "self",
                "mixup.alpha": 1,
                "rdrop.alpha": 1,
            },
        ),
        (
            "pairs",
            {
                "data.candidates": "{label}",
                "distill.teacher": "self",
                "augment.method": "eda",
                "train.folds": 2,
            },
        ),
    ],
)
def test_the_stages_suit_every_shape(train, shape, changes):
    brief = {
        f"{stage}.epochs": 1
        for stage in ("train", "distill" if "distill.teacher" in changes else "self_train")
    }
    rest = {"data.train_fraction": 0.5, "data.unlabeled": "rest"}
    run = train(ONE_LAYER | brief | rest | changes, shaped_frame(shape, 80))
    stages = run.metrics["training"]["stages"]
    assert stages.get("self_training", {}).get("texts") or stages["distillation"]["unlabelled"]
    assert np.isfinite(run.metrics["test"]["loss"])


def test_an_extra_set_is_mapped_and_weighed(train, tmp_path, students):
    extra = FRAME[130:160].assign(label=FRAME.label.replace("food", "eating"))
    extra.to_csv(path := tmp_path / "extra.csv", index=False)
    with pytest.raises(flaxcls.UserError, match=r"--config\.extras\.more\.label_map"):
        train({"extras.more": path}, SPLITS)
    own = {"data": path, "label_map": "eating=food", "weight": 0.25}
    run = train(ONE_LAYER | {"extras": {"more": own}}, SPLITS)
    targets, weights = students[0].supervision()(rows := np.arange(78), rows)
    assert [run.labels[n] for n in targets.argmax(1)] == [*FRAME.label[:48], *FRAME.label[130:160]]
    np.testing.assert_allclose(weights[:, 0] * 55.5, [1] * 48 + [0.25] * 30, 1e-5)
    assert run.evaluate(FRAME[130:160])["seen_in_train"] == 30


def test_conditional_bert_keeps_the_topic_more_often(recipe, speaker, tmp_path, optimized):
    words = [(word, label) for label, own in TOPICS.items() for word in own[:4]]
    rows = [
        (f"{a} {word} {b}", label)
        for a in ("the", "our", "a")
        for b in ("was", "is")
        for word, label in words
    ]
    data, kept = pd.DataFrame(rows, columns=["text", "label"]), {}
    for method, own in (("mlm", {}), ("conditional", {"augment.steps": 300})):
        settings = {"model.name": speaker, "augment": {"method": method, "copies": 9}} | own
        flaxcls.augment(
            data, output=(output := tmp_path / f"{method}.csv"), config=recipe, overrides=settings
        )
        copies = pd.read_csv(output)
        assert (copies.text != copies.original).all() and not copies.text.str.contains(
            r"[#\[]"
        ).any()
        new = copies.text.str.split(expand=True)[1]
        changed = new != copies.original.str.split(expand=True)[1]
        kept[method] = (new.map(dict(words)) == copies.label)[changed].mean()
    assert kept["conditional"] > kept["mlm"] + 0.2


def test_a_model_with_no_masked_head_cannot_augment(train):
    with pytest.raises(flaxcls.UserError, match="no trained masked-LM head"):
        train({"augment.method": "mlm"}, SPLITS)


def test_copies_lengthen_the_data_and_not_the_run(train, recipe, tmp_path, students):
    settings = ONE_LAYER | {"augment.method": "eda"}
    augmented, plain = train(settings, SPLITS), train(ONE_LAYER, SPLITS)
    flaxcls.augment(SPLITS, output=tmp_path / "copies.jsonl", config=recipe, overrides=settings)
    copies = pd.read_json(tmp_path / "copies.jsonl", lines=True)
    assert students[0].corpus.splits["train"].texts[48:] == list(copies.text)
    assert (
        dict(zip(copies.original, copies.label, strict=True)).items()
        <= dict(FRAME.to_numpy()).items()
    )
    steps = [
        [point["step"] for point in own.metrics["training"]["dev_curve"]]
        for own in (augmented, plain)
    ]
    assert steps == [[3, 6, 9]] * 2


def test_back_translation_goes_out_and_back_by_sentence(recipe, checkpoint, tmp_path, monkeypatch):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint("bert"))
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=0, tie_word_embeddings=False, **sizes
    )
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    calls, call = [], translating._Translator.__call__

    def noting(own, texts, sample):
        calls.append((own._prompt, texts, sample, call(own, texts, sample)))
        return calls[-1][-1]

    monkeypatch.setattr(translating._Translator, "__call__", noting)
    data = pd.DataFrame(
        {"text": ["rice soup. tea", "ball goal", "tea", "race"], "label": list("abab")}
    )
    own = {"augment": {"method": "translation", "out": f"{tmp_path}|a b:", "back": tmp_path}}
    own["data"] = {"dev_fraction": 0, "test_fraction": 0}
    flaxcls.augment(data, output=tmp_path / "copies.csv", config=recipe, overrides=own)
    out, likeliest, sampled = calls
    assert out[:3] == ("a b: ", ["rice soup.", "tea", "ball goal", "race"], False)
    assert (likeliest[:3], sampled[:3]) == (("", out[3], False), ("", out[3], True))
    assert sampled[3][2].strip() in set(
        pd.read_csv(tmp_path / "copies.csv").query("label == 'b'").text
    )


def test_an_audit_finds_flipped_labels_and_ranks_what_to_label(
    recipe, train, pool, tmp_path, optimized
):
    noisy = toy_frame(300, seed=5, longest=4)
    flipped = np.arange(0, 300, 16)
    noisy.loc[flipped, "label"] = noisy.label.shift(-1)[flipped]
    noisy.to_csv(data := tmp_path / "noisy.csv", index=False)
    settings = (
        recipe | ONE_LAYER | {"audit.folds": 3, "train.epochs": 8, "optim.learning_rate": 1e-2}
    )
    flags = [
        f"--config.{key}={value}" for key, value in (settings | {"data.unlabeled": pool}).items()
    ]
    files = [f"--{name}={tmp_path / name}.csv" for name in ("output", "to-label")]
    assert main(["audit", str(data), *files, *flags]) == 0
    found, ranked = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("output", "to-label"))
    assert len(set(found.line - 2) & set(flipped)) >= 0.8 * max(len(found), len(flipped))
    assert found.lead.is_monotonic_decreasing and ranked.confidence.is_monotonic_increasing
    assert found.suggestion[0] == toy_frame(300, seed=5, longest=4).label[found.line[0] - 2]
    dropping = train(
        settings | {"audit.drop": True, "data.dev_fraction": 0, "data.test_fraction": 0}, data
    )
    assert dropping.metrics["training"]["stages"]["audit"]["dropped"] == len(found)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.unlabeled": "rest"}, "needs one of pretrain.steps"),
        ({"data": {"group": "text", "dev_fraction": 0, "test_fraction": 0}}, "has no effect"),
        ({"data.transductive": True}, "needs one of pretrain.steps"),
        ({"self_train.rounds": 1}, "texts in data.unlabeled"),
        ({"self_train.soft": True}, "needs self_train.rounds"),
        ({"augment.method": "eda", "augment.steps": 5}, "augment.method=conditional"),
        ({"augment.method": "eda", "augment.thesaurus": "none.txt"}, "no file or folder"),
        ({"distill.teacher": "nowhere"}, "not a flaxcls run"),
        ({"pretrain.steps": 5, "pretrain.corpus": "a.txt|b.txt"}, "no file or folder a.txt"),
    ],
)
def test_a_stage_that_cannot_run_is_refused_first(train, tmp_path, changes, message):
    with pytest.raises(flaxcls.UserError, match=message):
        train(changes, workdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_written_copies_of_rows_that_are_later_held_out_are_left_out(
    train, recipe, tmp_path, students
):
    everything = {"data.dev_fraction": 0, "data.test_fraction": 0}
    flaxcls.augment(FRAME[:60], output=tmp_path / "copies.csv", config=recipe, overrides=everything)
    copies = pd.read_csv(tmp_path / "copies.csv")
    train(ONE_LAYER | {"extras.copies": tmp_path / "copies.csv", "train.folds": 2}, FRAME[:60])
    for job in students:
        trained = set(job.corpus.splits["train"].texts)
        allowed = set(copies.text[copies.original.isin(trained)])
        assert set() < trained - set(FRAME.text[:60]) <= allowed


def test_a_student_is_transductive_if_its_teacher_read_its_test_texts(train, pool):
    brief = ONE_LAYER | {"train.epochs": 1, "distill.epochs": 1}
    teacher = train(brief | {"distill.teacher": "self", "data.unlabeled": pool}, SPLITS)
    for test, has_read in ((FRAME[130:150], True), (SPLITS["test"], False)):
        student = train(brief | {"distill.teacher": teacher.path}, SPLITS | {"test": test})
        assert student.metrics["training"]["transductive"] == has_read


def test_a_winner_that_needs_no_unlabelled_texts_has_a_recipe_without(recipe, pool, tmp_path):
    config = recipe | ONE_LAYER | {"data.unlabeled": pool}
    flaxcls.ablate(
        SPLITS, workdir=tmp_path, config=config, vary={"pretrain.steps": [0, 5]}, seeds=1
    )
    assert "unlabeled" not in (tmp_path / "recipe.py").read_text()


def test_a_teacher_must_have_the_same_aspects_in_the_same_order(train):
    rows = shaped_frame("aspects", 60)
    brief = ONE_LAYER | {"train.epochs": 1, "data.aspects": "old,new"}
    taught = brief | {"distill.teacher": train(brief, rows).path}
    with pytest.raises(flaxcls.UserError, match="other labels or inputs"):
        train(taught | {"data.aspects": "new,old"}, rows[["text", "new", "old"]])
