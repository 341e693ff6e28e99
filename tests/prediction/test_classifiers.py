import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import gwasbma as gb
from gwasbma.io.people import get_sample_ids
from gwasbma.kernels import shrinkage
from gwasbma.kernels.arcs import compute_arc_log_odds
from gwasbma.kernels.evidence import compute_table_factors, tabulate_ln_factorials
from gwasbma.kernels.first_pass import screen_first_pass
from gwasbma.prediction.folds import shuffle_samples
from gwasbma.prediction.methods import forward
from gwasbma.prediction.methods.mixture_prior import MixturePrior, WeakVariants
from gwasbma.prediction.model import METHODS
from tests.prediction import literal
from tests.prediction.cohorts import get_dosages, predict_log_odds, replace_genotypes, simulate_cohorts

TRAITS = [["Da"], ["Da", "Db"]]


def get_classes(ds, traits):
    return ds["sample_Da"].values if len(traits) == 1 else 2 * ds["sample_Da"].values + ds["sample_Db"].values


@pytest.mark.parametrize("traits", TRAITS)
def test_manb_equals_the_average_over_all_models(traits):
    ds, new, _ = simulate_cohorts(121, 7, (1, 1, 1), 5, missing_rate=0.1)
    priors = np.linspace(0.05, 0.9, 7)
    model = gb.train(ds, traits, method="manb", cv=0, arc_priors=priors, as_published=True)
    for calls, actual in zip(get_dosages(new).T, expit(predict_log_odds(model, new)), strict=True):
        weights, arcs = literal.average_all_models(
            get_dosages(ds), get_classes(ds, traits), 2 ** len(traits), priors, calls
        )
        assert actual == pytest.approx(literal.compute_risk(weights), abs=1e-9)
    assert model.variants["arc_posterior"].to_numpy() == pytest.approx(arcs)


def test_the_arc_posterior_equals_bnclassify():
    doors = np.array([[326, 81, 15, 10], [300, 99, 18, 15], [292, 102, 18, 20], [292, 102, 18, 20]], np.int32)
    assert expit(compute_arc_log_odds(doors.T, 0.0, 1728)) == pytest.approx(2.6294701543e-5, rel=1e-8)


@pytest.mark.parametrize("traits", TRAITS)
def test_nb_equals_its_literal_version(traits):
    ds, new, _ = simulate_cohorts(150, 41, validation=13, missing_rate=0.1)
    classes, n_classes = get_classes(ds, traits), 2 ** len(traits)
    tables = [
        literal.smooth_counts(literal.count_table(dosage, classes, n_classes)) for dosage in get_dosages(ds)
    ]
    weights = [
        literal.compute_joint(tables, literal.compute_class_prior(classes, n_classes), calls)
        for calls in get_dosages(new).T
    ]
    model = gb.train(ds, traits, method="nb", cv=0, as_published=True)
    assert expit(predict_log_odds(model, new)) == pytest.approx(
        [literal.compute_risk(each) for each in weights]
    )


@pytest.mark.parametrize("traits", TRAITS)
def test_fsnb_equals_the_full_greedy_search_from_any_shortlist(traits, monkeypatch):
    monkeypatch.setattr(forward, "_SHORTLIST_SIZE", 1)
    ds, _ = simulate_cohorts(320, 14, (3, 1, 4), 0, missing_rate=0.05)
    order = shuffle_samples(get_sample_ids(ds), 0)
    expected = literal.select_forward(
        get_dosages(ds)[:, order], get_classes(ds, traits)[order], 2 ** len(traits), 0.7
    )
    model = gb.train(ds, traits, method="fsnb", cv=0, arc_priors=np.full(14, 0.7), as_published=True)
    assert len(expected) > 2
    assert list(model.variants["id"]) == list(ds["variant_id"].values[expected])


@pytest.mark.parametrize("classifier", ["single", "ensemble"])
@pytest.mark.parametrize("given", [None, "Db"])
def test_nested_equals_its_literal_version(classifier, given):
    ds, new, _ = simulate_cohorts(400, 80, validation=12, missing_rate=0.05)
    variants, models, tables = literal.search_nested(
        get_dosages(ds), ds["sample_Da"].values, ds["sample_Db"].values
    )
    model = gb.train(
        ds, ["Da", "Db"], method="nested", cv=0, size=9, classifier=classifier, as_published=True
    )
    assert list(model.variants["id"]) == list(ds["variant_id"].values[list(variants[:9])])
    assert tuple(model.variants["model"]) == models[:9] and len(set(models[:9])) == 3
    prior = literal.compute_class_prior(get_classes(ds, TRAITS[1]), 4)
    sizes = range(1 if classifier == "ensemble" else 9, 10)
    expected = [
        np.mean(
            [
                literal.compute_risk(
                    literal.compute_joint(tables[:r], prior, calls[:r]), b if given else None
                )
                for r in sizes
            ]
        )
        for calls, b in zip(get_dosages(new)[list(variants)].T, new["sample_Db"].values, strict=True)
    ]
    assert expit(predict_log_odds(model, new, given=given)) == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_first_pass_agrees_with_the_full_factors(n_classes):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.random((5000, 1, 3)) * 30, (5000, n_classes, 3)).astype(np.int32)
    expected = compute_table_factors(counts, 1000)[:, :2].max(axis=(1, 2)) > 1
    assert 50 < expected.sum() < 2500
    assert np.array_equal(screen_first_pass(counts.reshape(5000, -1), tabulate_ln_factorials(1000)), expected)


def test_averaged_factors_and_effects_equal_their_matrix_forms():
    ds, _ = simulate_cohorts(300, 12, validation=0, correlation=0.3, case_share=0.2, missing_rate=0.05)
    dosages, prior = get_dosages(ds), MixturePrior.from_trait_count(2)
    traits = np.array([ds["sample_Da"].values, ds["sample_Db"].values], float)
    counts = np.array(
        [literal.count_table(each, get_classes(ds, TRAITS[1]), 4) for each in dosages], np.int32
    )
    scores = shrinkage.compute_table_scores(counts)
    likelihoods, ln_scale = prior.compute_likelihoods(scores)
    weights = np.random.default_rng(0).random((len(prior.components), 12))
    lnbf, effects = np.empty(weights.shape), np.zeros((2, 3, 12))
    for variant, dosage in enumerate(dosages):
        y = traits[:, dosage >= 0]
        for index, (coding, aa, bb, ab) in enumerate(prior.components):
            x = shrinkage.CODINGS[int(coding), dosage[dosage >= 0]]
            u, v = y @ (x - x.mean()), x.var() * len(x) * np.cov(y, bias=True)
            skewness = stats.skew(x) * stats.skew(y, axis=1) / np.sqrt(len(x))
            u /= np.sqrt(1 + np.maximum(-1, skewness * u / np.sqrt(np.diag(v))) / 3)
            lnbf[index, variant], mean = literal.compute_normal_posterior(
                u, v, np.array([[aa, ab], [ab, bb]])
            )
            effects[:, int(coding), variant] += weights[index, variant] * mean
    assert np.log(likelihoods[1:]) + ln_scale == pytest.approx(lnbf, abs=1e-9)
    assert shrinkage.compute_mean_effects(scores, prior.components, weights) == pytest.approx(effects)
    sums = np.zeros(len(weights), np.int64)
    retained = shrinkage.screen_variants(scores, prior.components, np.ones(12, bool), 5.0, sums)
    assert np.array_equal(retained, np.exp(lnbf).mean(axis=0) > 5) and 0 < retained.sum() < 12
    assert sums * shrinkage.FACTOR_UNIT == pytest.approx(np.exp(lnbf[:, ~retained]).sum(axis=1), rel=1e-5)


def build_additive_scores(z, variance):
    scores = np.zeros((3, 5, len(z)))
    scores[:, 0], scores[:, 2] = z * np.sqrt(variance), variance
    return scores


def test_mixture_weights_equal_the_em_fixed_point():
    prior, rng = MixturePrior.from_trait_count(1), np.random.default_rng(0)
    likelihoods = prior.compute_likelihoods(
        build_additive_scores(rng.normal(0, [1] * 270 + [5] * 30), 200.0)
    )[0]
    expected, pseudo_counts = np.full(13, 1 / 13), prior.compute_pseudo_counts(300)
    for _ in range(3000):
        expected = (expected * (likelihoods / (expected @ likelihoods)).sum(axis=1)) + pseudo_counts
        expected /= expected.sum()
    no_weak_variants = WeakVariants(np.empty((3, 5, 0)), np.zeros(12), 0)
    np.testing.assert_allclose(prior.fit_weights(likelihoods, no_weak_variants), expected, rtol=1e-5)


def test_uninformative_scores_give_the_prior_weights():
    prior, scores = MixturePrior.from_trait_count(1), build_additive_scores(np.zeros(10), 0.0)
    mixture_weights = prior.fit_weights(
        prior.compute_likelihoods(scores)[0], WeakVariants(scores, np.full(12, 1e6), 10**6)
    )
    assert mixture_weights[1:].sum() * 10**6 == pytest.approx(1000, rel=0.02)
    assert mixture_weights[1:5] / mixture_weights[4] == pytest.approx([512, 64, 8, 1])


def test_a_panel_of_known_hits_outweighs_the_prior():
    prior, scores = MixturePrior.from_trait_count(1), build_additive_scores(np.full(20, 3.5), 100.0)
    assert (
        prior.fit_weights(
            prior.compute_likelihoods(scores)[0], WeakVariants(scores[..., :0], np.zeros(12), 0)
        )[0]
        < 0.4
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_variant_that_decides_two_identical_traits_gives_finite_risks(method):
    ds, _ = simulate_cohorts(300, 30, (1, 1, 1), 0)
    dosages = get_dosages(ds)
    dosages[[3, 20]] = 2 * ds["sample_Da"].values
    ds = replace_genotypes(ds, dosages).assign(sample_Db=ds["sample_Da"])
    model = gb.train(ds, ["Da", "Db"], method=method, cv=3)
    assert model.summary["cv"]["auc"] == 1 and model.summary["cv"]["accuracy"] == 1
    assert np.isfinite(predict_log_odds(model, ds, given="Db")).all()


def test_averaged_finds_the_causal_variants_and_is_calibrated_on_new_samples():
    ds, new, truth = simulate_cohorts(2000, 6000, (30, 30, 30), 4000)
    model = gb.train(ds, ["Da", "Db"], cv=3, find_relatives=False)
    truth_found = model.variants["id"][:60].isin(truth["id"])
    assert truth_found.mean() > 0.95
    assert not model.summary["fitted_jointly"]
    actual = gb.evaluate(gb.predict(model, new, given="Db"), "Da")
    assert 0.85 < actual["calibration_slope"] < 1.15
    nested = gb.train(ds, ["Da", "Db"], method="nested", cv=3, find_relatives=False)
    assert actual["auc"] > gb.evaluate(gb.predict(nested, new, given="Db"), "Da")["auc"] > 0.85


def test_dosage_weights_add_up_to_the_score_of_one_trait():
    ds, new, _ = simulate_cohorts()
    model = gb.train(ds, "Da", cv=3)
    rows = [list(new["variant_id"].values).index(name) for name in model.variants["id"]]
    summed = np.take_along_axis(
        model.compute_dosage_weights(), get_dosages(new)[rows].astype(int), axis=1
    ).sum(axis=0)
    assert model.is_additive and summed.std() > 0.3
    assert np.ptp(predict_log_odds(model, new) - summed) < 1e-8
