"""A scan of three or more traits as one-trait scans, which the tables, plots and fine-mapping accept."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gwasbma.association.columns import Column, get_trait_column, load_columns
from gwasbma.association.computed import compute_scan
from gwasbma.association.scan_model import ScanModel
from gwasbma.association.variables import VARIABLES, has_many_traits
from gwasbma.errors import InputError
from gwasbma.io.tables import format_names

__all__ = ["has_many_traits", "iter_trait_views", "require_joint_scan", "select_trait"]

# About 120 MB. Small blocks are slow to open, and a trait's variables are read dozens of times.
_MAX_LOADED_VARIANTS = 1 << 20


def select_trait(ds: xr.Dataset, trait: str) -> xr.Dataset:
    """Return one trait's part of a scan of three or more traits. This computes the scan.

    Parameters
    ----------
    ds
        The result of `scan` or `load_scan`.
    trait
        The name of one of its traits.

    Returns
    -------
    xarray.Dataset
        A scan of that trait alone, for `results`, `hits`, `export` and the plots.
    """
    names = compute_scan(ds)["scan_traits"].values.tolist()
    if not has_many_traits(ds):
        raise InputError("`select_trait` needs a scan of three or more traits. Use this one as it is.")
    if trait not in names:
        raise InputError(f"`trait={trait!r}` is not among the scan's traits: {format_names(names)}.")
    index, settings = names.index(trait), _select_settings(ds.attrs["scan"], trait)
    selected = [name for name in VARIABLES if name in ds and "scan_traits" in ds.variables[name].dims]
    columns = {name: get_trait_column(ds, name, index) for name in selected}
    if ds.sizes["variants"] <= _MAX_LOADED_VARIANTS:
        columns |= load_columns({name: each for name, each in columns.items() if isinstance(each, Column)})
    variables = {name: _create_variable(ds, name, values) for name, values in columns.items()}
    coordinates = {"scan_traits": np.array([trait], object)}
    if "sample_scanned" in ds:
        has_trait = ~np.isnan(variables["sample_scan_trait"].values[:, 0])
        variables["sample_scanned"] = ds.variables["sample_scanned"].copy(
            data=ds["sample_scanned"].values & has_trait
        )
        coordinates["routes"] = np.array(ds.attrs["scan"]["traits"][trait]["routes"], object)
    shared = {name: each for name, each in ds.variables.items() if "scan_traits" not in each.dims}
    view = xr.Dataset(shared | variables | coordinates, attrs=ds.attrs | {"scan": settings})
    view.encoding = {name: _select_rows(value, trait) for name, value in ds.encoding.items()}
    view.encoding.pop("saved_pleiotropy", None)
    if models := view.encoding.pop("trait_models", None):
        view.encoding["scan_model"] = _copy_without_caches(models[trait])
    return view


def iter_trait_views(ds: xr.Dataset) -> Iterator[tuple[str, xr.Dataset]]:
    """Yield each trait's name and `select_trait`."""
    return ((name, select_trait(ds, name)) for name in ds["scan_traits"].values.tolist())


def require_joint_scan(ds: xr.Dataset) -> xr.Dataset:
    """Compute and return a scan of one or two traits. Raise `InputError` if it has more."""
    if has_many_traits(ds):
        raise InputError("This needs one of the scan's traits. Choose it with `select_trait`.")
    return compute_scan(ds)


def _create_variable(ds: xr.Dataset, name: str, values: Column | np.ndarray) -> xr.Variable:
    dims = VARIABLES[name].dims
    if not isinstance(values, Column):
        return xr.Variable(
            dims, values[:, None] if "scan_traits" in dims else values, ds.variables[name].attrs
        )
    column = Column.stack_columns([values]) if "scan_traits" in dims else values
    return column.to_variable(dims, ds.variables[name].attrs)


def _select_settings(settings: dict[str, Any], trait: str) -> dict[str, Any]:
    """Return the `attrs["scan"]` of a scan of `trait` alone."""
    entries = settings["traits"][trait]
    selected = {name: value for name, value in settings.items() if name != "skipped_traits"}
    selected["sizes"] = settings["sizes"] | {"scan_traits": 1}
    if (summary := settings.get("saved_summary")) is None:
        return selected | {
            "traits": {trait: {name: entries[name] for name in ("kind", "coding")}},
            "people": entries["people"],
            "mixed_model": _select_model_summary(settings["mixed_model"], trait),
        }
    selected["saved_summary"] = (summary | entries) | {
        "traits": {trait: entries},
        "lambda_gc": {trait: summary["lambda_gc"][trait]},
        "mixed_model": _select_model_summary(summary["mixed_model"], trait),
    }
    return selected | {"traits": {trait: entries}}


def _select_model_summary(summary: dict[str, Any], trait: str) -> dict[str, Any]:
    return {
        name: {trait: value[trait]} if isinstance(value, dict) and trait in value else value
        for name, value in summary.items()
    }


def _select_rows(value: Any, trait: str) -> Any:
    """Return the rows of `trait` if `value` is a saved table of all traits, and otherwise `value`."""
    if not (isinstance(value, pd.DataFrame) and "trait" in value):
        return value
    return value[value["trait"] == trait].drop(columns="trait").reset_index(drop=True)


def _copy_without_caches(model: ScanModel) -> ScanModel:
    """Return a copy whose regressions' caches are freed with it, as those of all traits would not fit."""
    methods: list[Any] = list(model.methods)
    for index, method in enumerate(methods):
        if regressions := getattr(method, "regressions", None):
            methods[index] = replace(
                method, regressions=replace(regressions, plain=replace(regressions.plain))
            )
    return replace(model, methods=methods)
