"""The largest difference between our packed hidden states and PyTorch's padded ones.

python benchmarks/parity.py google-bert/bert-base-chinese FacebookAI/roberta-base
"""

import argparse

import jax
import numpy as np
import torch
import transformers

from flaxcls.data.batches import Placement, Shape, pack
from flaxcls.data.tokens import Tokenizer, TokenSettings
from flaxcls.models.backbone import Backbone
from flaxcls.models.classifier import stock_network
from flaxcls.models.dropout import Dropout
from flaxcls.models.weights import complete, from_torch

TEXTS = ["The soup was cold, and the waiter never came back.", "这家酒店离地铁站很近。", "Fine"]
TEXTS[0] *= 30  # longer than a window of local attention
PAIRS = ["Would not go again!", "早餐一般，WiFi 很快。", "Nothing more to say."]


def largest_difference(name: str) -> float:
    backbone = Backbone(name)
    spec, network = backbone.spec, stock_network(backbone.spec, 2)
    shapes = network.weight_shapes()
    weights = complete(from_torch(backbone.read_tensors(), spec, shapes), spec, shapes, 0)
    settings = TokenSettings(512, "head", backbone.uses_type_ids)
    tokens = Tokenizer(backbone.tokenizer_json, settings).encode(TEXTS, PAIRS)
    one_row = Shape(1, 1, 1, int(tokens.lengths.sum()), len(TEXTS))
    zeros = np.zeros(len(TEXTS), int)
    packed, _ = pack(tokens, Placement(np.arange(len(TEXTS)), zeros, one_row, zeros))
    shard = jax.tree.map(lambda array: array[0, 0], packed)
    top = network.design.layers
    (ours,) = jax.jit(lambda weights: network.bind(weights).encoder(shard, Dropout(), top))(weights)

    inputs = backbone.stock_tokenizer()(TEXTS, PAIRS, padding=True, return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state
    return float(np.abs(ours - theirs[inputs.attention_mask.bool()].numpy()).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    transformers.logging.set_verbosity_error()
    for name in parser.parse_args().models:
        print(f"{largest_difference(name):.1e}  {name}", flush=True)


if __name__ == "__main__":
    main()
