import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from miniatures import toy_frame

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_the_speed_table_is_made_offline_from_a_config_and_a_tokenizer(checkpoint, tmp_path):
    without_weights = shutil.ignore_patterns("*.safetensors")
    model = shutil.copytree(checkpoint("bert"), tmp_path / "model", ignore=without_weights)
    (tmp_path / "sst2").mkdir()
    toy_frame(200).to_csv(tmp_path / "sst2" / "train.csv", index=False)
    output = tmp_path / "table.csv"
    options = ["--cases=minilm", "--contenders", "flaxcls", "tuned", f"--output={output}"]
    words = [sys.executable, BENCHMARKS / "speed.py", tmp_path, f"--model={model}", *options]
    subprocess.run(words, check=True)
    table = pd.read_csv(output, index_col="contender")
    assert table.token_fill.between(0.5, 1).all() and table.share_of_ceiling.between(0, 1).all()
    ours, theirs = table.tokens_per_second[["flaxcls", "tuned"]]
    assert table.first_is_faster_by.tolist() == pytest.approx([1, ours / theirs])


def test_the_least_work_for_a_token_is_counted_as_by_hand(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from ceiling import flops_per_token
    from transformers import BertConfig

    sizes = {"hidden_size": 4, "intermediate_size": 16, "num_attention_heads": 1}
    config = BertConfig(num_hidden_layers=2, **sizes).to_dict()
    (tmp_path / "config.json").write_text(json.dumps(config))
    whole_layer = 4 * 16 + 2 * 64 + 2 * 10 * 4  # projections, feed-forward, attention
    last_layer = 2 * 16 + (whole_layer - 2 * 16) / 10  # one token in ten is [CLS]
    assert flops_per_token(tmp_path, [10, 10], False) == pytest.approx(
        6 * (whole_layer + last_layer)
    )
