"""Groups of samples whose null residuals are distributed alike, which the tails of a score depend on."""

from typing import NamedTuple

import numpy as np

from gwasbma.stats.basis import Basis

_RISK_WIDTH, _MAX_RISK_STRATA = 0.5, 16  # in log odds
_MAX_VARIANCE_STRATA, _MIN_SAMPLES = 8, 30
_EQUAL_WIDTHS, _EQUAL_COUNTS = 16, 8  # the former keep outliers apart, and the latter resolve the bulk
_SIGNIFICANT_Z = 3.1  # standard deviations; one in a thousand
_JARQUE_BERA = 13.8  # the same


class Strata(NamedTuple):
    """With no strata, the normal distribution serves."""

    members: np.ndarray  # each sample's stratum, or -1
    values: np.ndarray  # (strata, outcomes): the residuals that a member can have, with mean 0
    probabilities: np.ndarray  # (strata, outcomes)
    pooled: bool = False  # whether the model gives all strata one variance, though they differ

    @classmethod
    def create_empty(cls, n_samples: int) -> Strata:
        return cls(np.full(n_samples, -1), np.empty((0, 2)), np.empty((0, 2)))


def build_risk_strata(log_odds: np.ndarray, risk: np.ndarray, informative: np.ndarray) -> Strata:
    """Group the samples of a binary trait by fitted risk."""
    members, width = (
        np.full(len(risk), -1),
        max(_RISK_WIDTH, np.ptp(log_odds[informative]) / (_MAX_RISK_STRATA - 1)),
    )
    _, members[informative] = np.unique(np.rint(log_odds[informative] / width), return_inverse=True)
    mean = np.bincount(members[informative], risk[informative]) / np.bincount(members[informative])
    return Strata(members, np.column_stack([-mean, 1 - mean]), np.column_stack([1 - mean, mean]))


def build_residual_strata(residuals: np.ndarray, basis: Basis) -> Strata:
    """Tabulate the residuals' empirical distribution, by the variance that the covariates predict."""
    members = _stratify_by_variance(residuals, basis)
    standard = residuals / residuals.std()
    squares = standard**2  # higher powers call the slow `pow`
    departure = len(residuals) * (np.mean(squares * standard) ** 2 / 6 + (np.mean(squares**2) - 3) ** 2 / 24)
    if not members.any() and departure < _JARQUE_BERA:
        return Strata.create_empty(len(residuals))
    values, probabilities = np.zeros((2, members.max() + 1, _EQUAL_WIDTHS + _EQUAL_COUNTS))
    for stratum in range(len(values)):
        stratum_values = standard[members == stratum]
        widths = np.linspace(stratum_values.min(), stratum_values.max(), _EQUAL_WIDTHS, endpoint=False)
        edges = np.union1d(widths, np.quantile(stratum_values, np.arange(_EQUAL_COUNTS) / _EQUAL_COUNTS))
        _, outcome, counts = np.unique(
            np.searchsorted(edges, stratum_values, "right"), return_inverse=True, return_counts=True
        )
        values[stratum, : len(counts)] = np.bincount(outcome, stratum_values - stratum_values.mean()) / counts
        probabilities[stratum, : len(counts)] = counts / len(stratum_values)
    return Strata(members, values, probabilities, pooled=len(values) > 1)


def _stratify_by_variance(residuals: np.ndarray, basis: Basis) -> np.ndarray:
    """Return one stratum, unless the orthonormal `basis` predicts the residuals' size (Glejser's test)."""
    size, n, p = np.abs(residuals) - np.abs(residuals).mean(), len(residuals), basis.rank
    slopes = basis.compute_products(size)
    # Wilson and Hilferty's approximation to the chi-square quantile
    if (
        not p
        or slopes @ slopes <= size.var() * p * (1 - 2 / (9 * p) + _SIGNIFICANT_Z * np.sqrt(2 / (9 * p))) ** 3
    ):
        return np.zeros(n, int)
    predicted, cuts, below = basis.combine_columns(slopes), [], 0
    for cut in np.linspace(predicted.min(), predicted.max(), _MAX_VARIANCE_STRATA + 1)[1:-1]:
        count = int((predicted < cut).sum())
        if min(count - below, n - count) >= _MIN_SAMPLES:
            cuts.append(cut)
            below = count
    return np.searchsorted(cuts, predicted, "right")
