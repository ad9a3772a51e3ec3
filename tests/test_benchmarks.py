import json
import shutil
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_throughput_runs_offline_from_a_config_and_a_tokenizer(checkpoint, toy_file, tmp_path):
    without_weights = shutil.ignore_patterns("*.safetensors")
    model = shutil.copytree(checkpoint("bert"), tmp_path / "model", ignore=without_weights)
    options = ["--steps=10", "--max-length=32", "--contenders", "flaxcls", "tuned", "--json"]
    words = [sys.executable, BENCHMARKS / "throughput.py", toy_file, "--model", model, *options]
    results = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
    assert list(results) == ["flaxcls", "tuned"]
    for result in results.values():
        assert result["tokens_per_second"] > 0
        assert 0.5 < result["token_fill"] <= 1
