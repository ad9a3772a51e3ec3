"""The whole step, used vocabulary included, beside the same loop written in PyTorch."""

import json

import numpy as np
import pytest
import torch
import transformers
from miniatures import NO_DROPOUT, NO_SPLITS, assert_same_weights, toy_frame, weights_of

from flaxcls.config.building import build_config
from flaxcls.data.planning import Planner
from flaxcls.models.weights import complete, from_torch, to_torch
from flaxcls.stages.preparation import Preparer

FRAME = toy_frame(75, longest=6)  # five batches an epoch, none of them full
STEPS, WARMUP = 20, 2


def train_in_pytorch(config):
    preparer = Preparer()
    job = preparer.job(FRAME, config)
    spec, shapes, optim = job.backbone.spec, job.network.weight_shapes(), config.optim
    start = to_torch(complete(preparer.pretrained(job), spec, shapes, config.seed), spec)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        config.model.name, num_labels=3
    ).eval()
    model.load_state_dict({name: torch.tensor(weight) for name, weight in start.items()})

    def peak_rate(name):
        if "classifier" in name or "pooler" in name:
            return optim.head_learning_rate or optim.learning_rate
        below_top = 2 if "embeddings" in name else 1 if "layer.0" in name else 0
        return optim.learning_rate * optim.layer_decay**below_top

    groups = [
        {"params": [weight], "lr": peak_rate(name), "weight_decay": decay}
        for name, weight in model.named_parameters()
        for decay in [optim.weight_decay * (weight.ndim == 2)]
    ]
    optimizer = torch.optim.AdamW(groups)
    kind = "constant_with_warmup" if optim.schedule == "constant" else optim.schedule
    schedule = transformers.get_scheduler(kind, optimizer, WARMUP, STEPS)
    average = {name: weight.clone() for name, weight in model.state_dict().items()}
    split, losses = job.corpus.splits["train"], []
    placements = Planner(job.tokens["train"].lengths, 16).steps(config.seed, 0, STEPS)
    for step, (examples, *_) in enumerate(placements):
        texts = [split.texts[example] for example in examples]
        inputs = job.backbone.tokenizer(texts, padding=True, return_tensors="pt")
        loss = model(**inputs, labels=torch.tensor(split.targets[0][examples]).long()).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), optim.clip_norm or np.inf)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        for name, weight in model.state_dict().items():
            average[name].lerp_(weight, 1 - min(config.train.ema, (1 + step) / (10 + step)))
    tensors = {name: weight.numpy() for name, weight in average.items()}
    output = spec.family.head_names["output"]
    return losses, from_torch(tensors, spec, shapes) | {
        "head.output.kernel": tensors[f"{output}.weight"].T,
        "head.output.bias": tensors[f"{output}.bias"],
    }


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("bert", {}),
        ("bert", {"optim.layer_decay": 0.5, "optim.head_learning_rate": 1e-2}),
        ("bert", {"optim.clip_norm": 0, "optim.weight_decay": 2.0}),
        ("roberta", {"optim.schedule": "cosine", "optim.clip_norm": 0.1}),
        ("distilbert", {"optim.schedule": "constant", "train.accumulation": 3}),
        ("electra", {"train.ema": 0.6, "optim.weight_decay": 2.0}),
    ],
)
def test_twenty_steps_follow_pytorch(train, recipe, checkpoint, family, changes):
    changes = {"model.name": checkpoint(family), "train.epochs": 4, "seed": 3, **changes}
    changes |= NO_DROPOUT | NO_SPLITS
    run = train(changes, FRAME)
    losses, weights = train_in_pytorch(build_config(recipe, changes))

    ours = [json.loads(line)["loss"] for line in run.folder.step_log.read_text().splitlines()]
    np.testing.assert_allclose(ours, losses, 0, 1e-4)
    assert losses[-1] != pytest.approx(losses[0], abs=0.01)
    assert_same_weights(weights_of(run), weights, tolerance=2e-4)
