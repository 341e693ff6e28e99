"""The traits of a family study."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.io.column import Missing, find_lone_missing_code
from gwasbma.io.people import expand_sample_columns, get_sample_column, get_variable_name
from gwasbma.io.traits import Trait, code_trait

log = logging.getLogger(__name__)


def list_pedigree_traits(ds: xr.Dataset) -> list[str]:
    """Return the names of a MERLIN pedigree's A and T columns, or else of the `.fam`'s sixth."""
    names = [str(name) for name, column in ds.items() if column.attrs.get("merlin_code") in ("A", "T")]
    if not names and "sample_phenotype" not in ds:
        raise InputError(
            "The pedigree has no trait. Give one in a table with `pheno` or, if it is a "
            "column of a .ped, name it in a .dat."
        )
    return [name.removeprefix("sample_") for name in names] or ["phenotype"]


def code_family_traits(
    ds: xr.Dataset,
    names: str | Sequence[str] | None,
    split: Mapping[str, float] | None,
    trait_types: Mapping[str, str] | None,
    missing: Missing,
) -> list[Trait]:
    """Code the named traits; by default the pedigree's own, or the `.fam`'s sixth column."""
    names = expand_sample_columns(ds, names or list_pedigree_traits(ds))
    traits = []
    for name in dict.fromkeys(names):
        variable = get_variable_name(name)
        code = ds[variable].attrs.get("merlin_code") if variable in ds else None
        # A .dat declares that 0 and -9 are values of its T and C columns.
        kind = (trait_types or {}).get(name, "quantitative" if code else None)
        threshold = (split or {}).get(name)
        if code == "A":
            trait = _make_affection_trait(name, ds[variable].values)
        elif (
            kind in (None, "binary")
            and threshold is None
            and (cases := _find_only_cases(ds, name, missing)).any()
        ):
            trait = _make_affection_trait(name, np.where(cases, 1.0, np.nan))
        else:
            trait = code_trait(ds, name, kind=kind, split=threshold, missing=missing)
        log.info(trait.coding)
        if code in ("T", "C") and name not in (trait_types or {}):
            _reject_lone_missing_code(name, get_sample_column(ds, name).get_numbers(missing))
        traits.append(trait)
    return traits


def _reject_lone_missing_code(name: str, values: np.ndarray) -> None:
    """MERLIN reads -9 as a value, but PLINK as missing, so an outlying one is ambiguous."""
    if code := find_lone_missing_code(values):
        raise InputError(
            f"{code} stands apart from all other values of {name}. Add `missing='{code}'` if it means "
            f"missing, or `trait_types={{{name!r}: 'quantitative'}}` if it is a value."
        )


def _make_affection_trait(name: str, values: np.ndarray) -> Trait:
    """Return a binary trait that may have only cases, as in a study of affected sibs."""
    counts = f"{(values == 1).sum():,} affected, {(values == 0).sum():,} unaffected"
    return Trait(name, "binary", values, f"{name}: binary, {counts}, {np.isnan(values).sum():,} missing")


def _find_only_cases(ds: xr.Dataset, name: str, missing: Missing) -> np.ndarray:
    """Return a mask of the cases if the column has no other values, and otherwise an all-false mask."""
    column = get_sample_column(ds, name)
    values, non_numeric = column.parse_values(missing)
    missing_codes = (-9, 0) if column.fam else (-9,)
    known = ~np.isnan(values) & ~np.isin(values, missing_codes)
    codes = [code for code in column.list_codes(values[known], missing) if code not in missing_codes]
    return known & (not non_numeric.any() and (codes == [2] or (codes == [1] and not column.fam)))
