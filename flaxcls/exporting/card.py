"""The model card, whose snippet gives the run's probabilities from raw text."""

import inspect
import json
from typing import Any

from flaxcls.data.truncation import HEAD_SHARES, kept_positions

_CARD = """\
---
library_name: transformers
pipeline_tag: text-classification
tags: [flaxcls]
---

# Text classifier

Fine-tuned with flaxcls on {rows:,} {kind}. It reads {max_length} tokens, and keeps {part} of a
longer input. The base model and the labels, in the order of the outputs:

    {facts}

## Use

Run this in the model's folder, or set `MODEL` to its path or Hub name.{caveat}

```python
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "."
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
{helper}

def probabilities({arguments}):
{encode}
    with torch.no_grad():
        return model(**inputs).logits.softmax(-1)


for row in probabilities({example}):
    print(model.config.id2label[row.argmax().item()], row.max().item())
```
{scores}"""

_STOCK_ENCODE = """\
    inputs = tokenizer({arguments}, truncation=True, padding=True, return_tensors="pt")"""

_HEAD_TAIL_ENCODE = """\
    whole = tokenizer({arguments}, verbose=False)
    rows = []
    for row in range(len(texts)):
        kept = kept_positions(whole.sequence_ids(row), {max_length}, {head_share})
        rows.append({{name: [values[row][i] for i in kept] for name, values in whole.items()}})
    inputs = tokenizer.pad(rows, return_tensors="pt")"""

_PARTS = {"head": "the start", "tail": "the end", "head_tail": "the start and the end"}


def model_card(manifest: dict[str, Any], metrics: dict[str, Any]) -> str:
    max_length = manifest["token_settings"]["max_length"]
    truncation = manifest["token_settings"]["truncation"]
    is_stock, has_pairs = truncation != "head_tail", manifest["columns"]["text_pair"] is not None
    arguments = "texts, pairs" if has_pairs else "texts"
    # One indented line of JSON is a code block that no label can break out of.
    facts = {"base_model": manifest["base_model"], "labels": manifest["labels"]}
    return _CARD.format(
        rows=manifest["data"]["splits"]["train"]["rows"],
        kind="pairs of texts" if has_pairs else "texts",
        max_length=max_length,
        part=_PARTS[truncation],
        facts=json.dumps(facts, ensure_ascii=False),
        caveat="" if is_stock else "\nA stock `pipeline` would keep only a long input's start.",
        helper="" if is_stock else f"\n\n{inspect.getsource(kept_positions)}",
        arguments=arguments,
        encode=(_STOCK_ENCODE if is_stock else _HEAD_TAIL_ENCODE).format(
            arguments=arguments, max_length=max_length, head_share=HEAD_SHARES[truncation]
        ),
        example='["A first text."], ["A second text."]' if has_pairs else '["A text to label."]',
        scores=_scores(metrics),
    )


def _scores(metrics: dict[str, Any]) -> str:
    lines = [
        f"| {split} | {scores['rows']:,} | {scores['accuracy']:.4f} | {scores['macro_f1']:.4f} |\n"
        for split, scores in metrics.items()
        if "accuracy" in scores and "rows" in scores
    ]
    header = "\n## Scores\n\n| Split | Rows | Accuracy | Macro-F1 |\n|---|---|---|---|\n"
    return header + "".join(lines) if lines else ""
