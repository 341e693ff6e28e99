"""A panel's standardised genotype matrix X, in parts that tasks multiply without holding it all."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import xarray as xr

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task, label_computation
from gwasbma.genotypes.blocks import Genotypes
from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.packed import MISSING, NO_ALT, ONE_ALT, TWO_ALT
from gwasbma.kernels.panel import (
    BLOCK,
    TABLES_SIZE,
    add_panel_product,
    compute_panel_scores,
    interleave_codes,
)
from gwasbma.kernels.sums import allocate_aligned, pad_to_lanes
from gwasbma.stats.counts import count_groups

_MAX_CACHED_CALLS = 1 << 31  # a panel of up to 512 MB stays in memory; a larger one is read on every pass
_BATCH_CALLS = 1 << 24
_MIN_PART_CALLS = 1 << 26
_MAX_PARTS = 16
_SUMMED_PARTS = 4


@dataclass(frozen=True, eq=False)
class PanelPart:
    """Consecutive variants of a panel, in the coding of `kernels.panel`."""

    source: Calls | np.ndarray  # the calls, or their cached codes
    samples: np.ndarray  # the index in the calls of each row of X
    frequencies: np.ndarray  # of the minor alleles
    squares: np.ndarray  # each variant's sum of squares
    values: np.ndarray

    @classmethod
    def from_calls(cls, calls: Calls, samples: np.ndarray, cache: bool) -> PanelPart:
        """Standardise each minor allele's count by sqrt(2 p (1 - p)). A missing call takes the mean."""
        groups = np.full(calls.n_samples, -1)
        groups[samples] = 0
        counts = count_groups(calls, groups, 1)[:, 0]
        alt = (counts @ [0, 0.5, 1] / np.maximum(counts.sum(axis=1), 1))[:, None]
        scales = np.where(alt > 0.5, -1, 1) / np.sqrt(np.maximum(2 * alt * (1 - alt), 1e-12))
        values = np.zeros((-(-len(alt) // BLOCK) * BLOCK, 4), np.float32)
        values[: len(alt)] = (np.array([2, 0, 1, 0]) - 2 * alt) * scales * (alt % 1 > 0)
        values[:, MISSING] = 0
        squares = np.vecdot(counts, values[: len(alt), [NO_ALT, ONE_ALT, TWO_ALT]] ** 2)
        part = cls(calls, samples, np.minimum(alt, 1 - alt)[:, 0], squares, values)
        return replace(part, source=next(iter_codes(calls, samples, len(values)))) if cache else part

    def iter_batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of whole blocks of the part's variants, each with its codes."""
        if isinstance(self.source, np.ndarray):
            yield slice(0, len(self.values)), self.source
            return
        size = BLOCK * max(1, _BATCH_CALLS // (BLOCK * len(self.samples)))
        for index, codes in enumerate(iter_codes(self.source, self.samples, size)):
            yield slice(index * size, index * size + 4 * len(codes)), codes

    def compute_scores(self, columns: np.ndarray) -> np.ndarray:
        """Return X' `columns`, with a row for each padded variant."""
        lanes, tables = split_lanes(columns), allocate_tables()
        scores = np.empty((len(lanes), len(self.values), LANES), np.float32)
        for rows, codes in self.iter_batches():
            for index, lane_columns in enumerate(lanes):
                compute_panel_scores(codes, self.values[rows], lane_columns, tables, scores[index, rows])
        return np.hstack(list(scores))[:, : columns.shape[1]]

    def add_product(self, effects: np.ndarray, scales: np.ndarray, columns: np.ndarray) -> None:
        """Add X `effects`, with each row times its scale, to `columns`. All are float32, with 16 columns."""
        tables = allocate_tables()
        for rows, codes in self.iter_batches():
            add_panel_product(codes, self.values[rows], effects[rows], scales, tables, columns)

    def multiply_kinship(self, lanes: Sequence[np.ndarray]) -> np.ndarray:
        """Return X X' times the columns that `split_lanes` split."""
        products = [allocate_aligned(columns.shape, np.float32) for columns in lanes]
        tables, ones = allocate_tables(), np.ones(len(self.samples), np.float32)
        for rows, codes in self.iter_batches():
            scores = np.empty((4 * len(codes), LANES), np.float32)
            for columns, product in zip(lanes, products, strict=True):
                compute_panel_scores(codes, self.values[rows], columns, tables, scores)
                add_panel_product(codes, self.values[rows], scores, ones, tables, product)
        return np.hstack(products)


@dataclass(frozen=True, eq=False)
class PanelMatrix:
    """X as lazy `PanelPart`s that stay on the workers. Only the last part has padding."""

    parts: list[Any]
    variants: np.ndarray
    samples: np.ndarray

    @classmethod
    def from_dataset(cls, ds: xr.Dataset, variants: np.ndarray, samples: np.ndarray) -> PanelMatrix:
        """Load the `variants`, which are sorted indices, of the `samples`, which may be in any order."""
        size, cache = (
            get_part_size(len(variants), len(samples)),
            variants.size * len(samples) <= _MAX_CACHED_CALLS,
        )
        genotypes, rows = Genotypes(ds, best_guess=True), broadcast_value(samples)
        parts = [
            create_task(
                PanelPart.from_calls, genotypes.select_variants(variants[start : start + size]), rows, cache
            )
            for start in range(0, len(variants), size)
        ]
        return cls(persist_tasks(parts, label="Reading the panel"), variants, samples)

    def map_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return the lazy result of `function(part, *arguments)` for each part."""
        return [create_task(function, part, *arguments) for part in self.parts]

    def multiply_kinship(self, vectors: np.ndarray, *, label: str) -> np.ndarray:
        """Compute X X' `vectors`, divided by the number of variants."""
        products = self.map_parts(PanelPart.multiply_kinship, broadcast_value(split_lanes(vectors)))
        (total,) = compute_tasks([sum_tasks(products)], label=label)
        return total[:, : vectors.shape[1]].astype(float) / len(self.variants)


def get_part_size(variant_count: int, sample_count: int) -> int:
    """Return the number of variants in a part, which is whole blocks."""
    return -(-max(-(-variant_count // _MAX_PARTS), _MIN_PART_CALLS // sample_count) // BLOCK) * BLOCK


def iter_codes(calls: Calls, samples: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """Yield the codes of `batch_size` variants at a time. The last batch is padded to whole blocks."""
    codes, filled = np.zeros((batch_size // 4, len(samples)), np.uint8), 0
    for segment in calls.segments:
        columns = (samples if segment.columns is None else segment.columns[samples]).astype(np.int32)
        for tile in segment.iter_stored_tiles():
            while len(tile):
                rows, tile = tile[: batch_size - filled], tile[batch_size - filled :]
                interleave_codes(rows, filled, columns, codes)
                filled += len(rows)
                if filled == batch_size:
                    yield codes
                    codes, filled = np.zeros(codes.shape, np.uint8), 0
    if filled:
        yield codes[: -(-filled // BLOCK) * BLOCK // 4]


def sum_tasks(tasks: Sequence[Any]) -> Any:
    """Return the lazy sum of `tasks`, as a tree whose order does not depend on the scheduler."""
    while len(tasks) > 1:
        starts = range(0, len(tasks), _SUMMED_PARTS)
        tasks = [create_task(sum, list(tasks[start : start + _SUMMED_PARTS])) for start in starts]
    return tasks[0]


def persist_tasks(tasks: Sequence[Any], *, label: str) -> list[Any]:
    """Compute `tasks`, and leave their results where they were computed."""
    with label_computation(label):
        return list(dask.persist(*tasks))


def split_lanes(columns: np.ndarray) -> list[np.ndarray]:
    """Split `columns` into aligned float32 arrays of 16."""
    starts = range(0, columns.shape[1], LANES)
    return [pad_to_lanes(columns[:, start : start + LANES], np.float32) for start in starts]


def allocate_tables() -> np.ndarray:
    return allocate_aligned((TABLES_SIZE,), np.float32)
