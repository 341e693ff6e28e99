"""Each variant's additive and dominance predictors, in blocks that multiply with 16 columns at a time.

Hard calls use the mixed model's byte tables, which give both predictors for the cost of one. Dosages are
multiplied as dense matrices. A missing genotype takes the mean.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.packed import NO_ALT, ONE_ALT, TWO_ALT
from gwasbma.kernels.panel import BLOCK, add_block_terms, expand_codes, sum_block_by_code
from gwasbma.kernels.shrinkage import CODINGS
from gwasbma.stats.panel_matrix import allocate_tables, iter_codes

# With fewer samples of a genotype, a dominance effect would be fitted to those individuals.
_MIN_GENOTYPE_COUNT = 5
_DOSAGE_LEVELS = 255


class CallBlock(NamedTuple):
    """`BLOCK` variants of hard calls. Scores and effects are (BLOCK, 2, 16).

    `columns` is (samples, 16), and may omit the last samples.
    """

    codes: np.ndarray
    values: np.ndarray  # (BLOCK, 2, 4): each predictor at each code
    tables: np.ndarray
    ones: np.ndarray

    def compute_scores(self, columns: np.ndarray) -> np.ndarray:
        sums = np.empty((BLOCK, 4, LANES), np.float32)
        sum_block_by_code(self.codes, columns, self.tables, sums)
        return self.values @ sums

    def add_product(self, effects: np.ndarray, columns: np.ndarray) -> None:
        add_block_terms(self.codes, self.values.mT @ effects, self.ones, self.tables, columns)

    def expand_predictor(self, predictor: int, rows: slice) -> np.ndarray:
        return expand_codes(self.codes, self.values[:, predictor].copy(), rows.start, self.ones[rows])


class DosageBlock(NamedTuple):
    """`BLOCK` variants of dosages, with the methods of `CallBlock`."""

    predictors: np.ndarray  # (BLOCK, 2, samples)

    def compute_scores(self, columns: np.ndarray) -> np.ndarray:
        return (self.predictors.reshape(2 * BLOCK, -1)[:, : len(columns)] @ columns).reshape(BLOCK, 2, LANES)

    def add_product(self, effects: np.ndarray, columns: np.ndarray) -> None:
        columns += self.predictors.reshape(2 * BLOCK, -1).T[: len(columns)] @ effects.reshape(-1, LANES)

    def expand_predictor(self, predictor: int, rows: slice) -> np.ndarray:
        return self.predictors[:, predictor, rows]


class Codings(NamedTuple):
    """The predictors of variants that are padded to whole blocks."""

    values: np.ndarray  # (variants, 2, 3): each predictor at 0, 1 and 2 ALT alleles
    directions: np.ndarray  # (variants, 3, 2): the unit vector of each of `CODINGS`
    heterozygosities: np.ndarray  # 0 for the padding

    @classmethod
    def concatenate_parts(cls, parts: Sequence[Codings]) -> Codings:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def from_counts(cls, counts: np.ndarray, is_additive_only: np.ndarray) -> Codings:
        """Standardise by the genotype `counts`, (variants, 3), which may be expectations."""
        frequencies = counts / counts.sum(axis=1, keepdims=True).clip(1)
        centred = CODINGS - (frequencies @ CODINGS.T)[:, :, None]

        def compute_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return (first * second) @ frequencies[:, :, None]

        def standardise_values(values: np.ndarray) -> np.ndarray:
            return values / np.sqrt(compute_products(values, values).clip(1e-12))

        additive = standardise_values(centred[:, :1])
        dominance = standardise_values(
            centred[:, 1:2] - compute_products(centred[:, 1:2], additive) * additive
        )
        has_dominance = (counts.min(axis=1) >= _MIN_GENOTYPE_COUNT) & ~is_additive_only
        values = np.concatenate([additive, dominance * has_dominance[:, None, None]], axis=1)
        directions = (standardise_values(centred) * frequencies[:, None]) @ values.mT
        directions[~has_dominance] = 1, 0
        alt = frequencies @ [0, 0.5, 1]
        padding = -len(counts) % BLOCK
        return cls(
            *(
                np.pad(array.astype(np.float32), [(0, padding)] + [(0, 0)] * (array.ndim - 1))
                for array in (values, directions, 2 * alt * (1 - alt))
            )
        )


@dataclass(frozen=True, eq=False)
class PredictorPart:
    """Consecutive variants, whose genotypes are cached or else read on every pass."""

    calls: Calls
    samples: np.ndarray  # the index in `calls` of each row of the predictors
    codings: Codings
    means: np.ndarray  # (variants, 2): of the dominant and recessive codings
    cached_blocks: list[np.ndarray] | None = None

    @classmethod
    def from_calls(cls, calls: Calls, samples: np.ndarray, counts: np.ndarray, cache: bool) -> PredictorPart:
        means = counts @ CODINGS[1:].T / counts.sum(axis=1, keepdims=True).clip(1)
        part = cls(calls, samples, Codings.from_counts(counts, calls.get_additive_only_mask()), means)
        return replace(part, cached_blocks=list(part._read_blocks(part.block_indices))) if cache else part

    @property
    def block_indices(self) -> np.ndarray:
        return np.arange(len(self.codings.values) // BLOCK)

    def iter_blocks(self, indices: np.ndarray) -> Iterator[CallBlock | DosageBlock]:
        """Yield the blocks at the sorted `indices`."""
        tables, ones = allocate_tables(), np.ones(len(self.samples), np.float32)
        cached, has_dosages = self.cached_blocks, self.calls.has_dosages
        arrays = self._read_blocks(indices) if cached is None else (cached[index] for index in indices)
        values = self.codings.values.reshape(-1, BLOCK, 2, 3)
        values_by_code = np.zeros((*values.shape[:3], 4), np.float32)
        values_by_code[..., [NO_ALT, ONE_ALT, TWO_ALT]] = values
        for index, array in zip(indices, arrays, strict=True):
            if has_dosages:
                predictors = np.diff(values[index]) / _DOSAGE_LEVELS @ array.astype(np.float32)
                predictors += values[index, ..., :1]
                yield DosageBlock(predictors)
            else:
                yield CallBlock(array, values_by_code[index], tables, ones)

    def _read_blocks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each block's codes, or its dominant and recessive codings times `_DOSAGE_LEVELS`."""
        rows = np.flatnonzero(np.isin(np.arange(len(self.means)) // BLOCK, indices))
        calls = self.calls.select_variants(rows)
        if not self.calls.has_dosages:
            yield from iter_codes(calls, self.samples, BLOCK)
            return
        block, end = np.zeros((BLOCK, 2, len(self.samples)), np.uint8), 0
        for tile in calls.select_samples(self.samples).iter_dosage_tiles():
            means = self.means[rows[end : end + len(tile)], :, None].astype(np.float32)
            codings = np.where(np.isnan(tile), means, tile)
            for levels in np.rint(codings.clip(0, 1) * _DOSAGE_LEVELS).astype(np.uint8):
                block[end % BLOCK], end = levels, end + 1
                if not end % BLOCK:
                    yield block
                    block = np.zeros_like(block)
        if end % BLOCK:
            yield block
