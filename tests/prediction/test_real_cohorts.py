"""Ancestry, covariates, linkage and uncertain phenotypes."""

import numpy as np
import pytest
from scipy.special import expit

import gwasbma as gb
from gwasbma.association.inflation import compute_inflation
from gwasbma.prediction.measures import compare_aucs, compute_auc
from tests.prediction.cohorts import (
    get_dosages,
    get_sites,
    predict_log_odds,
    replace_genotypes,
    simulate_cohorts,
)


@pytest.mark.parametrize("method", ["averaged", "manb", "nested", "fsnb"])
def test_copying_a_causal_variant_changes_nothing_beyond_noise(method):
    ds, new, _ = simulate_cohorts(800, 1000, (6, 0, 0))
    model = gb.train(ds, "Da", method=method, cv=3)
    best = list(ds["variant_id"].values).index(gb.train(ds, "Da", cv=0).variants["id"][0])
    rows = np.sort(np.append(np.arange(1000), [best] * 20))
    sites = get_sites(ds).iloc[rows].assign(id=[f"v{row}" for row in range(1020)])
    sites["position"] += sites.groupby(["contig", "position"]).cumcount().astype(np.int32)
    copied, new_copied = (replace_genotypes(each, get_dosages(each)[rows], sites) for each in (ds, new))
    before = predict_log_odds(model, new)
    after = predict_log_odds(gb.train(copied, "Da", method=method, cv=3), new_copied)
    assert np.abs(after - before).max() < 0.1 * before.std()


def test_averaged_allows_for_copies_on_other_chromosomes():
    ds, new, _ = simulate_cohorts(800, 1000, (6, 0, 0))
    model = gb.train(ds, "Da", cv=0)
    rows = np.arange(1000)
    rows[7::50] = list(ds["variant_id"].values).index(model.variants["id"][0])
    copied, new_copied = (replace_genotypes(each, get_dosages(each)[rows]) for each in (ds, new))
    before, after = predict_log_odds(model, new), predict_log_odds(gb.train(copied, "Da", cv=0), new_copied)
    assert np.corrcoef(before, after)[0, 1] > 0.95 and after.std() == pytest.approx(before.std(), rel=0.2)


def test_the_joint_fit_separates_causal_effects_from_ancestry():
    """Ancestry repeats one weak signal at every variant. A sum of separate effects is all ancestry."""
    ds, new, _ = simulate_cohorts(1500, 2000, (12, 0, 0), 4000, fst=0.2)
    model = gb.train(ds, "Da")
    measures = gb.evaluate(gb.predict(model, new), "Da")
    separate = gb.train(ds, "Da", cv=0, as_published=True)
    assert model.summary["fitted_jointly"] and 0.85 < measures["calibration_slope"] < 1.15
    assert (
        compare_aucs(
            predict_log_odds(model, new), predict_log_odds(separate, new), new["sample_Da"].values * 1.0
        )["z"]
        > 4
    )


@pytest.mark.parametrize("options", [{}, {"covariates": "population"}, {"pcs": 1}])
def test_ancestry_is_neither_learned_nor_counted_as_success(options, caplog):
    ds, new, _ = simulate_cohorts(1000, 1500, (0, 0, 0), fst=0.2)
    second = (new["sample_population"].values == "second") * 1.0
    unadjusted = predict_log_odds(gb.train(ds, "Da", cv=0, as_published=True), new)
    assert compute_auc(unadjusted, second) > 0.95 and "Inflation is high for Da" in caplog.text
    caplog.clear()
    model = gb.train(ds, "Da", **options)
    assert abs(np.cov(predict_log_odds(model, new), second)[0, 1]) < 0.01 * np.cov(unadjusted, second)[0, 1]
    assert abs(compute_auc(predict_log_odds(model, new), second) - 0.5) < 0.1
    assert model.summary["cv"]["auc_low"] < 0.5 and "Inflation" not in caplog.text
    assert model.summary["lambda_gc"] == pytest.approx(
        compute_inflation(gb.scan(ds, "Da", mixed_model="off", pcs=1))["Da"], rel=0.05
    )


def test_the_fit_converges_in_families_of_two_ancestries():
    """Whole families make the lanes' proportions of each ancestry differ from their sizes."""
    ds = gb.simulate_cohort(samples=2100, variants=4000, causal=300, odd_chromosomes=True).dataset
    with np.errstate(over="raise"):
        model = gb.train(ds, "y1", find_relatives=False, sample_qc=False)
    assert model.summary["whole_genome"]["components"] == 1
    assert model.summary["cv"]["r2"] > 0.15 and 0.85 < model.rules["marginal"].slope < 1.3


@pytest.mark.parametrize("method", ["nested", "manb", "fsnb", "nb"])
def test_the_counting_methods_warn_of_ancestry_too(caplog, method):
    for fst, inflated in ((0.0, False), (0.2, True)):
        ds, _, _ = simulate_cohorts(1000, 1500, (0, 0, 0), fst=fst)
        summary = gb.train(ds, ["Da", "Db"], method=method, cv=0).summary
        assert summary["inflated"] == ("Inflation is high for Da" in caplog.text) == inflated
        assert summary["lambda_gc"] == pytest.approx(
            compute_inflation(gb.scan(ds, ["Da", "Db"], mixed_model="off"))["Da"], rel=0.03
        )


def test_the_gain_over_covariates_is_reported():
    ds, new, _ = simulate_cohorts(1000, 300, (12, 0, 0), 1000)
    age = np.random.default_rng(0).normal(0.5 * new["sample_Da"].values)
    risk = gb.predict(gb.train(ds, "Da", cv=0), new.assign(sample_age=("samples", age)))
    gain = gb.evaluate(risk, "Da", covariates="age")["gain"]
    assert gain["auc_covariates"] == pytest.approx(compute_auc(age, new["sample_Da"].values * 1.0), abs=0.01)
    assert gain["auc_with_score"] > gain["auc_covariates"] + 0.05 and gain["p"] < 1e-4


def test_a_probability_of_zero_or_one_gives_the_binary_answer():
    ds, new, _ = simulate_cohorts(600, 300, correlation=0.3)
    kinds = {"Da": "probability", "Db": "probability"}
    soft, hard = (gb.train(ds, ["Da", "Db"], cv=0, trait_types=each) for each in (kinds, {}))
    assert predict_log_odds(soft, new, given="Db") == pytest.approx(
        predict_log_odds(hard, new, given="Db"), abs=0.1
    )


def test_only_averaged_takes_class_probabilities():
    ds, new, _ = simulate_cohorts(1500, 300, (12, 0, 0), 2000)
    evidence = np.random.default_rng(0).normal(2 * ds["sample_Da"].values - 1, 1)
    ds = ds.assign(sample_affected=("samples", expit(2 * evidence)), sample_height=("samples", evidence))
    model = gb.train(ds, "affected", cv=3)
    assert model.summary["traits"]["affected"]["kind"] == "probability"
    assert gb.evaluate(gb.predict(model, new), "Da")["auc"] > 0.65
    with pytest.raises(gb.InputError, match=r"`split={'affected': 0\.5}`"):
        gb.train(ds, "affected", method="nested")
    assert gb.train(ds, "affected", method="nested", cv=0, split={"affected": 0.5}).rules["marginal"].size > 1
    with pytest.raises(gb.InputError, match="quantitative"):
        gb.train(ds, "height", method="nested")
