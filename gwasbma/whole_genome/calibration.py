"""From in-sample residuals to offsets and score statistics that have their nominal distribution."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.scores import U_DOMINANT, V_BETWEEN, V_DOMINANT, V_RECESSIVE
from gwasbma.stats.null_model import NullModel, compute_risk
from gwasbma.stats.regression import Regression, get_additive_scores, limit_concurrency
from gwasbma.stats.strata import Strata
from gwasbma.whole_genome.diagnosis import NULL_MEDIAN
from gwasbma.whole_genome.families import MIN_EXCESS_Z
from gwasbma.whole_genome.loco import LocoFit, TraitFit
from gwasbma.whole_genome.variational import Design

_MAX_WEAK_CHI_SQUARED = 12
_RESPONSE_ERROR = 0.015  # the relative error of `TraitFit.response_ratio` squared
_MISFIT_PROPORTION = 0.1  # of the relatives' effect on the variance, that the tuned prior typically misses
_MAX_DOMINANCE_CHI_SQUARED = 25
_DOMINANCE_PRIOR_VARIANTS = 2000
_MIN_DOMINANCE_INFORMATION = 5  # in samples of mean weight
_MAX_LOG_ODDS = 10
_MIN_SLOPE, _SLOPE_PRECISION, _SLOPE_STEPS = 1.5, 50, 5


class Calibration(NamedTuple):
    """How relatives change a score U with the nominal variance V. Without relatives, each factor is 1."""

    additive: float  # Var(U) / V
    dominance: float  # the same, for the part of a coding that is not additive
    effect: float  # E(U) / (V beta)

    def scale_variances(self, factor: float) -> Calibration:
        return Calibration(factor * self.additive, factor * self.dominance, self.effect)

    def correct_scores(self, scores: np.ndarray, genotypes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Rescale `scores` so that U has variance V, and U / V is unbiased."""
        scale, variance = self.effect / self.additive, get_additive_scores(scores)[1]
        roots = np.sqrt(np.where(variance > 0, variance, np.inf))
        dominant = (scores[:, V_DOMINANT] + scores[:, V_BETWEEN]) / roots
        recessive = (scores[:, V_RECESSIVE] + scores[:, V_BETWEEN]) / roots
        corrected = scores * scale
        for column, part in (
            (V_DOMINANT, dominant**2),
            (V_RECESSIVE, recessive**2),
            (V_BETWEEN, dominant * recessive),
        ):
            corrected[:, column] = scale**2 * (
                self.additive * part + self.dominance * (scores[:, column] - part)
            )
        return corrected


def compute_offsets(null: NullModel, design: Design, fit: LocoFit, samples: np.ndarray) -> np.ndarray:
    """Return each sample's genetic value predicted from the others, for `fit_null`: (groups, samples).

    A fitted value includes the sample's own residual times its posterior variance, which is removed here.
    """
    weights = design.weights.astype(float)
    posterior_variance = 0.0
    for _ in range(50):  # Newton's method on the mean sensitivity
        sensitivities = 1 / (1 + posterior_variance * weights)
        excess = weights @ sensitivities - fit.noise_sensitivity * weights.sum()
        posterior_variance += excess / np.square(weights * sensitivities).sum()
    fitted = (design.response - fit.residuals) / np.where(weights > 0, weights, np.inf).astype(np.float32)
    predicted = fitted - np.float32(posterior_variance) * fit.residuals
    scale = float(np.sqrt(null.weights.sum() / len(weights)))
    if null.trait.kind == "binary":
        status, log_odds = null.trait.values[samples], null.log_odds[samples]
        slopes = [[_fit_slope(status, log_odds, row / scale)] for row in predicted]
        return (predicted * np.array(slopes, np.float32) / scale).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return predicted * (scale * null.unit)


def _fit_slope(status: np.ndarray, log_odds: np.ndarray, offsets: np.ndarray) -> float:
    """Return the logistic slope of `status` on `offsets` if they are far too weak, and otherwise 1.

    The working linear model understates the log odds of a locus that nearly determines the trait.
    """
    columns, coefficients = np.array([np.ones(len(offsets)), offsets]), np.array([0.0, 1.0])
    for _ in range(_SLOPE_STEPS):
        risks = compute_risk(log_odds + coefficients @ columns)
        information = (columns * risks * (1 - risks)) @ columns.T + np.diag([1e-6, _SLOPE_PRECISION])
        score = columns @ (status - risks) - [0, _SLOPE_PRECISION * (coefficients[1] - 1)]
        coefficients += np.linalg.solve(information, score)
    return float(coefficients[1]) if coefficients[1] > _MIN_SLOPE else 1.0


class Comparison(NamedTuple):
    """One group's chi-squared values under the tuned and the ridge prior."""

    tuned_mean: float  # of the variants that are weak under the tuned prior
    ridge_mean: float  # of the same variants
    weak_count: int
    dominance: np.ndarray  # of the part of the dominant coding that is not additive
    residuals: np.ndarray  # (2, samples): under the tuned and the ridge prior


def compare_scores(
    calls: Calls, null: NullModel, offsets: np.ndarray, ridge_residuals: np.ndarray
) -> Comparison:
    """Score a group's `calls` with its `offsets`, and with its residuals under the ridge prior."""
    tuned = null.refit_with_offsets(offsets)
    scale = np.linalg.norm(null.residuals) / np.linalg.norm(ridge_residuals)
    ridge = replace(null, residuals=scale * ridge_residuals.astype(float))
    no_strata, no_groups = Strata.create_empty(len(offsets)), np.full(len(offsets), -1)
    with limit_concurrency([null]):
        (_, scores, z, *_), (_, _, ridge_z, *_) = (
            Regression([replace(each, strata=no_strata)], no_groups, 1).score_variants(calls, refit=False)
            for each in (tuned, ridge)
        )
    dispersion, scores = measure_dispersion(tuned, null), scores[:, 0]
    chi_squares = np.column_stack([z[:, 0, 0] ** 2 / dispersion, ridge_z[:, 0, 0] ** 2])
    chi_squares = chi_squares[~np.isnan(chi_squares).any(axis=1)]
    inflation = np.median(np.append(chi_squares[:, 0], NULL_MEDIAN)) / NULL_MEDIAN
    weak = chi_squares[chi_squares[:, 0] < _MAX_WEAK_CHI_SQUARED * max(1, inflation)]
    score, variance = get_additive_scores(scores)
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = (scores[:, V_DOMINANT] + scores[:, V_BETWEEN]) / variance
        information = scores[:, V_DOMINANT] - slope**2 * variance
        dominance = (scores[:, U_DOMINANT] - slope * score) ** 2 / information
    is_informative = information > _MIN_DOMINANCE_INFORMATION * tuned.weights[null.basis.samples].mean()
    tuned_mean, ridge_mean = weak.sum(axis=0) / max(1, len(weak))
    residuals = np.array([tuned.residuals, ridge.residuals], np.float32)
    return Comparison(tuned_mean, ridge_mean, len(weak), dominance[is_informative] / dispersion, residuals)


def measure_dispersion(null: NullModel, plain: NullModel) -> float:
    """Return how the offsets of `null` change the residuals' sum of squares, relative to its nominal value.

    It is 1 unless the trait is binary and the offsets are too weak or too strong.
    """
    with_offsets, without = (each.residuals @ each.residuals / each.weights.sum() for each in (null, plain))
    return float(with_offsets / without)


def estimate_calibration(
    comparisons: Sequence[Comparison], fit: TraitFit, family_excesses: np.ndarray
) -> Calibration:
    """Combine two estimates of the additive factor by their precisions, and estimate the others.

    The tuned prior's own sensitivities are precise, but assume that it fits all that relatives share. REML
    makes the ridge prior's do so (GRAMMAR-gamma), and once both statistics respond alike to a true effect,
    they differ only by their null variances. That comparison is noisy where signals are strong.
    Each prior's factor is first raised by its entry in `family_excesses`.
    """
    tuned, ridge, counts, dominance, _ = zip(*comparisons, strict=True)
    expected, ridge_factor = np.add(
        family_excesses, [fit.tuned.sensitivity_ratio, fit.ridge.sensitivity_ratio]
    )
    ratio, weights = fit.response_ratio**2, np.array(counts) / max(1, sum(counts))
    differences = np.array(tuned) - ratio * (np.array(ridge) - ridge_factor) - expected
    difference = weights @ differences
    error_variance = weights @ (differences - difference) ** 2 / max(1, len(weights) - 1)
    error_variance += (_RESPONSE_ERROR * ratio * max(1, weights @ ridge)) ** 2
    # The prior has heavy tails, as the offsets of a nearly Mendelian binary trait can be far from linear.
    prior_variance = max(
        (_MISFIT_PROPORTION * (1 - fit.ridge.sensitivity_ratio)) ** 2,
        difference**2 - MIN_EXCESS_Z**2 * error_variance,
    )
    estimate = expected + difference * prior_variance / (prior_variance + error_variance)
    additive = float(max(estimate, expected if family_excesses[0] else expected / 2))
    # Dominance has almost no true signal, so its mean is used directly. Sibs share half as much of it.
    values = np.concatenate(dominance).clip(max=_MAX_DOMINANCE_CHI_SQUARED)
    total = values.sum() + _DOMINANCE_PRIOR_VARIANTS * (1 + additive) / 2
    return Calibration(
        additive, float(total / (len(values) + _DOMINANCE_PRIOR_VARIANTS)), fit.tuned.sensitivity_ratio
    )
