"""Bayes factors from count tables, and model selection (Hartley et al. 2012)."""

import math
from functools import lru_cache

import numpy as np

from gwasbma.kernels.jit import kernel

MODELS = ("M0", "Ma", "Mb", "Mab")
MODES = ("genotypic", "allelic", "dominant", "recessive")
M0, MA, MB, MAB = range(4)
GENOTYPIC, ALLELIC, DOMINANT, RECESSIVE = range(4)

#: The paper's first pass retains a variant whose largest single-trait ln BF exceeds this.
FIRST_PASS = 1.0

Modes = tuple[float, float, float, float]
#: The numbers of samples with 0, 1 and 2 ALT alleles.
Row = tuple[np.uint64, np.uint64, np.uint64]


def tabulate_ln_factorials(n_samples: int) -> np.ndarray:
    """Return ln k! for every k that a table of `n_samples` samples needs."""
    return _cache_ln_factorials(1 << (2 * int(n_samples) + 2).bit_length())  # one table serves many traits


@lru_cache(4)
def _cache_ln_factorials(size: int) -> np.ndarray:
    return _compute_ln_factorials(size)


def compute_table_factors(counts: np.ndarray, n_samples: int) -> np.ndarray:
    """Return ln BF against M0, (..., models, modes), from `counts` (..., classes, 3).

    No table may sum to more than `n_samples`. Two classes (Da) give Ma only.
    Four (2 Da + Db) give Ma, Mb and Mab.
    """
    factors = _compute_table_factors(
        np.ascontiguousarray(counts).reshape(-1, *counts.shape[-2:]), tabulate_ln_factorials(n_samples)
    )
    return factors.reshape(*counts.shape[:-2], *factors.shape[1:])


@kernel
def _compute_table_factors(counts: np.ndarray, ln_factorials: np.ndarray) -> np.ndarray:
    n_models = 1 if counts.shape[1] == 2 else 3
    factors = np.empty((len(counts), n_models, 4))
    for variant in range(len(counts)):
        # A row of a table is a set of classes, written as a bit mask.
        null = compute_row_evidence(_sum_classes(counts, variant, 0b1111), ln_factorials)
        for model in range(n_models):
            for mode in range(4):
                factors[variant, model, mode] = -null[mode]
            for class_mask in (0b01, 0b10, 0, 0) if n_models == 1 else _MODEL_ROWS[model]:
                if class_mask:
                    row = compute_row_evidence(_sum_classes(counts, variant, class_mask), ln_factorials)
                    for mode in range(4):
                        factors[variant, model, mode] += row[mode]
    return factors


_MODEL_ROWS = ((0b0011, 0b1100, 0, 0), (0b0101, 0b1010, 0, 0), (0b0001, 0b0010, 0b0100, 0b1000))


@kernel
def _sum_classes(counts: np.ndarray, variant: int, class_mask: int) -> Row:
    hom_ref = het = hom_alt = np.uint64(0)
    for index in range(counts.shape[1]):
        if class_mask >> index & 1:
            hom_ref += np.uint64(counts[variant, index, 0])
            het += np.uint64(counts[variant, index, 1])
            hom_alt += np.uint64(counts[variant, index, 2])
    return hom_ref, het, hom_alt


@kernel
def compute_row_evidence(row: Row, ln_factorials: np.ndarray | None) -> Modes:
    """Return one row's ln marginal likelihood under each mode, with a pseudo-count of 1 per cell."""
    hom_ref, het, hom_alt = row
    total, one, two = hom_ref + het + hom_alt, np.uint64(1), np.uint64(2)
    ln_hom_ref, ln_hom_alt = (
        get_ln_factorial(ln_factorials, hom_ref),
        get_ln_factorial(ln_factorials, hom_alt),
    )
    two_column_term = -get_ln_factorial(ln_factorials, total + one)
    return (
        ln_hom_ref
        + ln_hom_alt
        + get_ln_factorial(ln_factorials, het)
        - get_ln_factorial(ln_factorials, total + two)
        + get_ln_factorial(ln_factorials, two),
        get_ln_factorial(ln_factorials, hom_ref + hom_ref + het)
        + get_ln_factorial(ln_factorials, het + hom_alt + hom_alt)
        - get_ln_factorial(ln_factorials, total + total + one),
        ln_hom_ref + get_ln_factorial(ln_factorials, het + hom_alt) + two_column_term,
        get_ln_factorial(ln_factorials, hom_ref + het) + ln_hom_alt + two_column_term,
    )


@kernel
def get_ln_factorial(ln_factorials: np.ndarray | None, k: int | np.uint64) -> float:
    """Return ln k! from the lookup table, or from `lgamma` if `ln_factorials` is None."""
    if ln_factorials is None:  # resolved at compile time
        return math.lgamma(k + 1.0)
    return ln_factorials[k]


@kernel
def choose_model(
    lnbf: np.ndarray, allelic_ok: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each variant's model, mode and ln BF by the paper's two-pass rule.

    Mab must exceed the best single-trait ln BF by `margin`. M0 reports that single-trait ln BF.
    """
    models, modes, factors = np.empty(len(lnbf), np.int8), np.empty(len(lnbf), np.int8), np.empty(len(lnbf))
    for variant in range(len(lnbf)):
        best, model, mode = -np.inf, M0, GENOTYPIC
        for candidate in range(MA, lnbf.shape[1] + 1):
            if candidate == MAB and best <= FIRST_PASS:
                break
            threshold = best + (margin if candidate == MAB else 0.0)
            for index in range(4):
                if lnbf[variant, candidate - 1, index] > threshold and (
                    allelic_ok[variant] or index != ALLELIC
                ):
                    threshold = best = lnbf[variant, candidate - 1, index]
                    model, mode = candidate, index
        models[variant], modes[variant], factors[variant] = model if best > FIRST_PASS else M0, mode, best
    return models, modes, factors


def average_modes(lnbf: np.ndarray, allelic_ok: np.ndarray) -> np.ndarray:
    """Return the ln of each model's mean Bayes factor over its eligible modes: (variants, models)."""
    by_mode = lnbf.transpose(2, 0, 1).copy()
    by_mode[ALLELIC, ~allelic_ok] = np.nan
    is_ineligible = np.isnan(by_mode)  # dosages without probabilities have only the allelic mode
    by_mode[is_ineligible] = -np.inf
    maximum = by_mode.max(axis=0)
    by_mode -= maximum
    return maximum + np.log(np.exp(by_mode, out=by_mode).sum(axis=0) / (4 - is_ineligible.sum(axis=0)))


@kernel
def _compute_ln_factorials(size: int) -> np.ndarray:
    values = np.empty(size)
    for k in range(size):
        values[k] = math.lgamma(k + 1.0)
    return values
