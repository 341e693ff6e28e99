"""The whole-genome fit: polygenic and quantitative traits, codings, a second trait and dosages."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import gwasbma as gb
from gwasbma.genotypes.dataset import get_original_calls
from gwasbma.kernels.lanes import LANES
from gwasbma.prediction.measures import measure_correlation
from gwasbma.prediction.polygenic import panel, selection, sweeps
from gwasbma.prediction.polygenic.predictors import PredictorPart
from gwasbma.prediction.polygenic.prior import LanePriors
from gwasbma.stats import panel_matrix
from tests.prediction import literal
from tests.prediction.cohorts import get_dosages, predict_log_odds, replace_genotypes, simulate_cohorts

OPTIONS = {"find_relatives": False, "sample_qc": False}
TRAINING_COUNT = 2000


@pytest.fixture(scope="module")
def cohort():
    """Linked variants, a third of them causal, with quantitative and binary traits that are correlated."""
    ds, _ = simulate_cohorts(5000, 1100, (0, 0, 0), 0, linkage_block=5)
    rng, dosages = np.random.default_rng(0), get_dosages(ds)
    causal = stats.zscore(dosages[::3], axis=1)
    genetic = stats.zscore(rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], len(causal)).T @ causal, 1)
    a, b = (genetic + rng.normal(size=genetic.shape)) / np.sqrt(2)
    recessive = stats.zscore((dosages[::55] == 2).sum(axis=0)) + rng.normal(size=5000)
    traits = {"height": 170 + 10 * a, "weight": b, "Da": (a > 0.4) * 1, "Db": (b > 0.2) * 1, "r": recessive}
    return ds.assign({f"sample_{name}": ("samples", values) for name, values in traits.items()})


@pytest.fixture(scope="module")
def training(cohort):
    return cohort.isel(samples=slice(TRAINING_COUNT))


@pytest.fixture(scope="module")
def new(cohort):
    return cohort.isel(samples=slice(TRAINING_COUNT, None))


@pytest.fixture(scope="module")
def height_model(training):
    return gb.train(training, "height", **OPTIONS)


@pytest.fixture(scope="module")
def risk_model(training):
    return gb.train(training, ["Da", "Db"], **OPTIONS)


def predict_scores(model, ds, **options):
    return gb.predictions(gb.predict(model, ds, **options))["score"].to_numpy()


@pytest.mark.parametrize("trait_count", [1, 2])
def test_the_sweeps_equal_their_literal_version(trait_count, monkeypatch):
    monkeypatch.setattr(sweeps, "_TOLERANCE", 1e-10)
    ds, _ = simulate_cohorts(
        901, 6, (1, 0, 1), 0, linkage_block=3, missing_rate=0.02, frequency_range=(0.3, 0.5)
    )
    rng, dosages = np.random.default_rng(0), get_dosages(ds)
    design = np.column_stack([np.ones(901), rng.normal(0.3 * dosages[0])])
    basis = np.linalg.qr(design)[0]
    traits = rng.normal([0.4 * (dosages[1] > 0) + 0.2 * dosages[4], 0.3 * dosages[4]]).T[:, :trait_count]
    traits = stats.zscore(traits - basis @ (basis.T @ traits))
    masks = rng.random((901, LANES)) < 0.9
    covariance = np.pad(
        np.array([[0.05, 0.02], [0.02, 0.04]])[:trait_count, :trait_count], (0, 2 - trait_count)
    )
    priors = LanePriors.from_moments(covariance, 0.4, 1, 6)
    counts = (dosages[..., None] == np.arange(3)).sum(axis=1)
    part = PredictorPart.from_calls(get_original_calls(ds), np.arange(901), counts, True)
    responses = sweeps.Responses(traits.T.astype(np.float32), basis.astype(np.float32))
    prepared, _ = sweeps.prepare_part(part, responses.basis, np.zeros((901, LANES)))
    fit = sweeps.fit_lanes([prepared], responses, masks, priors, False)
    lane = 3
    components = list(
        zip(priors.weights[:, lane], priors.labels[:, 0], priors.covariances[:, lane], strict=True)
    )
    expected = literal.fit_whole_genome(dosages, traits, design, masks[:, lane], components, 5)
    assert expected[:, 0].std() > 0.1
    assert pytest.approx(expected, abs=2e-3) == sweeps.multiply_effects(prepared, fit.effects)[..., lane].T


def test_a_quantitative_trait_is_predicted_as_well_as_by_the_best_linear_predictor(
    training, new, height_model
):
    dosages, y = get_dosages(training).T, training["sample_height"].values
    x, new_x = ((each - dosages.mean(axis=0)) / dosages.std(axis=0) for each in (dosages, get_dosages(new).T))
    ridge = new_x @ np.linalg.solve(x.T @ x + 1100 * np.eye(1100), x.T @ (y - y.mean()))
    risk = gb.predict(height_model, new)
    table, measures = gb.predictions(risk), gb.evaluate(risk, "height")
    assert measures["r2"] > stats.pearsonr(ridge, new["sample_height"]).statistic ** 2 - 0.005 > 0.2
    assert 0.85 < measures["calibration_slope"] < 1.15 and abs(measures["calibration_intercept"]) < 1
    assert table["predicted"].to_numpy() == pytest.approx(y.mean() + table["score"].to_numpy())
    cv = height_model.summary["cv"]
    assert cv["r2_low"] < measures["r2"] < cv["r2_high"]
    assert cv["r2"] == pytest.approx(
        stats.pearsonr(height_model.validation.predictions["predicted"], y)[0] ** 2
    )
    assert len(gb.plot.calibration_curves(risk).axes[0].lines[0].get_xdata()) == 10


def test_r2_has_the_interval_of_scipy():
    scores, noise = np.random.default_rng(0).normal(size=(2, 200))
    expected, actual = stats.pearsonr(scores, scores + noise), measure_correlation(scores, scores + noise)
    assert [actual["r2"], actual["r2_low"], actual["r2_high"]] == pytest.approx(
        np.square([expected.statistic, *expected.confidence_interval()])
    )
    assert measure_correlation(scores, noise)["r2_low"] == 0


def test_a_correlated_second_trait_raises_r2(training, new, height_model):
    model = gb.train(training, ["height", "weight"], cv=0, **OPTIONS)
    alone, both = (gb.evaluate(gb.predict(each, new), "height")["r2"] for each in (height_model, model))
    assert both > 1.05 * alone
    with pytest.raises(gb.InputError, match="cannot use `given`"):
        gb.predict(model, new, given="weight")


def test_recessive_effects_beat_the_nearest_additive_score(training, new, tmp_path):
    model = gb.train(training, "r", cv=0, **OPTIONS)
    model.save(tmp_path / "model")
    (path,) = gb.export(tmp_path / "model", tmp_path / "score.txt", format="pgs-catalog", additive=True)
    own, additive = (gb.evaluate(gb.predict(each, new), "r")["r2"] for each in (tmp_path / "model", path))
    assert own > 0.45 and 0.3 < additive < own - 0.05  # the heritability is 0.5


def test_polygenic_risks_are_calibrated_with_and_without_the_second_trait(new, risk_model, tmp_path):
    assert risk_model.summary["fitted_jointly"] and risk_model.tables.sum(axis=2) == pytest.approx(1)
    risk_model.save(tmp_path)
    for given in (None, "Db"):
        risk = gb.predict(tmp_path, new, given=given)
        measures, table = gb.evaluate(risk, "Da"), gb.predictions(risk)
        assert measures["auc"] > 0.7 and 0.85 < measures["calibration_slope"] < 1.15
        for group in (0, 1) if given else ():
            rows = new["sample_Db"].values == group
            assert table["probability"][rows].mean() == pytest.approx(
                new["sample_Da"].values[rows].mean(), abs=0.04
            )


def test_missing_calls_do_not_shift_the_mean_risk(new, risk_model):
    dosages = get_dosages(new)
    complete = expit(predict_log_odds(risk_model, new)).mean()
    for rate in (0.3, 1):
        thinned = np.where(np.random.default_rng(0).random(dosages.shape) < rate, -1, dosages)
        risks = expit(predict_log_odds(risk_model, replace_genotypes(new, thinned)))
        assert risks.mean() == pytest.approx(complete, abs=0.012)
    assert risks == pytest.approx(risk_model.case_proportion)


def test_without_signal_the_risks_are_near_the_prevalence(training, new):
    shuffled = np.random.default_rng(0).permutation(training["sample_Da"].values)
    model = gb.train(training.assign(sample_Da=("samples", shuffled)), "Da", **OPTIONS)
    assert model.summary["fitted_jointly"] and model.summary["cv"]["auc_low"] < 0.5
    risks = expit(predict_log_odds(model, new))
    assert model.rules["marginal"].slope < 0.6
    assert np.mean(np.square(risks - shuffled.mean())) < 0.002 * shuffled.var()  # the loss in Brier score


def test_a_held_out_value_does_not_affect_its_own_prediction(training, height_model):
    table, y = height_model.validation.predictions, training["sample_height"].values
    # Values are permuted within a fold and a side of the median, so that the folds stay the same.
    rows = np.flatnonzero((table["fold"] == 1) & (y > np.median(y)))
    changed = y.copy()
    changed[rows] = y[rows[::-1]]
    other = gb.train(training.assign(sample_height=("samples", changed)), "height", **OPTIONS).validation
    assert other.predictions["fold"].equals(table["fold"])
    shifts = (other.predictions["raw_score"] - table["raw_score"])[rows]
    assert abs(np.polyfit(changed[rows] - y[rows], shifts, 1)[0]) < 0.02  # in-sample, the slope is over 0.15


def test_the_fit_is_the_same_out_of_core_and_in_any_sample_order(training, new, height_model, monkeypatch):
    monkeypatch.setattr(panel, "_MAX_CACHED_BYTES", 100 * TRAINING_COUNT)  # the first of four parts
    monkeypatch.setattr(panel_matrix, "_MIN_PART_CALLS", 300 * TRAINING_COUNT)
    shuffled = training.isel(samples=np.random.default_rng(0).permutation(TRAINING_COUNT))
    assert predict_scores(gb.train(shuffled, "height", **OPTIONS), new) == pytest.approx(
        predict_scores(height_model, new), abs=0.02
    )


def test_thinning_retains_the_significant_variants(training, monkeypatch):
    monkeypatch.setattr(selection, "MAX_VARIANTS", 64)
    dosages = get_dosages(training)
    causal = np.flatnonzero(abs(dosages.mean(axis=1) - 1) < 0.4)[[3, 100]]
    y = np.random.default_rng(0).normal(0.5 * dosages[causal[0]] + (dosages[causal[1]] == 2))
    variants = gb.train(training.assign(sample_y=("samples", y)), "y", cv=0, **OPTIONS).variants
    assert len(variants) <= 64 and set(variants["id"][:2]) == set(training["variant_id"].values[causal])


def impute_genotypes(ds, certainty):
    """Return `ds` with the posterior probabilities of a call that is right with probability `certainty`."""
    dosages, rng = get_dosages(ds), np.random.default_rng(1)
    frequencies = (dosages[..., None] == np.arange(3)).mean(axis=1, keepdims=True)
    observed = np.where(rng.random(dosages.shape) < certainty, dosages, rng.permuted(dosages, axis=1))
    probabilities = certainty * np.eye(3)[observed] + (1 - certainty) * frequencies
    dimensions = "variants", "samples", "genotypes"
    return ds.assign(call_genotype_probability=(dimensions, probabilities.astype(np.float32)))


def test_dosages_train_and_take_the_expected_weight(training, new, height_model):
    imputed = impute_genotypes(training, 0.85).drop_vars("call_genotype")
    model = gb.train(imputed, "height", **OPTIONS)
    assert model.summary["passing"] == height_model.summary["passing"]
    measures = gb.evaluate(gb.predict(model, new), "height")
    assert measures["r2"] > 0.8 * gb.evaluate(gb.predict(height_model, new), "height")["r2"]
    assert 0.85 < measures["calibration_slope"] < 1.15

    scored = impute_genotypes(new.isel(samples=slice(50)), 0.85)
    rows = pd.Index(scored["variant_id"].values).get_indexer(model.variants["id"])
    probabilities = scored["call_genotype_probability"].values[rows]
    expected = np.einsum("vsg,vg->s", probabilities, model.compute_dosage_weights())
    assert predict_scores(model, scored) == pytest.approx(expected, abs=1e-4)
    assert predict_scores(model, scored.isel(samples=[7]))[0] == predict_scores(model, scored)[7]
