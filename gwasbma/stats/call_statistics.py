"""One pass over all calls, for the statistics of PLINK's --missing, --het and --hardy and the QC flags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
import xarray as xr

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.genotypes.blocks import split_blocks
from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.genotypes.contigs import Kind, get_variant_kinds
from gwasbma.io.sex import FEMALE, MALE, UNKNOWN
from gwasbma.kernels.call_statistics import (
    compute_hardy_weinberg_p,
)
from gwasbma.kernels.dosage_scores import sum_dosages
from gwasbma.kernels.dosages import guess_calls
from gwasbma.kernels.evidence import tabulate_ln_factorials
from gwasbma.kernels.sums import pad_to_lanes
from gwasbma.stats.male_calls import MaleRecoding, detect_male_coding
from gwasbma.stats.sample_counts import count_by_sample
from gwasbma.stats.study import Study
from gwasbma.stats.variant_qc import VariantFilter, compute_qc_flags, compute_site_flags

_MIN_FOUNDERS = 50
_MIN_CERTAINTY = 0.9  # 1 - posterior variance / 2pq, for F and the Hardy-Weinberg test
_REDUCTION_WIDTH = 8


class CallStatistics(NamedTuple):
    call_rate: np.ndarray  # by sample
    inbreeding: np.ndarray  # by sample
    variants: dict[str, np.ndarray]  # the columns of variants.parquet, with `qc` as flag masks


@dataclass(frozen=True, eq=False)
class _Samples:
    """The roles of the samples at one kind of contig."""

    qc_groups: np.ndarray  # for the flags; -1 for none
    class_count: int
    is_counted: np.ndarray  # in call rates
    is_reference: np.ndarray  # for allele frequencies and the Hardy-Weinberg test
    is_haploid: np.ndarray
    recoding: MaleRecoding | None = None


def compute_call_statistics(
    ds: xr.Dataset, study: Study, sexes: np.ndarray, variant_filter: VariantFilter | None
) -> CallStatistics:
    """Read all calls once. Flags and `alt_freq` are those of a scan of `study`; the rest is as in PLINK 2."""
    kinds, is_male = get_variant_kinds(ds), sexes == MALE
    kinds = np.where(kinds == Kind.PSEUDOAUTOSOMAL, Kind.AUTOSOME, kinds).astype(np.int8)
    groups, class_count, founders = study.qc_groups, 2 ** len(study.traits), _get_founder_mask(ds)
    all_samples, no_samples = np.ones(len(sexes), bool), np.zeros(len(sexes), bool)
    has_sexes = 2 * (sexes[study.used] != UNKNOWN).sum() >= study.used.sum()
    x_groups = np.where(sexes == UNKNOWN, -1, groups) if has_sexes else groups
    roles = {
        Kind.AUTOSOME: _Samples(groups, class_count, all_samples, founders, no_samples),
        Kind.X: _Samples(
            x_groups,
            class_count,
            all_samples,
            founders & (sexes == FEMALE),
            is_male,
            detect_male_coding(ds, study.used),
        ),
        Kind.Y: _Samples(groups, class_count, is_male, no_samples, no_samples),
        Kind.MT: _Samples(groups, class_count, all_samples, no_samples, no_samples),
    }
    shared = broadcast_value(roles), broadcast_value(variant_filter)
    blocks = [
        create_task(_count_block, block.calls, kinds[block.variants], *shared)
        for block in split_blocks(ds, dosages=True)
    ]
    while len(blocks) > 1:
        blocks = [
            create_task(_merge_blocks, list(batch))
            for batch in batched(blocks, _REDUCTION_WIDTH, strict=False)
        ]
    ((variants, (observed_hets, expected_hets, missing, counted)),) = compute_tasks(
        blocks, label="Counting calls"
    )
    if variant_filter is not None:
        variants["qc"] |= compute_site_flags(ds, tested=(kinds == Kind.X) & has_sexes)
    with np.errstate(divide="ignore", invalid="ignore"):
        return CallStatistics(1 - missing / counted, 1 - observed_hets / expected_hets, variants)


def _get_founder_mask(ds: xr.Dataset) -> np.ndarray:
    """Mask the samples with no recorded parent, or all samples if those are too few for frequencies."""
    is_founder = np.ones(ds.sizes["samples"], bool)
    for name in ("sample_paternal_id", "sample_maternal_id"):
        if name in ds:
            is_founder &= np.isin(ds[name].values.astype(str), ["0", ""])
    return is_founder | (is_founder.sum() < _MIN_FOUNDERS)


type _Block = tuple[dict[str, np.ndarray], np.ndarray]


def _merge_blocks(blocks: Sequence[_Block]) -> _Block:
    columns, sample_sums = zip(*blocks, strict=True)
    return {name: np.concatenate([each[name] for each in columns]) for name in columns[0]}, np.sum(
        sample_sums, axis=0
    )


def _count_block(
    calls: Calls, kinds: np.ndarray, roles: dict[Kind, _Samples], variant_filter: VariantFilter | None
) -> _Block:
    """Return the variants' columns, and each sample's observed and expected hets, missing and all calls."""
    parts = []
    for kind in np.unique(kinds):
        parts.append(
            _count_kind(calls.take_variants(np.flatnonzero(kinds == kind)), roles[kind], variant_filter)
        )
        parts[-1][1][:2] *= kind == Kind.AUTOSOME
    columns, sample_sums = _merge_blocks(parts)
    order = np.argsort(np.argsort(kinds, kind="stable"), kind="stable")
    return {name: column[order] for name, column in columns.items()}, sample_sums


def _count_kind(calls: Calls, samples: _Samples, variant_filter: VariantFilter | None) -> _Block:
    # Samples with the same roles form a cell, and every count is a sum of cells.
    keys = (
        8 * samples.qc_groups.astype(int)
        + 4 * samples.is_counted
        + 2 * samples.is_reference
        + samples.is_haploid
    )
    _, members, cells = np.unique(keys, return_index=True, return_inverse=True)
    calls = samples.recoding.recode_calls(calls) if samples.recoding else calls
    is_reference, uncertainty, is_certain = (
        samples.is_reference[members],
        None,
        np.ones(calls.n_variants, bool),
    )
    if calls.has_dosages:
        sample_sums = np.zeros((3, calls.n_samples))
        tiles = _iter_dosage_counts(calls, cells, is_reference, samples.qc_groups >= 0, sample_sums)
        counts, expected, uncertainty, is_certain = map(np.concatenate, zip(*tiles, strict=True))
    else:
        counts, sample_sums = count_by_sample(calls, cells, is_reference)
        expected = counts
    sample_sums = np.vstack([sample_sums, np.full(calls.n_samples, calls.n_variants)])
    sample_sums[2:] -= calls.absence.count_by_sample() if calls.absence else 0
    sample_sums[2:] *= samples.is_counted

    def sum_cells(sample_mask: np.ndarray, values: np.ndarray = counts) -> np.ndarray:
        return values[:, sample_mask[members]].sum(axis=1, dtype=values.dtype)

    classes = samples.qc_groups == np.arange(samples.class_count)[:, None]
    by_class, males = (
        np.stack([sum_cells(mask & selection, expected) for mask in classes], axis=1)
        for selection in (True, samples.is_haploid)
    )
    class_sizes = calls.count_present(samples.qc_groups, classes.sum(axis=1))
    quality = compute_qc_flags(
        by_class, class_sizes, variant_filter, males if samples.is_haploid.any() else None, calls, uncertainty
    )
    counted = calls.count_present(samples.is_counted - 1, np.array([samples.is_counted.sum()]))[..., 0]
    reference = sum_cells(samples.is_reference)
    p_values = compute_hardy_weinberg_p(reference.astype(np.int64), tabulate_ln_factorials(calls.n_samples))
    columns = {
        "call_rate": sum_cells(samples.is_counted).sum(axis=1) / np.where(counted > 0, counted, np.nan),
        **dict(zip(("hom_ref", "het", "hom_alt"), reference.T, strict=True)),
        "hwe_p": np.where(reference.any(axis=1) & is_certain, p_values, np.nan),
        "alt_freq": quality.alt_freq,
        "info": quality.info,
        "qc": quality.flags,
    }
    return columns, sample_sums


def _iter_dosage_counts(
    calls: Calls, cells: np.ndarray, is_reference: np.ndarray, is_used: np.ndarray, sample_sums: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """Add to the `sample_sums` of `count_by_sample`, with the heterozygosity of nearly certain variants only.

    For each tile, yield the counts of the most probable calls, the expected counts, the `uncertainty` of the
    used samples, and which variants are nearly certain.
    """
    padding = (0, -len(cells) % 64)
    indicators = np.pad(cells, padding, constant_values=-1)[:, None] == np.arange(len(is_reference))
    columns, weights = pad_to_lanes(indicators, np.float32), np.pad(is_used, padding)[None].astype(np.float32)
    totals, used_cells = columns.sum(axis=0, dtype=float), np.unique(cells[is_used])
    for segment in calls.segments:
        for tile in Calls((segment,), calls.n_samples).iter_dosage_tiles():
            sums, variances, _ = sum_dosages(tile, columns, totals, weights)
            expected, uncertainty = (
                sums[:, :, : len(is_reference)].swapaxes(1, 2).clip(0),
                variances[0] @ [1, 1, 2],
            )
            used = expected[:, used_cells].sum(axis=1)
            binomial = (used @ [0, 1, 2]) * (used @ [2, 1, 0]) / (2 * used.sum(axis=1)).clip(1)
            is_certain = uncertainty <= (1 - _MIN_CERTAINTY) * binomial + 1e-3
            guesses = Calls.from_source(InMemory(guess_calls(tile), calls.n_samples), len(tile))
            counts = np.empty(expected.shape, np.int32)
            for mask, first_sum in ((is_certain, 0), (~is_certain, 2)):
                counts[mask], added = count_by_sample(
                    guesses.select_variants(np.flatnonzero(mask)), cells, is_reference
                )
                sample_sums[first_sum:] += added[first_sum:]
            yield counts, expected, uncertainty if segment.dosages else uncertainty * np.nan, is_certain
