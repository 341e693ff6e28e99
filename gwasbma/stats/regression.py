"""Score tests of hard calls and dosages against null models."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from threading import Lock
from typing import NamedTuple, Protocol

import numpy as np
import xxhash

from gwasbma.execution.cache import WorkerCache
from gwasbma.genotypes.calls import Calls, Segment
from gwasbma.kernels import scores as kernels
from gwasbma.kernels.counts import (
    count_calls,
    count_plane_words,
    split_into,
    to_plane_order,
)
from gwasbma.kernels.dosage_scores import standardise_dosage_scores, sum_dosages
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.logistic import REFIT_BEYOND
from gwasbma.kernels.sample_sums import sum_selected_samples
from gwasbma.kernels.sums import allocate_aligned, pad_to_lanes, sum_by_genotype, to_fixed_point
from gwasbma.stats.null_model import NullModel
from gwasbma.stats.shared_basis import find_shared_basis

_BATCH_BYTES = 1 << 20
_MIN_BATCH_VARIANTS = 256
_MAX_JOINED_BYTES = 1 << 25
_GATHERED_TRAITS = 20  # whose absent samples are taken from a variant's dosages while they are in cache
_WIDE_DESIGN_BYTES = 3 << 28
_wide_design_lock = Lock()


class Scores(NamedTuple):
    """See `kernels.scores`. A quantitative trait's `scores` are in residual standard deviations."""

    counts: np.ndarray  # (variants, partitions * groups, 3); of dosages, the expected counts
    scores: np.ndarray  # (variants, traits, 5)
    z: np.ndarray  # (variants, traits, 3): additive, dominant, recessive
    effects: np.ndarray  # (variants, traits, 2): the additive effect and its standard error
    uncertainty: np.ndarray  # (variants, partitions): the summed variance of ALT counts; NaN for hard calls

    def select_trait(self, index: int, n_groups: int) -> Scores:
        """Return the scores of one null model, with the counts of the partition of the same `index`."""
        counts = self.counts[:, index * n_groups : (index + 1) * n_groups]
        return Scores(
            *map(np.ascontiguousarray, (counts, *(each[:, index : index + 1] for each in self[1:])))
        )


class Correction(Protocol):
    """Replaces scores that assume independent samples with those of a mixed model."""

    def correct_scores(self, scores: np.ndarray, genotypes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return new `scores`, (variants, 5). The other arguments are those of `take_codings`."""


def take_codings(genotypes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return a dosage tile of the samples at `indices` in `genotypes`: bit planes, or a dosage tile."""
    if genotypes.dtype == np.float32:
        return genotypes.take(indices, axis=2)
    bits = np.unpackbits(genotypes.view(np.uint8), axis=2, bitorder="little").take(indices, axis=2)
    low, high = bits.view(bool).swapaxes(0, 1)
    codings = np.stack([~low, ~(low | high)], axis=1).astype(np.float32)
    return np.where((low & ~high)[:, None], np.float32(np.nan), codings)


@dataclass(frozen=True, eq=False)
class Regression:
    """Null models that are scored together, and sample groups (-1 for none) that are counted meanwhile."""

    nulls: Sequence[NullModel]
    groups: np.ndarray  # (samples,), or (partitions, samples)
    n_groups: int
    corrections: Sequence[Correction] = ()  # none, or one for each null model
    # One is enough, as blocks arrive file by file.
    _layouts: WorkerCache[_CallLayout | _DosageLayout] = field(
        default_factory=partial(WorkerCache, 1), init=False, repr=False
    )

    @property
    def correlation(self) -> float:
        """The correlation of the first and last traits' scores under the null."""
        first, last = self.nulls[0].residuals, self.nulls[-1].residuals
        return float(first @ last / np.sqrt((first @ first) * (last @ last)))

    def score_variants(self, calls: Calls, *, refit: bool = True) -> Scores:
        """Score every variant. Without `refit`, large effects keep their one-step estimates."""
        parts = [
            part
            for segment in calls.segments
            for part in self._get_layout(segment).iter_scores(segment, refit)
        ]
        scores = Scores(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        if calls.has_dosages and (is_additive_only := calls.get_additive_only_mask()).any():
            additive = get_additive_scores(scores.scores[is_additive_only])
            scores.scores[is_additive_only], scores.z[is_additive_only, :, 1:] = 0, np.nan
            for column, values in zip((kernels.U_DOMINANT, kernels.V_DOMINANT), additive, strict=True):
                scores.scores[is_additive_only, :, column] = values
        return scores

    def _get_layout(self, segment: Segment) -> _CallLayout | _DosageLayout:
        order = 0 if segment.columns is None else xxhash.xxh3_64_intdigest(segment.columns.tobytes())
        layout = _CallLayout if segment.dosages is None else _DosageLayout
        return self._layouts.get_or_build(
            (segment.source.n_samples, order, layout), lambda: layout(self, segment)
        )


class _Layout:
    """The samples' values, in the order `sample_indices` (-1 for none) in which a source is scored."""

    def __init__(
        self, regression: Regression, sample_indices: np.ndarray, dtype: type, extra_columns: int
    ) -> None:
        nulls, self.sample_indices = regression.nulls, sample_indices
        self.bit_indices = np.argsort(sample_indices)[-regression.groups.shape[-1] :]
        is_informative = np.any([null.weights > 0 for null in nulls], axis=0)
        self.sample_mask = self.pack_masks(np.where(is_informative, 0, -1), 1)[0]
        shared = find_shared_basis(nulls)
        transforms = shared.transforms if shared else {}
        # Each trait's columns, or only its residuals; and then the shared ones.
        widths = [1 if index in transforms else null.basis.rank + 2 for index, null in enumerate(nulls)]
        self.edges = np.cumsum([0, *widths, shared.basis.rank + 1 if shared else 0]).tolist()
        width = -(-(self.edges[-1] + extra_columns) // LANES) * LANES
        self.columns = allocate_aligned((len(sample_indices), width), dtype)
        if shared:
            self.shared_bits, self.shared_columns = (
                self.bit_indices[shared.basis.samples],
                slice(*self.edges[-2:]),
            )
            values = [
                np.column_stack([rows, np.ones(len(rows))])
                for _, rows in shared.basis.iter_rows(shared.basis.samples)
            ]
            self.shared_units = self.fill_columns(self.edges[-2], np.vstack(values), self.shared_bits)
        corrections: list[Correction | None] = [*regression.corrections] or [None] * len(nulls)
        self.traits = [
            _TraitLayout(null, corrections[index], self, self.edges[index], transforms.get(index))
            for index, null in enumerate(nulls)
        ]
        self.shared_traits = {index: self.traits[index] for index in transforms}

    def fill_columns(
        self, first_column: int, values: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Store `values` in fixed point, and return each column's unit."""
        integers, units = to_fixed_point(values)
        self.columns[rows, first_column : first_column + len(units)] = integers[:, : len(units)]
        return units

    def arrange_groups(self, groups: np.ndarray) -> np.ndarray:
        """Return each sample's group in the layout's order, with -1 for none."""
        return np.where(self.sample_indices < 0, -1, groups[..., self.sample_indices])

    def pack_masks(self, groups: np.ndarray, group_count: int) -> np.ndarray:
        """Return a bit plane for each group of each partition in `groups`."""
        members = self.arrange_groups(groups)[..., None, :] == np.arange(group_count)[:, None]
        members = np.ascontiguousarray(members).reshape(-1, len(self.sample_indices))
        return np.packbits(members, axis=1, bitorder="little").view(np.uint64)


class _CallLayout(_Layout):
    def __init__(self, regression: Regression, segment: Segment) -> None:
        stored = segment.scatter_samples(np.arange(regression.groups.shape[-1]), -1)
        super().__init__(regression, to_plane_order(stored, -1), np.int32, 0)
        self.partition_count = len(np.atleast_2d(regression.groups))
        self.group_masks = self.pack_masks(regression.groups, regression.n_groups)
        self.strata = [
            self.pack_masks(null.strata.members, len(null.strata.values)) for null in regression.nulls
        ]
        # Binary traits without covariates have the same columns throughout a group, so counts give the sums.
        self.columns_by_group = None
        if regression.groups.ndim == 1 and self.columns.shape[1] == LANES:
            groups = self.arrange_groups(regression.groups)
            table = np.zeros((regression.n_groups + 1, LANES), np.int32)
            table[groups] = self.columns
            if not table[-1].any() and np.array_equal(table[groups], self.columns):
                self.columns_by_group = table[:-1]

    def iter_scores(self, segment: Segment, refit: bool) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield the fields of `Scores` for each batch of variants."""
        for counts, planes in _iter_batches(segment, self.group_masks):
            if self.columns_by_group is None:
                sums = sum_by_genotype(planes, self.columns, self.sample_mask)
            else:
                sums = np.matmul(counts.swapaxes(1, 2), self.columns_by_group, order="C")
            by_trait = []
            for index, trait in enumerate(self.traits):
                absent_sums = None
                if index in self.shared_traits:
                    absent_sums = sum_selected_samples(planes, trait.absent_bits, trait.absent_columns)
                scores = trait.project_sums(planes, sums, absent_sums)
                by_trait.append(trait.score_batch(planes, scores, self.strata[index], refit))
            yield counts, *_stack_traits(by_trait), np.full((len(counts), self.partition_count), np.nan)


class _DosageLayout(_Layout):
    """After the traits' columns, it has an indicator for each group."""

    def __init__(self, regression: Regression, segment: Segment) -> None:
        stored = segment.scatter_samples(np.arange(regression.groups.shape[-1]), -1)
        sample_indices = np.pad(stored, (0, -len(stored) % 64), constant_values=-1)
        group_count = len(np.atleast_2d(regression.groups)) * regression.n_groups
        super().__init__(regression, sample_indices, np.float32, group_count)
        groups = self.arrange_groups(np.atleast_2d(regression.groups))
        self.group_columns = slice(self.edges[-1], self.edges[-1] + group_count)
        is_member = groups.T[:, :, None] == np.arange(regression.n_groups)
        self.columns[:, self.group_columns] = is_member.reshape(len(sample_indices), -1)
        self.totals = self.columns.sum(axis=0, dtype=float)
        self.strata = [self.arrange_groups(null.strata.members).astype(np.int8) for null in regression.nulls]
        # Uncertainty is summed for each trait, and then each partition. These rows follow from shared sums.
        self.derived_rows = {
            index: [(index, trait.null.weights.max())] for index, trait in self.shared_traits.items()
        }
        for index, trait in self.shared_traits.items():
            if index < len(groups) and np.array_equal(groups[index] >= 0, trait.roots > 0):
                self.derived_rows[index].append((len(self.traits) + index, 1))
        weights = [*(self.columns[:, edge - 1] for edge in self.edges[1:-1]), *(groups >= 0)]
        self.row_count = len(weights)
        derived = [row for rows in self.derived_rows.values() for row, _ in rows]
        self.summed_rows = np.delete(np.arange(self.row_count), derived)
        shared_mask = [np.isin(np.arange(len(sample_indices)), self.shared_bits)] if derived else []
        self.weights = np.array([*(weights[row] for row in self.summed_rows), *shared_mask], np.float32)

    def iter_scores(self, segment: Segment, refit: bool) -> Iterator[tuple[np.ndarray, ...]]:
        tiles = segment.iter_stored_dosage_tiles()
        for tile in _join_tiles(tiles) if len(self.traits) > 2 else tiles:
            sums, summed, planes = sum_dosages(tile, self.columns, self.totals, self.weights)
            uncertainty, absent_sums = np.empty((self.row_count, len(tile), 3)), {}
            uncertainty[self.summed_rows] = summed[: len(self.summed_rows)]
            for index, absent_sums[index], absent_uncertainty in self._sum_absent_samples(tile):
                for row, weight in self.derived_rows[index]:
                    uncertainty[row] = weight * (summed[-1] - absent_uncertainty)
            by_trait = [
                trait.score_batch(
                    tile, trait.project_sums(planes, sums, absent_sums.get(index), uncertainty[index]),
                    self.strata[index], refit,
                )
                for index, trait in enumerate(self.traits)
            ]  # fmt: skip
            counts = sums[:, :, self.group_columns].swapaxes(1, 2).clip(0)
            yield counts, *_stack_traits(by_trait), (uncertainty[len(self.traits) :] @ [1, 1, 2]).T

    def _sum_absent_samples(self, tile: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each shared trait's index, and the sums and uncertainty of the samples that it lacks."""
        for batch in batched(self.shared_traits.items(), _GATHERED_TRAITS, strict=False):
            gathered, start = tile.take(np.concatenate([trait.absent_bits for _, trait in batch]), axis=2), 0
            for index, trait in batch:
                part = gathered[:, :, start : (start := start + len(trait.absent_bits))].copy()
                columns = trait.absent_columns
                weights = (np.arange(len(columns))[None] < part.shape[2]).astype(np.float32)
                sums, uncertainty, _ = sum_dosages(part, columns, columns.sum(axis=0, dtype=float), weights)
                yield index, sums, uncertainty[0]


def _join_tiles(tiles: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield larger dosage tiles, which share a buffer, to amortise each trait's cost for a tile."""
    buffer, filled = np.empty(0), 0
    for tile in tiles:
        if not len(buffer):
            size = min(_MIN_BATCH_VARIANTS, max(1, _MAX_JOINED_BYTES // tile[0].nbytes))
            buffer = np.empty((size, *tile.shape[1:]), tile.dtype)
        while len(tile):
            part, tile = tile[: len(buffer) - filled], tile[len(buffer) - filled :]
            buffer[filled : filled + len(part)], filled = part, filled + len(part)
            if filled == len(buffer):
                yield buffer
                filled = 0
    if filled:
        yield buffer[:filled]


def _stack_traits(by_trait: Sequence[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    return [np.stack(arrays, axis=1) for arrays in zip(*by_trait, strict=True)]


class _TraitLayout:
    """One null model's part of a layout. It fills the layout's columns from `first_column` on.

    With a `transform` of `SharedBasis`, it fills only one, with its residuals.
    """

    def __init__(
        self, null: NullModel, correction: Correction | None, layout: _Layout, first_column: int,
        transform: np.ndarray | None,
    ) -> None:  # fmt: skip
        self.null, self.correction, self.first_column = null, correction, first_column
        self.bit_indices, self.sample_mask = layout.bit_indices, layout.sample_mask
        self.degrees_of_freedom, rank = null.degrees_of_freedom, null.basis.rank
        samples = np.flatnonzero(null.weights)
        bits, roots = self.bit_indices[samples], np.sqrt(null.weights[samples])
        self.rows = allocate_aligned((len(layout.columns), -(-(rank + 1) // LANES) * LANES), np.float32)
        for part, values in null.basis.iter_rows(samples):
            self.rows[bits[part], :rank] = values * roots[part, None]
        self.rows[bits, rank] = null.residuals[samples] / roots
        self.roots = np.zeros(len(self.rows))
        self.roots[bits] = roots
        self.logistic_models: WorkerCache[tuple[np.ndarray, np.ndarray]] = WorkerCache(1)
        self.units, self.transform = np.ones(rank + 2), transform
        if transform is not None:
            self.units[rank:-1] = layout.fill_columns(first_column, null.residuals[samples, None], bits)
            self.transform = np.insert(transform * layout.shared_units[:, None], rank, 0, axis=1)
            self.shared_columns = layout.shared_columns
            self.absent_bits = np.sort(layout.shared_bits[self.roots[layout.shared_bits] == 0])
            columns = np.pad(
                layout.columns[self.absent_bits, self.shared_columns],
                ((0, -len(self.absent_bits) % 64), (0, 0)),
            )
            self.absent_columns = pad_to_lanes(columns, layout.columns.dtype.type)
            return
        for start in range(0, rank + 2, LANES):  # a few columns at a time, as the design may be wide
            stop = min(start + LANES, rank + 2)
            values = self.rows[:, start : min(stop, rank + 1)] * self.roots[:, None]
            values = np.column_stack([values, self.roots**2]) if stop == rank + 2 else values
            self.units[start:stop] = layout.fill_columns(first_column + start, values)

    def _build_logistic_model(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the arguments `model` and `basis` of `kernels.refit_variants`."""
        null, n_bits = self.null, len(self.rows)
        model = allocate_aligned((3, n_bits), np.float64)
        model[:, self.bit_indices] = null.log_odds, null.trait.values == 1, null.weights > 0
        basis = allocate_aligned((1 + null.basis.rank, n_bits), np.float32)
        basis[0] = null.weights.sum() ** -0.5
        np.divide(self.rows.T[: null.basis.rank], self.roots, out=basis[1:], where=self.roots > 0)
        return model, basis

    def project_sums(
        self, planes: np.ndarray, sums: np.ndarray, absent_sums: np.ndarray | None,
        uncertainty: np.ndarray | None = None,
    ) -> np.ndarray:  # fmt: skip
        """Return the uncorrected scores from the layout's `sums`, and any of the `absent_columns`."""
        first_column = self.first_column
        if self.transform is not None and absent_sums is not None:
            shared = sums[:, :, self.shared_columns] - absent_sums[:, :, : len(self.transform)]
            own = (shared.reshape(-1, len(self.transform)).astype(float) @ self.transform).reshape(
                len(sums), 3, -1
            )
            own[:, :, -2] = sums[:, :, first_column]
            sums, first_column = own, 0
        return kernels.project_scores(
            planes, self.sample_mask, sums, first_column, self.units, self.rows, uncertainty
        )

    def score_batch(
        self, genotypes: np.ndarray, uncorrected: np.ndarray, strata: np.ndarray, refit: bool
    ) -> tuple[np.ndarray, ...]:
        """Return the scores, z and effects of `genotypes`, which are bit planes or a dosage tile."""
        scores, is_dosage = uncorrected, genotypes.dtype == np.float32
        if self.correction is not None:
            scores = self.correction.correct_scores(uncorrected, genotypes, self.bit_indices)
        standardise = standardise_dosage_scores if is_dosage else kernels.standardise_scores
        z, se_factors = standardise(genotypes, scores, strata, *self.null.strata[1:])
        score, variance = get_additive_scores(scores)
        variance[np.isnan(z[:, 0])] = np.nan
        effects = self.null.unit * np.column_stack([score / variance, se_factors * variance**-0.5])
        if self.null.trait.kind == "quantitative":  # the variant's own part leaves the residual variance
            remainder = np.maximum(0, self.degrees_of_freedom - score**2 / variance)
            effects[:, 1] *= np.sqrt(remainder / (self.degrees_of_freedom - 1))
        elif refit and self.null.trait.kind == "binary":
            score, variance = get_additive_scores(uncorrected)
            large = np.flatnonzero((score**2 > REFIT_BEYOND**2 * variance) & ~np.isnan(z[:, 0]))
            if len(large):  # the refit changes a corrected estimate in the same proportion as a plain one
                one_step = np.column_stack([score[large] / variance[large], variance[large] ** -0.5])
                model = self.logistic_models.get_or_build(None, self._build_logistic_model)
                dosages = (
                    genotypes[row].sum(axis=0) if is_dosage else kernels.unpack_plane_dosages(genotypes[row])
                    for row in large
                )
                effects[large] *= kernels.refit_variants(dosages, one_step[:, 0], *model) / one_step
        return scores, z, effects


def estimate_layout_bytes(nulls: Sequence[NullModel]) -> int:
    """Estimate the memory that a regression holds once it has scored any variant."""
    return sum(len(null.weights) * (12 * null.basis.rank + 256 // min(len(nulls), 4)) for null in nulls)


def is_wide_design(nulls: Sequence[NullModel]) -> bool:
    return estimate_layout_bytes(nulls) > _WIDE_DESIGN_BYTES


def limit_concurrency(nulls: Sequence[NullModel]) -> AbstractContextManager[object]:
    """Return a context that lets one thread at a time use a regression of its own, if `nulls` are wide."""
    return _wide_design_lock if is_wide_design(nulls) else nullcontext()


def get_additive_scores(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return U and V of the additive coding, from (..., 5) `scores`."""
    return (
        scores[..., kernels.U_DOMINANT] + scores[..., kernels.U_RECESSIVE],
        scores[..., kernels.V_DOMINANT]
        + scores[..., kernels.V_RECESSIVE]
        + 2 * scores[..., kernels.V_BETWEEN],
    )


def _iter_batches(segment: Segment, masks: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the counts and planes of enough variants at a time to amortise the lookup tables."""
    words = count_plane_words(segment.source.n_samples)
    size = min(len(segment.rows), max(_MIN_BATCH_VARIANTS, _BATCH_BYTES // (16 * words)))
    planes, counts, filled = np.zeros((size, 2, words), np.uint64), [], 0
    for tile in segment.iter_stored_tiles():
        while len(tile):
            part, tile = tile[: size - filled], tile[size - filled :]
            split_into(part, planes[filled:])
            counts.append(count_calls(part, masks))
            filled += len(part)
            if filled == size:
                yield np.concatenate(counts), planes
                counts, filled = [], 0
    if filled:
        yield np.concatenate(counts), planes[:filled]
