"""Genomic inflation of a computed scan's p-values."""

from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import xarray as xr

from gwasbma.association.columns import get_trait_column, split_rows
from gwasbma.genotypes.contigs import get_autosomal_mask
from gwasbma.io.tables import format_names
from gwasbma.whole_genome.diagnosis import NULL_MEDIAN

_HIGH_INFLATION = 1.1
_INFLATION_NOISE = 2.33  # lambda's standard error under the null, times the square root of the variant count


def iter_calibration_values(ds: xr.Dataset) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each trait's name and -log10 p at the passing autosomal variants, or else all passing ones.

    The caller may reorder each array, which the next one overwrites.
    """
    batches, is_autosomal, buffer = (
        split_rows(ds.sizes["variants"]),
        get_autosomal_mask(ds),
        np.empty(ds.sizes["variants"]),
    )
    for index, name in enumerate(ds["scan_traits"].values):
        flags, mlog10p = (get_trait_column(ds, f"variant_{each}", index) for each in ("qc", "mlog10p"))
        is_included, count = np.concatenate([flags[rows] == 0 for rows in batches]), 0
        if (is_included & is_autosomal).any():
            is_included &= is_autosomal
        for rows in batches:
            values = mlog10p[rows][is_included[rows]]
            values = values[~np.isnan(values)]
            buffer[count : count + len(values)], count = values, count + len(values)
        yield name, buffer[:count]


def compute_lambda(mlog10p: np.ndarray) -> float:
    """Return the median chi-square over the null's. `mlog10p` is reordered in place."""
    if not len(mlog10p):
        return np.nan
    p = 10 ** -min(np.median(mlog10p, overwrite_input=True), 300)
    return NormalDist().inv_cdf(p / 2) ** 2 / NULL_MEDIAN


def compute_inflation(ds: xr.Dataset) -> dict[str, float]:
    """Return each trait's lambda."""
    return {name: compute_lambda(values) for name, values in iter_calibration_values(ds)}


def is_inflated(factor: float, variant_count: int) -> bool:
    """Return whether a lambda from `variant_count` variants is high beyond chance."""
    return bool(factor > max(_HIGH_INFLATION, 1 + 3 * _INFLATION_NOISE / np.sqrt(max(1, variant_count))))


def build_inflation_warnings(summary: Mapping[str, Any]) -> list[str]:
    """Return one warning about the traits of a `summary` whose inflation may be confounding, or none."""
    inflated, model = _describe_inflated_traits(summary), summary["mixed_model"]
    if not inflated or _is_inflation_polygenic(model):
        return []
    if model.get("structured"):
        cause = "The samples are related or differ in ancestry, which `mixed_model='auto'` corrects."
    elif "structured" in model:
        cause = "The variants are too few to show whether true signal, relatives or ancestry causes it."
        cause += "" if model["model_genotypes"] else " Give genome-wide calls as `model_genotypes`."
    else:
        cause = "The published method does not allow for relatives or ancestry."
    return [f"Inflation is high for {inflated}, so many loci may be false. {cause}"]


def explain_inflation(summary: Mapping[str, Any]) -> str:
    """Return a sentence on high inflation that is not confounding, or an empty string."""
    model = summary["mixed_model"]
    if not (_describe_inflated_traits(summary) and _is_inflation_polygenic(model)):
        return ""
    evidence = (
        "the model allows for relatives and ancestry" if model["used"] else "the samples are unstructured"
    )
    return f"Inflation above 1 is expected of a polygenic trait: {evidence}."


def _is_inflation_polygenic(model: Mapping[str, Any]) -> bool:
    return model["used"] or model.get("structured") is False


def _describe_inflated_traits(summary: Mapping[str, Any]) -> str:
    factors = summary["lambda_gc"].items()
    items = [
        f"{name} (lambda {factor:.2f})" for name, factor in factors if is_inflated(factor, summary["passing"])
    ]
    return " and ".join(items) if len(items) <= 2 else format_names(items)
