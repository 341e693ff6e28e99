"""Finding relatives, and excluding one sample of each close pair."""

import heapq
import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement, pairwise
from operator import getitem
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.genotypes.blocks import Genotypes
from gwasbma.genotypes.calls import Calls
from gwasbma.genotypes.sex_linkage import detect_sex_linkage
from gwasbma.genotypes.subset import subset
from gwasbma.io.people import get_sample_ids
from gwasbma.kernels.counts import count_calls, pack_sample_mask
from gwasbma.kernels.kinship import (
    STAGE_VARIANTS,
    STAGE_WORDS,
    TILE_SAMPLES,
    TRANSPOSED_WORDS,
    Group,
    find_close_pairs,
    index_carriers,
    transpose_calls,
)
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.sums import allocate_aligned
from gwasbma.stats.clump import get_genome_positions
from gwasbma.stats.panel import choose_panel, compute_inbreeding, find_usable_variants
from gwasbma.stats.sample_qc import find_heterozygosity_outliers
from gwasbma.stats.screening import Screening

log = logging.getLogger(__name__)

#: Halfway, on the log scale, between second-degree and third-degree relatives.
CLOSE_KINSHIP = 2**-3.5
PANEL_VARIANTS = 1 << 15
MIN_VARIANTS = 4000  # with fewer, chance alone makes pairs above `CLOSE_KINSHIP`

_GROUP_SAMPLES, _MIN_GROUPS = 8192, 3
_MAX_BATCH_CALLS = 1 << 30
_MIN_INBREEDING = 0.45  # a lower F may come from ancestry, to which KING's own estimator is robust
_MIN_PREFILTER_SAMPLES = 2000
_PREFILTER_Z = 2.75  # for a pair exactly at the threshold; a typical second-degree pair has 5
_MARKER_CARRIER_FREQUENCY = 0.1  # rarer alleles leave too few counts, and commoner ones cost more time
_WAHLUND_PENALTY = 6  # an allele that is specific to an ancestry is shared by its unrelated samples
_MAX_MARGINAL_PAIRS, _GENOME_MEGABASES = 10, 1000


class TooFewVariantsError(InputError):
    """The variants cannot distinguish relatives from chance."""


class Pairs(NamedTuple):
    """Sample indices, with first < second."""

    first: np.ndarray
    second: np.ndarray
    kinship: np.ndarray


class _Batch(NamedTuple):
    """The contribution of consecutive variants to every stage, for one group of samples."""

    planes: np.ndarray
    carrier_frequencies: np.ndarray  # of its markers
    variant_counts: np.ndarray  # by stage
    expected_hets: np.ndarray  # per sample, by stage


def kinship(
    ds: xr.Dataset, *, threshold: float = CLOSE_KINSHIP, most_variants: int = PANEL_VARIANTS
) -> pd.DataFrame:
    """Find the pairs of related samples by KING-robust kinship. This call computes.

    Inbred and haploid lines are scaled by their allele counts' variance, so that identical lines have 0.5.
    Samples with far too many heterozygous calls, as from contamination, are in no pair.

    Parameters
    ----------
    ds
        Genotypes with at least 4,000 autosomal variants.
    threshold
        Pairs above this kinship are returned. The default, 0.0884, selects the second degree and closer.
    most_variants
        If `ds` has more autosomal variants, this many common, evenly spaced ones are used.

    Returns
    -------
    pandas.DataFrame
        A row per pair: `FID1` (if `ds` has family IDs), `IID1`, `FID2`, `IID2` and `kinship`.

    References
    ----------
    Manichaikul et al. (2010). Robust relationship inference in genome-wide association studies.
    """
    sample_mask = np.ones(ds.sizes["samples"], bool)
    return build_pair_table(
        ds, find_related_pairs(detect_sex_linkage(ds), sample_mask, threshold, most_variants)
    )


def unrelated(ds: xr.Dataset, *, threshold: float = CLOSE_KINSHIP) -> xr.Dataset:
    """Exclude one sample of each related pair, first those with the most relatives. This call computes.

    Parameters
    ----------
    ds
        Genome-wide genotypes.
    threshold
        The kinship above which a pair is related, as in `kinship`.

    Returns
    -------
    xarray.Dataset
        `ds` with the remaining samples.
    """
    sample_mask, classified = np.ones(ds.sizes["samples"], bool), detect_sex_linkage(ds)
    pairs = find_related_pairs(classified, sample_mask, threshold)
    check_kinship_resolution(classified, pairs)
    return subset(ds, samples=~find_excluded_relatives(pairs, sample_mask))


def find_excluded_relatives(pairs: Pairs, preferred: np.ndarray) -> np.ndarray:
    """Return `select_relatives_to_drop`, and log its count."""
    dropped = select_relatives_to_drop(pairs, preferred)
    level = logging.WARNING if dropped.mean() > 0.2 else logging.INFO
    log.log(level, f"Kinship: {len(pairs.first):,} close pairs; {dropped.sum():,} samples are excluded.")
    return dropped


def check_kinship_resolution(ds: xr.Dataset, pairs: Pairs) -> None:
    """Raise an error if pairs cluster at the threshold, as chance makes them in a part of the genome."""
    marginal, _, second_degree = np.histogram(pairs.kinship, [CLOSE_KINSHIP, 0.105, 0.117, 0.133])[0].tolist()
    if marginal <= max(second_degree, _MAX_MARGINAL_PAIRS):
        return
    megabases = len(np.unique(get_genome_positions(ds, find_usable_variants(ds)) // 10**6))
    if megabases < _GENOME_MEGABASES:
        raise TooFewVariantsError(
            f"The variants cover about {megabases:,} Mb, too little to tell relatives from chance: "
            f"{marginal:,} pairs are just above the threshold. Give all the chromosomes, or find relatives "
            "in genome-wide data and exclude them with `remove`."
        )


def build_pair_table(ds: xr.Dataset, pairs: Pairs) -> pd.DataFrame:
    ids = get_sample_ids(ds)
    sides = (
        ids.iloc[rows].reset_index(drop=True).add_suffix(side)
        for side, rows in zip("12", pairs, strict=False)
    )
    return pd.concat(sides, axis=1).assign(kinship=pairs.kinship)


def find_related_pairs(
    ds: xr.Dataset, sample_mask: np.ndarray, threshold: float = CLOSE_KINSHIP,
    most_variants: int = PANEL_VARIANTS, *, screened: bool = False,
) -> Pairs:  # fmt: skip
    """Return the pairs of masked samples whose kinship is above `threshold`.

    `screened` says that sample QC has already removed contaminated samples from the mask.
    """
    panel = find_usable_variants(ds)
    if len(panel) > most_variants:
        panel = choose_panel(ds, sample_mask, most_variants, None)
    min_variants = round(MIN_VARIANTS * (CLOSE_KINSHIP / max(threshold, CLOSE_KINSHIP)) ** 2)
    if len(panel) < min_variants:
        raise TooFewVariantsError(
            f"Kinship needs at least {min_variants:,} autosomal variants, and there are {len(panel):,}. "
            "Find relatives in genome-wide data, and exclude them with `remove`."
        )
    if not screened and (screening := Screening(ds, sample_mask)).screen is not None:
        if (is_contaminated := find_heterozygosity_outliers(screening) > 0).any():
            log.warning(
                f"Kinship skips {is_contaminated.sum():,} samples with far too many heterozygous calls."
            )
        sample_mask = sample_mask & ~is_contaminated
    members = np.flatnonzero(sample_mask)
    group_count = min(len(members), max(_MIN_GROUPS, -(-len(members) // _GROUP_SAMPLES)))
    edges = (np.arange(group_count + 1) * len(members) // group_count).tolist()
    stage_count = -(-len(panel) // STAGE_VARIANTS)
    words = 4 if len(panel) * len(sample_mask) <= 8 * _MAX_BATCH_CALLS else 1  # of each stage, in a batch
    genotypes, shared_mask = Genotypes(ds, best_guess=True), broadcast_value(sample_mask)
    batches = [
        create_task(
            _transpose_batch, genotypes.select_variants(variants), shared_mask, stage_count, words, edges
        )
        for variants in np.array_split(panel, STAGE_WORDS // words)
    ]
    # With a threshold of 0, the prefilter would reject nothing. In a small cohort it would save nothing.
    prefilter_threshold = threshold if threshold > 0 and len(members) >= _MIN_PREFILTER_SAMPLES else None
    groups = [
        create_task(
            _build_group, [create_task(getitem, batch, group) for batch in batches], prefilter_threshold
        )
        for group in range(group_count)
    ]
    tasks = [
        create_task(_compare_groups, groups[left], groups[right], edges[left], edges[right], float(threshold))
        for left, right in combinations_with_replacement(range(group_count), 2)
    ]
    pairs = np.concatenate(compute_tasks(tasks, label="Kinship"))
    first, second, values = pairs[np.lexsort(pairs.T[1::-1])].T
    return Pairs(members[first.astype(int)], members[second.astype(int)], values)


def select_relatives_to_drop(pairs: Pairs, preferred: np.ndarray) -> np.ndarray:
    """Mask the samples to exclude: first those with the most relatives, then those not `preferred`."""
    relatives = defaultdict(set)
    for first, second in zip(pairs.first.tolist(), pairs.second.tolist(), strict=True):
        relatives[first].add(second)
        relatives[second].add(first)

    def get_priority(sample: int) -> tuple[int, bool, int]:
        return -len(relatives[sample]), bool(preferred[sample]), -sample

    dropped, queue = np.zeros(len(preferred), bool), sorted(map(get_priority, relatives))
    while queue:
        entry = heapq.heappop(queue)
        sample = -entry[2]
        if entry == get_priority(sample) and relatives[sample]:  # or else a newer entry has replaced it
            dropped[sample] = True
            for relative in relatives.pop(sample):
                relatives[relative].remove(sample)
                heapq.heappush(queue, get_priority(relative))
    return dropped


def _transpose_batch(
    calls: Calls, sample_mask: np.ndarray, stage_count: int, words: int, edges: Sequence[int]
) -> list[_Batch]:
    """Put the best markers in the first stage, and distribute the other variants evenly over the rest."""
    row_bytes = -(-calls.n_samples // (32 * TRANSPOSED_WORDS)) * 8 * TRANSPOSED_WORDS
    packed, counts = (
        np.empty((calls.n_variants + 1, row_bytes), np.uint8),
        np.zeros((calls.n_variants + 1, 3), int),
    )
    packed[-1], mask, start = 0x55, pack_sample_mask(sample_mask)[None], 0  # missing calls pad the stages
    for tile in calls.iter_tiles():
        packed[start : start + len(tile), : tile.shape[1]] = tile
        counts[start : start + len(tile)] = count_calls(tile, mask)[:, 0]
        start += len(tile)
    called = np.maximum(counts.sum(axis=1), 1)
    frequencies, carriers = (
        counts @ [0, 0.5, 1] / called,
        (counts[:, 1] + counts[:, ::2].min(axis=1)) / called,
    )
    cost = np.maximum(carriers, _MARKER_CARRIER_FREQUENCY**2 / np.maximum(carriers, 1e-9))
    cost += _WAHLUND_PENALTY * np.maximum(compute_inbreeding(counts), 0)
    order = np.argsort(cost[:-1], kind="stable")
    order = np.pad(order, (0, stage_count * 64 * words - len(order)), constant_values=len(order))
    others = np.sort(order[64 * words :]).reshape(64 * words, stage_count - 1)
    rows = np.vstack([order[: 64 * words], others.T])
    planes = np.empty((stage_count, edges[-1], 2, words), np.uint64)
    destinations = np.where(sample_mask, np.cumsum(sample_mask) - 1, -1)
    rows_by_word = np.ascontiguousarray(rows).reshape(stage_count, words, 64)
    transpose_calls(packed.view(np.uint64), rows_by_word, counts[:, 2] > counts[:, 0], destinations, planes)
    summary = (
        carriers[rows[0]],
        counts.any(axis=1)[rows].sum(axis=1),
        (2 * frequencies * (1 - frequencies))[rows].sum(axis=1),
    )
    return [_Batch(planes[:, first:last], *summary) for first, last in pairwise(edges)]


def _build_group(batches: Sequence[_Batch], prefilter_threshold: float | None) -> Group:
    parts, carriers, variant_counts, expected_hets = zip(*batches, strict=True)
    planes = allocate_aligned((*parts[0].shape[:3], STAGE_WORDS), np.uint64)
    # Viewed as one element, a batch's words are copied without a loop over them.
    element = np.dtype((np.void, parts[0].shape[3] * 8))
    np.concatenate([part.view(element) for part in parts], axis=3, out=planes.view(element))
    heterozygosity = np.sum(expected_hets, axis=0) / np.maximum(np.sum(variant_counts, axis=0), 1)
    # Every fourth stage suffices for F. The first has the variants with the lowest F, so it is avoided.
    stages = slice(min(1, len(planes) - 1), None, 4)
    odd, high = planes[stages, :, 0], planes[stages, :, 1]
    called = STAGE_VARIANTS - np.bitwise_count(odd & high).sum(axis=2, dtype=int)
    observed = np.bitwise_count(odd & ~high).sum(axis=(0, 2), dtype=int)
    inbreeding = 1 - (observed + 1e-9) / (heterozygosity[stages] @ called + 1e-9)

    # A relative of kinship k shares an allele by descent with probability 2 k. The last factor allows for
    # heterozygous carriers, who may pass on their other allele.
    frequencies = np.concatenate(carriers)
    major = np.sqrt(1 - frequencies)
    probabilities = frequencies + 2 * (prefilter_threshold or 0) * major**2 * 2 * major / (1 + major)
    probabilities *= (frequencies > 0) & (prefilter_threshold is not None)
    tiles = allocate_aligned((-(-planes.shape[1] // TILE_SAMPLES), STAGE_VARIANTS + 1, LANES), np.uint32)
    offsets = np.empty(
        int(np.bitwise_count(planes[0, :, 0] ^ planes[0, :, 1]).sum()) + 16 * planes.shape[1], np.uint16
    )
    lists = index_carriers(planes, probabilities.clip(max=1), _PREFILTER_Z, tiles, offsets)
    return Group(planes, inbreeding * (inbreeding > _MIN_INBREEDING), heterozygosity, tiles, offsets, lists)


def _compare_groups(
    left: Group, right: Group, left_start: int, right_start: int, threshold: float
) -> np.ndarray:
    pairs = np.empty((1 << 20, 3))
    while (count := find_close_pairs(left, right, left_start == right_start, threshold, pairs)) > len(pairs):
        pairs = np.empty((count, 3))
    return pairs[:count] + np.array([left_start, right_start, 0])
