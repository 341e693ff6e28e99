"""The reduction of dosage tiles to the sums that `kernels.scores` takes, and the tails of their scores."""

import numpy as np

from gwasbma.kernels.borrow import borrow_array
from gwasbma.kernels.jit import kernel
from gwasbma.kernels.lanes import LANES, broadcast_lanes, load_vector, store_vector
from gwasbma.kernels.saddlepoint import NORMAL_RANGE
from gwasbma.kernels.scores import CODINGS, compute_normal_z, compute_stratum_variances, correct_z
from gwasbma.kernels.sums import allocate_aligned
from gwasbma.kernels.vectors import prefetch_line, sum_floats

_STRIP = 512  # samples that are summed in single precision
_STRIDE = _STRIP + LANES  # with room for a row's products; rows then map to different cache sets
_GROUP = 4  # variants that share each load of a sample's columns
_SHIFT_SAMPLES = 64
_BINS = 32
_MODAL_VARIANCE = 0.02  # the proportion of a coding's variance that the merged central bins may hold
_ZERO = np.float32(0)


def sum_dosages(
    tile: np.ndarray, columns: np.ndarray, totals: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reduce a dosage tile against float32 `columns` (samples, k) and `weights` (j, samples).

    Both are padded with zeros to a multiple of 64 samples, and `totals` are the columns' sums. Return:

    - the expected sums of the columns over 0, 1 and 2 ALT alleles: (variants, 3, k);
    - the weighted sums of the posterior variances of the two codings, and of their covariance:
      (j, variants, 3);
    - planes in which only missing values have a low bit, in stored order: (variants, 2, words).
    """
    sums, uncertainty = np.zeros((len(tile), 3, len(totals))), np.zeros((len(weights), len(tile), 3))
    planes = np.zeros((len(tile), 2, len(columns) // 64), np.uint64)
    strips = allocate_aligned((2 * _GROUP, _STRIDE), np.float32)
    _sum_dosages(tile, columns, totals, weights, strips, sums, uncertainty, planes)
    return sums, uncertainty, planes


@kernel
def _sum_dosages(
    tile: np.ndarray, columns: np.ndarray, totals: np.ndarray, weights: np.ndarray, strips: np.ndarray,
    sums: np.ndarray, uncertainty: np.ndarray, planes: np.ndarray,
) -> None:  # fmt: skip
    """Meanwhile `sums` holds those of the two shifted codings, and those over missing values."""
    tile, columns, weights = borrow_array(tile), borrow_array(columns), borrow_array(weights)
    strips, sums, uncertainty = borrow_array(strips), borrow_array(sums), borrow_array(uncertainty)
    (n_variants, _, n_samples), width, shifts = tile.shape, len(totals), _choose_shifts(tile)
    for start in range(0, n_samples, _STRIP):
        length = min(_STRIP, n_samples - start)
        for first in range(0, n_variants, _GROUP):
            count = min(_GROUP, n_variants - first)
            for variant in range(first, first + count):
                row, shift = 2 * (variant - first), (shifts[variant, 0], shifts[variant, 1])
                offset = 2 * variant * n_samples + start
                _shift_values(tile, offset + n_samples, length, shift[1], strips, row + 1)
                if np.isnan(_shift_values(tile, offset, length, shift[0], strips, row)):
                    _record_missing(strips, row, start, length, columns, sums[variant, 2], planes[variant, 0])
                for index in range(len(weights)):
                    terms = _sum_uncertainty(
                        strips, row, length, shift, weights, index * len(columns) + start
                    )
                    for term in range(3):
                        uncertainty[index, variant, term] += terms[term]
            is_last = first + _GROUP >= n_variants
            following = start + _STRIP if is_last else 2 * (first + _GROUP) * n_samples + start
            for lane in range(0, width, LANES):
                _multiply_strips(strips, length, columns, start * width + lane, tile, following)
                for row in range(2 * count):
                    for index in range(LANES):
                        sums[first + row // 2, row % 2, np.uint64(lane + index)] += strips[
                            row, _STRIP + index
                        ]
    for variant in range(n_variants):
        for column in range(width):
            called = totals[column] - sums[variant, 2, column]
            carriers = sums[variant, 0, column] + shifts[variant, 0] * called
            two = sums[variant, 1, column] + shifts[variant, 1] * called
            sums[variant, 0, column], sums[variant, 1, column] = called - carriers, carriers - two
            sums[variant, 2, column] = two


@kernel
def _choose_shifts(tile: np.ndarray) -> np.ndarray:
    """Return each coding's usual value, 0 or 1. Subtracting it keeps the precision of a rare REF allele."""
    shifts = np.empty((len(tile), 2), np.float32)
    for variant in range(len(tile)):
        for coding in range(2):
            balance = 0
            for sample in range(min(tile.shape[2], _SHIFT_SAMPLES)):
                balance += np.int64(tile[variant, coding, sample] > 0.5) - (
                    tile[variant, coding, sample] <= 0.5
                )
            shifts[variant, coding] = balance > 0
    return shifts


@kernel
def _shift_values(
    tile: np.ndarray, offset: int, length: int, shift: np.float32, strips: np.ndarray, row: int
) -> np.float32:
    """Copy `length` values less `shift` to a row of `strips`, padded with zeros. Return NaN if any is."""
    total, aligned_length = broadcast_lanes(_ZERO), length - length % LANES
    for sample in range(0, aligned_length, LANES):
        values = load_vector(tile, offset + sample) - broadcast_lanes(shift)
        store_vector(strips, row * _STRIDE + sample, values)
        total = total + values
    if aligned_length < length:
        store_vector(strips, row * _STRIDE + aligned_length, broadcast_lanes(_ZERO))
        for sample in range(aligned_length, length):
            strips[row, sample] = tile.flat[offset + sample] - shift
        total = total + load_vector(strips, row * _STRIDE + aligned_length)
    return sum_floats(total)


@kernel
def _record_missing(
    strips: np.ndarray, row: int, start: int, length: int, columns: np.ndarray, missing_sums: np.ndarray,
    plane: np.ndarray,
) -> None:  # fmt: skip
    """Replace each NaN in two rows of `strips` with zero, and add its sample to the last two arrays."""
    for index in range(length):
        if np.isnan(strips[row, index]):
            strips[row, index] = strips[row + 1, index] = _ZERO
            sample = start + index
            plane[sample >> 6] |= np.uint64(1) << np.uint64(sample & 63)
            for column in range(len(missing_sums)):
                missing_sums[column] += columns[sample, column]


@kernel
def _sum_uncertainty(
    strips: np.ndarray, row: int, length: int, shifts: tuple[float, float], weights: np.ndarray, offset: int
) -> tuple[float, float, float]:
    """Return the sums of w d (1 - d), w r (1 - r) and w r (1 - d), for the codings in two rows."""
    dominant_sum = recessive_sum = product_sum = broadcast_lanes(_ZERO)
    dominant_shift, recessive_shift = broadcast_lanes(shifts[0]), broadcast_lanes(shifts[1])
    for sample in range(0, length, LANES):
        weight = load_vector(weights, offset + sample)
        dominant = load_vector(strips, row * _STRIDE + sample) + dominant_shift
        recessive = load_vector(strips, (row + 1) * _STRIDE + sample) + recessive_shift
        weighted_complement = weight - weight * dominant
        dominant_sum = dominant_sum + dominant * weighted_complement
        recessive_sum = recessive_sum + recessive * (weight - weight * recessive)
        product_sum = product_sum + recessive * weighted_complement
    return sum_floats(dominant_sum), sum_floats(recessive_sum), sum_floats(product_sum)


@kernel
def _multiply_strips(
    strips: np.ndarray, length: int, columns: np.ndarray, offset: int, tile: np.ndarray, following: int
) -> None:
    """Multiply the eight rows of `strips` with one vector of `columns`, into the last lanes of each row.

    Meanwhile prefetch the next eight strips, which start at the offset `following` in `tile`.
    """
    a = b = c = d = e = f = g = h = broadcast_lanes(_ZERO)
    values = strips.ravel()
    for first in range(0, length, 2):  # `strips` and `columns` are padded
        prefetch_line(tile, following + (first >> 1 & 7) * tile.shape[2] + (first & -LANES))
        for step in range(2):
            sample = first + step
            vector = load_vector(columns, offset + sample * columns.shape[1])
            a = a + broadcast_lanes(values[np.uint64(sample)]) * vector
            b = b + broadcast_lanes(values[np.uint64(sample + _STRIDE)]) * vector
            c = c + broadcast_lanes(values[np.uint64(sample + 2 * _STRIDE)]) * vector
            d = d + broadcast_lanes(values[np.uint64(sample + 3 * _STRIDE)]) * vector
            e = e + broadcast_lanes(values[np.uint64(sample + 4 * _STRIDE)]) * vector
            f = f + broadcast_lanes(values[np.uint64(sample + 5 * _STRIDE)]) * vector
            g = g + broadcast_lanes(values[np.uint64(sample + 6 * _STRIDE)]) * vector
            h = h + broadcast_lanes(values[np.uint64(sample + 7 * _STRIDE)]) * vector
    for row, total in enumerate((a, b, c, d, e, f, g, h)):
        store_vector(strips, row * _STRIDE + _STRIP, total)


@kernel
def standardise_dosage_scores(
    tile: np.ndarray, scores: np.ndarray, members: np.ndarray, values: np.ndarray, probabilities: np.ndarray,
    pooled: bool,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Like `scores.standardise_scores`, for a dosage tile. `members` is each sample's stratum, or -1."""
    z, se_factors = np.empty((len(tile), 3)), np.ones(len(tile))
    x, size = np.empty(_BINS), np.empty((len(values), _BINS))
    variances = compute_stratum_variances(values, probabilities)
    for variant in range(len(tile)):
        for coding in range(3):
            z[variant, coding] = compute_normal_z(scores, variant, coding)
            if len(values) and abs(z[variant, coding]) >= (0 if pooled else NORMAL_RANGE):
                _bin_coding(tile[variant], coding, members, x, size)
                z[variant, coding], factor = correct_z(
                    z[variant, coding], x, size, variances, values, probabilities, pooled
                )
                se_factors[variant] = se_factors[variant] if coding else factor
    return z, se_factors


@kernel
def _bin_coding(
    codings: np.ndarray, coding: int, members: np.ndarray, x: np.ndarray, size: np.ndarray
) -> None:
    """Count each stratum's samples in equal bins of one coding, whose means become `x`."""
    dominant, recessive = CODINGS[coding]
    low, high = np.inf, -np.inf
    for sample in range(codings.shape[1]):
        value = dominant * codings[0, sample] + recessive * codings[1, sample]
        if members[sample] >= 0 and value == value:
            low, high = min(low, value), max(high, value)
    scale, counts = (_BINS - 1) / max(high - low, 1e-12), np.zeros(_BINS)
    x.fill(0)
    size.fill(0)
    for sample in range(codings.shape[1]):
        value = dominant * codings[0, sample] + recessive * codings[1, sample]
        if members[sample] >= 0 and value == value:
            cell = np.uint64((value - low) * scale + 0.5)
            size[np.uint64(members[sample]), cell] += 1
            x[cell] += value
    for stratum, index in np.ndindex(size.shape):
        counts[index] += size[stratum, index]
    _merge_central_bins(x, size, counts)
    for index in range(_BINS):
        x[index] /= max(counts[index], 1.0)


@kernel
def _merge_central_bins(totals: np.ndarray, size: np.ndarray, counts: np.ndarray) -> None:
    """Merge the bins nearest the mean, so that a rare variant's carriers stand apart from one modal coding.

    The saddlepoint's lower bound on the tail depends on that.
    """
    total = count = remaining = 0.0
    for index in range(_BINS):
        total, count = total + totals[index], count + counts[index]
    distances = np.empty(_BINS)
    for index in range(_BINS):
        distances[index] = (totals[index] / counts[index] - total / count) ** 2 if counts[index] else np.inf
        remaining += _MODAL_VARIANCE * counts[index] * distances[index] if counts[index] else 0.0
    modal = -1
    while True:
        nearest = 0
        for index in range(_BINS):
            nearest = index if distances[index] < distances[nearest] else nearest
        remaining -= counts[nearest] * distances[nearest]
        if not remaining > 0:
            return
        distances[nearest] = np.inf
        if modal < 0:
            modal = nearest
            continue
        totals[modal], counts[modal] = totals[modal] + totals[nearest], counts[modal] + counts[nearest]
        totals[nearest] = counts[nearest] = 0.0
        for stratum in range(len(size)):
            size[stratum, modal], size[stratum, nearest] = size[stratum, modal] + size[stratum, nearest], 0.0
