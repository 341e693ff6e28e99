"""Scans of dosages against literal versions, and against the scan of the same hard calls."""

import numpy as np
import pytest
from scipy import linalg
from scipy.special import expit

import gwasbma as gb
from gwasbma.genotypes.calls import Calls, InMemory, InMemoryDosages, expand_calls
from gwasbma.io.traits import Trait
from gwasbma.kernels.packed import pack_dosages
from gwasbma.stats import null_model
from gwasbma.stats.clump import clump_calls
from gwasbma.stats.regression import Regression
from gwasbma.stats.strata import Strata
from gwasbma.stats.thresholds import Clumping
from gwasbma.whole_genome.exact import ExactCorrection
from tests.association import literal
from tests.imputation import impute_calls
from tests.studies import build_dataset, draw_dosages

SAMPLE_COUNT = 1203
DIMS = ("variants", "samples", "genotypes")
MODE_CODINGS = ([[0, 1, 1], [0, 0, 1]], [[0, 1, 2]], [[0, 1, 1]], [[0, 0, 1]])


def build_imputed_dataset(probabilities, **columns):
    ds = build_dataset(np.nan_to_num(probabilities).argmax(axis=2), **columns)
    return ds.assign(call_genotype_probability=(DIMS, probabilities))


def compute_literal_scores(probabilities, codings, design, residuals, weights):
    x, is_called, root = probabilities @ np.transpose(codings), ~np.isnan(probabilities[:, 0]), weights**0.5
    fit = np.linalg.lstsq((design * root[:, None])[is_called], (x * root[:, None])[is_called])[0]
    adjusted = np.where(is_called[:, None], x - design @ fit, 0)
    return adjusted.T @ residuals, adjusted.T * weights @ adjusted


@pytest.fixture(scope="module")
def cohort():
    """Probabilities of 14 variants, from rare ALT to rare REF alleles, with covariates and two traits."""
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(SAMPLE_COUNT, 7))
    calls = rng.binomial(2, expit(np.linspace(-4, 4, 14)[:, None] + covariates[:, 0] / 2))
    probabilities = impute_calls(calls, rng.uniform(0.5, 0.95, 14), seed=1)
    probabilities[::3][rng.random((5, SAMPLE_COUNT)) < 0.03] = np.nan
    liability = covariates[:, 0] / 2 + calls[7] - 1 + rng.normal(size=SAMPLE_COUNT)
    traits = {"binary": (liability > 0) * 1.0, "quantitative": liability + rng.normal(size=SAMPLE_COUNT)}
    return probabilities, covariates, traits


def test_all_modes_of_two_traits_equal_the_literal_version(cohort, monkeypatch):
    for name in ("build_risk_strata", "build_residual_strata"):  # no corrections of the tails
        monkeypatch.setattr(null_model, name, lambda *_: Strata.create_empty(SAMPLE_COUNT))
    probabilities, covariates, traits = cohort
    names, design = [f"c{index}" for index in range(7)], np.column_stack([np.ones(SAMPLE_COUNT), covariates])
    ds = build_imputed_dataset(probabilities, **traits, **dict(zip(names, covariates.T, strict=True)))
    scanned = gb.scan(ds, list(traits), covariates=names)
    table, nulls = (
        gb.results(scanned),
        [literal.fit_null_model(y, design, kind) for kind, y in traits.items()],
    )
    correlation = np.corrcoef(nulls[0][0], nulls[1][0])[0, 1]
    for variant, row in enumerate(probabilities.astype(float)):
        for mode, codings in enumerate(MODE_CODINGS):
            (u_a, v_a), (u_b, v_b) = (compute_literal_scores(row, codings, design, *null) for null in nulls)
            between, ones = correlation * linalg.sqrtm(v_a) @ linalg.sqrtm(v_b), np.ones(len(u_a))
            joint = np.r_[u_a, u_b], np.block([[v_a, between], [between.T, v_b]]), np.r_[ones, ones / 2]
            expected = [
                literal.normal_factor(*each) for each in ((u_a, v_a, ones), (u_b, v_b, ones / 2), joint)
            ]
            np.testing.assert_allclose(scanned["variant_lnbf"][variant, :, mode], expected, atol=1e-3)
    dosages = probabilities @ [0, 1, 2]
    frequency = np.nanmean(dosages, axis=1) / 2
    np.testing.assert_allclose(table["alt_freq"], frequency, rtol=1e-5)
    np.testing.assert_allclose(
        table["info"], np.nanvar(dosages, axis=1) / (2 * frequency * (1 - frequency)), 1e-4
    )
    assert table["n"].tolist() == np.isfinite(dosages).sum(axis=1).tolist()
    fit = literal.fit_logistic(np.column_stack([design, dosages[7]]), traits["binary"])
    assert table.loc[7, ["beta_a", "se_a"]].tolist() == pytest.approx([each[-1] for each in fit], rel=1e-3)
    assert scanned.attrs["scan"]["genotype_field"] == "call_genotype_probability"


def test_dosages_without_probabilities_have_only_the_additive_mode(cohort):
    probabilities, _, traits = cohort
    ds = build_imputed_dataset(probabilities, y=traits["binary"])
    additive_ds = ds.drop_vars("call_genotype_probability").assign(
        call_dosage=(DIMS[:2], probabilities @ [0, 1, 2])
    )
    scanned = gb.scan(additive_ds, "y")
    full, additive = gb.results(gb.scan(ds, "y")), gb.results(scanned)
    columns = ["lnbf_a_allelic", "beta_a", "se_a", "mlog10p_a", "info"]
    np.testing.assert_allclose(additive[columns], full[columns], rtol=1e-3, atol=1e-4)
    assert additive[["lnbf_a_genotypic", "lnbf_a_dominant", "lnbf_a_recessive"]].isna().all(axis=None)
    np.testing.assert_allclose(scanned["variant_lnbf_averaged"][:, 0], additive["lnbf_a_allelic"])
    assert gb.hits(scanned)[["position", "mode"]].iloc[0].tolist() == [additive.at[7, "position"], "allelic"]


def test_low_info_is_flagged_and_hard_calls_ignore_dosages(cohort):
    probabilities, _, traits = cohort
    ds = build_imputed_dataset(probabilities, y=traits["binary"])
    table = gb.results(gb.scan(ds, "y", min_info=0.75))
    assert table["qc"].str.contains("low_info").tolist() == (table["info"] < 0.75).tolist()
    assert 0 < (table["info"] < 0.75).sum() < len(table)
    expected = gb.results(gb.scan(ds.drop_vars("call_genotype_probability"), "y"))
    assert gb.results(gb.scan(ds, "y", hard_calls=True)).equals(expected)
    assert (expected["info"] == 1).all()


def test_qc_flags_dosages_as_a_scan_does_and_tests_only_certain_genotypes(cohort):
    probabilities, _, traits = cohort
    probabilities = probabilities[[0, 1, 2, 4, 5, 8, 10, 7, 11, 13, 13]]  # too few missing to fail a sample
    probabilities[7] = np.eye(3)[probabilities[7].argmax(axis=1)]
    ds = build_imputed_dataset(probabilities, y=traits["binary"]).drop_vars("call_genotype")
    thresholds, is_called = gb.Thresholds(info=0.7), ~np.isnan(probabilities[:, :, 0])
    result, scanned = (
        gb.qc(ds, "y", thresholds=thresholds),
        gb.results(gb.scan(ds, "y", thresholds=thresholds)),
    )
    assert result.variants["qc"].tolist() == scanned["qc"].tolist()
    assert result.summary["flags"]["low_info"] > 0
    np.testing.assert_allclose(
        result.variants[["alt_freq", "info"]], scanned[["alt_freq", "info"]], atol=1e-5
    )
    np.testing.assert_allclose(result.variants["call_rate"], is_called.mean(axis=1))
    np.testing.assert_allclose(result.samples["call_rate"], is_called.mean(axis=0))
    assert result.variants["hwe_p"].notna()[7] and result.variants["hwe_p"].isna().sum() > 7


@pytest.mark.parametrize("kind", ["binary", "quantitative"])
def test_certain_dosages_give_the_scores_and_tails_of_hard_calls(kind):
    rng, dosages = np.random.default_rng(2), draw_dosages(60, 400, low=0.005)
    y = rng.exponential(size=400) + 2 * (dosages[:5] > 0).all(axis=0) + (dosages[5] == 2)
    trait = Trait("y", kind, y if kind == "quantitative" else (y > 2.5) * 1.0, "")
    null, packed = null_model.fit_null(trait, None, np.ones(400, bool)), pack_dosages(dosages)
    source = InMemoryDosages(expand_calls(packed, 400), np.zeros(60, bool), "GP")
    calls = Calls.from_source(InMemory(packed, 400), 60, source)
    kinship = np.corrcoef(dosages.T).astype(np.float32)
    for corrections in ([], [ExactCorrection.from_null(null, kinship)]):
        regression = Regression([null], np.arange(400) % 2, 2, corrections)
        for actual, expected in zip(
            regression.score_variants(calls)[:4],
            regression.score_variants(calls.drop_dosages()),
            strict=False,
        ):
            np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-3)


def test_tails_of_rare_dosages_are_calibrated_for_an_unbalanced_trait():
    rng = np.random.default_rng(3)
    probabilities = impute_calls(rng.binomial(2, 0.006, (400, 2000)), np.full(400, 0.7), seed=4)
    codings = np.stack([1 - probabilities[..., 0], probabilities[..., 2]], axis=1)
    source = InMemoryDosages(codings, np.zeros(400, bool), "GP")
    calls = Calls.from_source(InMemory(np.empty((0, 0)), 2000), 400, source)
    traits = [Trait("y", "binary", (rng.permutation(2000) < 40) * 1.0, "") for _ in range(50)]
    nulls = [null_model.fit_null(each, None, np.ones(2000, bool)) for each in traits]
    z = Regression(nulls, np.zeros(2000, int), 1).score_variants(calls, refit=False).z
    # 20 of the 20,000 tests of each coding are expected beyond p = 0.001. The normal tail gives over 100.
    counts = (np.abs(z) > 3.29).sum(axis=(0, 1))
    assert counts.max() < 35
    assert counts[0] > 8


def test_clumps_follow_the_correlation_of_dosages():
    rng = np.random.default_rng(5)
    dosages = np.clip(1 + np.cumsum(rng.normal(0, 0.2, (30, 301)), axis=0) / 2, 0, 2).astype(np.float32)
    dosages[rng.random(dosages.shape) < 0.02] = np.nan
    source = InMemoryDosages(np.stack([dosages / 2] * 2, axis=1), np.ones(30, bool), "DS")
    calls, ranked = Calls.from_source(InMemory(np.empty((0, 0)), 301), 30, source), rng.permutation(30)
    mask, positions = np.arange(301) % 5 > 0, np.arange(30)
    (leads,) = clump_calls(calls, positions, [ranked], mask[None], Clumping(0.7))
    assert leads.tolist() == literal.find_leads(dosages[:, mask], positions, ranked, 0.7).tolist()
    assert 2 < len(set(leads)) < 20


@pytest.mark.parametrize("male_scale", [1, 2])
def test_males_are_haploid_on_x_whether_coded_to_1_or_to_2(male_scale):
    rng, is_male = np.random.default_rng(6), np.arange(800) < 400
    alleles = rng.random((40, 800, 2)) < 0.3
    haplotypes = np.abs(alleles - rng.beta(0.3, 6, alleles.shape))
    dosages = np.where(is_male, 2 * haplotypes[..., 0], haplotypes.sum(axis=2))
    y = dosages[0] / 2 + rng.normal(size=800)
    stored = dosages * np.where(is_male, male_scale / 2, 1)
    ds = build_dataset(stored.round().astype(int), contig="X", y=y, sex=np.where(is_male, 1, 2))
    table = gb.results(gb.scan(ds.assign(call_dosage=(DIMS[:2], stored)), "y"))
    frequency = (dosages / (1 + is_male)).sum(axis=1) / 1200
    np.testing.assert_allclose(table["alt_freq"], frequency, rtol=1e-5)
    np.testing.assert_allclose(table["info"], dosages.var(axis=1) / (3 * frequency * (1 - frequency)), 1e-4)
    expected = np.linalg.lstsq(np.column_stack([np.ones(800), is_male, dosages[0]]), y)[0][-1]
    assert table.at[0, "beta_a"] == pytest.approx(expected, rel=1e-4)
