"""A scan as a table of variants. These calls compute the scan."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from gwasbma.association.columns import Rows, get_column, split_rows
from gwasbma.association.computed import compute_scan
from gwasbma.association.trait_views import has_many_traits, iter_trait_views
from gwasbma.association.variables import get_column_names
from gwasbma.genotypes.dataset import VariantTable
from gwasbma.kernels.evidence import MODELS, MODES
from gwasbma.stats.variant_qc import format_flags

_FORMATTERS = {
    "variant_qc": format_flags,
    "variant_model": lambda codes: pa.DictionaryArray.from_arrays(codes, MODELS),
    "variant_mode": lambda codes: pa.DictionaryArray.from_arrays(codes + 1, ["", *MODES]),
}


def results(ds: xr.Dataset) -> pd.DataFrame:
    """Return a scan's results for every variant.

    Parameters
    ----------
    ds
        The result of `scan` or `load_scan`, or a selection of its variants. A lazy scan is computed once,
        and its values stay in `ds`.

    Returns
    -------
    pandas.DataFrame
        A row per variant, with the columns of `scan.parquet`. With three or more traits, a row per trait and
        variant.
    """
    if has_many_traits(ds):
        return pd.concat(map(convert_to_frame, iter_result_batches(ds)), ignore_index=True)
    return read_frame(compute_scan(ds), slice(None))


def iter_result_batches(ds: xr.Dataset) -> Iterator[pa.Table]:
    """Yield `results` as Arrow tables, one batch at a time."""
    variants = VariantTable(compute_scan(ds))
    for name, view in iter_trait_views(ds) if has_many_traits(ds) else [(None, ds)]:
        for rows in split_rows(len(variants)):
            table = _read_table(view, variants, rows)
            if name is not None:
                labels = pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int8), [name])
                table = table.add_column(table.column_names.index("alt") + 1, "trait", labels)
            yield table


def convert_to_frame(table: pa.Table) -> pd.DataFrame:
    """Convert a result table to pandas, with dictionary columns as text."""
    columns = [
        item.cast(pa.string()) if pa.types.is_dictionary(item.type) else item for item in table.columns
    ]
    return pa.table(columns, names=table.column_names).to_pandas()


def read_frame(ds: xr.Dataset, rows: Rows) -> pd.DataFrame:
    return convert_to_frame(_read_table(ds, VariantTable(ds), rows))


def _read_table(ds: xr.Dataset, variants: VariantTable, rows: Rows) -> pa.Table:
    sites, columns = variants[rows], dict[str, Any]()
    for variable, names in get_column_names(
        ds["models"].values.tolist(), ds["modes"].values.tolist()
    ).items():
        if variable not in ds:  # `variant_info`, in format version 1
            continue
        values = get_column(ds, variable)[rows]
        fields = values.reshape(len(values), len(names)).T
        columns |= dict(zip(names, map(_FORMATTERS.get(variable, pa.array), fields), strict=True))
    # The tests' columns come last, grouped by trait.
    tests = [name for letter in "ab" for name in (f"beta_{letter}", f"se_{letter}", f"mlog10p_{letter}")]
    columns |= {name: columns.pop(name) for name in tests if name in columns}
    return pa.table(dict(zip(sites.column_names, sites.columns, strict=True)) | columns)
