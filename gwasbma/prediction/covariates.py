"""The covariates' part of a model: fitted beside the genetic prediction, and applied to another cohort."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.io.column import Column, Missing, find_lone_missing_code
from gwasbma.io.dates import parse_dates
from gwasbma.io.people import get_sample_column
from gwasbma.io.tables import format_names
from gwasbma.prediction.measures import fit_regression
from gwasbma.stats.null_model import MIN_DISCLOSED_SAMPLES
from gwasbma.stats.study import Study

log = logging.getLogger(__name__)

# The prior precision of a standardised covariate's or a level's effect. It keeps finite the effect of a level
# that has one class only.
_PRECISION = 0.1


@dataclass(frozen=True)
class CovariateRule:
    """The full prediction: `intercept`, plus `slope` times the genetic one, plus the covariates' effects."""

    intercept: float
    slope: float
    effects: dict[str, float | dict[str, float]]  # by covariate: per unit, or by level
    components: list[float]  # the effects of the model's principal components
    rare_levels: dict[str, list[str]]  # these have no effect, and a shareable model does not name them

    def remove_rare_levels(self) -> CovariateRule:
        return replace(self, rare_levels={})

    def sum_effects(self, ds: xr.Dataset, missing: Missing) -> np.ndarray:
        """Return the intercept plus the covariates' effects, with NaN for a sample that lacks one."""
        total = np.full(ds.sizes["samples"], self.intercept)
        for name, effect in self.effects.items():
            column = get_sample_column(ds, name)
            if isinstance(effect, dict):
                levels = effect | dict.fromkeys(self.rare_levels.get(name, ()), 0.0)
                total += _look_up_levels(column, levels, effect, missing)
            else:
                total += effect * _read_numbers(column, missing)
        return total


class CovariateDesign(NamedTuple):
    """The used samples' covariates, with standardised numbers and an indicator for every common level."""

    matrix: np.ndarray
    terms: list[tuple[str, str | None]]  # each column's covariate and any level; the components follow
    centres: np.ndarray
    scales: np.ndarray
    rare_levels: dict[str, list[str]]

    @classmethod
    def from_study(cls, study: Study) -> CovariateDesign | None:
        """Return None unless the study has covariates other than principal components."""
        if (covariates := study.covariates) is None:
            return None
        components = study.components.projection[study.used].T if study.components else []
        variables = {name: labels[study.used] for name, labels in covariates.levels.items()}
        own_names = covariates.names[: len(covariates.names) - len(components)]
        for name, (source, level) in zip(own_names, covariates.terms or (), strict=False):
            if level is None:
                variables[name] = _label_binary_codes(covariates.values[study.used, source])
        if not variables:
            return None
        columns: dict[tuple[str, str | None], np.ndarray] = {}
        rare_levels = {}
        for name, values in variables.items():
            indices, labels = pd.factorize(values, sort=True)
            counts = np.bincount(indices)
            if values.dtype != object:
                columns[name, None] = values * (len(values) - counts.max() >= MIN_DISCLOSED_SAMPLES)
                continue
            rare_levels[name] = labels[counts < MIN_DISCLOSED_SAMPLES].tolist()
            columns |= {
                (name, labels[row]): indices == row for row in np.flatnonzero(counts >= MIN_DISCLOSED_SAMPLES)
            }
        matrix = np.array([*columns.values(), *components], float).reshape(-1, study.used.sum()).T
        is_numeric = np.array([level is None for _, level in columns] + [True] * len(components), bool)
        centres, deviations = matrix.mean(axis=0), matrix.std(axis=0)
        scales = np.where(is_numeric & (deviations > 0), deviations, 1)
        return cls((matrix - centres) / scales, list(columns), centres, scales, rare_levels)

    def fit_coefficients(
        self, genetic: np.ndarray, outcome: np.ndarray, rows: np.ndarray | slice, is_linear: bool
    ) -> np.ndarray:
        """Return the intercept, the slope of the calibrated `genetic` prediction, and the effects.

        The slope's prior is centred on 1, where it stays if the genetic prediction hardly varies.
        """
        design = np.column_stack([np.ones(len(genetic)), genetic - genetic.mean(), self.matrix])[rows]
        centre, precision = np.zeros(design.shape[1]), np.full(design.shape[1], _PRECISION)
        centre[1], precision[:2] = 1, (1e-8, 16 * (outcome.var() if is_linear else 1))
        coefficients = fit_regression(design, outcome[rows], is_linear, centre=centre, precision=precision)
        coefficients[0] -= coefficients[1] * genetic.mean()
        return coefficients

    def predict_out_of_fold(
        self, genetic: np.ndarray, outcome: np.ndarray, groups: np.ndarray, is_linear: bool
    ) -> np.ndarray:
        """Return each group's full prediction, by coefficients that are fitted to the other groups."""
        predictions = np.empty(len(groups))
        for rows in (groups == group for group in np.unique(groups)):
            intercept, slope, *effects = self.fit_coefficients(genetic, outcome, ~rows, is_linear)
            predictions[rows] = intercept + slope * genetic[rows] + self.matrix[rows] @ effects
        return predictions

    def build_rule(self, coefficients: np.ndarray) -> CovariateRule:
        raw = coefficients[2:] / self.scales
        effects: dict[str, float | dict[str, float]] = {name: {} for name in self.rare_levels}
        for (name, level), effect in zip(self.terms, raw.tolist(), strict=False):
            if isinstance(by_level := effects.get(name), dict):
                by_level[str(level)] = effect
            else:
                effects[name] = effect
        return CovariateRule(
            float(coefficients[0] - raw @ self.centres),
            float(coefficients[1]),
            effects,
            raw[len(self.terms) :].tolist(),
            {name: labels for name, labels in self.rare_levels.items() if labels},
        )


def validate_covariate_names(required: Collection[str], names: Sequence[str]) -> None:
    """Raise InputError unless `names` has all of a model's `required` covariates."""
    if not required:
        raise InputError(
            "The model has no effects of covariates. Omit `covariates`, or train it with `covariates`."
        )
    if absent := [name for name in required if name not in names]:
        raise InputError(
            f"The model has the covariates {format_names(required)}, but `covariates` lacks "
            f"{format_names(absent)}. Give them all, or none for the prediction from genotypes alone."
        )
    if unused := [name for name in names if name not in required]:
        log.info(f"The model does not use the covariates {format_names(unused)}.")


def _label_binary_codes(values: np.ndarray) -> np.ndarray:
    """Return two codes such as 1 and 2 as levels, so that a cohort with 0 and 1 is an error."""
    if np.isin(values, (0, 1, 2)).all() and len(np.unique(values)) == 2:
        return values.astype(int).astype(str).astype(object)
    return values


def _read_numbers(column: Column, missing: Missing) -> np.ndarray:
    numbers, non_numeric = column.parse_values(missing)
    if non_numeric.any():
        if (days := parse_dates(column, missing)) is None:
            raise column.make_number_error(int(non_numeric.argmax()))
        return days
    if code := find_lone_missing_code(numbers):
        raise InputError(
            f"{column.location}: {code} stands apart from all other values, and may be a code for missing. "
            f"Add `missing='{code}'`."
        )
    return numbers


def _look_up_levels(
    column: Column, effects: dict[str, float], named: Collection[str], missing: Missing
) -> np.ndarray:
    """Return each sample's effect, or NaN if it has no level. An error lists only the `named` levels."""
    indices, labels = column.factorize_text(missing)
    by_key = {"": np.nan, "-9": np.nan} | {_normalise_level(label): value for label, value in effects.items()}
    values = [effects.get(label, by_key.get(_normalise_level(label))) for label in labels]
    if unseen := [label for label, value in zip(labels, values, strict=True) if value is None]:
        raise InputError(
            f"{column.location} has levels that the model was not trained on: {format_names(unseen)}. Its "
            f"levels of at least {MIN_DISCLOSED_SAMPLES} samples are {format_names(named)}. "
            "Recode the column, name a code with `missing`, or omit `covariates` for the prediction from "
            "genotypes alone."
        )
    return np.array(values, float)[indices]


def _normalise_level(label: str) -> str:
    """Return a key that is equal for 1 and 1.0, and for spellings that differ in letter case or spacing."""
    try:
        return f"{float(label):.15g}"
    except ValueError:
        return " ".join(label.split()).removesuffix(".").casefold()
