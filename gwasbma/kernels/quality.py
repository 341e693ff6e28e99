"""Variant QC flags from genotype counts."""

import math

import numpy as np

from gwasbma.kernels.jit import kernel

#: The names of the bits of a variant's uint16 flag mask, from the lowest.
FLAGS = (
    "monomorphic",
    "low_count",
    "call_rate",
    "differential_missingness",
    "excess_heterozygosity",
    "multiallelic",
    "sex_chromosome",
    "filtered",
    "hardy_weinberg",
    "unplaced",
    "low_info",
)
(
    MONOMORPHIC,
    LOW_COUNT,
    CALL_RATE,
    DIFFERENTIAL_MISSINGNESS,
    EXCESS_HETEROZYGOSITY,
    MULTIALLELIC,
    SEX_CHROMOSOME,
    FILTERED,
    HARDY_WEINBERG,
    UNPLACED,
    LOW_INFO,
) = (1 << bit for bit in range(len(FLAGS)))

_MAX_ALLELIC_Z = 3.3  # of F sqrt(n); the allelic Bayes factor is invalid above it
_LN_POOLED_DEFICIT_P = math.log(1e-3)
_MIN_CASE_Z, _MAX_ENRICHMENT = 2.5, 0.12  # the latter is a difference in F
_TIE_TOLERANCE = 1e-7  # equal probabilities may differ by rounding


@kernel
def assess_variants(
    counts: np.ndarray,
    class_sizes: np.ndarray,
    male_counts: np.ndarray,
    limits: tuple[float, float, float, float],
    case_bits: int,
    inbreeding_limits: np.ndarray,
    ln_factorial: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each variant's call count, ALT frequency and flags, and whether its allelic factor is valid.

    `counts` is (variants, classes, 3), and bit k of a class's index marks the cases of one trait. Controls
    are the classes with none of `case_bits`. `male_counts` is the males' part of `counts` on X, or has no
    rows. `limits` are the first fields of `Thresholds`. `class_sizes` has one row, or one per variant, and so
    has `inbreeding_limits`: the minimum F that is no artefact, and the maxima among controls and all samples.
    """
    min_count, min_call_rate, missingness_p, heterozygosity_p = limits
    ln_missingness_p, ln_p = np.log(missingness_p), np.log(heterozygosity_p)
    variant_count, class_count, _ = counts.shape
    call_counts, alt_freq = np.empty(variant_count, np.int32), np.empty(variant_count)
    flags, allelic_ok = np.zeros(variant_count, np.uint16), np.empty(variant_count, np.bool_)
    no_bits = np.int64(0)  # a literal argument would compile its callee again
    for variant in range(variant_count):
        size_row, sample_count = min(variant, len(class_sizes) - 1), 0
        for index in range(class_count):
            sample_count += class_sizes[size_row, index]
        pooled, controls = (
            _sum_classes(counts, variant, no_bits, no_bits),
            _sum_classes(counts, variant, case_bits, no_bits),
        )
        called = call_counts[variant] = pooled[0] + pooled[1] + pooled[2]
        ref, alt = 2.0 * pooled[0] + pooled[1], pooled[1] + 2.0 * pooled[2]
        if len(male_counts):
            males = _sum_classes(male_counts, variant, no_bits, no_bits)
            ref, alt = ref - males[0] - males[1] / 2, alt - males[2] - males[1] / 2
            pooled = pooled[0] - males[0], pooled[1] - males[1], pooled[2] - males[2]
            males = _sum_classes(male_counts, variant, case_bits, no_bits)
            controls = controls[0] - males[0], controls[1] - males[1], controls[2] - males[2]
        alt_freq[variant] = alt / (ref + alt)
        flag = MONOMORPHIC if min(ref, alt) == 0 else LOW_COUNT if min(ref, alt) < min_count else 0
        if called / sample_count < min_call_rate:
            flag |= CALL_RATE
        trait_bit = np.int64(1)
        while trait_bit < class_count and called < sample_count:
            case_count = 0
            for index in range(class_count):
                case_count += class_sizes[size_row, index] if index & trait_bit else 0
            cases = _sum_classes(counts, variant, trait_bit, trait_bit)
            missing_cases, missing = case_count - cases[0] - cases[1] - cases[2], sample_count - called
            if _is_fisher_below(
                missing_cases, case_count, missing, sample_count, ln_missingness_p, ln_factorial
            ):
                flag |= DIFFERENTIAL_MISSINGNESS
            trait_bit *= 2

        # A true dominant or recessive effect moves the controls and the pooled samples in opposite
        # directions, or only one of them. An artefact moves both in one direction.
        diploid_count, control_count = (
            pooled[0] + pooled[1] + pooled[2],
            controls[0] + controls[1] + controls[2],
        )
        if control_count == 0:
            controls, control_count = pooled, diploid_count
        row = min(variant, len(inbreeding_limits) - 1)
        lower, control_upper, upper = (
            inbreeding_limits[row, 0],
            inbreeding_limits[row, 1],
            inbreeding_limits[row, 2],
        )
        inbreeding, control_inbreeding = _compute_inbreeding(pooled), _compute_inbreeding(controls)
        # Controls that are enriched for another trait of the variant deviate too, but less than the cases.
        case_margin = _MIN_CASE_Z * math.sqrt(1 / control_count - 1 / diploid_count) + 1e-9
        if inbreeding < lower:
            if (
                _has_excess(pooled, lower, ln_p, ln_factorial)
                and control_inbreeding <= (inbreeding + lower) / 2
                and _has_excess(controls, lower, ln_p * control_count / diploid_count, ln_factorial)
                and control_inbreeding < max(inbreeding + case_margin, lower - _MAX_ENRICHMENT)
            ):
                flag |= EXCESS_HETEROZYGOSITY
        elif (
            inbreeding > upper
            and control_inbreeding
            > max(control_upper, min(inbreeding - case_margin, control_upper + _MAX_ENRICHMENT))
            and _compute_ln_tail(controls, control_upper) < ln_p
            and _compute_ln_tail(pooled, upper) < max(ln_p, _LN_POOLED_DEFICIT_P)
        ):
            flag |= HARDY_WEINBERG
        allelic_ok[variant] = not inbreeding * math.sqrt(diploid_count) > _MAX_ALLELIC_Z
        flags[variant] = flag
    return call_counts, alt_freq, flags, allelic_ok


@kernel
def _sum_classes(counts: np.ndarray, variant: int, mask: int, bits: int) -> tuple[int, int, int]:
    """Sum the genotype counts of the classes whose index has `bits` under `mask`."""
    hom_ref = het = hom_alt = 0
    for index in range(counts.shape[1]):
        if index & mask == bits:
            hom_ref += counts[variant, index, 0]
            het += counts[variant, index, 1]
            hom_alt += counts[variant, index, 2]
    return hom_ref, het, hom_alt


@kernel
def _compute_inbreeding(genotypes: tuple[int, int, int]) -> float:
    """Return Wright's F: the proportion of the expected heterozygotes that are absent."""
    hom_ref, het, hom_alt = genotypes
    return 1 - 2.0 * (hom_ref + het + hom_alt) * het / ((2.0 * hom_ref + het) * (het + 2.0 * hom_alt))


@kernel
def _compute_ln_tail(genotypes: tuple[int, int, int], null_inbreeding: float) -> float:
    """Return ln of the one-sided p-value of a G-test that F is `null_inbreeding`."""
    hom_ref, het, hom_alt = genotypes
    total = hom_ref + het + hom_alt
    frequency = (het / 2 + hom_alt) / total
    half_het = total * frequency * (1 - frequency) * (1 - null_inbreeding)
    half_deviance = (
        hom_ref * math.log(max(hom_ref, 1) / max(total * (1 - frequency) - half_het, 1e-9))
        + het * math.log(max(het, 1) / max(2 * half_het, 1e-9))
        + hom_alt * math.log(max(hom_alt, 1) / max(total * frequency - half_het, 1e-9))
    )
    if half_deviance > 500:  # erfc underflows
        return -half_deviance
    return math.log(math.erfc(math.sqrt(max(half_deviance, 0.0))) / 2)


@kernel
def _has_excess(genotypes: tuple[int, int, int], null_inbreeding: float, ln_p: float, f: np.ndarray) -> bool:
    """Test whether this many heterozygotes or more have a probability below exp(`ln_p`).

    The test is exact if `null_inbreeding` is 0. `f` holds ln factorials.
    """
    if null_inbreeding != 0:
        return _compute_ln_tail(genotypes, null_inbreeding) < ln_p
    hom_ref, het, hom_alt = genotypes
    total = hom_ref + het + hom_alt
    margins = f[total] + f[2 * hom_ref + het] + f[het + 2 * hom_alt] - f[2 * total]
    observed = margins + het * f[2] - f[hom_ref] - f[het] - f[hom_alt]
    if observed >= ln_p:
        return False
    term = tail = 1.0
    for step in range(min(hom_ref, hom_alt)):
        term *= 4.0 * (hom_ref - step) * (hom_alt - step) / ((het + 2.0 * step + 1) * (het + 2.0 * step + 2))
        tail += term
        if term < 1e-12 * tail:
            break
    return observed + math.log(tail) < ln_p


@kernel
def _is_fisher_below(
    missing_cases: int, cases: int, missing: int, total: int, ln_p: float, f: np.ndarray
) -> bool:
    """Test whether Fisher's two-sided exact p-value is below exp(`ln_p`). `f` holds ln factorials."""
    controls = total - cases
    margins = f[cases] + f[controls] + f[missing] + f[total - missing] - f[total]
    k = missing_cases
    observed = margins - f[k] - f[cases - k] - f[missing - k] - f[controls - missing + k]
    if observed >= ln_p:
        return False
    tail = 0.0
    for k in range(max(0, missing - controls), min(missing, cases) + 1):
        ln_ratio = margins - f[k] - f[cases - k] - f[missing - k] - f[controls - missing + k] - observed
        if -40 < ln_ratio <= _TIE_TOLERANCE:
            tail += math.exp(ln_ratio)
    return observed + math.log(tail) < ln_p
