"""Does a `Work` with Hugging Face Trainer, or with `pipeline`, as a user's script would."""

import functools
import itertools
import re
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from work import WARMUP, WEIGHT_DECAY, Work, serve, time_answers

_TUNED = {
    "train_sampling_strategy": "group_by_length",
    "optim": "adamw_torch_fused",
    "per_device_eval_batch_size": 128,
}
_TUNINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "tuned": _TUNED,
    "compiled": _TUNED | {"torch_compile": True},
}
_ON_GPU = torch.cuda.is_available()


def train(contender: str, work: Work, folder: str) -> dict[str, Any]:
    """Of several fits, which tokenise once, only the last is saved and reported."""
    import datasets
    import pandas as pd
    import transformers.trainer_pt_utils

    datasets.disable_progress_bars()
    # Trainer sorts by length within 50 batches, but within fewer in a sample as small as ours.
    sampling = transformers.trainer_pt_utils
    sampling.get_length_grouped_indices = functools.partial(
        sampling.get_length_grouped_indices, mega_batch_mult=50
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model)

    def tokenize(rows: dict[str, list[str]]) -> Any:
        texts = rows["text"], rows.get("text_pair")
        return tokenizer(*texts, truncation=True, max_length=work.max_length)

    splits = {
        path.stem: datasets.Dataset.from_pandas(pd.read_csv(path, na_filter=False)).map(
            tokenize, batched=True, remove_columns=["label"] * (work.verb == "pretrain")
        )
        for path in Path(work.data).glob("*.csv")
    }
    for choices in itertools.product(work.rates, work.layer_decays, work.seeds):
        trainer = _trainer(work, folder, _TUNINGS[contender], tokenizer, splits, *choices)
        trainer.train()
        result = trainer.speed() | {"accuracy": None}
        if "test" in splits:
            outputs = trainer.predict(splits["test"])
            result["accuracy"] = float((outputs.predictions.argmax(1) == outputs.label_ids).mean())
    trainer.save_model()
    return result


def predict(contender: str, work: Work, folder: str) -> dict[str, Any]:
    exported, dtype = Path(work.model, "export"), getattr(torch, work.precision)
    pipeline = transformers.pipeline("text-classification", str(exported), dtype=dtype)
    if work.verb == "answer":  # a bare text takes a shorter path than a list
        return time_answers(work, lambda texts: pipeline(texts[0], truncation=True))
    if contender == "default":
        return time_answers(work, functools.partial(pipeline, batch_size=32, truncation=True))
    tokenizer, model = pipeline.tokenizer, pipeline.model

    @torch.inference_mode()
    def by_length(texts: list[str]) -> list[int]:
        encoded = tokenizer(texts, truncation=True)
        order = torch.tensor(list(map(len, encoded["input_ids"]))).argsort()
        answers = []
        for rows in order.split(work.batch_size * (8 if _ON_GPU else 2)):
            batch = {name: [ids[row] for row in rows.tolist()] for name, ids in encoded.items()}
            answers.append(model(**tokenizer.pad(batch, return_tensors="pt").to(model.device)))
        return (
            torch.cat([each.logits for each in answers]).argmax(1).cpu()[order.argsort()].tolist()
        )

    return time_answers(work, by_length)


def _trainer(
    work: Work,
    folder: str,
    tuning: dict[str, Any],
    tokenizer: Any,
    splits: dict[str, Any],
    rate: float,
    layer_decay: float,
    seed: int,
) -> Any:
    transformers.set_seed(seed)
    if work.verb == "pretrain":
        model = transformers.AutoModelForMaskedLM.from_pretrained(work.model)
        collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            work.model, num_labels=max(splits["train"].unique("label")) + 1
        )
        collator = None
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=work.batch_size,
        learning_rate=rate,
        weight_decay=WEIGHT_DECAY,
        warmup_steps=WARMUP,
        num_train_epochs=work.epochs,
        bf16=work.precision == "bfloat16",
        use_cpu=not _ON_GPU,
        seed=seed,
        eval_strategy="epoch" if "dev" in splits else "no",
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **tuning,
    )
    trainer = _timed_trainer()(
        model,
        arguments,
        collator,
        train_dataset=splits["train"],
        eval_dataset=splits.get("dev"),
        processing_class=tokenizer,
    )
    if layer_decay != 1:
        optimizer, options = trainer.get_optimizer_cls_and_kwargs(arguments)
        trainer.optimizer = optimizer(_groups_by_depth(model, rate, layer_decay), **options)
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def _groups_by_depth(model: Any, rate: float, layer_decay: float) -> list[dict[str, Any]]:
    layers, groups = model.config.num_hidden_layers, {}
    for name, weight in model.named_parameters():
        number = re.search(r"layer\.(\d+)", name)
        depth = int(number[1]) + 1 if number else 0 if "embeddings" in name else layers
        own_rate = rate * layer_decay ** (layers - depth)
        groups.setdefault((own_rate, WEIGHT_DECAY * (weight.ndim > 1)), []).append(weight)
    return [
        {"params": weights, "lr": own_rate, "weight_decay": decay}
        for (own_rate, decay), weights in groups.items()
    ]


def _timed_trainer() -> type:
    """In a function, so that predicting does not pay for importing Trainer."""
    from torch._dynamo.utils import counters

    class Timed(transformers.Trainer):
        """Times each step from the start of the one before. Trainer waits for each loss."""

        marks: list[tuple[float, int, Any]]

        def train(self) -> None:
            self.marks = []
            super().train()

        def training_step(self, model: Any, inputs: Any, *rest: Any, **options: Any) -> Any:
            graphs = counters["stats"]["unique_graphs"]
            self.marks.append((time.perf_counter(), graphs, inputs["attention_mask"]))
            return super().training_step(model, inputs, *rest, **options)

        def speed(self) -> dict[str, float]:
            """Without the first step, which allocates, or any that compiled."""
            tokens = padded = seconds = compile_seconds = 0.0
            for number, (start, end) in enumerate(itertools.pairwise(self.marks)):
                if start[1] != end[1]:
                    compile_seconds += end[0] - start[0]
                elif number:
                    seconds += end[0] - start[0]
                    tokens, padded = tokens + int(start[2].sum()), padded + start[2].numel()
            return {
                "tokens_per_second": tokens / seconds,
                "token_fill": tokens / padded,
                "compile_seconds": compile_seconds,
            }

    return Timed


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    serve(
        dict.fromkeys(("train", "pretrain", "ablate"), train)
        | dict.fromkeys(("predict", "answer"), predict)
    )
