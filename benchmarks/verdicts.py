"""How often a study's verdicts are wrong, and how often they find a real effect, by simulation.

python benchmarks/verdicts.py --studies=5000

A simulated run gets an example right when a sum of normal terms is positive: the example's
difficulty, the arm's knack for that example, the run's overall luck, and its luck on that example.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd

from flaxcls.data.outputs import Output
from flaxcls.evaluation.resampling import resample, weighted_scorer
from flaxcls.evaluation.verdicts import ArmScores, Comparison, compare

ARMS = 8
_CALIBRATION_STUDIES = 1000


@dataclass(frozen=True)
class Scenario:
    """Standard deviations of the terms, beside 1 for an example's difficulty."""

    run_luck: float
    arm_knack: float
    example_luck: float = 0.15
    last_arm_luck: float = 1  # a multiple of `run_luck`
    metric: str = "accuracy"
    class_shares: tuple[float, ...] = (0.5, 0.5)
    examples: int = 1000

    @property
    def outputs(self) -> list[Output]:
        return [Output("label", "single_label", tuple(map(str, range(len(self.class_shares)))))]


SCENARIOS = {
    "seed noise dominant": Scenario(run_luck=0.1, arm_knack=0.03),
    "sample noise dominant": Scenario(run_luck=0.005, arm_knack=0.6),
    "one arm four times noisier": Scenario(run_luck=0.1, arm_knack=0.03, last_arm_luck=4),
    "macro-F1, a 2% class": Scenario(0.02, 0.3, metric="macro_f1", class_shares=(0.6, 0.38, 0.02)),
}


def draw_study(
    scenario: Scenario, seeds: int, boost: float, rng: np.random.Generator, arms: int = ARMS
) -> tuple[np.ndarray, np.ndarray]:
    """Targets, and one-hot logits for each arm and seed. `boost` goes to the second arm."""
    classes, examples = len(scenario.class_shares), scenario.examples
    targets = rng.choice(classes, examples, p=scenario.class_shares)
    luck = rng.normal(0, scenario.run_luck, (arms, seeds, 1))
    if arms == ARMS:
        luck[-1] *= scenario.last_arm_luck
    luck[1] += boost
    ease = rng.normal(np.where(np.array(scenario.class_shares)[targets] < 0.1, 0, 1))
    knack = rng.normal(0, scenario.arm_knack, (arms, 1, examples))
    noise = rng.normal(0, scenario.example_luck, (arms, seeds, examples))
    # A wrong answer is another class, drawn by its share.
    rivals = (np.log(scenario.class_shares) + rng.gumbel(size=(examples, classes))) - 1e9 * np.eye(
        classes
    )[targets]
    decisions = np.where(ease + knack + luck + noise > 0, targets, rivals.argmax(axis=1))
    return targets, np.eye(classes, dtype=np.float32)[decisions.reshape(-1, examples)]


def observe(scenario: Scenario, targets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    scorer = weighted_scorer(scenario.metric, scenario.outputs, [targets], logits)
    return scorer(np.ones((len(targets), 1)))[:, 0]


def run_study(
    scenario: Scenario, seeds: int, boost: float, rng: np.random.Generator
) -> list[Comparison]:
    targets, logits = draw_study(scenario, seeds, boost, rng)
    observed = observe(scenario, targets, logits).reshape(ARMS, seeds)
    rows, seed = np.arange(len(targets)), int(rng.integers(2**31))
    resampled = resample(scenario.metric, scenario.outputs, [targets], logits, rows, seed)
    return compare(list(map(ArmScores, observed, resampled.reshape(ARMS, seeds, -1))))


def boost_for(scenario: Scenario, seeds: int, standard_errors: float) -> float:
    """The boost whose true effect is that many times the true standard error of its estimate."""

    def effect_in_standard_errors(boost: float) -> float:
        rng, deltas = np.random.default_rng(0), []
        for _ in range(_CALIBRATION_STUDIES):
            scores = observe(scenario, *draw_study(scenario, seeds, boost, rng, arms=2))
            deltas.append(scores[seeds:].mean() - scores[:seeds].mean())
        return np.mean(deltas) / np.std(deltas)

    boost = 0.3
    for _ in range(3):
        boost *= standard_errors / effect_in_standard_errors(boost)
    return boost


def false_verdicts(scenario: Scenario, seeds: int, studies: int) -> float:
    """The share of studies with no true effect in which any arm gets a verdict."""
    rng = np.random.default_rng(1)
    found = (run_study(scenario, seeds, 0, rng) for _ in range(studies))
    return np.mean([any(arm.verdict() != "inconclusive" for arm in arms) for arms in found])


def power(scenario: Scenario, seeds: int, studies: int) -> float:
    """The share of studies that call an effect of four standard errors better."""
    rng, boost = np.random.default_rng(2), boost_for(scenario, seeds, 4)
    found = (run_study(scenario, seeds, boost, rng) for _ in range(studies))
    return np.mean([arms[0].verdict() == "better" for arms in found])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=5000)
    studies = parser.parse_args().studies
    rows = [
        {
            "scenario": name,
            "seeds": seeds,
            "false_verdicts": false_verdicts(scenario, seeds, studies),
            "power": power(scenario, seeds, studies),
        }
        for name, scenario in SCENARIOS.items()
        for seeds in (3, 5)
    ]
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
