"""From a sample table to the traits, groups and factor of a mixture analysis."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gwasbma.errors import InputError
from gwasbma.io.column import Missing
from gwasbma.io.covariates import code_covariate_columns, get_column_name
from gwasbma.io.names import expand_names
from gwasbma.io.tables import PeopleTable, format_names
from gwasbma.io.traits import code_column
from gwasbma.mixture.anova import Design
from gwasbma.mixture.models import Floats

log = logging.getLogger(__name__)

MIN_GROUP_SIZE = 5
# With fewer, the largest model's six means can equal the values, with infinite likelihood.
MIN_DISTINCT_VALUES = 8


@dataclass(frozen=True)
class TraitData:
    """One trait, for the samples that have values of it, the group and the factor."""

    name: str
    rows: NDArray[np.int64]  # in the table; controls first
    values: Floats
    design: Design
    factor_names: list[str]


def prepare_traits(
    table: PeopleTable, *, traits: Sequence[str] = (), group: str | None = None, adjust: str | None = None,
    split: Mapping[str, float] | None = None, trait_types: Mapping[str, str] | None = None,
    missing: Missing = (),
) -> list[TraitData]:  # fmt: skip
    """Code and validate the columns, and log their coding."""
    split, trait_types = split or {}, trait_types or {}
    traits = expand_names(traits, table.columns, exclude=[group or "", get_column_name(adjust or "")])
    named = [
        name
        for name in (*dict.fromkeys(traits), group, adjust and get_column_name(adjust))
        if name is not None
    ]
    for name in (*named, *split, *trait_types):
        table.get_column(name)
        if named.count(name) > 1:
            raise InputError(
                f"{name!r} is given twice. Use different columns for `traits`, `group` and `adjust`."
            )
    if unknown_names := set(split) - {group}:
        raise InputError(f"`split` names {min(unknown_names)!r}. Only `group` can be split.")
    status = np.zeros(len(table))
    if group is not None:
        coded = code_column(table, group, kind="binary", split=split.get(group), missing=missing)
        log.info(coded.coding)
        status = coded.values
    factor_names, factor = _code_factor(table, adjust, status, missing)
    prepared = []
    for name in dict.fromkeys(traits or _select_quantitative_columns(table, named, missing)):
        trait = code_column(table, name, kind=trait_types.get(name), missing=missing)
        log.info(trait.coding)
        rows = np.flatnonzero(~np.isnan(trait.values + status + factor.sum(axis=1)))
        rows = rows[np.argsort(status[rows], kind="stable")]
        design = Design(status[rows].astype(np.int64), factor[rows])
        prepared.append(TraitData(name, rows, trait.values[rows], design, factor_names))
        _check_trait(prepared[-1], table.get_column(name).location, group, adjust)
    return prepared


def _select_quantitative_columns(table: PeopleTable, excluded: Sequence[str], missing: Missing) -> list[str]:
    """Return the columns that are mostly numeric and have enough distinct values."""
    selected: list[str] = []
    skipped: list[str] = []
    for name in table.columns:
        if name not in excluded:
            column = table.get_column(name)
            numbers, words = column.parse_values(missing)
            numbers = numbers[~np.isnan(numbers)]
            is_quantitative = len(numbers) >= words.sum() and len(np.unique(numbers)) >= MIN_DISTINCT_VALUES
            # Numbers such as 1,234.5 get their own message, instead of being skipped as text.
            is_quantitative |= words.any() and column.has_ambiguous_separators(int(words.argmax()))
            (selected if is_quantitative else skipped).append(name)
    if not selected:
        raise InputError(
            f"{table.source} has no column of numbers with {MIN_DISTINCT_VALUES} or more different values, "
            f"among {format_names(table.columns)}. Mixtures need a quantitative trait: name one in `traits`."
        )
    if skipped:
        log.info(f"Not quantitative, so not analysed: {format_names(skipped)}.")
    return selected


def _code_factor(
    table: PeopleTable, name: str | None, status: Floats, missing: Missing
) -> tuple[list[str], Floats]:
    """Code the column to adjust for, as indicators against a reference level or as a centred number."""
    if name is None:
        return [], np.empty((len(table), 0))
    coded = code_covariate_columns(table.get_column, [name], used=~np.isnan(status), missing=missing)
    name, names, matrix = get_column_name(name), coded.names, coded.matrix
    present = ~np.isnan(matrix.sum(axis=1) + status)
    if name in coded.levels:
        levels = sorted(set(coded.levels[name][present]))
        # The paper shifts females to the male mean.
        if len(levels) == 2 and levels[1].lower() in ("m", "male"):
            names, matrix = [f"{name}={levels[0]}"], 1 - matrix
    elif names and len(codes := np.unique(matrix[present])) == 2:
        names, matrix = [f"{name}={codes[1]:g}"], (matrix - codes[0]) / (codes[1] - codes[0])
    elif names:
        matrix = matrix - matrix[present].mean()
    if names:
        log.info(
            f"Adjusting for {format_names(names)}; {np.isnan(matrix[:, 0]).sum():,} samples have no value."
        )
    return names, matrix


def _check_trait(trait: TraitData, location: str, group: str | None, adjust: str | None) -> None:
    design, distinct = trait.design, len(np.unique(trait.values))
    sizes = np.bincount(design.group, minlength=2)
    if group is not None and sizes.min() < MIN_GROUP_SIZE:
        raise InputError(
            f"{location} has values for {sizes[1]} cases and {sizes[0]} controls of {group!r}. "
            f"Mixtures need at least {MIN_GROUP_SIZE} of each: omit this trait, or `group`."
        )
    if distinct < MIN_DISTINCT_VALUES:
        raise InputError(
            f"{location} has only {distinct} different values, and mixtures need at least "
            f"{MIN_DISTINCT_VALUES}. Choose a quantitative trait."
        )
    predictors = np.hstack([design.base, design.factor])
    rank = np.linalg.matrix_rank(predictors)
    if group is not None and rank == np.linalg.matrix_rank(np.delete(predictors, 1, axis=1)):
        raise InputError(
            f"{location}: among the samples that have it, {adjust!r} determines {group!r}, so their effects "
            "are confounded. Omit `adjust`."
        )
    centred = trait.values - trait.values.mean()
    residuals = centred - predictors @ np.linalg.lstsq(predictors, centred)[0]
    if residuals.std() < 1e-9 * centred.std() or len(centred) <= 2 * rank:
        raise InputError(
            f"{location}: adjusting for {adjust!r} leaves too little variation to fit. Omit `adjust`."
        )
