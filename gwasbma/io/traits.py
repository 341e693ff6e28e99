"""Coding of columns as binary, quantitative or probability traits."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gwasbma.errors import InputError
from gwasbma.io.column import Column, Missing, check_missing, find_lone_missing_code
from gwasbma.io.missing_codes import check_negative_codes, check_short_scale
from gwasbma.io.people import get_sample_column, get_variable_name
from gwasbma.io.tables import PeopleTable, format_names

if TYPE_CHECKING:
    from xarray import Dataset

KINDS = ("binary", "quantitative", "probability")

# The probability columns that the phenotype and mixture commands write. GoM memberships are quantitative.
_PROBABILITY_NAMES = re.compile(r"(lca_)?(subtype_.+|affected)|lca_class_\d+|.+_component_\d+")
_BINARY_CODES = (-9, 0, 1, 2)

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Trait:
    """A coded trait.

    Attributes
    ----------
    name : str
        The column's name.
    kind : {"binary", "quantitative", "probability"}
    values : numpy.ndarray
        One float64 per sample, NaN where missing. A binary trait is 1 for a case and 0 for a control.
    coding : str
        A sentence that states how the column was interpreted.
    """

    name: str
    kind: str
    values: Values
    coding: str


def code_trait(
    ds: Dataset, name: str, *, kind: str | None = None, split: float | None = None, missing: Missing = ()
) -> Trait:
    """Code a sample variable as a trait.

    Parameters
    ----------
    ds : xarray.Dataset
        A Dataset with the variable ``sample_<name>``.
    name : str
        The trait's name.
    kind : {"binary", "quantitative", "probability"}, optional
        The trait's type. By default it is inferred from the values.
    split : float, optional
        A threshold that makes the trait binary: values at or above it are cases.
    missing : str, float or iterable of them, optional
        Further codes for a missing value, each VALUE or NAME=VALUE.

    Returns
    -------
    Trait
    """
    column = get_sample_column(ds, name)
    check_missing(missing, lambda other: get_variable_name(other) in ds or f"sample_{other}" in ds)
    return _code_values(column, kind, split, missing)


def code_column(
    table: PeopleTable,
    name: str,
    *,
    kind: str | None = None,
    split: float | None = None,
    missing: Missing = (),
) -> Trait:
    """Code the column `name` of `table`, like `code_trait`."""
    check_missing(missing, table.header.__contains__)
    return _code_values(table.get_column(name), kind, split, missing)


def transform_ranks(trait: Trait) -> Trait:
    """Replace a quantitative trait's values with the normal quantiles of their ranks.

    Parameters
    ----------
    trait : Trait
        A trait of any kind. One that is not quantitative is returned unchanged.

    Returns
    -------
    Trait
        Of n values, that of rank r becomes the quantile at (r - 3/8) / (n + 1/4). Ties share their mean rank.
    """
    if trait.kind != "quantitative":
        return trait
    from scipy.special import ndtri

    values, is_present = trait.values.copy(), ~np.isnan(trait.values)
    _, indices, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    ranks = counts.cumsum() - (counts - 1) / 2
    values[is_present] = ndtri((ranks - 3 / 8) / (len(indices) + 1 / 4))[indices]
    return replace(trait, values=values, coding=f"{trait.coding}, inverse-normal transformed")


def _code_values(column: Column, kind: str | None, split: float | None, missing: Missing) -> Trait:
    if kind not in (None, *KINDS):
        raise InputError(f"{column.name}: {kind!r} is not a trait type. Choose {', '.join(KINDS)}.")
    values, non_numeric = column.parse_values(missing)
    if non_numeric.any():
        trait = _code_labels(column, values, non_numeric)
        if split is None and kind in (None, "binary"):
            return trait
        values = trait.values
    codes = column.list_codes(values, missing)
    if kind == "binary" and not np.isin(codes, _BINARY_CODES).all():  # a subset may have two of many levels
        codes = np.unique(values[~np.isnan(values)])
    if split is None and kind in (None, "binary") and np.isin(codes, _BINARY_CODES).all():
        return _code_binary_numbers(column, values, codes, kind)
    if kind == "binary" and split is None:
        raise InputError(
            f"{column.location} holds {format_names(map('{:g}'.format, codes), 6)}, but binary means 0/1 or "
            f"1/2. Use `split={{{column.name!r}: VALUE}}`, or name the codes for missing with `missing`."
        )
    present = codes[codes != -9]
    as_quantitative = _format_quantitative(column)
    if kind is None and split is None:
        check_short_scale(column, present, f"{as_quantitative} if these are amounts")
    in_unit_range = bool(((present >= 0) & (present <= 1)).all())
    if kind is None and in_unit_range and _PROBABILITY_NAMES.fullmatch(column.name):
        kind = "probability"
    if kind == "probability" and not in_unit_range:
        row = int(((values != -9) & ((values < 0) | (values > 1))).argmax())
        raise column.make_row_error(
            row, f"{values[row]:g} is not a probability. Correct it, or omit `trait_types`."
        )
    if kind == "probability" or (column.fam and kind is None):
        values[values == -9] = np.nan
    if kind in (None, "binary"):
        check_negative_codes(column, values, f"{as_quantitative} if these are amounts")
        if not (column.fam and kind is None) and (code := find_lone_missing_code(values)):
            raise InputError(
                f"{column.location}: {code} stands apart from all other values, and may be a code for "
                f"missing. Add `missing='{code}'` if it is, or {as_quantitative} if it is a value."
            )
    _check_variation(column, values)
    if split is not None:
        return _make_binary(column, values >= split, values < split, f"{split:g} or more", f"below {split:g}")
    return _make_continuous(column, values, kind or "quantitative")


def _format_quantitative(column: Column) -> str:
    return f"`trait_types={{{column.name!r}: 'quantitative'}}`"


def _code_binary_numbers(column: Column, values: Values, codes: Values, kind: str | None) -> Trait:
    _check_variation(column, np.where(values == -9, np.nan, values), allow_constant=True)
    if not column.fam and 0 in codes and 2 in codes:
        alternative = "" if kind else f", or {_format_quantitative(column)} if these are amounts"
        raise InputError(
            f"{column.location} holds 0, {'1 and ' if 1 in codes else 'and '}2, which is ambiguous. "
            f"Add `missing='{column.name}=0'` if 1 is a control and 2 a case, as in PLINK{alternative}."
        )
    # A .fam with only 0 and 1 may use PLINK's --1 coding, which looks like controls and missing values.
    case = 2 if column.fam or 2 in codes else 1
    return _make_binary(column, values == case, values == case - 1, str(case), str(case - 1))


def code_label_classes(column: Column, numbers: Values, non_numeric: NDArray[np.bool_]) -> Values:
    """Return 1 for a case and 0 for a control, from a column with `non_numeric` cells such as yes and no."""
    classes = column.code_yes_no(non_numeric)
    numeric = ~np.isnan(numbers) & (numbers != -9)
    if numeric.sum() >= non_numeric.sum() or column.has_ambiguous_separators(int(non_numeric.argmax())):
        raise column.make_number_error(int(non_numeric.argmax()))
    if (unrecognized := (non_numeric | numeric) & np.isnan(classes)).any():
        row = int(unrecognized.argmax())
        raise column.make_row_error(
            row,
            f"{column.get_cell_text(row)[:60]!r} is neither a case nor a control. A trait holds numbers, or "
            "yes/no, true/false or case/control. Recode it or, if it means missing, name it with `missing`.",
        )
    return classes


def _code_labels(column: Column, numbers: Values, non_numeric: NDArray[np.bool_]) -> Trait:
    classes, text = code_label_classes(column, numbers, non_numeric), column.get_text()
    labels = ["/".join(sorted({cell.strip().lower() for cell in set(text[classes == k])})) for k in (1, 0)]
    return _make_binary(column, classes == 1, classes == 0, *labels)


def _make_binary(
    column: Column, cases: NDArray[np.bool_], controls: NDArray[np.bool_], case_label: str, control_label: str
) -> Trait:
    values = np.where(cases, 1.0, np.where(controls, 0.0, np.nan))
    counts = (
        f"{case_label or 'yes'} = case ({cases.sum():,}), {control_label or 'no'} = control "
        f"({controls.sum():,}), {np.isnan(values).sum():,} missing"
    )
    if not (cases.any() and controls.any()):
        hint = (
            "In a .fam, 0 and -9 are missing; give the trait in a table" if column.fam else "Check its coding"
        )
        raise InputError(
            f"{column.location} has no {'controls' if cases.any() else 'cases'}: {counts}. "
            f"{hint}, and check which samples are selected."
        )
    return Trait(column.name, "binary", values, f"{column.name}: binary, {counts}")


def _make_continuous(column: Column, values: Values, kind: str) -> Trait:
    present = values[~np.isnan(values)]
    coding = (
        f"{column.name}: {kind}, {len(present):,} values from {present.min():.4g} to {present.max():.4g} "
        f"(mean {present.mean():.4g}), {len(values) - len(present):,} missing"
    )
    return Trait(column.name, kind, values, coding)


def _check_variation(column: Column, values: Values, *, allow_constant: bool = False) -> None:
    present = values[~np.isnan(values)]
    if not len(present):
        hint = (
            "Give a table of traits with `pheno`, and name one with `traits`"
            if column.fam
            else "Check the column and which samples are selected"
        )
        raise InputError(f"{column.location} has no values: all {len(values):,} are missing. {hint}.")
    if not allow_constant and present.min() == present.max():
        raise InputError(f"{column.location} is {present[0]:g} for every sample. Choose a trait that varies.")
