"""Coding of columns as covariates."""

from __future__ import annotations

import logging
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gwasbma.errors import InputError
from gwasbma.io.column import Column, Missing, find_lone_missing_code
from gwasbma.io.dates import parse_dates
from gwasbma.io.missing_codes import check_answer_codes, mask_minus_nine
from gwasbma.io.names import CATEGORICAL, QUANTITATIVE, split_type_suffix
from gwasbma.io.people import expand_sample_columns, get_sample_column
from gwasbma.io.tables import format_names

if TYPE_CHECKING:
    from xarray import Dataset

log = logging.getLogger(__name__)

type Values = NDArray[np.float64]
#: A column of the design matrix: a column of `Covariates.values` and, for an indicator, the level's index.
type Term = tuple[int, int | None]

MAX_LEVELS = 500
_MIN_UNEXPLAINED = 1e-10  # the proportion of a column's variance that previous columns must not explain
_CHUNK_ELEMENTS = 2**19


@dataclass(frozen=True)
class Covariates:
    """Coded covariates, without an intercept. A categorical covariate is stored as one column.

    Attributes
    ----------
    names : list of str
        The names of the columns of `matrix`. An indicator is named "<covariate>=<level>".
    values : numpy.ndarray
        Shape (samples, covariates): numbers or level indices, and NaN for a sample that lacks any covariate.
    levels : dict of str to numpy.ndarray
        Each sample's label for each categorical covariate, "" where missing.
    terms : sequence of tuple, optional
        The source of each column of `matrix` in `values`. By default, `matrix` equals `values`.
    """

    names: list[str]
    values: Values
    levels: dict[str, NDArray[np.object_]] = field(default_factory=dict)
    terms: Sequence[Term] | None = None

    @property
    def matrix(self) -> Values:
        """The design matrix of shape (samples, len(names)), NaN in incomplete rows. Built on each access."""
        return self.build_matrix(slice(None))

    @property
    def complete(self) -> NDArray[np.bool_]:
        """A mask of the samples that have every covariate."""
        return ~np.isnan(self.values).any(axis=1)

    def build_matrix(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> Values:
        """Return some rows of the design matrix.

        Parameters
        ----------
        rows : slice or numpy.ndarray
            A slice, mask or indices of samples.

        Returns
        -------
        numpy.ndarray
            A new C-ordered float64 array equal to ``matrix[rows]``.
        """
        terms = self._list_terms()
        matrix = self.values[rows].take(np.array([source for source, _ in terms], np.intp), axis=1)
        levels = np.array([np.nan if level is None else level for _, level in terms])
        if (is_indicator := ~np.isnan(levels)).any():
            np.equal(matrix, levels, out=matrix, where=is_indicator & ~np.isnan(matrix))
        return matrix

    def append_columns(self, names: Sequence[str], columns: NDArray[np.floating]) -> Covariates:
        """Return these covariates and further numeric ones.

        Parameters
        ----------
        names : sequence of str
            The names of the new covariates.
        columns : numpy.ndarray
            Their values, of shape (samples, len(names)).

        Returns
        -------
        Covariates
        """
        terms = [*self._list_terms(), *((self.values.shape[1] + index, None) for index in range(len(names)))]
        return Covariates([*self.names, *names], np.hstack([self.values, columns]), self.levels, terms)

    def _list_terms(self) -> Sequence[Term]:
        return [(index, None) for index in range(len(self.names))] if self.terms is None else self.terms


@dataclass(frozen=True)
class _Variable:
    """One covariate before expansion into indicators."""

    name: str
    values: Values  # numbers, or indices into `labels`; NaN where missing
    labels: NDArray[np.object_] | None = None  # sorted


def code_covariates(
    ds: Dataset, names: Sequence[str], *, used: NDArray[np.bool_], missing: Missing = ()
) -> Covariates:
    """Code sample variables as covariates.

    Numbers are unchanged, dates become days, and text becomes indicators of all levels but the first.
    Constant and collinear columns are dropped with a warning.

    Parameters
    ----------
    ds : xarray.Dataset
        A Dataset with a variable ``sample_<name>`` for each covariate.
    names : sequence of str
        Names, ranges (``PC1-PC10``) or patterns (``PC*``). The suffix ``:categorical`` treats numbers or
        dates as levels, and ``:quantitative`` declares that no number is a code for missing.
    used : numpy.ndarray
        A mask of samples. Levels and rank are determined among those that have every covariate.
    missing : str, float or iterable of them, optional
        Further codes for a missing value, each VALUE or NAME=VALUE.

    Returns
    -------
    Covariates
    """
    names = expand_sample_columns(ds, names)
    return code_covariate_columns(partial(get_sample_column, ds), names, used=used, missing=missing)


def get_column_name(covariate: str) -> str:
    """Return the name of the column that holds `covariate`, without any type suffix."""
    return split_type_suffix(covariate)[0]


def code_covariate_columns(
    get_column: Callable[[str], Column],
    names: Sequence[str],
    *,
    used: NDArray[np.bool_],
    missing: Missing = (),
) -> Covariates:
    """Code covariates like `code_covariates`, from the columns that `get_column` returns by name."""
    used = np.asarray(used, bool)
    columns = [(get_column(name), suffix) for name, suffix in map(split_type_suffix, names)]
    by_name = {column.name: _read_variable(column, suffix, used, missing) for column, suffix in columns}
    # Constant columns are dropped first, so that their missing values exclude no sample.
    constant = [name for name, variable in by_name.items() if _is_constant(variable.values[used])]
    variables = [variable for name, variable in by_name.items() if name not in constant]
    values = np.array([variable.values for variable in variables]).reshape(len(variables), len(used)).T
    complete = ~np.isnan(values).any(axis=1)
    analysed = used & complete
    if variables and not analysed.any():
        counts = sorted(zip(np.isnan(values[used]).sum(axis=0), range(len(variables)), strict=True))[::-1]
        raise InputError(
            f"0 of {used.sum():,} samples have values for all `covariates`. Missing: "
            f"{format_names(f'{variables[index].name} {count:,}' for count, index in counts)}."
        )
    terms: dict[str, Term] = {}
    for index, variable in enumerate(variables):
        if _is_constant(variable.values[analysed]):
            constant.append(variable.name)
        elif variable.labels is None:
            terms[variable.name] = index, None
        if variable.labels is not None:
            observed = np.unique(variable.values[analysed]).astype(int).tolist()
            complete &= np.isin(variable.values, observed)
            terms |= {f"{variable.name}={variable.labels[level]}": (index, level) for level in observed[1:]}
    independent = _find_independent_columns(Covariates([*terms], values[analysed], terms=[*terms.values()]))
    collinear = [name for name, is_independent in zip(terms, independent, strict=True) if not is_independent]
    if constant:
        log.warning(f"Dropped covariates that are constant among the samples used: {format_names(constant)}.")
    if collinear:
        log.warning(f"Dropped covariates that are collinear with earlier ones: {format_names(collinear)}.")
    terms = {name: term for name, term in terms.items() if name not in collinear}
    levels = {
        variable.name: np.append(variable.labels, "")[np.nan_to_num(variable.values, nan=-1).astype(int)]
        for variable in variables
        if variable.labels is not None
    }
    if terms:
        values[~complete] = np.nan
    return Covariates([*terms], values if terms else values[:, :0], levels, [*terms.values()])


def _is_constant(values: Values) -> bool:
    present = values[~np.isnan(values)]
    return not len(present) or present.min() == present.max()


def _read_variable(column: Column, suffix: str, used: NDArray[np.bool_], missing: Missing) -> _Variable:
    """Read `column` as numbers or, if it is declared categorical or is mostly text, as levels."""
    numbers, non_numeric = column.parse_values(missing)
    is_categorical = suffix == CATEGORICAL or (column.categorical and not suffix)
    if not is_categorical:
        if (non_numeric & used).any() and (days := parse_dates(column, missing)) is not None:
            log.info(f"{column.name}: dates, as days since 1970-01-01.")
            return _Variable(column.name, days)
        if _is_quantitative(column, numbers[used], non_numeric & used, suffix == QUANTITATIVE):
            return _Variable(column.name, numbers)
    present = non_numeric | ~np.isnan(mask_minus_nine(numbers))
    indices, spellings = column.factorize_text()
    level_indices, labels = _merge_spellings(
        spellings, np.bincount(indices[present], minlength=len(spellings))
    )
    values = np.where(present, level_indices[indices], np.nan)
    observed = values[used & present]
    level_count = len(pd.unique(observed))
    if level_count > MAX_LEVELS or (level_count > 2 and 2 * level_count > len(observed)):
        raise InputError(
            f"{column.location} has {level_count:,} distinct labels among {len(observed):,} samples, such as "
            f"{labels[int(observed[0])][:60]!r}: too many for categories (at most {MAX_LEVELS}, and half the "
            "sample count). If it is an ID, name only the other columns in `covariates`."
        )
    return _Variable(column.name, values, labels)


def _is_quantitative(column: Column, numbers: Values, non_numeric: NDArray[np.bool_], declared: bool) -> bool:
    """Return whether `column` is quantitative. Raise InputError if it has stray text or missing codes."""
    if non_numeric.any():
        row, number_count = int(non_numeric.argmax()), (~np.isnan(numbers) & (numbers != -9)).sum()
        if declared or number_count >= non_numeric.sum() or column.has_ambiguous_separators(row):
            raise column.make_number_error(row)
        return False
    if declared:
        return True
    as_quantitative = f"name it as {column.name}{QUANTITATIVE}"
    if code := find_lone_missing_code(numbers):
        raise InputError(
            f"{column.location}: {code} stands apart from all other values, and may be a code for missing. "
            f"Add `missing='{code}'` if it is, or {as_quantitative} if it is a value."
        )
    if column.name.lower() in ("sex", "gender") and len(np.unique(numbers[~np.isnan(numbers)])) == 3:
        return False  # in PLINK, 0 is unknown
    alternative = (
        f"{as_quantitative} if these are amounts, or as {column.name}{CATEGORICAL} if they are groups"
    )
    check_answer_codes(column, numbers, alternative)
    return True


def _merge_spellings(
    spellings: NDArray[np.object_], counts: NDArray[np.intp]
) -> tuple[NDArray[np.intp], NDArray[np.object_]]:
    """Return the level index of each spelling, and the sorted labels of the levels.

    Spellings that differ only in letter case, spacing, a final period or Unicode normalization are one level,
    labelled with the most frequent. Two letters keep their case, because they may be a genotype such as Aa.
    """
    keys = [" ".join(text.split()).removesuffix(".") for text in spellings]
    keys = [key if len(key) == 2 else unicodedata.normalize("NFKC", key).casefold() for key in keys]
    labels = {key: text for _, text, key in sorted(zip(counts, spellings, keys, strict=True))}
    return pd.factorize(np.array([labels[key] for key in keys], object), sort=True)


def _find_independent_columns(covariates: Covariates) -> NDArray[np.bool_]:
    """Return a mask of the columns that are independent of the intercept and of previous retained columns."""
    column_count = len(covariates.names)
    if not column_count:
        return np.zeros(0, bool)
    values, step = covariates.values, _CHUNK_ELEMENTS // column_count + 1
    means = np.array(
        [
            np.mean(values[:, source] if level is None else values[:, source] == level)
            for source, level in covariates.terms or ()
        ]
    )
    unexplained = np.zeros((column_count, column_count))
    for start in range(0, len(values), step):
        centred = covariates.build_matrix(slice(start, start + step)) - means
        unexplained += centred.T @ centred
    norms = np.sqrt(unexplained.diagonal())
    unexplained /= np.outer(norms, norms)
    independent = np.zeros(column_count, bool)
    for index in range(column_count):
        independent[index] = unexplained[index, index] > _MIN_UNEXPLAINED
        if independent[index]:
            unexplained -= np.outer(unexplained[index], unexplained[index] / unexplained[index, index])
    return independent
