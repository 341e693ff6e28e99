"""The regions that are fine-mapped: the surroundings of loci that overlap, or whose leads are linked."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from gwasbma.association.columns import get_column, iter_batches
from gwasbma.stats.clump import clump_variants, get_genome_positions
from gwasbma.stats.thresholds import Clumping

FLANK_BASES = 250_000
MAX_REGION_VARIANTS = 20_000
MAX_REGION_BYTES = 1 << 28

_MAX_RUN_LOCI = 10  # beyond this, overlapping flanks no longer join loci, or a polygenic trait would chain
_MIN_SHADOW_CHI_SQUARED = 10
_CHANCE_CHI_SQUARED = 20  # the sample count times r2, which unlinked variants do not reach


@dataclass(frozen=True, eq=False)
class Region:
    """Loci are numbered by rank, from 0."""

    variants: np.ndarray  # ascending indices in the Dataset
    loci: np.ndarray  # ascending
    lead_rows: np.ndarray  # of each of `loci`, in `variants`
    positions: np.ndarray
    clumps: np.ndarray  # the locus into which each variant was clumped, or -1
    is_truncated: bool

    def get_locus(self, row: int | np.integer) -> int:
        """Return the locus of the variant in `row`, or else the locus with the nearest lead."""
        distances = np.abs(self.positions[self.lead_rows] - self.positions[row])
        return int(self.clumps[row] if self.clumps[row] in self.loci else self.loci[distances.argmin()])


def define_regions(
    ds: xr.Dataset, leads: np.ndarray, members: np.ndarray, member_loci: np.ndarray, variant_bytes: int
) -> list[Region]:
    """Return disjoint regions of passing variants that cover the loci of `leads`, which are sorted by rank.

    `members` are the loci's variants in ascending order, and `member_loci` their indices into `leads`. A
    region past the limits, at `variant_bytes` each, retains the variants with the largest Bayes factors.
    """
    positions = _get_axis_positions(ds, members)
    starts, ends = np.full(len(leads), np.iinfo(np.int64).max), np.zeros(len(leads), np.int64)
    np.minimum.at(starts, member_loci, positions)
    np.maximum.at(ends, member_loci, positions)
    locus_runs, edges = _join_overlapping_loci(starts, ends)
    links = zip(locus_runs, locus_runs[_find_linked_loci(ds, leads)], strict=True)
    run_labels = _label_components(len(edges) // 2, links)
    variants, variant_runs = _find_passing_variants(ds, edges)
    lnbf = get_column(ds, "variant_lnbf_chosen")[variants]
    lnbf[np.isin(variants, leads)] = np.inf
    member_rows = np.searchsorted(members, variants).clip(max=len(members) - 1)
    clumps = np.where(members[member_rows] == variants, member_loci[member_rows], -1)
    labels, positions, regions = run_labels[variant_runs], get_genome_positions(ds, variants), []
    order = np.argsort(labels, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        loci = np.flatnonzero(run_labels[locus_runs] == labels[rows[0]])
        max_count = max(len(loci), min(MAX_REGION_VARIANTS, MAX_REGION_BYTES // variant_bytes))
        retained = np.sort(rows[np.argsort(-lnbf[rows], kind="stable")[:max_count]])
        indices = variants[retained]
        regions.append(
            Region(
                indices, loci, np.searchsorted(indices, leads[loci]), positions[retained],
                clumps[retained], len(rows) > max_count,
            )
        )  # fmt: skip
    return regions


def _get_axis_positions(ds: xr.Dataset, variants: np.ndarray) -> np.ndarray:
    """Return genome positions, with X far from its pseudoautosomal regions, whose null model differs."""
    return get_genome_positions(ds, variants) + (ds["variant_route"].values[variants].astype(np.int64) << 33)


def _join_overlapping_loci(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each locus's run of overlapping loci, and the runs' ascending starts and exclusive ends."""
    runs, edges, end, locus_count = np.empty(len(starts), int), list[int](), -1, 0
    for locus in np.argsort(starts, kind="stable"):
        start = int(starts[locus])
        if not edges or start - end > (2 * FLANK_BASES if locus_count < _MAX_RUN_LOCI else 0):
            middle, locus_count = (end + start + 1) // 2, 0
            edges += (
                [min(end + FLANK_BASES + 1, middle), max(start - FLANK_BASES, middle)]
                if edges
                else [start - FLANK_BASES]
            )
        runs[locus], end, locus_count = len(edges) // 2, max(end, int(ends[locus])), locus_count + 1
    return runs, np.array([*edges, end + FLANK_BASES + 1])


def _find_linked_loci(ds: xr.Dataset, leads: np.ndarray) -> np.ndarray:
    """Return, for each lead, the rank of a better one on its contig whose signal it may echo, or its own."""
    ranks, contigs = np.arange(len(leads)), _get_axis_positions(ds, leads) >> 33
    if len(np.unique(contigs)) == len(leads):
        return ranks
    sample_mask = ds["sample_scanned"].values
    max_chi_squared = 2 * float(get_column(ds, "variant_lnbf_chosen")[leads[:1]][0])
    r2 = max(
        min(_MIN_SHADOW_CHI_SQUARED / max_chi_squared, Clumping.r2), _CHANCE_CHI_SQUARED / sample_mask.sum()
    )
    (parents,) = clump_variants(ds, [leads], [sample_mask], Clumping(r2, np.inf))
    order = np.argsort(leads)
    parent_ranks = order[np.searchsorted(leads, parents, sorter=order)]
    return np.where(contigs[parent_ranks] == contigs, parent_ranks, ranks)


def _label_components(node_count: int, links: Iterable[tuple[int, int]]) -> np.ndarray:
    """Return a label for each node that is equal within each connected component."""
    labels = np.arange(node_count)
    for first, second in links:
        if labels[first] != labels[second]:
            labels[labels == labels[first]] = labels[second]
    return labels


def _find_passing_variants(ds: xr.Dataset, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the passing variants in the intervals that `edges` delimit, and each one's interval."""
    variants, intervals = [], []
    for rows, flags in iter_batches(ds, "qc"):
        edge_counts = np.searchsorted(edges, _get_axis_positions(ds, rows), "right")
        inside = np.flatnonzero((edge_counts & 1 > 0) & (flags == 0))
        variants.append(rows.start + inside)
        intervals.append(edge_counts[inside] // 2)
    return np.concatenate(variants), np.concatenate(intervals)
