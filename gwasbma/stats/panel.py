"""Evenly spaced panels of common variants that represent the genome, for QC, ancestry and kinship."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.genotypes.blocks import Genotypes, get_dosage_field
from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.genotypes.contigs import get_autosomal_mask
from gwasbma.genotypes.dataset import get_filtered_mask, get_multiallelic_mask
from gwasbma.kernels.counts import count_calls, pack_sample_mask
from gwasbma.kernels.dosages import guess_calls, sum_variances
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.packed import select_samples
from gwasbma.kernels.projection import sum_by_sample
from gwasbma.stats.clump import clump_calls, get_genome_positions
from gwasbma.stats.thresholds import Clumping

_MIN_FREQUENCY = 0.05
_MIN_CALL_RATE = 0.9
_BATCH_CALLS, _BATCH_VARIANTS = 1 << 27, 1 << 12
_DOSAGE_BATCH_VARIANTS = 512
_MAX_OVERSAMPLING = 20
_MIN_CERTAINTY, _HIGH_CERTAINTY = 0.3, 0.9  # of dosages: 1 - posterior variance / 2pq
_MIN_CERTAIN_VARIANTS = 1000


@dataclass(frozen=True, eq=False)
class Screen:
    """A panel whose calls are in memory."""

    packed: np.ndarray  # uint8 (variants, bytes), for every sample of the Dataset
    variants: np.ndarray  # indices in the Dataset
    contigs: np.ndarray
    frequencies: np.ndarray  # of ALT, among the samples for which the panel was chosen
    sample_count: int
    is_certain: bool = True  # whether its calls are typed or nearly certain, if they come from dosages

    @cached_property
    def calls(self) -> Calls:
        return Calls.from_source(InMemory(self.packed, self.sample_count), len(self.packed))

    def count_genotypes(self, sample_mask: np.ndarray) -> np.ndarray:
        """Count the masked samples with 0, 1 and 2 ALT alleles: (variants, 3)."""
        return count_calls(self.packed, pack_sample_mask(sample_mask)[None])[:, 0]

    def sum_weights(self, weights: np.ndarray) -> np.ndarray:
        """Sum `weights[variant, ALT count]` over each sample's calls: (variants, 3, k) to (samples, k)."""
        by_code = np.zeros((len(weights), 4, LANES), np.float32)
        by_code[:, [3, 2, 0], : weights.shape[2]] = weights
        return sum_by_sample(self.packed, by_code, self.sample_count)[:, : weights.shape[2]].astype(float)


@dataclass(frozen=True, eq=False)
class _Criteria:
    sample_mask: np.ndarray
    min_frequency: float
    pruning: Clumping | None
    with_calls: bool


def find_usable_variants(ds: xr.Dataset, contig_mask: np.ndarray | None = None) -> np.ndarray:
    """Return the indices of the biallelic, unfiltered variants in `contig_mask`, by default the autosomal."""
    contig_mask = get_autosomal_mask(ds) if contig_mask is None else contig_mask
    return np.flatnonzero(contig_mask & ~get_multiallelic_mask(ds) & ~get_filtered_mask(ds))


def choose_panel(
    ds: xr.Dataset, sample_mask: np.ndarray, max_variants: int, pruning: Clumping | None,
    min_frequency: float = _MIN_FREQUENCY,
) -> np.ndarray:  # fmt: skip
    """Return the sorted indices of up to `max_variants` common, well-called, evenly spaced variants."""
    criteria = _Criteria(sample_mask, min_frequency, pruning, with_calls=False)
    return _sample_variants(ds, find_usable_variants(ds), max_variants, criteria)[0]


def read_screen(ds: xr.Dataset, usable: np.ndarray, sample_mask: np.ndarray, max_variants: int) -> Screen:
    """Read up to `max_variants` common, evenly spaced variants among the indices `usable`."""
    criteria = _Criteria(sample_mask, _MIN_FREQUENCY, None, with_calls=True)
    variants, frequencies, packed, certainty = _sample_variants(ds, usable, max_variants, criteria)
    mask = certainty >= _HIGH_CERTAINTY
    if _MIN_CERTAIN_VARIANTS <= mask.sum() < len(variants):
        variants, frequencies, packed, mask = (each[mask] for each in (variants, frequencies, packed, mask))
    contigs = ds["variant_contig"].values[variants]
    return Screen(packed, variants, contigs, frequencies, len(sample_mask), bool(mask.all()))


def compute_alt_frequencies(packed: np.ndarray, sample_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each variant's ALT frequency and call count among the masked samples."""
    return _convert_to_frequencies(count_calls(packed, pack_sample_mask(sample_mask)[None])[:, 0])


def _convert_to_frequencies(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    called = counts.sum(axis=1)
    return counts @ [0, 0.5, 1] / np.maximum(called, 1), called


def compute_inbreeding(counts: np.ndarray) -> np.ndarray:
    """Return each variant's F from its genotype counts, or 0 if it is monomorphic."""
    hom_ref, het, hom_alt = counts.T.astype(float)
    expected = (2 * hom_ref + het) * (het + 2 * hom_alt) / np.maximum(2 * (hom_ref + het + hom_alt), 1)
    return 1 - np.divide(het, expected, out=np.ones(len(het)), where=expected > 0)


def _thin_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    return rows if len(rows) <= max_count else rows[np.arange(max_count) * len(rows) // max_count]


def _sample_variants(
    ds: xr.Dataset, usable: np.ndarray, max_variants: int, criteria: _Criteria
) -> list[np.ndarray]:
    """Return the selection's indices, ALT frequencies, packed calls (if `with_calls`) and certainty."""
    genotypes, shared = Genotypes(ds, dosages=True), broadcast_value(criteria)
    sample_count = len(criteria.sample_mask)

    # Batches ignore how the calls are stored, so that results do too. A screen is held in memory anyway.
    size = max(
        64, min(_BATCH_VARIANTS, _BATCH_CALLS // (1 if criteria.with_calls else sample_count)) // 64 * 64
    )
    if criteria.with_calls and get_dosage_field(ds):  # decoding takes long enough to share among workers
        size = _DOSAGE_BATCH_VARIANTS

    def filter_candidates(count: int) -> list[np.ndarray]:
        candidates = _thin_rows(usable, count)
        tasks = [
            create_task(
                _filter_batch,
                genotypes.select_variants(batch),
                batch,
                get_genome_positions(ds, batch),
                shared,
            )
            for batch in (candidates[start : start + size] for start in range(0, len(candidates), size))
        ]
        empty = usable[:0], np.empty(0), np.empty((0, (sample_count + 3) // 4), np.uint8), np.empty(0)
        batches = compute_tasks(tasks, label="Selecting variants") or [empty]
        return [np.concatenate(parts) if len(parts) > 1 else parts[0] for parts in zip(*batches, strict=True)]

    selected = filter_candidates(max_variants)
    if len(usable) > max_variants > 2 * len(selected[0]):  # sequence data, where most variants are rare
        oversampling = min(_MAX_OVERSAMPLING, max_variants // max(1, len(selected[0])))
        selected = filter_candidates(max_variants * oversampling)
    return [_thin_rows(array, max_variants) for array in selected]


def _filter_batch(
    calls: Calls, variants: np.ndarray, positions: np.ndarray, criteria: _Criteria
) -> tuple[np.ndarray, ...]:
    sample_mask, needs_calls = criteria.sample_mask, criteria.with_calls or criteria.pruning is not None
    mask, tile_counts, end = pack_sample_mask(sample_mask)[None], [], 0
    packed = np.empty((len(variants), (len(sample_mask) + 3) // 4 * needs_calls), np.uint8)
    variances = np.empty(len(variants))
    for tile, tile_variances in _iter_best_guesses(calls, sample_mask):
        variances[end : end + len(tile)] = tile_variances
        tile_counts.append(count_calls(tile, mask)[:, 0])
        packed[end : end + len(tile)] = tile[:, : packed.shape[1]]
        end += len(tile)
    frequencies, called = _convert_to_frequencies(np.concatenate(tile_counts))
    is_common = np.minimum(frequencies, 1 - frequencies) >= criteria.min_frequency
    certainty = 1 - variances / np.maximum(2 * frequencies * (1 - frequencies) * called, 1e-9)
    # A screen has to find the samples without calls, so these must not disqualify its variants.
    full_count = np.median(called) if criteria.with_calls else sample_mask.sum()
    rows = np.flatnonzero(is_common & (certainty >= _MIN_CERTAINTY) & (called >= _MIN_CALL_RATE * full_count))
    if criteria.pruning is not None:
        in_memory = Calls.from_source(InMemory(packed, len(sample_mask)), len(packed))
        (leads,) = clump_calls(in_memory, positions, [rows], sample_mask[None], criteria.pruning)
        rows = rows[leads == rows]
    if not criteria.with_calls:
        return variants[rows], frequencies[rows], np.empty((len(rows), 0), np.uint8), certainty[rows]
    for start in range(0, len(rows), 64):  # in place: allocating a second array costs more than the copy
        packed[start : min(start + 64, len(rows))] = packed[rows[start : start + 64]]
    return variants[rows], frequencies[rows], packed[: len(rows)], certainty[rows]


def _iter_best_guesses(
    calls: Calls, sample_mask: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray | float]]:
    """Yield tiles of the most probable calls, with the masked samples' summed variance of ALT counts."""
    for segment in calls.segments:
        if segment.dosages is None:
            yield from ((tile, 0.0) for tile in segment.iter_tiles())
            continue
        weights = segment.scatter_samples(sample_mask.astype(np.float32), 0)
        for tile in segment.iter_stored_dosage_tiles():
            packed = guess_calls(tile)
            packed = packed if segment.columns is None else select_samples(packed, segment.columns)
            yield packed, sum_variances(tile, weights)
