import importlib.util
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from flaxcls.data.outputs import Output
from flaxcls.evaluation.resampling import RESAMPLES, resample
from flaxcls.evaluation.verdicts import ArmScores, compare

spec = importlib.util.spec_from_file_location(
    "simulation", Path(__file__).parents[2] / "benchmarks" / "verdicts.py"
)
simulation = importlib.util.module_from_spec(spec)
spec.loader.exec_module(simulation)


def test_resampling_gives_the_binomial_error_and_copies_add_nothing():
    right = np.arange(400) < 300
    logits, targets = np.eye(2)[right.astype(int)][None], np.ones(400, int)
    expected = pytest.approx((0.75 * 0.25 / 400) ** 0.5, rel=0.08)
    outputs = [Output("label", "single_label", ("no", "yes"))]
    assert resample("accuracy", outputs, [targets], logits, np.arange(400), 0).std() == expected
    rows = np.repeat(np.arange(400), 25)  # enough to be drawn in chunks
    draws = resample("accuracy", outputs, [targets[rows]], logits[:, rows], rows, 0)
    assert (draws.shape, draws.std()) == ((1, RESAMPLES), expected)
    # Outputs share their rows' weights, so a copy of an output adds nothing either.
    twice = resample("accuracy", outputs * 2, [targets] * 2, np.tile(logits, 2), np.arange(400), 0)
    assert twice.std() == expected


def without_sample_noise(*arms):
    return compare([ArmScores(np.array(arm), np.array(arm)[:, None] * np.ones(9)) for arm in arms])


def test_two_arms_without_sample_noise_get_the_paired_t_interval():
    baseline, arm = [0.80, 0.82, 0.79, 0.81], [0.83, 0.84, 0.83, 0.84]
    (comparison,) = without_sample_noise(baseline, arm)
    expected = stats.ttest_rel(arm, baseline).confidence_interval()
    assert comparison.interval == pytest.approx(tuple(expected))
    assert (comparison.verdict(), comparison.verdict(more_is_better=False)) == ("better", "worse")


def test_arms_pool_their_seed_noise_and_share_the_error_rate():
    first, second = without_sample_noise([0, 0, 0], [1, 2, 3], [5, 5, 5])
    # The residual sum of squares is 4/3 on 4 degrees, so a difference has variance 2/3.
    t = stats.t.ppf(1 - 0.025 / 2, 4)
    assert first.interval == pytest.approx(2 + np.array([-t, t]) * (1 / 3) ** 0.5)  # its own
    assert second.interval == pytest.approx(5 + np.array([-t, t]) * (2 / 9) ** 0.5)  # pooled


def test_an_arm_that_collapses_on_one_seed_hides_no_other_verdict():
    steady = [[0.800, 0.803, 0.798], [0.852, 0.849, 0.850], [0.801, 0.799, 0.803]]
    verdicts = [c.verdict() for c in without_sample_noise(*steady, [0.86, 0.50, 0.85])]
    assert verdicts == ["better", "inconclusive", "inconclusive"]


@pytest.mark.parametrize("name", simulation.SCENARIOS)
def test_simulated_studies_seldom_give_a_false_verdict(name):
    assert simulation.false_verdicts(simulation.SCENARIOS[name], seeds=3, studies=150) <= 0.09


@pytest.mark.parametrize(
    ("name", "helps"), [("seed noise dominant", "seeds"), ("sample noise dominant", "examples")]
)
def test_simulated_effects_are_found_and_the_advice_fits_the_noise(name, helps):
    scenario = simulation.SCENARIOS[name]
    assert simulation.power(scenario, seeds=3, studies=150) >= 0.6
    arm = simulation.run_study(scenario, 3, 0, np.random.default_rng(0))[0]
    doubled = {
        kind: arm.detectable(getattr(arm.noise, f"with_twice_the_{kind}")())
        for kind in ("seeds", "examples")
    }
    assert min(doubled, key=doubled.get) == helps
    assert doubled[helps] < 0.8 * arm.detectable()
