import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

from gwasbma.prediction import measures
from gwasbma.prediction.methods.nested import compute_candidate_aucs


def test_auc_delong_and_youden_equal_proc(reference_data):
    table = pd.read_csv(reference_data / "roc_asah" / "asah.csv")
    reference = json.loads((reference_data / "roc_asah" / "ref_proc.json").read_text())
    outcome = table["poor"].to_numpy(float)
    markers = {name: table[name].to_numpy(float) for name in reference["markers"]}
    for name, expected in reference["markers"].items():
        threshold, (best,) = measures.find_youden_threshold(markers[name], outcome), expected["youden"]
        actual = measures.compute_measures(markers[name], outcome, markers[name] > threshold)
        assert [actual["auc"], actual["auc_se"] ** 2, actual["auc_low"], actual["auc_high"]] == pytest.approx(
            [expected["auc"], expected["delong_variance"], *expected["delong_ci95"]], rel=1e-9
        )
        assert {key: (actual | {"threshold": threshold})[key] for key in best} == pytest.approx(best)
    for pair in reference["paired_delong"]:
        test = measures.compare_aucs(markers[pair["first"]], markers[pair["second"]], outcome)
        assert [test["z"], test["p"]] == pytest.approx([pair["z"], pair["p"]], rel=1e-9)


@pytest.mark.parametrize("levels", [3, 4, 1000])
def test_measures_equal_literal_versions(levels):
    rng = np.random.default_rng(levels)
    scores = rng.normal(size=levels)[rng.integers(levels, size=300)]
    outcome = (rng.random(300) < expit(0.7 * scores)) * 1.0
    actual, risk = measures.compute_measures(scores, outcome, scores > 0), expit(scores)
    wins = np.sign(scores[outcome == 1, None] - scores[outcome == 0]) / 2 + 0.5
    assert actual["auc"] == pytest.approx(wins.mean())
    assert compute_candidate_aucs(scores[None, None], outcome == 1)[0, 0] == pytest.approx(wins.mean())
    assert actual["auc_se"] ** 2 == pytest.approx(
        sum(stats.sem(wins.mean(axis=axis)) ** 2 for axis in (0, 1))
    )
    assert actual["brier"] == pytest.approx(np.mean((risk - outcome) ** 2))
    assert actual["accuracy"] == np.mean((scores > 0) == outcome)
    line = optimize.minimize(
        lambda x: np.logaddexp(0, (1 - 2 * outcome) * (x[0] + x[1] * scores)).sum(), [0, 1]
    )
    assert actual["calibration_slope"] == pytest.approx(line.x[1], abs=1e-4)
    curve = measures.compute_calibration_curve(scores, outcome)
    observed, expected = (
        np.append(curve[key], 1 - curve[key]) * np.tile(curve["samples"], 2)
        for key in ("observed", "predicted")
    )
    statistic = ((observed - expected) ** 2 / expected).sum()
    assert actual["hosmer_lemeshow_p"] == pytest.approx(stats.chi2.sf(statistic, len(curve)))


def test_a_class_probability_counts_as_a_fractional_case():
    rng = np.random.default_rng(0)
    scores, quarters = rng.normal(size=50), rng.integers(5, size=50)
    copies = (np.arange(4) < quarters[:, None]).ravel() * 1.0
    soft = measures.compute_measures(scores, quarters / 4, scores > 0)
    whole = measures.compute_measures(scores.repeat(4), copies, scores.repeat(4) > 0)
    for key in ("auc", "brier", "accuracy", "calibration_slope"):
        assert soft[key] == pytest.approx(whole[key])


def test_constant_and_extreme_scores_are_measured():
    outcome = np.arange(40) % 2 * 1.0
    assert measures.compute_measures(np.zeros(40), outcome, outcome > 2)["auc"] == 0.5
    actual = measures.compute_measures(1e4 * (0.5 - outcome), outcome, outcome == 0)
    assert (actual["auc"], actual["brier"], actual["hosmer_lemeshow_p"]) == (0, 1, 0)
