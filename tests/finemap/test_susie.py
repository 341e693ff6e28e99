"""The sufficient statistics and the fit, against dense versions."""

from dataclasses import replace

import numpy as np
import pytest

from gwasbma.finemap.pairs import compute_shared_probability
from gwasbma.finemap.regions import Region
from gwasbma.finemap.signals import map_region
from gwasbma.finemap.statistics import iter_statistics
from gwasbma.finemap.susie import Settings, Solver, Statistics, fit_effects, select_credible_set
from gwasbma.genotypes.calls import Calls, InMemory, InMemoryDosages, RoundedCalls, expand_calls
from gwasbma.kernels.packed import pack_dosages
from gwasbma.stats.null_model import fit_null
from gwasbma.stats.regression import Regression
from gwasbma.stats.study import define_study
from gwasbma.whole_genome.calibration import Calibration
from gwasbma.whole_genome.exact import ExactCorrection
from tests.finemap import literal
from tests.finemap.cohorts import draw_linked_dosages
from tests.studies import build_dataset

SAMPLES = 601


def fit_regression(dosages, y, **covariates):
    study = define_study(build_dataset(dosages, y=y, **covariates), "y", list(covariates), sample_qc=False)
    return Regression([fit_null(study.traits[0], study.covariates, study.used)], np.full(len(y), -1), 1)


def compute_statistics(regression, dosages, has_dosages=False, rows=slice(None)):
    packed, sample_count = pack_dosages(dosages), dosages.shape[1]
    calls = Calls.from_source(InMemory(packed, sample_count), len(dosages))
    if has_dosages:
        source = InMemoryDosages(expand_calls(packed, sample_count), np.zeros(len(dosages), bool), "GP")
        calls = Calls.from_source(RoundedCalls(source, sample_count), len(dosages), source)
    return next(iter_statistics(regression, calls, [np.arange(len(dosages))[rows]]))


def build_statistics(correlations, effects, trait_correlation=0.0):
    """Return the noiseless statistics of additive `effects`, (traits, variants), in units of z."""

    def correlate_effects(values):
        return np.einsum("vw,twc->tvc", correlations, values)

    additive = np.array([1.0, 0, 0])
    z = correlate_effects(np.array(effects)[..., None] * additive)
    return Statistics(
        z, np.full(z.shape, 500) * additive, 1.0, trait_correlation, correlate_effects,
        lambda indices: correlations[np.ix_(indices // 3, indices // 3)],
    )  # fmt: skip


def find_signals(statistics):
    """Return the best variant and the model of each signal, in a region whose lead is the first variant."""
    variants, first = np.arange(statistics.z.shape[1]), np.zeros(1, int)
    mapped = map_region(Region(variants, first, first, variants, 0 * variants, False), statistics)
    return {(signal.variants[0], signal.model) for signal in mapped.signals}


@pytest.mark.parametrize("case", ["quantitative", "binary", "dosages", "calibrated", "exact"])
def test_products_equal_those_of_the_dense_projected_correlations(case):
    rng = np.random.default_rng(0)
    dosages, age = draw_linked_dosages(15, SAMPLES, rng), rng.normal(size=SAMPLES)
    families = np.arange(SAMPLES) // 4
    age += dosages[3]
    y = age + rng.normal(size=SAMPLES) + rng.normal(size=SAMPLES)[families]
    y = np.where(np.arange(SAMPLES) < 9, np.nan, y > 1 if case == "binary" else y)
    dosages[rng.random(dosages.shape) < 0.005] = -1
    regression = fit_regression(dosages, y, age=age)
    (null,), used = regression.nulls, ~np.isnan(y)
    precision = np.diag(null.weights[used])
    if case == "calibrated":
        regression = replace(regression, corrections=[Calibration(0.6, 0.8, 0.7)])
    if case == "exact":
        kinship = (np.eye(used.sum()) + np.equal.outer(families[used], families[used])).astype(np.float32) / 2
        regression = replace(regression, corrections=[correction := ExactCorrection.from_null(null, kinship)])
        precision = correction.whitening.T.astype(float) @ correction.whitening
        assert correction.heritability.estimate > 0.3
    statistics = compute_statistics(regression, dosages, case == "dosages", rows := slice(3, None))
    dosages = dosages[rows]
    design = np.column_stack([np.ones(used.sum()), age[used]])
    gram = literal.project_gram(literal.expand_codings(dosages[:, used]), precision, design)
    effects = rng.normal(size=statistics.z.shape)
    expected = gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal())) @ effects.ravel()
    # The scan fills a missing call with its fitted value, which changes its variance by under 1%.
    np.testing.assert_allclose(statistics.correlate(effects).ravel(), expected, rtol=0.01, atol=1e-3)
    expected = np.corrcoef(literal.expand_codings(dosages[:, used]))
    np.testing.assert_allclose(statistics.correlate_codings(np.arange(36)), expected, atol=1e-3)


def test_a_binary_trait_without_covariates_has_the_trend_tests_z():
    rng = np.random.default_rng(4)
    dosages, y = draw_linked_dosages(5, SAMPLES, rng), (rng.random(SAMPLES) < 0.3) * 1.0
    y[:9] = np.nan
    expected = np.sqrt(SAMPLES - 9) * np.corrcoef(literal.expand_codings(dosages[:, 9:]), y[9:])[-1, :-1]
    np.testing.assert_allclose(
        compute_statistics(fit_regression(dosages, y), dosages).z.ravel(), expected, atol=1e-5
    )


def test_additive_inclusion_probabilities_equal_those_of_the_published_algorithm():
    rng = np.random.default_rng(1)
    dosages = draw_linked_dosages(40, SAMPLES, rng, retention=0.95)
    y = 0.3 * dosages[4] - 0.25 * dosages[23] + rng.normal(size=SAMPLES)
    settings = Settings(3, (0.4,), (1, 0, 0), -np.inf, 1e-6, max_restarts=0)
    fit = fit_effects(compute_statistics(fit_regression(dosages, y), dosages), settings)
    expected = literal.fit_susie(dosages.T, y / y.std(ddof=1), 3, 0.2**2)
    assert fit.is_converged and ((expected > 0.1) & (expected < 0.9)).sum() > 2
    np.testing.assert_allclose(
        1 - np.prod([1 - effect.pips for effect in fit.effects], axis=0), expected, atol=1e-3
    )


def test_an_effect_on_two_traits_averages_the_normal_likelihoods():
    rng, settings = np.random.default_rng(2), Settings(1, (0.2, 0.8), max_restarts=0)
    z, information = rng.normal(1, 1.5, (2, 5, 3)), rng.uniform(10, 100, (2, 5, 3))
    (effect,) = fit_effects(
        Statistics(z, information, 1.0, 0.4, lambda values: values, None), settings
    ).effects
    expected, lnbf = literal.regress_single_effect(
        z, information, 0.4, settings.scales, settings.mode_probabilities
    )
    np.testing.assert_allclose(effect.probabilities, expected, rtol=1e-9)
    assert effect.lnbf == pytest.approx(lnbf)


def test_a_restart_escapes_a_variant_that_tags_two_causes():
    correlations = np.eye(50)
    correlations[2, :2] = correlations[:2, 2] = 0.65
    statistics = build_statistics(correlations, [[9, 8.5] + [0] * 48])
    for max_restarts, expected in ((0, {2}), (10, {0, 1})):
        effects = fit_effects(statistics, Settings(max_restarts=max_restarts)).effects
        assert {effect.pips.argmax() for effect in effects if effect.lnbf > 3} == expected


@pytest.mark.parametrize("trait_correlation", [0, 0.5, -0.5])
@pytest.mark.parametrize("z", [5.5, 8, -20])
@pytest.mark.parametrize(("second_cause", "expected"), [(0, {(0, "Mab")}), (1, {(0, "Ma"), (1, "Mb")})])
def test_linked_causes_are_two_signals_and_a_shared_one_is_one(trait_correlation, z, second_cause, expected):
    correlations, effects = np.eye(400), np.zeros((2, 400))
    correlations[0, 1] = correlations[1, 0] = 0.7
    effects[[0, 1], [0, second_cause]] = 5, z
    assert find_signals(build_statistics(correlations, effects, trait_correlation)) == expected


def test_a_shared_cause_with_many_perfect_proxies_is_one_signal():
    correlations, effects = np.eye(150), np.zeros((2, 150))
    correlations[:100, :100], effects[:, 0] = 1, 7
    assert [model for _, model in find_signals(build_statistics(correlations, effects))] == ["Mab"]


def test_the_probability_of_a_shared_cause_sums_the_normal_likelihoods_of_pairs():
    rng, settings = np.random.default_rng(3), Settings(scales=(0.2, 0.8))
    correlations = np.corrcoef(
        literal.expand_codings(draw_linked_dosages(4, SAMPLES, rng, block=3, retention=0.92))
    )
    z, information = rng.normal(2, 1, (2, 4, 3)), rng.uniform(10, 100, (2, 4, 3))
    statistics = Statistics(z, information, 1.0, 0.4, None, lambda rows: correlations[np.ix_(rows, rows)])
    expected = literal.compute_shared_probability(
        z, information, correlations, 0.4, settings.scales, settings.mode_probabilities
    )
    assert 0.5 < expected < 0.99
    assert compute_shared_probability(Solver(statistics, settings), z, np.arange(12)) == pytest.approx(
        expected
    )


def test_a_credible_set_keeps_perfect_proxies_together():
    assert select_credible_set(np.array([0.01, 0.03, 0.93, 0.03])).tolist() == [2, 1, 3]
    assert select_credible_set(np.array([0.04, 0.96])).tolist() == [1]


def test_a_third_variant_does_not_hide_linked_causes():
    """The second trait's cause is nearly the sum of the first's and an unlinked variant."""
    correlations, effects = np.eye(50), np.zeros((2, 50))
    correlations[1, [0, 2]] = correlations[[0, 2], 1] = 0.7
    effects[[0, 1], [0, 1]] = 10, 7
    assert find_signals(build_statistics(correlations, effects)) == {(0, "Ma"), (1, "Mb")}
