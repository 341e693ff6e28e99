"""Each variant's prior probability of an arc from the class."""

import logging
import os
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.genotypes.dataset import get_variant_table
from gwasbma.io.parsing.layout import SAMPLE_ID_NAMES
from gwasbma.io.tables import format_names, read_table

log = logging.getLogger(__name__)

#: A table with the columns `id` and `prior`, priors by variant ID, or a prior for every variant.
type PriorSource = str | os.PathLike[str] | pd.DataFrame | Mapping[str, float] | np.ndarray

_ID_NAMES = ("id", "variant_id", "rsid", "snp", "variant", "marker", *SAMPLE_ID_NAMES)


def compute_arc_prior_log_odds(
    ds: xr.Dataset, expected_arcs: float, priors: PriorSource | None
) -> np.ndarray:
    """Return each variant's prior log odds of an arc.

    A variant not in `priors` has probability `expected_arcs` / variants, or 0.5 if that reaches 1.
    """
    n_variants = ds.sizes["variants"]
    if not 0 < expected_arcs < np.inf:
        raise InputError(f"`expected_arcs` must be above 0, not {expected_arcs:g}.")
    default = expected_arcs / n_variants if expected_arcs < n_variants else 0.5
    if priors is None:
        return np.full(n_variants, np.log(default / (1 - default)))
    if isinstance(priors, np.ndarray):
        if priors.shape != (n_variants,) or not ((priors >= 0) & (priors <= 1)).all():
            raise InputError(f"`arc_priors` needs a probability for each of the {n_variants:,} variants.")
        prior = priors.astype(float)
    else:
        prior = _read_listed_priors(ds, priors, default)
    with np.errstate(divide="ignore"):
        return np.log(prior / (1 - prior))


def _read_listed_priors(ds: xr.Dataset, priors: PriorSource, default: float) -> np.ndarray:
    if isinstance(priors, Mapping):
        priors = pd.DataFrame(list(priors.items()), columns=["id", "prior"])
    table = read_table(priors, id_column=_ID_NAMES)
    names = [name for name in table.columns if name.lower() == "prior"] or table.columns
    if len(names) != 1:
        raise InputError(
            f"{table.source} needs the columns id and prior, but has {format_names(table.columns)}."
        )
    values = table.numbers(names[0])
    if (invalid := (values < 0) | (values > 1)).any():
        row = int(invalid.argmax())
        raise table.get_column(names[0]).make_row_error(
            row, f"{values[row]:g} is not a probability. Correct it."
        )
    ids = get_variant_table(ds)["id"]
    rows = pc.index_in(ids, pa.array(table.ids["IID"]).cast(ids.type)).fill_null(-1).to_numpy()
    if (rows < 0).all():
        raise InputError(
            f"{table.source} names none of the variants: it has {format_names(table.ids['IID'][:3])}, "
            f"and the genotypes have {format_names(ids[:3].to_pylist())}. Use the genotypes' IDs."
        )
    log.info(f"{table.source}: priors for {(rows >= 0).sum():,} variants; the others have {default:.3g}.")
    return np.where((rows < 0) | np.isnan(values[rows]), default, values[rows])
