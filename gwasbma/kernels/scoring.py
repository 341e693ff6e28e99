"""Naive Bayes scores from tables of P(g | class)."""

import math

import numpy as np

from gwasbma.kernels.jit import kernel

#: Scores are summed as integers in this unit, so that no order or batching of variants changes a bit.
UNIT = 2.0**-36

_DOSAGE_OF_CODE = (2, -1, 1, 0)
_TABLES_PER_PASS = 4  # a pass over the samples is limited by the memory traffic of their totals
_MIN_PROBABILITY = 1e-300


def compute_log_ratios(tables: np.ndarray) -> np.ndarray:
    """Return ln P(g | class) / P(g | class 0), with shape (variants, classes - 1, 3)."""
    return np.log(tables[:, 1:] / tables[:, :1])


@kernel
def add_weights(packed: np.ndarray, weights: np.ndarray, groups: np.ndarray, totals: np.ndarray) -> None:
    """Add the weights of each sample's calls to `totals`, int64 (columns, samples). Missing calls add 0.

    `weights` is (groups, variants, columns, 3), and samples in group -1 are skipped. A sample's calls at
    four variants form one byte, which indexes a table of the sums of their weights.
    """
    n_groups, n_variants, n_columns, _ = weights.shape
    width, last, group_stride = packed.shape[1], n_variants - 1, 256 * _TABLES_PER_PASS
    keys = np.empty((_TABLES_PER_PASS, 4 * width), np.uint8)
    key_words, sums = keys.view(np.uint32), np.zeros(group_stride * (n_groups + 1), np.int64)
    single, pairs = np.zeros((4, 4), np.int64), np.empty((2, 16), np.int64)
    for batch_start in range(0, n_variants, 4 * _TABLES_PER_PASS):
        for table in range(_TABLES_PER_PASS):
            first = batch_start + 4 * table
            a, b = packed[min(first, last)], packed[min(first + 1, last)]
            c, d = packed[min(first + 2, last)], packed[min(first + 3, last)]
            for byte in range(width):
                key_words[table, byte] = (
                    _expand_byte(a[byte])
                    | _expand_byte(b[byte]) << 2
                    | _expand_byte(c[byte]) << 4
                    | _expand_byte(d[byte]) << 6
                )
        for column in range(n_columns):
            for index in range(n_groups * _TABLES_PER_PASS):
                group, first = index // _TABLES_PER_PASS, batch_start + 4 * (index % _TABLES_PER_PASS)
                for slot in range(4):
                    for code in (0, 2, 3):
                        weight = weights[group, min(first + slot, last), column, _DOSAGE_OF_CODE[code]]
                        single[slot, code] = np.rint(weight / UNIT) if first + slot <= last else 0
                for half in range(2):
                    for key in range(16):
                        pairs[half, key] = single[2 * half, key & 3] + single[2 * half + 1, key >> 2]
                for high in range(16):
                    start, upper = np.uint64(group_stride + 256 * index + 16 * high), pairs[1, high]
                    for low in range(16):
                        sums[start + np.uint64(low)] = upper + pairs[0, low]
            for sample in range(len(groups)):
                offset, total = group_stride * (groups[sample] + 1), totals[column, sample]
                for table in range(_TABLES_PER_PASS):
                    total += sums[np.uint64(offset + 256 * table + keys[table, sample])]
                totals[column, sample] = total


@kernel
def add_dosage_weights(codings: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    """Add each sample's expected `weights`, (variants, columns, 3), to `totals`, as `add_weights` does.

    `codings` is a dosage tile. A certain genotype adds exactly what its hard call would.
    """
    for variant in range(len(codings)):
        dominant, recessive = codings[variant, 0], codings[variant, 1]
        for column in range(weights.shape[1]):
            zero, one = (
                np.rint(weights[variant, column, 0] / UNIT),
                np.rint(weights[variant, column, 1] / UNIT),
            )
            two, total = np.rint(weights[variant, column, 2] / UNIT), totals[column]
            for sample in range(len(total)):
                value = zero + (one - zero) * dominant[sample] + (two - one) * recessive[sample]
                total[sample] += np.int64(np.rint(0.0 if math.isnan(value) else value))


@kernel
def _expand_byte(byte: np.uint8) -> np.uint32:
    """Move each of four 2-bit calls to the low bits of its own byte."""
    wide = np.uint32(byte)
    return np.uint32((wide | wide << 6 | wide << 12 | wide << 18) & 0x03030303)


@kernel
def compute_nested_odds(
    dosages: np.ndarray, tables: np.ndarray, start: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return the odds of Da from the first r variants, alone and as an ensemble: (2, sizes, samples).

    `dosages` is (ranks, samples) with -1 for missing, `tables` is (ranks, classes, 3) and `start` holds the
    class priors, (classes, samples). A size beyond the last rank uses all ranks.
    """
    n_ranks, n_samples = dosages.shape
    half = len(start) // 2  # two classes are treated as four, with each repeated
    p0, p1, p2, p3 = start[0].copy(), start[half - 1].copy(), start[half].copy(), start[-1].copy()
    cases, controls = np.zeros(n_samples), np.zeros(n_samples)
    odds, rank = np.empty((2, len(sizes), n_samples)), 0
    for index, size in enumerate(sizes):
        while rank < min(size, n_ranks):
            t0, t1 = _get_row(tables, rank, 0), _get_row(tables, rank, half - 1)
            t2, t3 = _get_row(tables, rank, half), _get_row(tables, rank, 2 * half - 1)
            for sample in range(n_samples):
                g = dosages[rank, sample]
                q0, q1 = p0[sample] * _get_probability(t0, g), p1[sample] * _get_probability(t1, g)
                q2, q3 = p2[sample] * _get_probability(t2, g), p3[sample] * _get_probability(t3, g)
                scale = 1 / (q0 + q1 + q2 + q3)
                p0[sample], p1[sample] = max(q0 * scale, _MIN_PROBABILITY), max(q1 * scale, _MIN_PROBABILITY)
                p2[sample], p3[sample] = max(q2 * scale, _MIN_PROBABILITY), max(q3 * scale, _MIN_PROBABILITY)
                controls[sample] += (q0 + q1) * scale
                cases[sample] += (q2 + q3) * scale
            rank += 1
        for sample in range(n_samples):
            odds[0, index, sample] = (p2[sample] + p3[sample]) / (p0[sample] + p1[sample])
            odds[1, index, sample] = cases[sample] / controls[sample] if rank else odds[0, index, sample]
    return odds


@kernel
def _get_row(tables: np.ndarray, rank: int, index: int) -> tuple[float, float, float]:
    return tables[rank, index, 0], tables[rank, index, 1], tables[rank, index, 2]


@kernel
def _get_probability(row: tuple[float, float, float], g: int) -> float:
    return row[0] if g == 0 else row[1] if g == 1 else row[2] if g == 2 else 1.0


@kernel
def compute_sorted_aucs(cases: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return the AUC of each row, from the cases' and the controls' scores in ascending order."""
    aucs, n_controls = np.empty(len(cases)), controls.shape[1]
    for row in range(len(cases)):
        below = not_above = total = 0
        for score in cases[row]:
            while below < n_controls and controls[row, below] < score:
                below += 1
            not_above = max(below, not_above)
            while not_above < n_controls and controls[row, not_above] <= score:
                not_above += 1
            total += below + not_above
        aucs[row] = total / (2 * cases.shape[1] * n_controls)
    return aucs
