"""The whole step, used vocabulary included, beside the same loop written in PyTorch."""

import functools
import json

import numpy as np
import pytest
import torch
import transformers
from miniatures import NO_DROPOUT, NO_SPLITS, assert_same_weights, toy_frame, weights_of
from torch.nn import functional

from flaxcls.config.building import build_config
from flaxcls.data.mixing import Mixer
from flaxcls.data.planning import Planner
from flaxcls.models.weights import complete, from_torch, to_torch
from flaxcls.stages.preparation import Preparer

FRAME = toy_frame(75, longest=6)  # five batches an epoch, none of them full
STEPS, WARMUP = 20, 2


@functools.cache
def tokenizer_of(backbone):
    return backbone.stock_tokenizer()


def backward(job, model, inputs, examples, radius, progress, mixing):
    """Leaves the step's gradients on `model`, and returns its loss."""
    config, ids = job.config, inputs.pop("input_ids")
    truth = torch.eye(3)[job.corpus.splits["train"].targets[0]]
    others, shares, partners = ids.clone(), torch.zeros(len(ids), 1), examples
    if config.mixup.alpha and progress >= config.mixup.start:
        mixer = Mixer(job.tokens["train"], job.supervision(), config.mixup.alpha)
        partners, shares[:, 0].numpy()[:] = mixer.draw(examples, mixing)
        for row, partner in zip(others, partners, strict=True):
            own = tokenizer_of(job.backbone)(job.corpus.splits["train"].texts[partner]).input_ids
            row[:] = torch.tensor(own + own[-1:] * (len(row) - len(own)))

    def loss_at(nudge):
        words = model.get_input_embeddings()
        vectors = words(ids).lerp(words(others), shares[..., None]) + nudge
        logits = model(inputs_embeds=vectors, **inputs).logits
        return functional.cross_entropy(logits, truth[examples].lerp(truth[partners], shares))

    def adversarial_loss():
        nudge = torch.zeros(*ids.shape, model.get_input_embeddings().embedding_dim)
        steps = {"none": 0, "fgm": 1, "pgd": 3}[config.adversarial.method]
        for _ in range(steps * (progress >= config.adversarial.start)):
            (slope,) = torch.autograd.grad(loss_at(nudge.requires_grad_()), nudge)
            step = slope / slope.flatten(1).norm(dim=1)[:, None, None] * radius * 2.5 / steps
            nudge = (nudge.detach() + step).renorm(2, 0, radius)
        return (loss_at(0) + loss_at(nudge)) / 2

    (loss := adversarial_loss()).backward()
    if config.awp.gamma:
        layers = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
        before = [layer.weight.data for layer in layers]
        for weight in (layer.weight for layer in layers):
            move = config.awp.gamma * weight.data.norm() * weight.grad / weight.grad.norm()
            weight.data = weight.data + move
        (worst := adversarial_loss()).backward()
        for layer, weight in zip(layers, before, strict=True):
            layer.weight.data = weight
        for weight in model.parameters():
            weight.grad /= 2
        loss = (loss + worst) / 2
    return loss.item()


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
    swa = torch.optim.swa_utils.AveragedModel(model)
    typical = np.median(model.get_input_embeddings().weight.detach().norm(dim=1))
    radius = config.adversarial.epsilon * typical
    split, losses = job.corpus.splits["train"], []
    placements = Planner(job.tokens["train"].lengths, 16).steps(config.seed, 0, STEPS)
    for step, placement in enumerate(placements):
        examples = np.sort(placement.examples)
        texts = [split.texts[example] for example in examples]
        inputs = tokenizer_of(job.backbone)(texts, padding=True, return_tensors="pt")
        mixing = np.random.default_rng([config.seed, step, 2])
        loss = backward(job, model, inputs, examples, radius, step / STEPS, mixing)
        torch.nn.utils.clip_grad_norm_(model.parameters(), optim.clip_norm or np.inf)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss)
        for name, weight in model.state_dict().items():
            average[name].lerp_(weight, 1 - min(config.train.ema, (1 + step) / (10 + step)))
        if step >= (1 - config.train.swa) * STEPS:
            swa.update_parameters(model)
    average = swa.module.state_dict() if config.train.swa else average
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
        (
            "bert",
            {
                "adversarial.method": "fgm",
                "adversarial.epsilon": 0.2,
                "adversarial.start": 0.5,
                "train.swa": 0.25,
            },
        ),
        ("bert", {"adversarial.method": "pgd", "train.accumulation": 2, "mixup.alpha": 1}),
        ("bert", {"awp.gamma": 0.02, "train.accumulation": 3}),
        ("bert", {"mixup.alpha": 0.4, "mixup.start": 0.25}),
    ],
)
def test_twenty_steps_follow_pytorch(train, recipe, checkpoint, family, changes):
    changes = {"model.name": checkpoint(family), "train.epochs": 4, "seed": 3, **changes}
    changes |= NO_DROPOUT | NO_SPLITS
    run = train(changes, FRAME)
    losses, weights = train_in_pytorch(build_config(recipe, changes))

    ours = [json.loads(line)["loss"] for line in run.folder.step_log.read_text().splitlines()]
    np.testing.assert_allclose(ours, losses, 0, 1e-4)
    assert np.ptp(losses) > 0.02
    assert_same_weights(weights_of(run), weights, tolerance=2e-4)
