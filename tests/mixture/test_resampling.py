"""The resampled p-values. benchmarks/mixture_validation.py measures every test's level."""

import dask
import numpy as np
import pytest
from scipy import stats

from gwasbma import fit_mixtures
from gwasbma.mixture.anova import Design
from gwasbma.mixture.models import MODELS, Mixture
from gwasbma.mixture.resampling import adjust_holm, choose_resampling_method, resample_p_values
from gwasbma.mixture.search import fit_models
from gwasbma.simulate.mixture import simulate_mixture

BY_NAME = {(model.components, model.hypothesis): model for model in MODELS}
ONE_NORMAL = Mixture(np.zeros((2, 1)), np.ones((2, 1)), 1.0)
TWO_NORMALS = Mixture(np.tile([-1.5, 1.5], (2, 1)), np.tile([0.6, 0.4], (2, 1)), 1.0)


def compute_p_value(table, null, alternative, resamples, seed, max_exceedances):
    design = Design(table["status"].to_numpy(), (table[["sex"]] == "F").to_numpy(float))
    values = table["trait"].to_numpy()
    values = values - design.factor @ (design.compute_effect_weights(given_group=True) @ values)
    is_permutation = choose_resampling_method(null, alternative) == "permutation"  # which uses no fit
    fit = None if is_permutation else fit_models(values, design.controls, [null])[null]
    (test,) = resample_p_values(
        values, design, null, fit, [alternative], resamples, (1, seed), max_exceedances
    )
    return test[0]


@pytest.mark.parametrize(
    ("truth", "null", "alternative"),
    [(TWO_NORMALS, (2, "H00"), (2, "H10")), (ONE_NORMAL, (1, "H00"), (2, "H00"))],
    ids=["permutation", "bootstrap"],
)
def test_a_true_null_is_rejected_at_the_stated_rate_though_sex_is_confounded(truth, null, alternative):
    tables = (
        simulate_mixture(truth, male_proportions=(0.1, 0.9), female_shift=2, seed=seed) for seed in range(300)
    )
    p_values = [
        compute_p_value(table, BY_NAME[null], BY_NAME[alternative], 19, seed, 4)
        for seed, table in enumerate(tables)
    ]
    for level in (0.05, 0.2):
        assert stats.binomtest(sum(p <= level for p in p_values), 300, level).pvalue > 0.01


def test_permuting_one_normal_agrees_with_the_f_test():
    table = simulate_mixture(ONE_NORMAL, seed=3)
    table["trait"] += 0.2 * table["status"]
    expected = fit_mixtures(table, traits=["trait"], group="status", adjust="sex", resamples=0).anova["p"][0]
    assert compute_p_value(table, *MODELS[:2], 4000, 0, 4000) == pytest.approx(expected, abs=0.025)


def test_real_differences_get_the_smallest_p_value():
    table = simulate_mixture(controls=1000, cases=1000)
    tests = fit_mixtures(table, traits=["trait"], group="status", adjust="sex", resamples=19).tests
    against_h00 = tests[(tests["null"] == "H00") & (tests["alternative"] == "H11")]
    assert set(against_h00["p"]) == {1 / 20}
    assert list(against_h00["method"]) == ["permutation"] * 2 + ["bootstrap"] * 3
    alike = tests[tests["null_components"] == tests["components"]]
    np.testing.assert_allclose(alike["p_chi2"], stats.chi2.sf(alike["statistic"], alike["df"]))


def test_results_depend_on_neither_threads_nor_other_traits():
    table = simulate_mixture().assign(other=simulate_mixture(ONE_NORMAL, seed=5)["trait"])
    with dask.config.set(scheduler="threads", num_workers=2):
        both = fit_mixtures(table, traits=["other", "trait"], group="status", resamples=19).tests
    with dask.config.set(scheduler="synchronous"):
        alone = fit_mixtures(table, traits=["trait"], group="status", resamples=19).tests
    assert list(both["p"][44:]) == list(alone["p"])
    p = both["p"].to_numpy().reshape(2, 44)
    np.testing.assert_allclose(
        both["p_holm"].to_numpy().reshape(2, 44), np.apply_along_axis(adjust_holm, 0, p)
    )


def test_holm():
    np.testing.assert_allclose(
        adjust_holm(np.array([0.01, 0.04, 0.03, 0.005, 0.6])), [0.04, 0.09, 0.09, 0.025, 0.6]
    )
