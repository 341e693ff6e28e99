"""The mixed model's parts against their literal versions."""

import numpy as np
import pytest

import gwasbma as gb
from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.io.covariates import Covariates
from gwasbma.io.traits import Trait
from gwasbma.kernels.packed import pack_dosages
from gwasbma.stats.null_model import fit_null
from gwasbma.stats.panel_matrix import PanelMatrix, PanelPart
from gwasbma.stats.regression import Regression
from gwasbma.whole_genome import variational
from gwasbma.whole_genome.calibration import Calibration, Comparison, compute_offsets, estimate_calibration
from gwasbma.whole_genome.exact import ExactCorrection, compute_kinships, unpack_kinship
from gwasbma.whole_genome.families import estimate_family_excess
from gwasbma.whole_genome.groups import Groups
from gwasbma.whole_genome.loco import LocoFit, TraitFit, fit_trait
from gwasbma.whole_genome.reml import estimate_heritability
from gwasbma.whole_genome.variational import Design, Lanes, Prior, compute_products, iter_sweeps
from tests.studies import build_dataset, write_bed
from tests.whole_genome import literal

SAMPLE_COUNT, VARIANT_COUNT = 600, 500


@pytest.fixture(scope="module")
def dosages():
    """Families of four that share half of their calls, 2% of which are missing."""
    rng = np.random.default_rng(0)
    own = rng.binomial(2, rng.uniform(0.1, 0.9, (VARIANT_COUNT, 1)), (VARIANT_COUNT, SAMPLE_COUNT))
    dosages = np.where(rng.random(own.shape) < 0.7, own[:, np.arange(SAMPLE_COUNT) // 4 * 4], own)
    return np.where(rng.random(own.shape) < 0.02, -1, dosages)


@pytest.fixture(scope="module")
def genotypes(dosages):
    return literal.standardise_dosages(dosages)


def draw_null(genotypes, kind="quantitative", h2=0.5):
    """Return a polygenic trait's null model, and its design matrix."""
    rng = np.random.default_rng(1)
    covariates = rng.normal(size=(SAMPLE_COUNT, 2))
    y = rng.normal(0, np.sqrt(h2 / VARIANT_COUNT), VARIANT_COUNT) @ genotypes + covariates[:, 0] / 2
    y += rng.normal(0, np.sqrt(1 - h2), SAMPLE_COUNT)
    trait = Trait("y", kind, 1.0 * (y > 0.5) if kind == "binary" else y, "")
    null = fit_null(trait, Covariates(["a", "b"], covariates), np.ones(SAMPLE_COUNT, bool))
    return null, np.column_stack([np.ones(SAMPLE_COUNT), covariates])


def build_calls(dosages):
    return Calls.from_source(InMemory(pack_dosages(dosages), SAMPLE_COUNT), len(dosages))


@pytest.mark.parametrize("h2", [0, 0.5, 0.9])
def test_heritability_maximises_the_restricted_likelihood(genotypes, h2):
    null, design = draw_null(genotypes, h2=h2)
    basis = np.linalg.qr(design)[0]
    projected = genotypes - genotypes @ basis @ basis.T
    kinship = projected.T @ projected * (SAMPLE_COUNT - 3) / np.square(projected).sum()
    expected, compute_loglik = literal.fit_reml(kinship, design, null.trait.values)
    fit = estimate_heritability(kinship.__matmul__, null.trait.values, basis, 300)
    assert fit.estimate == pytest.approx(expected, abs=0.01)
    assert compute_loglik(expected) - compute_loglik(fit.high) == pytest.approx(1.92, abs=0.4)
    assert fit.low <= h2 <= fit.high


@pytest.mark.parametrize("kind", ["quantitative", "binary"])
@pytest.mark.parametrize("training_count", [500, SAMPLE_COUNT])
def test_sweeps_reach_the_effects_of_plain_coordinate_ascent(dosages, genotypes, kind, training_count):
    null, covariates = draw_null(genotypes, kind)
    samples = np.arange(SAMPLE_COUNT)
    design = Design.from_null(null, samples, 500)
    parts = [
        PanelPart.from_calls(build_calls(rows), samples, cache=False) for rows in np.split(dosages, [192])
    ]
    products = [compute_products(part, design)[training_count == SAMPLE_COUNT] for part in parts]
    priors = [Prior(0.5, 0.5), Prior(0.05, 0.3)] * 8
    variances = np.zeros((512, 16))
    variances[50:VARIANT_COUNT] = 0.4 / VARIANT_COUNT
    lanes = Lanes(priors, 0.4, variances, np.zeros_like(variances), np.tile(design.response[:, None], 16))
    sweeps = iter_sweeps(parts, products, design, lanes, training_count)
    effects, residuals, _ = next(sweep for sweep in sweeps if sweep[2] < 1e-10)
    roots = np.sqrt(design.weights[:training_count].astype(float))
    basis = np.linalg.qr(covariates[:training_count] * roots[:, None])[0]
    weighted = np.vstack([genotypes[:, :training_count] * roots, design.response[:training_count] / roots])
    weighted -= weighted @ basis @ basis.T
    for lane in (0, 1):
        expected = literal.fit_variational(
            weighted[:-1], weighted[-1], variances[:, lane], priors[lane][:2], 0.6, 80
        )
        np.testing.assert_allclose(effects[:VARIANT_COUNT, lane], expected, atol=2e-4)
        expected_residuals = roots * (weighted[-1] - expected @ weighted[:-1])
        np.testing.assert_allclose(residuals[:training_count, lane], expected_residuals, atol=2e-3)


def test_ridge_fits_equal_the_linear_mixed_model(dosages, genotypes):
    null, covariates = draw_null(genotypes)
    samples, variants = np.arange(SAMPLE_COUNT), np.arange(VARIANT_COUNT)
    excluded = variants // 20 == np.arange(26)[:, None]
    design = Design.from_null(null, samples, 540)
    fit = fit_trait(PanelMatrix.from_dataset(build_dataset(dosages), variants, samples), design, excluded)
    h2, sensitivities, expected = fit.heritability.estimate, [], []
    for mask, other_mask in zip(excluded[:8], np.roll(excluded[:8], 1, axis=0), strict=True):
        included, left_out, other = genotypes[~mask], genotypes[mask], genotypes[other_mask]
        kinship = included.T @ included / np.square(included).mean(axis=1).sum()
        covariance = h2 * kinship + (1 - h2) * np.eye(SAMPLE_COUNT)
        sensitivities.append((1 - h2) * literal.compute_projection(covariance, covariates))
        shared = left_out.T @ left_out
        expected.append(
            [np.vdot(sensitivities[-1], k) / k.trace() for k in (shared, shared * (other.T @ other))]
        )
    sensitivity = sensitivities[3]
    np.testing.assert_allclose(fit.ridge.residuals[3], sensitivity @ null.residuals, atol=0.03)
    assert fit.ridge.noise_sensitivity == pytest.approx(sensitivity.trace() / (SAMPLE_COUNT - 3), rel=0.03)
    actual = fit.ridge.genotype_sensitivity, fit.ridge.product_sensitivity
    assert actual == pytest.approx(np.mean(expected, axis=0), rel=0.05)
    assert fit.ridge.sensitivity_ratio < 0.9
    # Each offset is the prediction from the other samples.
    predicted = null.residuals - sensitivity @ null.residuals / sensitivity.diagonal()
    offsets = compute_offsets(null, design, fit.ridge, samples)[3] / null.unit
    assert np.corrcoef(offsets, predicted)[0, 1] > 0.98
    assert offsets.std() == pytest.approx(predicted.std(), rel=0.05)


def test_a_fit_that_does_not_converge_is_an_error(dosages, genotypes, monkeypatch):
    monkeypatch.setattr(variational, "_MAX_SWEEPS", 1)
    samples, variants = np.arange(SAMPLE_COUNT), np.arange(VARIANT_COUNT)
    panel, design = (
        PanelMatrix.from_dataset(build_dataset(dosages), variants, samples),
        Design.from_null(draw_null(genotypes)[0], samples, 540),
    )
    with pytest.raises(gb.InputError, match="model of y did not converge"):
        fit_trait(panel, design, variants // 250 == np.arange(3)[:, None])


def test_kinships_leave_out_each_group(dosages, genotypes):
    samples, variants = np.arange(SAMPLE_COUNT), np.arange(VARIANT_COUNT)
    excluded = variants // 250 == np.arange(3)[:, None]
    triangles = compute_kinships(
        PanelMatrix.from_dataset(build_dataset(dosages), variants, samples), excluded
    )
    for triangle, mask in zip(triangles, excluded, strict=True):
        expected = genotypes[~mask].T @ genotypes[~mask]
        expected /= expected.diagonal().mean()
        np.testing.assert_allclose(unpack_kinship(triangle, samples[::-2]), expected[::-2, ::-2], atol=1e-3)


@pytest.mark.parametrize("kind", ["quantitative", "binary"])
def test_exact_scores_equal_generalised_least_squares(dosages, genotypes, kind):
    null, covariates = draw_null(genotypes, kind)
    roots = np.sqrt(null.weights)
    basis = np.linalg.qr(covariates * roots[:, None])[0]
    kinship = genotypes[20:].T @ genotypes[20:]
    correction = ExactCorrection.from_null(null, kinship.astype(np.float32))
    scores = (
        Regression([null], np.zeros(SAMPLE_COUNT, int), 1, [correction])
        .score_variants(build_calls(dosages[:20]))
        .scores
    )
    h2 = correction.heritability.estimate
    kinship *= (SAMPLE_COUNT - 3) / (kinship.trace() - (basis.T @ kinship @ basis).trace())
    projection = literal.compute_projection(h2 * kinship + (1 - h2) * np.eye(SAMPLE_COUNT), basis)
    response = null.residuals / roots
    projection *= response @ response / (response @ projection @ response)
    assert h2 > 0.1
    for dosage, row in zip(dosages[:20], scores[:, 0], strict=True):
        codings = np.array([dosage >= 1, dosage == 2], float)
        codings = roots * np.where(dosage < 0, codings[:, dosage >= 0].mean(axis=1, keepdims=True), codings)
        variances = codings @ projection @ codings.T
        expected = [*codings @ projection @ response, *variances.diagonal(), variances[0, 1]]
        np.testing.assert_allclose(row, expected, rtol=1e-3, atol=1e-3)


def test_calibration_scales_the_additive_and_dominance_parts_apart():
    variances, additive = np.array([[30.0, 6.0], [6.0, 10.0]]), np.ones(2)
    dominance = np.array([16.0, -36.0])  # uncorrelated with the additive coding
    scores = np.array([[3.0, -2.0, 30.0, 10.0, 6.0]])
    corrected = Calibration(0.8, 0.9, 0.7).correct_scores(scores, None, None)[0]
    corrected_variances = corrected[[[2, 4], [4, 3]]]
    for coding, factor in ((additive, 0.8), (dominance, 0.9)):
        chi_squared = (coding @ corrected[:2]) ** 2 / (coding @ corrected_variances @ coding)
        assert chi_squared == pytest.approx(
            (coding @ scores[0, :2]) ** 2 / (coding @ variances @ coding) / factor
        )
    assert corrected[:2].sum() / corrected_variances.sum() == pytest.approx(1 / variances.sum() / 0.7)


def open_map(directory, contigs, positions):
    return gb.open_genotypes(
        write_bed(directory / "map", np.ones((len(contigs), 4)), contigs=contigs, positions=positions)
    )


def test_groups_are_contigs_under_any_spelling(tmp_path):
    groups = Groups.from_panel(open_map(tmp_path, ["1", "1", "2", "2", "3"], [5, 6, 7, 8, 9]), np.arange(5))
    other = open_map(tmp_path, ["chr2", "chr1", "chrX", "chr9"], [1, 1, 1, 1])
    assert groups.assign_variants(other, slice(None)).tolist() == [1, 0, 3, 3]


def test_many_contigs_are_merged(tmp_path):
    ds = open_map(tmp_path, [f"scaffold{index // 2}" for index in range(880)], np.arange(880) + 1)
    excluded = Groups.from_panel(ds, np.arange(880)).mask_excluded(ds, np.arange(880))
    assert excluded.sum(axis=1).tolist() == [40] * 22 + [0]


def test_one_chromosome_is_left_out_in_segments_with_flanks(tmp_path):
    ds, variants = open_map(tmp_path, ["7"] * 110, 10**6 * (np.arange(110) + 1)), np.arange(110)
    groups = Groups.from_panel(ds, variants)
    assert groups.assign_variants(ds, variants).tolist() == (variants // 10).tolist()
    assert np.flatnonzero(groups.mask_excluded(ds, variants)[3]).tolist() == list(range(28, 42))


def test_linked_variants_give_unrelated_samples_no_family_excess():
    rng, samples = np.random.default_rng(0), np.arange(SAMPLE_COUNT)
    calls = build_calls(np.repeat(rng.binomial(2, 0.3, (64, SAMPLE_COUNT)), 16, axis=0))
    traits = [Trait("y", "quantitative", y, "") for y in rng.normal(size=(10, SAMPLE_COUNT))]
    excesses = []
    for null in (fit_null(y, None, samples >= 0) for y in traits):
        unrelated = LocoFit(null.residuals[None], 1, 1, 1)
        fit = TraitFit(None, variational.RIDGE, unrelated, unrelated, samples[:1])
        excesses.append(
            estimate_family_excess(calls, null, samples, [np.tile(null.residuals, (2, 1))], fit).max()
        )
    assert np.count_nonzero(excesses) <= 1


@pytest.mark.parametrize(("tuned_mean", "expected"), [(3.0, 3.0), (0.82, 0.8)])
def test_only_a_clear_difference_from_the_ridge_overrides_the_nominal_factor(tuned_mean, expected):
    loco = LocoFit(np.ones((1, 4)), 0.8, 0.9, 1)
    fit = TraitFit(None, variational.RIDGE, loco, loco, np.zeros(1, int))
    comparisons = [Comparison(tuned_mean + noise, 0.8, 100, np.ones(1), None) for noise in [-0.2, 0.2] * 4]
    assert estimate_calibration(comparisons, fit, np.zeros(2)).additive == pytest.approx(expected, abs=0.005)
