"""A trait's model without any variant, which is fitted once and serves all the score tests."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gwasbma.errors import TraitError
from gwasbma.io.covariates import Covariates
from gwasbma.io.traits import Trait
from gwasbma.stats.basis import Basis
from gwasbma.stats.strata import Strata, build_residual_strata, build_risk_strata

log = logging.getLogger(__name__)

_MIN_WEIGHT = 1e-8  # a sample with a smaller weight is explained by the covariates alone
_MAX_ITERATIONS = 60
_OVERFITTING_PARAMETERS_PER_SAMPLE = 0.03
_OUTLIER_Z = 10
#: A statistic of fewer samples reveals their values, so no shareable output has one.
MIN_DISCLOSED_SAMPLES = 5


@dataclass(frozen=True, eq=False)
class NullModel:
    """Arrays have a row per sample of the Dataset, and are zero for uninformative samples."""

    trait: Trait
    weights: np.ndarray  # the null variance of each residual
    residuals: np.ndarray
    basis: Basis  # the centred covariates, orthonormal under the weights
    log_odds: np.ndarray  # of a binary trait, for refitting
    strata: Strata
    unit: float = 1.0  # a quantitative trait's residual standard deviation

    @property
    def prior_scale(self) -> float:
        """Priors on a quantitative trait's effects, in standard deviations, are half those on log odds."""
        return 0.5 if self.trait.kind == "quantitative" else 1.0

    @property
    def degrees_of_freedom(self) -> int:
        return int(np.count_nonzero(self.weights)) - self.basis.rank - 1

    def refit_with_offsets(self, offsets: np.ndarray) -> NullModel:
        used = np.bincount(self.basis.samples, minlength=len(offsets)) > 0
        basis = self.basis if self.trait.kind == "quantitative" else None
        return fit_null(self.trait, self.basis.covariates, used, offsets, basis)


def fit_null(
    trait: Trait, covariates: Covariates | None, used: np.ndarray, offsets: np.ndarray | None = None,
    basis: Basis | None = None,
) -> NullModel:  # fmt: skip
    """Fit `trait` among the `used` samples: logistic if it is binary, and linear otherwise.

    `offsets` has a row per sample, in log odds for a binary trait and in the trait's units otherwise.
    `basis` is the covariates' unweighted basis in those samples, if it is known.
    """
    y = trait.values[used]
    offsets = np.zeros(len(y)) if offsets is None else offsets[used].astype(float)
    names = covariates.names if covariates else []
    if len(y) < len(names) + 3:
        raise TraitError(
            f"The model of {trait.name} cannot be fitted: {len(y):,} samples are too few for {len(names)} "
            "covariates. Use fewer."
        )
    basis = basis or Basis.from_covariates(covariates, np.flatnonzero(used))
    weights, log_odds, unit = np.ones(len(y)), np.zeros(len(y)), 1.0
    if trait.kind == "binary":
        log_odds = _fit_logistic(y, basis, offsets)
        risk = compute_risk(log_odds)
        weights = np.where(risk * (1 - risk) > _MIN_WEIGHT, risk * (1 - risk), 0)
        residuals = np.where(weights > 0, y - risk, 0)
        is_explained = np.count_nonzero(weights) < basis.rank + 3 or np.ptp(y[weights > 0]) == 0
    else:
        residuals = y - offsets - (y - offsets).mean()
        residuals -= basis.combine_columns(basis.compute_products(residuals))
        is_explained = residuals.var() < 1e-10 * y.var()
    if is_explained:
        deviations = np.linalg.norm(np.linalg.pinv(basis.transform), axis=0)  # of the covariates
        coefficients = basis.transform @ basis.compute_products(y - y.mean()) * deviations
        raise TraitError(
            f"The model of {trait.name} cannot be fitted: the covariates, above all "
            f"'{names[np.abs(coefficients).argmax()]}', predict it perfectly. Leave that one out."
        )
    strata = (
        build_risk_strata(log_odds, risk, weights > 0)
        if trait.kind == "binary"
        else build_residual_strata(residuals, basis)
    )
    parameters_per_sample = (basis.rank + 1) / np.count_nonzero(weights)
    if trait.kind == "quantitative":
        unit = residuals.std() / np.sqrt(1 - parameters_per_sample)
    elif trait.kind == "probability":
        weights *= residuals.var()
    if trait.kind != "quantitative" and parameters_per_sample > _OVERFITTING_PARAMETERS_PER_SAMPLE:
        residuals *= np.sqrt(1 - parameters_per_sample)  # overfitted weights understate the variance
    basis = basis if trait.kind == "quantitative" else basis.orthonormalise_columns(weights)
    weights, residuals, log_odds = (_scatter_values(v, used) for v in (weights, residuals / unit, log_odds))
    strata = strata._replace(members=_scatter_values(strata.members + 1, used).astype(int) - 1)
    return NullModel(trait, weights, residuals, basis, log_odds, strata, float(unit))


def warn_of_outliers(null: NullModel) -> None:
    """Warn if a quantitative trait has an extreme residual."""
    if null.trait.kind == "quantitative" and (max_z := np.abs(null.residuals).max()) > _OUTLIER_Z:
        log.warning(
            f"{null.trait.name} has a value {max_z:.0f} standard deviations from its fitted mean. The "
            "tests allow for that, but lose power: correct it if it is a mistake, or take logs or ranks."
        )


def warn_of_pure_levels(trait: Trait, covariates: Covariates, used: np.ndarray) -> None:
    """Warn once for each covariate that has levels in which all samples are cases, or all are controls.

    A level of fewer than five samples is only counted, as its name would disclose their status.
    """
    columns = {name: values[used] for name, values in covariates.levels.items()}
    for index, name in enumerate(covariates.names):
        if name.partition("=")[0] not in columns:
            column = covariates.matrix[used, index]
            if np.isin(column, (column.min(), column.max())).all():
                columns[name] = np.where(column == column.min(), f"{column.min():g}", f"{column.max():g}")
    for name, column in columns.items():
        level_indices, levels = pd.factorize(column, sort=True)
        sizes, cases = np.bincount(level_indices), np.bincount(level_indices, trait.values[used])
        pure = np.flatnonzero((cases == 0) | (cases == sizes))
        disclosed = [
            f"{name} = {levels[index]} has only {'cases' if cases[index] else 'controls'}"
            for index in pure
            if sizes[index] >= MIN_DISCLOSED_SAMPLES
        ][:3]
        if undisclosed := len(pure) - len(disclosed):
            further = " further" if disclosed else ""
            disclosed.append(f"{name} has {undisclosed:,}{further} level(s) with only one class")
        if disclosed:
            log.warning(
                f"{'; '.join(disclosed)} for {trait.name}, so {sizes[pure].sum():,} samples carry no "
                "information on that trait."
            )


def _fit_logistic(y: np.ndarray, basis: Basis, offsets: np.ndarray) -> np.ndarray:
    """Return the fitted log odds. Those of samples that the covariates separate diverge to large values."""

    def compute_deviance(log_odds: np.ndarray) -> float:
        return np.logaddexp(0, (1 - 2 * y) * log_odds).sum()

    log_odds, intercept = offsets + np.log(y.mean() / (1 - y.mean())), len(y) ** -0.5
    deviance = compute_deviance(log_odds)
    for _ in range(_MAX_ITERATIONS):
        risk = compute_risk(log_odds)
        terms = np.column_stack([y - risk, intercept * risk * (1 - risk)])
        gradient, border = np.vstack([intercept * terms.sum(axis=0), basis.compute_products(terms)]).T
        hessian = np.empty((len(border), len(border)))
        hessian[0], hessian[:, 0], hessian[1:, 1:] = border, border, basis.compute_gram(risk * (1 - risk))
        step = np.linalg.lstsq(hessian, gradient)[0]
        change = intercept * step[0] + basis.combine_columns(step[1:])
        while (new_deviance := compute_deviance(log_odds + change)) > deviance + 1e-7:
            change /= 2
        log_odds, deviance = log_odds + change, new_deviance
        if gradient @ step < _MIN_WEIGHT / 10:
            break
    return log_odds


def compute_risk(log_odds: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # the risk is then 0
        return 1 / (1 + np.exp(-log_odds))


def _scatter_values(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    scattered = np.zeros(len(used))
    scattered[used] = values
    return scattered
