"""Grouping linked variants into loci."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import xarray as xr

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.genotypes.blocks import Genotypes
from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.clump import assign_leads, quantise_dosages
from gwasbma.kernels.counts import count_plane_words, pack_sample_mask, split_bit_planes
from gwasbma.stats.thresholds import Clumping

_BATCH_CALLS = 1 << 28
_BATCH_VARIANTS = 1 << 17
_MIN_BATCH_COUNT = 4


def clump_variants(
    ds: xr.Dataset, rankings: Sequence[np.ndarray], sample_masks: Sequence[np.ndarray], rule: Clumping
) -> list[np.ndarray]:
    """Return the lead variant of each member of each ranking (variant indices in `ds`, best first).

    `sample_masks` selects, for each ranking, the samples in which correlations are measured. Only the ranked
    variants are read, once for all rankings.
    """
    genotypes, masks = Genotypes(ds, dosages=True), broadcast_value(np.array(sample_masks))
    variants = np.unique(np.concatenate(rankings))
    batch_indices = _assign_batches(ds, variants, rule.window)
    batch_count = batch_indices.max(initial=-1) + 1
    batches = [variants[members] for members in _group_indices(batch_indices, batch_count)]
    # For each ranking and batch, the ranks of the batch's variants.
    ranks = [
        _group_indices(batch_indices[np.searchsorted(variants, ranking)], batch_count) for ranking in rankings
    ]
    tasks = []
    for index, batch in enumerate(batches):
        rows = [
            np.searchsorted(batch, ranking[by_batch[index]])
            for ranking, by_batch in zip(rankings, ranks, strict=True)
        ]
        positions = get_genome_positions(ds, batch)
        tasks.append(create_task(clump_calls, genotypes.select_variants(batch), positions, rows, masks, rule))
    leads = [np.empty(len(ranking), np.int64) for ranking in rankings]
    for index, lead_rows in enumerate(compute_tasks(tasks, label="Clumping")):
        for ranking_leads, by_batch, ranking_rows in zip(leads, ranks, lead_rows, strict=True):
            ranking_leads[by_batch[index]] = batches[index][ranking_rows]
    return leads


def clump_calls(
    calls: Calls,
    positions: np.ndarray,
    rankings: Sequence[np.ndarray],
    sample_masks: np.ndarray,
    rule: Clumping,
) -> list[np.ndarray]:
    """Do the work of `clump_variants` within one task, where rankings and leads are rows of `calls`."""
    order = np.argsort(positions, kind="stable")
    inverse = np.argsort(order)
    if calls.has_dosages:
        rows: np.ndarray = np.empty((len(positions), calls.n_samples), np.uint8)
        tiles = map(quantise_dosages, calls.iter_dosage_tiles())
        masks = [np.pad(mask, (0, -len(mask) % 8)).view(np.uint64) for mask in sample_masks]
    else:
        rows = np.empty((len(positions), 2, count_plane_words(calls.n_samples)), np.uint64)
        tiles, masks = map(split_bit_planes, calls.iter_tiles()), [*map(pack_sample_mask, sample_masks)]
    start = 0
    for tile in tiles:
        rows[inverse[start : start + len(tile)]] = tile
        start += len(tile)
    return [
        order[assign_leads(rows, mask, positions[order], inverse[ranking], rule.window, float(rule.r2))]
        for ranking, mask in zip(rankings, masks, strict=True)
    ]


def get_genome_positions(ds: xr.Dataset, variants: np.ndarray) -> np.ndarray:
    """Return positions on one axis, with contigs further apart than any window."""
    contigs = ds["variant_contig"].values[variants].astype(np.int64)
    return (contigs << 34) + ds["variant_position"].values[variants]


def _assign_batches(ds: xr.Dataset, variants: np.ndarray, window: int) -> np.ndarray:
    """Return each variant's batch index. Batches end only at intervals wider than `window`."""
    positions = get_genome_positions(ds, variants)
    order, count = np.argsort(positions, kind="stable"), len(positions)
    breaks = np.append(np.flatnonzero(np.diff(positions[order]) > window) + 1, count)
    size = max(1, min(_BATCH_CALLS // ds.sizes["samples"], _BATCH_VARIANTS, -(-count // _MIN_BATCH_COUNT)))
    edges = np.unique([0, *breaks[np.searchsorted(breaks, np.arange(size, count, size))], count])
    batch_indices = np.empty(count, np.int32)
    batch_indices[order] = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    return batch_indices


def _group_indices(labels: np.ndarray, batch_count: int) -> list[np.ndarray]:
    """Return, for each batch, the ascending indices at which `labels` equals its index."""
    order = np.argsort(labels, kind="stable")
    return [
        order[start:stop] for start, stop in pairwise(np.searchsorted(labels[order], range(batch_count + 1)))
    ]
