"""Measures of discrimination and calibration.

`outcome` is 1 for a case and 0 for a control. A class probability counts as that fraction of a case.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gwasbma.stats.null_model import compute_risk

_Z_95 = 1.959963984540054
_CALIBRATION_BINS = 10


class Roc(NamedTuple):
    """A ROC curve by ascending threshold. Thresholds are the midpoints between distinct scores."""

    thresholds: np.ndarray
    sensitivity: np.ndarray
    specificity: np.ndarray


def logit(probability: Any) -> Any:
    return np.log(probability) - np.log1p(-probability)


def compute_roc(scores: np.ndarray, outcome: np.ndarray) -> Roc:
    return _compute_roc_levels(scores, outcome)[0]


def compute_auc(scores: np.ndarray, outcome: np.ndarray) -> float:
    return compute_delong_auc(scores, outcome)[0]


def compute_delong_auc(scores: np.ndarray, outcome: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the AUC, and each sample's influence on it, whose squares sum to DeLong's variance."""
    curve, level = _compute_roc_levels(scores, outcome)
    as_case = (curve.specificity[level] + curve.specificity[level + 1]) / 2
    as_control = (curve.sensitivity[level] + curve.sensitivity[level + 1]) / 2
    cases, controls = outcome.sum(), (1 - outcome).sum()
    area = float(outcome @ as_case / cases)
    scale_case, scale_control = (1 / math.sqrt(n * (n - 1)) if n > 1 else math.nan for n in (cases, controls))
    return area, outcome * (as_case - area) * scale_case + (1 - outcome) * (as_control - area) * scale_control


def compare_aucs(
    first: np.ndarray, second: np.ndarray, outcome: np.ndarray, error_scale: float = 1
) -> dict[str, float]:
    """Run DeLong's paired test of AUC(`first`) - AUC(`second`), scaling its error by `error_scale`."""
    (area, influence), (other, other_influence) = (
        compute_delong_auc(first, outcome),
        compute_delong_auc(second, outcome),
    )
    difference, error = area - other, error_scale * float(np.linalg.norm(influence - other_influence))
    z = difference / error if error else 0.0 if difference == 0 else math.nan
    return {
        "auc_difference": difference,
        "low": difference - _Z_95 * error,
        "high": difference + _Z_95 * error,
        "z": z,
        "p": math.erfc(abs(z) / math.sqrt(2)),
    }


def find_youden_threshold(scores: np.ndarray, outcome: np.ndarray) -> float:
    """Return the threshold with the largest sum of sensitivity and specificity."""
    curve = compute_roc(scores, outcome)
    if len(curve.thresholds) == 2:
        return float(scores[0])
    return float(curve.thresholds[1 + np.argmax((curve.sensitivity + curve.specificity)[1:-1])])


def fit_logistic(
    design: np.ndarray, outcome: np.ndarray, *, offset: np.ndarray | float = 0.0,
    centre: np.ndarray | float = 0.0, precision: np.ndarray | float = 1e-8,
) -> np.ndarray:  # fmt: skip
    """Return the coefficients of `design` (samples, columns) under normal priors, by default nearly flat."""
    effects = np.zeros(design.shape[1])
    precision = precision + effects

    def compute_loss(effects: np.ndarray) -> float:
        log_odds = offset + design @ effects
        return (np.logaddexp(0, log_odds) - outcome * log_odds).sum() + precision @ (
            effects - centre
        ) ** 2 / 2

    current = compute_loss(effects)
    for _ in range(100):
        risk = compute_risk(offset + design @ effects)
        gradient = design.T @ (outcome - risk) - precision * (effects - centre)
        step = np.linalg.solve(design.T * (risk * (1 - risk)) @ design + np.diag(precision), gradient)
        if gradient @ step < 1e-9:
            return effects + step
        while (new_loss := compute_loss(effects + step)) > current + 1e-9:
            step /= 2
        effects, current = effects + step, new_loss
    return effects


def fit_regression(
    design: np.ndarray, outcome: np.ndarray, is_linear: bool, *, centre: np.ndarray | float = 0.0,
    precision: np.ndarray | float = 1e-8,
) -> np.ndarray:  # fmt: skip
    """Call `fit_logistic`, or fit a linear model, for which `precision` is relative to the errors'."""
    if not is_linear:
        return fit_logistic(design, outcome, centre=centre, precision=precision)
    precisions = precision + np.zeros(design.shape[1])
    return np.linalg.solve(design.T @ design + np.diag(precisions), design.T @ outcome + precisions * centre)


def assign_deciles(scores: np.ndarray) -> np.ndarray:
    """Return each sample's bin, numbered from 0 without a gap. Ties stay in one bin."""
    edges = np.quantile(scores, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS)
    return np.unique(np.searchsorted(edges, scores), return_inverse=True)[1]


def compute_calibration_curve(log_odds: np.ndarray, outcome: np.ndarray) -> pd.DataFrame:
    """Return the sample count, mean risk and case proportion by decile of risk."""
    risk, bins = compute_risk(log_odds), assign_deciles(log_odds)
    sample_counts = np.bincount(bins)
    predicted, observed = np.bincount(bins, risk) / sample_counts, np.bincount(bins, outcome) / sample_counts
    return pd.DataFrame({"samples": sample_counts, "predicted": predicted, "observed": observed})


def compute_measures(
    log_odds: np.ndarray, outcome: np.ndarray, predicted: np.ndarray, error_scale: float = 1
) -> dict[str, Any]:
    """Return all measures. `predicted` is the mask of the samples classified as cases.

    The AUC's interval is DeLong's, with its width multiplied by `error_scale`.
    """
    varies, ones, risk = np.ptp(log_odds) > 0, np.ones((len(outcome), 1)), compute_risk(log_odds)
    slope = fit_logistic(np.column_stack([ones, log_odds - log_odds.mean()]), outcome)[1]
    return {
        **measure_discrimination(log_odds, outcome, error_scale),
        **_measure_classification(predicted, outcome),
        "at_even_odds": _measure_classification(log_odds > 0, outcome),
        "brier": float(np.mean(outcome * (1 - risk) ** 2 + (1 - outcome) * risk**2)),
        "calibration_slope": float(slope) if varies else math.nan,
        "calibration_intercept": float(fit_logistic(ones, outcome, offset=log_odds)[0]),
        **_compute_hosmer_lemeshow(compute_calibration_curve(log_odds, outcome)),
    }


def measure_discrimination(scores: np.ndarray, outcome: np.ndarray, error_scale: float = 1) -> dict[str, Any]:
    area, influence = compute_delong_auc(scores, outcome)
    error = float(np.linalg.norm(influence))
    return {
        "people": len(outcome),
        "cases": round(float(outcome.sum())),
        "auc": area,
        "auc_se": error,
        "auc_low": float(np.maximum(0, area - _Z_95 * error_scale * error)),
        "auc_high": float(np.minimum(1, area + _Z_95 * error_scale * error)),
    }


def measure_correlation(scores: np.ndarray, outcome: np.ndarray, error_scale: float = 1) -> dict[str, Any]:
    """Return R2, the squared correlation, with Fisher's interval, its width multiplied by `error_scale`."""
    correlation = float(np.corrcoef(scores, outcome)[0, 1]) if np.ptp(scores) > 0 else 0.0
    z = math.atanh(correlation * (1 - 1e-15))
    half_width = _Z_95 * error_scale / math.sqrt(max(len(outcome) - 3, 1e-12))
    return {
        "people": len(outcome),
        "correlation": correlation,
        "r2": correlation**2,
        "r2_low": math.tanh(max(0, abs(z) - half_width)) ** 2,
        "r2_high": math.tanh(abs(z) + half_width) ** 2,
    }


def compute_quantitative_measures(
    predicted: np.ndarray, outcome: np.ndarray, error_scale: float = 1
) -> dict[str, Any]:
    """Return the measures of `predicted` values of a quantitative trait."""
    (variance, covariance), _ = np.cov(predicted, outcome)
    return measure_correlation(predicted, outcome, error_scale) | {
        "rmse": math.sqrt(np.mean(np.square(outcome - predicted))),
        "calibration_slope": float(covariance / variance) if np.ptp(predicted) > 0 else math.nan,
        "calibration_intercept": float(np.mean(outcome - predicted)),
    }


def _compute_roc_levels(scores: np.ndarray, outcome: np.ndarray) -> tuple[Roc, np.ndarray]:
    """Return the curve, and each sample's index among the distinct scores."""
    values, level = np.unique(scores, return_inverse=True)
    cases, controls = (
        np.append(0, np.bincount(level, weights).cumsum()) for weights in (outcome, 1 - outcome)
    )
    thresholds = np.concatenate([[-np.inf], (values[:-1] + values[1:]) / 2, [np.inf]])
    return Roc(thresholds, 1 - cases / cases[-1], controls / controls[-1]), level


def _measure_classification(predicted: np.ndarray, outcome: np.ndarray) -> dict[str, float]:
    true_positives, true_negatives = outcome[predicted].sum(), (1 - outcome)[~predicted].sum()
    sensitivity = float(true_positives / outcome.sum())
    specificity = float(true_negatives / (1 - outcome).sum())
    return {
        "accuracy": float(true_positives + true_negatives) / len(outcome),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "sensitivity": sensitivity,
        "specificity": specificity,
    }


def _compute_hosmer_lemeshow(curve: pd.DataFrame) -> dict[str, float]:
    """Test with a degree of freedom per bin, because the predictions were not fitted to these samples."""
    sample_counts, predicted, observed = curve.to_numpy().T
    statistic = float(
        (sample_counts * (observed - predicted) ** 2 / (predicted * (1 - predicted)).clip(1e-12)).sum()
    )
    # The chi-square tail by its recurrence, which avoids importing SciPy.
    half, odd = statistic / 2, len(curve) % 2
    p = math.erfc(math.sqrt(half)) if odd else 0.0
    p += sum(half**k * math.exp(-half) / math.gamma(k + 1) for k in np.arange(odd / 2, len(curve) / 2))
    return {"hosmer_lemeshow": statistic, "hosmer_lemeshow_p": float(p)}
