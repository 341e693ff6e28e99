"""Grouping relatives into one fold, because a relative in the training set inflates the accuracy."""

import logging

import numpy as np
import pandas as pd
import xarray as xr

from gwasbma.errors import InputError

log = logging.getLogger(__name__)

_PANEL_VARIANTS = 1 << 13
_MAX_FAMILY_PROPORTION = 0.05  # of the samples, for a family that kinship alone has made
_MIN_FAMILY_SIZE_LIMIT = 20
_MIN_MEGABASES = 100
# The kinship threshold of each degree, as a multiple of that of the second degree.
_DEGREES = {1: "second-degree relatives", 2: "first-degree relatives", 4: "twins and duplicates"}


def assign_families(
    ds: xr.Dataset, ids: pd.DataFrame, used: np.ndarray, *, use_kinship: bool | None, passed_qc: bool
) -> np.ndarray:
    """Return a family label per sample, which is equal for samples with one FID and for close relatives.

    `use_kinship=None` finds relatives as far as the number of variants allows. `passed_qc` is whether
    sample QC has been applied to `used`.
    """
    labels = np.arange(len(ids))
    if "FID" in ids:
        codes, names = pd.factorize(ids["FID"])
        # PLINK writes 0 for no family, and an FID that most samples have names the cohort.
        is_family = ~names.isin(["0", ""]) & (
            2 * np.bincount(codes[used], minlength=len(names)) <= used.sum()
        )
        labels = np.where(is_family[codes], np.unique(codes, return_index=True)[1][codes], labels)
    if use_kinship is False:
        return labels

    from gwasbma.stats.kinship import CLOSE_KINSHIP, find_related_pairs

    # In a region or a few genes, unrelated samples can have the same genotypes.
    for min_multiple in _DEGREES if _is_genome_wide(ds) else [1]:
        try:
            first, second, kinship = find_related_pairs(
                ds, used, min_multiple * CLOSE_KINSHIP, _PANEL_VARIANTS, screened=passed_qc
            )
            break
        except InputError:  # too few variants for this degree; an unreadable file fails again in the search
            if use_kinship:
                raise
    else:
        log.info("There are too few common variants to find relatives, so folds use only the family IDs.")
        return labels
    if min_multiple > 1:
        log.info(f"There are too few common variants to find more than {_DEGREES[min_multiple]}.")
    if not len(kinship):
        return labels
    max_family_size = max(
        _MIN_FAMILY_SIZE_LIMIT, _MAX_FAMILY_PROPORTION * used.sum(), 2 * np.bincount(labels[used]).max()
    )
    for multiple in _DEGREES:
        close = kinship > multiple * CLOSE_KINSHIP
        merged = _merge_families(labels, first[close], second[close])
        if np.bincount(merged[used]).max() <= max_family_size:
            break
    if min_multiple > 1 and 2 * np.bincount(merged[used]).max() > used.sum():
        log.warning(
            "The variants are too few to distinguish duplicates from unrelated samples, so folds use only "
            "the family IDs. If there are duplicates, the measures are optimistic."
        )
        return labels
    if multiple > min_multiple:
        log.warning(
            "Related pairs connect too many samples for any folds, as in a cross or with few chromosomes. "
            f"Folds keep together only {_DEGREES[multiple]}, so the measures may be optimistic."
        )
    if close.any():
        log.info(f"Kinship: each of {close.sum():,} close pairs stays in one fold.")
    return merged


def _is_genome_wide(ds: xr.Dataset) -> bool:
    """Return whether the variants lie in many megabases. One without a position counts as its own."""
    positions = ds["variant_position"].values.astype(np.int64)
    megabases = np.unique(ds["variant_contig"].values.astype(np.int64) << 32 | positions.clip(0) // 10**6)
    return bool(len(megabases) + np.count_nonzero(positions <= 0) >= _MIN_MEGABASES)


def _merge_families(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Label the connected components. Importing SciPy's function would take longer than this does."""
    while (labels[first] != labels[second]).any():
        parents, (lower, higher) = np.arange(len(labels)), np.sort([labels[first], labels[second]], axis=0)
        np.minimum.at(parents, higher, lower)
        labels = parents[labels]
    return labels
