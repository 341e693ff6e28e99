"""Products of a panel's standardised genotypes with 16 columns at a time, and variational updates.

`codes`, uint8 (variants / 4, samples), holds a sample's calls at four variants in each byte. A byte indexes a
table of 256 vectors, so both products cost one vector operation per four genotypes. `values`, float32
(variants, 4), gives the standardised value of each code. Zero values pad the variants to whole blocks.
"""

import math

import numpy as np

from gwasbma.kernels.jit import kernel
from gwasbma.kernels.lanes import LANES, broadcast_lanes, load_vector, store_vector
from gwasbma.kernels.logistic import clipped_exp

#: Variants whose tables are in cache together, and whose Gram matrix is stored.
BLOCK = 64

_GROUPS = BLOCK // 4
_GROUPS_PER_PASS = 8  # the common entries of their tables fit in the first-level cache
_STRIDE = 277 * LANES  # 256 entries, padded so that the tables' common entries map to different cache sets
TABLES_SIZE = _GROUPS * _STRIDE
_TILE_SAMPLES = 2048
_COORDINATE_CYCLES = 3


@kernel
def interleave_codes(packed: np.ndarray, first_variant: int, columns: np.ndarray, codes: np.ndarray) -> None:
    """Add the calls of the samples at `columns` of `packed` to zeroed `codes`, from `first_variant` on."""
    words = np.empty(packed.shape[1], np.uint32)
    entries, last = words.view(np.uint8), len(packed) - 1
    for start in range(-(first_variant % 4), len(packed), 4):
        # A row outside `packed` is replaced by its neighbour, and then masked out.
        first, second = packed[min(max(start, 0), last)], packed[min(max(start + 1, 0), last)]
        third, fourth = packed[min(max(start + 2, 0), last)], packed[min(start + 3, last)]
        mask = np.uint8((0xFF << 2 * max(0, -start)) & (0xFF >> 2 * max(0, start + 3 - last)))
        for byte in range(len(words)):  # transposes four rows of four codes
            word = np.uint32(first[byte] | second[byte] << 8 | third[byte] << 16 | fourth[byte] << 24)
            swapped = np.uint32((word ^ word >> 6) & 0x00CC00CC)
            word = np.uint32(word ^ swapped ^ swapped << 6)
            swapped = np.uint32((word ^ word >> 12) & 0x0000F0F0)
            words[byte] = word ^ swapped ^ swapped << 12
        row = codes[(first_variant + start) // 4]
        for sample in range(len(columns)):
            row[sample] |= entries[np.uint32(columns[sample])] & mask


@kernel
def expand_codes(codes: np.ndarray, values: np.ndarray, start: int, scales: np.ndarray) -> np.ndarray:
    """Return the genotypes of the samples from `start` on, times their `scales`: (variants, samples)."""
    genotypes = np.empty((len(values), len(scales)), np.float32)
    for variant in range(len(values)):
        row, shift = codes[variant // 4, start:], np.uint8(2 * (variant % 4))
        low_bit, high_bit = np.uint8(1 << shift), np.uint8(2 << shift)
        first, second, third = values[variant, 0], values[variant, 1], values[variant, 2]
        fourth = values[variant, 3]
        for sample in range(len(scales)):
            is_low = row[sample] & low_bit
            value = (fourth if is_low else third) if row[sample] & high_bit else (second if is_low else first)
            genotypes[variant, sample] = value * scales[sample]
    return genotypes


@kernel
def sum_block_by_code(codes: np.ndarray, columns: np.ndarray, tables: np.ndarray, sums: np.ndarray) -> None:
    """Set `sums`, (BLOCK, 4, 16), to the sum of the rows of `columns` that have each code of one block."""
    zero = broadcast_lanes(np.float32(0))
    for offset in range(0, TABLES_SIZE, LANES):
        store_vector(tables, offset, zero)
    for start in range(0, len(columns), _TILE_SAMPLES):
        for group in range(0, _GROUPS, _GROUPS_PER_PASS):
            for sample in range(np.uint64(start), np.uint64(min(start + _TILE_SAMPLES, len(columns)))):
                row = load_vector(columns, np.int64(sample) * LANES)
                for step in range(_GROUPS_PER_PASS):
                    offset = (group + step) * _STRIDE + codes[np.uint64(group + step), sample] * LANES
                    store_vector(tables, offset, load_vector(tables, offset) + row)
    for group in range(_GROUPS):
        for slot in range(3, -1, -1):  # each step sums out one variant's code
            size = 1 << 2 * slot
            for code in range(4):
                total = zero
                for entry in range(size):
                    offset = group * _STRIDE + entry * LANES
                    part = load_vector(tables, offset + code * size * LANES)
                    total = total + part
                    if code:
                        store_vector(tables, offset, load_vector(tables, offset) + part)
                store_vector(sums, (4 * (4 * group + slot) + code) * LANES, total)


@kernel
def add_block_terms(
    codes: np.ndarray, terms: np.ndarray, scales: np.ndarray, tables: np.ndarray, columns: np.ndarray
) -> None:
    """Add to each row of `columns` its scale times the `terms`, (BLOCK, 4, 16), of its codes in one block."""
    zero = broadcast_lanes(np.float32(0))
    for group in range(_GROUPS):
        store_vector(tables, group * _STRIDE, zero)
        for slot in range(4):
            size = 1 << 2 * slot
            for code in range(3, -1, -1):  # code 0 is last, as it overwrites what the others read
                term = load_vector(terms, (4 * (4 * group + slot) + code) * LANES)
                for entry in range(size):
                    offset = group * _STRIDE + entry * LANES
                    store_vector(tables, offset + code * size * LANES, load_vector(tables, offset) + term)
    for start in range(0, len(columns), _TILE_SAMPLES):
        for group in range(0, _GROUPS, _GROUPS_PER_PASS):
            for sample in range(np.uint64(start), np.uint64(min(start + _TILE_SAMPLES, len(columns)))):
                total = zero
                for step in range(_GROUPS_PER_PASS):
                    code = codes[np.uint64(group + step), sample]
                    total = total + load_vector(tables, (group + step) * _STRIDE + code * LANES)
                row_offset = np.int64(sample) * LANES
                row = load_vector(columns, row_offset) + total * broadcast_lanes(scales[sample])
                store_vector(columns, row_offset, row)


@kernel
def compute_panel_scores(
    codes: np.ndarray, values: np.ndarray, columns: np.ndarray, tables: np.ndarray, scores: np.ndarray
) -> None:
    """Set `scores`, (variants, 16), to X' `columns`, over as many samples as `columns` has rows."""
    sums = np.empty((BLOCK, 4, LANES), np.float32)
    for first in range(0, 4 * len(codes), BLOCK):
        sum_block_by_code(codes[first // 4 : first // 4 + _GROUPS], columns, tables, sums)
        for row in range(BLOCK):
            score = broadcast_lanes(np.float32(0))
            for code in range(4):
                total = load_vector(sums, (4 * row + code) * LANES)
                score = score + total * broadcast_lanes(values[first + row, code])
            store_vector(scores, (first + row) * LANES, score)


@kernel
def add_panel_product(
    codes: np.ndarray, values: np.ndarray, effects: np.ndarray, scales: np.ndarray, tables: np.ndarray,
    columns: np.ndarray,
) -> None:  # fmt: skip
    """Add X `effects` to `columns`, (samples, 16), with each sample's row multiplied by its scale."""
    terms = np.empty((BLOCK, 4, LANES), np.float32)
    for first in range(0, 4 * len(codes), BLOCK):
        for row in range(BLOCK):
            effect = load_vector(effects, (first + row) * LANES)
            for code in range(4):
                term = effect * broadcast_lanes(values[first + row, code])
                store_vector(terms, (4 * row + code) * LANES, term)
        add_block_terms(codes[first // 4 : first // 4 + _GROUPS], terms, scales, tables, columns)


@kernel
def sweep_blocks(
    codes: np.ndarray, values: np.ndarray, grams: np.ndarray, loadings: np.ndarray, variances: np.ndarray,
    priors: np.ndarray, weights: np.ndarray, n_training: int, tables: np.ndarray, effects: np.ndarray,
    residuals: np.ndarray, projections: np.ndarray,
) -> None:  # fmt: skip
    """Update every variant's posterior mean `effects` in turn, and with them the weighted `residuals`.

    The first `n_training` samples are fitted. Covariates Q are projected out without changing the genotypes
    X: `loadings` is X'WQ, `projections` is kept equal to Q' `residuals`, and `grams` holds each block's X'WX
    less `loadings` times its transpose. `variances` and `priors` are those of `_update_block`.
    """
    scores, decreases = np.empty((BLOCK, LANES), np.float32), np.empty((BLOCK, LANES), np.float32)
    for block in range(len(grams)):
        first, last = BLOCK * block, BLOCK * (block + 1)
        block_codes, block_values = codes[first // 4 : last // 4], values[first:last]
        compute_panel_scores(block_codes, block_values, residuals[:n_training], tables, scores)
        for row in range(BLOCK):
            score = load_vector(scores, row * LANES)
            for column in range(len(projections)):
                loading = broadcast_lanes(loadings[first + row, column])
                score = score - loading * load_vector(projections, column * LANES)
            store_vector(scores, row * LANES, score)
        _update_block(grams[block], variances[first:last], priors, scores, effects[first:last], decreases)
        add_panel_product(block_codes, block_values, decreases, weights, tables, residuals)
        for column in range(len(projections)):
            total = load_vector(projections, column * LANES)
            for row in range(BLOCK):
                loading = broadcast_lanes(loadings[first + row, column])
                total = total + loading * load_vector(decreases, row * LANES)
            store_vector(projections, column * LANES, total)


@kernel
def _update_block(
    gram: np.ndarray, variances: np.ndarray, priors: np.ndarray, scores: np.ndarray, effects: np.ndarray,
    decreases: np.ndarray,
) -> None:  # fmt: skip
    """Run coordinate ascent within a block, and set `decreases` to the old `effects` less the new.

    An effect's prior is a mixture of two normals with total variance `variances`, (variants, 16), in units of
    the residual variance. The rows of `priors`, (4, 16), are the wide component's prior odds, the wide and
    the narrow variances as multiples of the total, and the reciprocal of the residual variance.
    """
    steps = np.empty(LANES, np.float32)
    decreases.fill(0)
    for _ in range(_COORDINATE_CYCLES):
        for row in range(BLOCK):
            information = gram[row, row]
            for lane in range(len(steps)):
                wide, narrow = priors[1, lane] * variances[row, lane], priors[2, lane] * variances[row, lane]
                wide_scale, narrow_scale = 1 / (1 + wide * information), 1 / (1 + narrow * information)
                score = scores[row, lane] + information * effects[row, lane]
                difference = wide * wide_scale - narrow * narrow_scale
                odds = priors[0, lane] * math.sqrt(wide_scale / narrow_scale)
                odds *= clipped_exp(score * score * difference * priors[3, lane] / 2)
                mean = score * (narrow * narrow_scale + difference * odds / (1 + odds))
                steps[lane] = effects[row, lane] - mean
            step = load_vector(steps, 0)
            store_vector(effects, row * LANES, load_vector(effects, row * LANES) - step)
            store_vector(decreases, row * LANES, load_vector(decreases, row * LANES) + step)
            for other in range(BLOCK):
                score_change = broadcast_lanes(gram[row, other]) * step
                store_vector(scores, other * LANES, load_vector(scores, other * LANES) + score_change)
