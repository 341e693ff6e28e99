"""Joining of sample tables to a Dataset."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasbma.errors import InputError
from gwasbma.io import sex
from gwasbma.io.column import Column
from gwasbma.io.ids import check_id_formats, format_sample_id, make_id_mismatch_error, match_ids
from gwasbma.io.names import expand_names, split_type_suffix
from gwasbma.io.parsing.cells import as_cells, as_text
from gwasbma.io.tables import (
    PeopleTable,
    TableSource,
    make_unknown_column_error,
    read_sample_list,
    read_table,
)

if TYPE_CHECKING:
    from xarray import Dataset

log = logging.getLogger(__name__)

_ID_VARIABLES = {"FID": "sample_family_id", "IID": "sample_id"}
_PEDIGREE_VARIABLES = ("sample_paternal_id", "sample_maternal_id", sex.RECORDED)
_MAX_STORED_CODES = 12  # a column with at most this many distinct values stores them in its attributes
_MAX_STORED_LOCATIONS = 20  # the number of distinct non-numeric cells whose line numbers are stored


def get_sample_ids(ds: Dataset) -> pd.DataFrame:
    """Return the sample IDs as text: FID if the Dataset has family IDs, and IID."""
    if "sample_id" not in ds:
        raise InputError(
            "The Dataset has no sample_id, so samples cannot be matched. If set_index removed it, index with "
            "assign_coords instead."
        )
    return pd.DataFrame({name: _read_id_text(ds, key) for name, key in _ID_VARIABLES.items() if key in ds})


def add_phenotypes(
    ds: Dataset,
    table: TableSource | PeopleTable,
    *,
    id_column: str | None = None,
    columns: Sequence[str] | None = None,
    unnamed: str = "PHENO",
) -> Dataset:
    """Join a table to the samples by ID.

    Parameters
    ----------
    ds : xarray.Dataset
        A Dataset with ``sample_id`` and, optionally, ``sample_family_id``.
    table : path, pandas.DataFrame, pandas.Series or PeopleTable
        A table with one row per sample.
    id_column : str, optional
        The table's ID column, if it has none of the usual names.
    columns : sequence of str, optional
        The names, ranges (``PC1-PC10``) or patterns (``subtype_*``) of the columns to add; by default, all.
        The other columns are not loaded.
    unnamed : str
        The prefix of the generated column names, if the table has no header.

    Returns
    -------
    xarray.Dataset
        `ds` with a variable ``sample_<column>`` for each column, which replaces any of that name. A numeric
        column is float64, with NaN for a missing value or an absent sample. Any other is text, with "".
    """
    if not isinstance(table, PeopleTable):
        table = read_table(table, id_column=id_column, unnamed=unnamed, columns=columns)
    if not table.header:
        raise InputError(f"{table.source} has only IDs. Add a column of values.")
    names = table.columns if columns is None else expand_names(columns, table.header)
    added, first_names = [table.get_column(name) for name in names], dict[str, str]()
    for name in names:
        if (first := first_names.setdefault(variable := get_variable_name(name), name)) != name:
            raise InputError(f"{table.source}: {first!r} and {name!r} would both be {variable}. Rename one.")
    rows = _match_samples(ds, table.ids, table.source)
    match_count = int((rows >= 0).sum())
    log.info(
        f"{table.source}: {match_count:,} samples matched by ID, {len(table) - match_count:,} are only in "
        f"the table, {len(rows) - match_count:,} are not in it."
    )
    if "sex" in names and "sample_sex" in ds and sex.is_recorded(ds["sample_sex"].dtype):
        ds = ds.rename_vars(sample_sex=sex.RECORDED)
    dimension = ds["sample_id"].dims
    return ds.assign(
        {get_variable_name(column.name): (dimension, *_align_column(column, rows)) for column in added}
    )


def listed_samples(ds: Dataset, listed: TableSource | Iterable[str | tuple[str, str]]) -> NDArray[np.bool_]:
    """Find the samples that a list names.

    Parameters
    ----------
    ds : xarray.Dataset
        A Dataset with ``sample_id`` and, optionally, ``sample_family_id``.
    listed : path, pandas.DataFrame or iterable
        A PLINK --keep or --remove list, or IIDs, or (FID, IID) pairs.

    Returns
    -------
    numpy.ndarray
        A mask of the samples of `ds`.
    """
    if not isinstance(listed, str | os.PathLike | pd.DataFrame):
        entries = list(np.asarray(listed) if hasattr(listed, "dims") else listed)
        listed = pd.DataFrame(entries, columns=["FID", "IID"] if entries and np.ndim(entries[0]) else ["IID"])
    ids = read_sample_list(listed)
    if ids.empty:
        return np.zeros(ds["sample_id"].size, bool)
    return _match_samples(ds, ids, "the list" if isinstance(listed, pd.DataFrame) else os.fspath(listed)) >= 0


def get_variable_name(column: str) -> str:
    """Return the variable name for `column`: `sample_<column>`, altered if that is reserved or invalid."""
    name = "sample_" + column.replace("/", "_").replace("\\", "_")  # a slash is a path separator in Zarr
    # sgkit casts every *_mask variable to bool when it loads a store, which would turn missing into true.
    return f"{name}_" if name in _ID_VARIABLES.values() or name.endswith("_mask") else name


def list_sample_columns(ds: Dataset) -> list[str]:
    """Return the names, without `sample_`, of the variables that can be traits or covariates."""
    reserved = {*_ID_VARIABLES.values(), *_PEDIGREE_VARIABLES}
    names = [str(name) for name, variable in ds.variables.items() if variable.ndim == 1]
    return [
        name.removeprefix("sample_") for name in names if name.startswith("sample_") and name not in reserved
    ]


def expand_sample_columns(
    ds: Dataset, names: str | Iterable[str], *, exclude: Collection[str] = ()
) -> list[str]:
    """Expand the ranges and patterns in `names` over the sample variables of `ds`, as `expand_names` does."""
    names = [names] if isinstance(names, str) else [str(name) for name in names]
    columns = list_sample_columns(ds)
    stems = [split_type_suffix(name)[0] for name in names]
    aliases = [stem for stem in stems if stem not in columns and find_sample_variable(ds, stem)]
    return expand_names(names, columns + aliases, exclude=exclude)


def find_sample_variable(ds: Dataset, name: str) -> str | None:
    """Return the variable that holds the column `name`, which may start with `sample_`, or None."""
    candidates = [get_variable_name(name), f"sample_{name}", *([name] if name.startswith("sample_") else [])]
    return next((candidate for candidate in candidates if candidate in ds), None)


def get_sample_column(ds: Dataset, name: str) -> Column:
    """Return the variable `name` or `sample_<name>`, which must have one value per sample."""
    variable = find_sample_variable(ds, name)
    if variable is None:
        raise make_unknown_column_error("The sample table", name, list_sample_columns(ds))
    if ds[variable].ndim != 1:
        raise InputError(f"{variable} has dimensions {ds[variable].dims}. Give one value per sample.")
    cells, attrs = as_cells(np.asarray(ds[variable].values)), ds[variable].attrs

    def locate_row(row: int) -> str:
        locations = dict(attrs.get("word_places", ()))
        return locations.get(cells[row].as_py()) or format_sample_id(get_sample_ids(ds), row)

    column = Column(
        name.removeprefix("sample_") if variable == name else name,
        cells,
        str(attrs.get("source", "The Dataset")),
        locate_row,
        decimal_comma=bool(attrs.get("decimal_comma")),
        fam=bool(attrs.get("fam")),
        ambiguous_dots=bool(attrs.get("unclear_dots")),
        categorical=bool(attrs.get("categorical")),
    )
    # Subsetting only lowers the counts. If one has risen, the variable was recoded, and its codes are stale.
    if (
        "codes" in attrs
        and (_count_codes(column.parse_values()[0], attrs["codes"]) <= attrs["code_counts"]).all()
    ):
        return replace(column, table_codes=tuple(attrs["codes"]))
    return column


def _count_codes(values: NDArray[np.float64], codes: Sequence[float]) -> NDArray[np.int64]:
    """Return the count of each of `codes`, then of NaN, then of all other values."""
    counts = [*((values == code).sum() for code in codes), np.isnan(values).sum()]
    return np.array([*counts, len(values) - sum(counts)])


def _read_id_text(ds: Dataset, variable: str) -> NDArray[np.object_]:
    values = np.asarray(ds[variable].values)
    if pd.api.types.infer_dtype(values, skipna=False) == "string":
        return values.astype(object)
    return pc.fill_null(as_text(as_cells(values)), "").to_numpy(zero_copy_only=False)


def _match_samples(ds: Dataset, ids: pd.DataFrame, source: str) -> NDArray[np.int64]:
    samples, names = get_sample_ids(ds), ("the genotypes", source)
    rows = match_ids(samples, ids, names=names)
    if (rows < 0).all():
        raise make_id_mismatch_error(samples, ids, names)
    check_id_formats(samples, ids, rows, names)
    return rows


def _align_column(column: Column, rows: NDArray[np.int64]) -> tuple[NDArray[Any], dict[str, Any]]:
    """Return `column` in the order of `rows`, and attributes that record its coding and its source."""
    flags = {"fam": column.fam, "categorical": column.categorical}
    attrs: dict[str, Any] = {"source": column.source} | {name: True for name, flag in flags.items() if flag}
    numbers, non_numeric = column.parse_values()
    present = rows >= 0
    values = np.where(present, numbers[rows], np.nan)
    codes = pd.unique(numbers[~np.isnan(numbers)])
    if 1 < len(codes) <= _MAX_STORED_CODES:
        attrs |= {
            "codes": sorted(codes.tolist()),
            "code_counts": _count_codes(values, sorted(codes)).tolist(),
        }
    text_rows = np.sort(rows[present & non_numeric[rows]])
    if not len(text_rows):
        return values, attrs
    text = column.get_text()
    first_cells = (
        pd.Series(text[text_rows], text_rows, dtype=object).drop_duplicates().head(_MAX_STORED_LOCATIONS)
    )
    attrs["word_places"] = [[cell, column.locate_row(row)] for row, cell in first_cells.items()]
    attrs |= {"decimal_comma": column.decimal_comma, "unclear_dots": column.ambiguous_dots}
    return np.where(present, text[rows], ""), attrs
