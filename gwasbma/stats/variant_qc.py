"""Variant QC: the flags that exclude a variant from ranking."""

import threading
import weakref
from dataclasses import astuple, dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xarray as xr

from gwasbma.genotypes.calls import Calls
from gwasbma.genotypes.contigs import get_autosomal_mask
from gwasbma.genotypes.dataset import get_filtered_mask, get_multiallelic_mask, get_unplaced_mask
from gwasbma.kernels.evidence import tabulate_ln_factorials
from gwasbma.kernels.quality import (
    EXCESS_HETEROZYGOSITY,
    FILTERED,
    FLAGS,
    HARDY_WEINBERG,
    LOW_INFO,
    MULTIALLELIC,
    SEX_CHROMOSOME,
    UNPLACED,
    assess_variants,
)
from gwasbma.stats.ancestry import Ancestry
from gwasbma.stats.panel import compute_inbreeding
from gwasbma.stats.screening import INBRED_LINES
from gwasbma.stats.study import Study
from gwasbma.stats.thresholds import Thresholds

FLAG_DESCRIPTIONS = {
    "monomorphic": "Only one allele is observed",
    "low_count": "The minor allele count is too low",
    "call_rate": "Too many calls are missing",
    "differential_missingness": "Missingness differs between cases and controls",
    "excess_heterozygosity": "Far too many heterozygotes",
    "multiallelic": "More than two alleles",
    "sex_chromosome": "On Y or MT, or on X without usable sexes",
    "filtered": "The file's FILTER field marks it as failed",
    "hardy_weinberg": "Far too few heterozygotes, given ancestry and inbreeding",
    "unplaced": "The position is negative",
    "low_info": "The imputation quality is too low",
}

_MIN_CERTAINTY = 0.98  # 1 - posterior variance / 2pq, for the tests of heterozygosity
_DECILE_Z = 1.2816
_LIMIT_Z = 5  # standard deviations of the variants' true F
_MIN_DEFICIT = 0.03  # of F, beyond the distribution: large samples make harmless deviations significant
_MAX_INBRED_RATIO = 0.75  # of F to its median, for an excess in inbred lines
_WAHLUND_MARGIN = 1.2  # errors in the components hide a part of the differentiation

_last_fit = threading.local()


class Quality(NamedTuple):
    """Arrays with a value per variant."""

    n: np.ndarray
    alt_freq: np.ndarray
    flags: np.ndarray
    allelic_ok: np.ndarray
    info: np.ndarray


@dataclass(frozen=True, eq=False)
class _WahlundEffect:
    """The F that differences in ancestry cause at a variant, among the controls and among all samples."""

    ancestry: Ancestry
    moments: list[tuple[np.ndarray, np.ndarray]]  # each group's mean and covariance of the components

    def predict_inbreeding(self, calls: Calls, rows: np.ndarray) -> np.ndarray:
        """Return F at the increasing `rows` of `calls`: (rows, groups).

        A thread keeps the allele frequencies of its last `calls`, so that many traits read each row once.
        """
        key = weakref.ref(self.ancestry), weakref.ref(calls)
        if getattr(_last_fit, "key", None) != key:
            _last_fit.key = key
            _last_fit.values = np.full((calls.n_variants, 1 + self.ancestry.basis.shape[1]), np.nan)
        if len(new_rows := rows[np.isnan(_last_fit.values[rows, 0])]):
            fits = map(
                self.ancestry.fit_frequencies, calls.take_variants(new_rows).guess_calls().iter_tiles()
            )
            _last_fit.values[new_rows] = np.vstack([np.column_stack(fit) for fit in fits])
        means, slopes = _last_fit.values[rows, 0], _last_fit.values[rows, 1:]
        frequencies = np.column_stack([means + slopes @ center for center, _ in self.moments]).clip(
            1e-6, 1 - 1e-6
        )
        variances = np.column_stack(
            [(slopes @ covariance * slopes).sum(axis=1) for _, covariance in self.moments]
        )
        return np.minimum(variances / (frequencies * (1 - frequencies)), 0.99)


@dataclass(frozen=True, eq=False)
class VariantFilter:
    """What a task needs to flag variants. `case_bits` and `inbreeding_limits` are as in `assess_variants`."""

    thresholds: Thresholds = field(default_factory=Thresholds)
    case_bits: int = -1
    inbreeding_limits: tuple[float, float, float] = (0.0, 1.0, 1.0)
    wahlund: _WahlundEffect | None = None


def fit_variant_filter(study: Study, thresholds: Thresholds | None) -> VariantFilter | None:
    """Estimate the genome-wide range of F from the study's panel. `thresholds=None` means as published."""
    if thresholds is None:
        return None
    case_bits = sum(1 << bit for bit, trait in enumerate(study.traits[::-1]) if trait.kind != "quantitative")
    if study.screening is None or (panel := study.screening.panel) is None:
        return VariantFilter(thresholds, case_bits)
    control_mask = study.used & (study.qc_groups & case_bits == 0)
    masks = [control_mask if control_mask.any() else study.used, study.used]
    inbreeding = np.column_stack([compute_inbreeding(panel.count_genotypes(mask)) for mask in masks])
    errors = [1 / np.sqrt(mask.sum()) for mask in masks]
    median, lower = _estimate_limit(inbreeding[:, 1], errors[1], -1)
    if median > INBRED_LINES:
        return VariantFilter(thresholds, case_bits, (min(lower, _MAX_INBRED_RATIO * median), 1.0, 1.0))
    has_excess = np.quantile(inbreeding[:, 1], 0.1) < -2 * errors[1]  # as in crosses
    wahlund = None
    if (ancestry := study.screening.ancestry) is not None:
        bases = (ancestry.basis[mask] for mask in masks)
        wahlund = _WahlundEffect(
            ancestry,
            [(basis.mean(axis=0), np.cov(basis.T, ddof=0).reshape(basis.shape[1], -1)) for basis in bases],
        )
        inbreeding = 1 - (1 - inbreeding) / (
            1 - wahlund.predict_inbreeding(panel.calls, np.arange(len(inbreeding)))
        )
    control_upper, upper = (
        max(_estimate_limit(values, error, 1)[1], 0) + _MIN_DEFICIT
        for values, error in zip(inbreeding.T, errors, strict=True)
    )
    return VariantFilter(thresholds, case_bits, (min(lower, 0.0) * has_excess, control_upper, upper), wahlund)


def _estimate_limit(inbreeding: np.ndarray, sampling_error: float, sign: int) -> tuple[float, float]:
    """Return the median F, and the limit of the variants' true F in the direction of `sign`."""
    median, decile = np.quantile(inbreeding, [0.5, 0.5 + 0.4 * sign]).tolist()
    # The factor keeps an error in the decile from passing for variance between variants.
    variance = ((decile - median) / _DECILE_Z) ** 2 - 1.5 * sampling_error**2
    return median, median + sign * _LIMIT_Z * max(variance, 0) ** 0.5


def compute_qc_flags(
    counts: np.ndarray,
    class_sizes: np.ndarray,
    variant_filter: VariantFilter | None,
    males: np.ndarray | None = None,
    calls: Calls | None = None,
    uncertainty: np.ndarray | None = None,
) -> Quality:
    """Flag variants by their genotype counts, (variants, classes, 3). With no filter, all variants pass.

    `males` is the males' part of `counts`, for variants on X. `calls` are the variants' own. In a structured
    sample, those that lack heterozygotes are read again; without `calls`, none gets `hardy_weinberg`.
    `class_sizes` may have a row per variant. Dosages have expected counts, and the `uncertainty` of `Scores`.
    """
    rules, sizes = variant_filter or VariantFilter(), np.atleast_2d(np.asarray(class_sizes, np.int64))
    limits, ln_factorials = (
        tuple(map(float, astuple(rules.thresholds)[:4])),
        tabulate_ln_factorials(int(sizes.sum(axis=1).max())),
    )

    def assess_rows(rows: slice | np.ndarray, inbreeding_limits: np.ndarray) -> Quality:
        male = round_counts(counts[:0] if males is None else males[rows])
        pooled = (
            round_counts(counts[rows]) if males is None else male + round_counts(counts[rows] - males[rows])
        )
        arguments = sizes[rows] if len(sizes) > 1 else sizes, male, limits, rules.case_bits, inbreeding_limits
        n, alt_freq, flags, allelic_ok = assess_variants(pooled, *arguments, ln_factorials)
        return Quality(n, alt_freq, flags, allelic_ok, np.ones(len(n), np.float32))

    inbreeding_limits = np.array([rules.inbreeding_limits], float)
    quality = assess_rows(slice(None), inbreeding_limits)
    if uncertainty is not None and counts.dtype.kind == "f":
        male_counts = np.zeros((len(counts), 3)) if males is None else males.sum(axis=1)
        _assess_dosages(quality, counts.sum(axis=1), male_counts, uncertainty, rules.thresholds.info)
    if variant_filter is None:
        quality.flags[:], quality.allelic_ok[:] = 0, True
    if rules.wahlund is not None and len(suspects := np.flatnonzero(quality.flags & HARDY_WEINBERG)):
        predicted = 1 if calls is None else rules.wahlund.predict_inbreeding(calls, suspects)
        inbreeding_limits = inbreeding_limits.repeat(len(suspects), axis=0)
        inbreeding_limits[:, 1:] += (1 - inbreeding_limits[:, 1:]) * _WAHLUND_MARGIN * predicted
        quality.flags[suspects] &= assess_rows(suspects, inbreeding_limits).flags | np.uint16(LOW_INFO)
    return quality


def round_counts(counts: np.ndarray) -> np.ndarray:
    """Return expected genotype counts, (..., 3), as contiguous integers with the same totals."""
    if counts.dtype.kind == "f":
        counts = np.diff(np.rint(counts.clip(0).cumsum(axis=-1)), prepend=0)
    return np.ascontiguousarray(counts, np.int32)


def _assess_dosages(
    quality: Quality, counts: np.ndarray, males: np.ndarray, uncertainty: np.ndarray, min_info: float
) -> None:
    """Update `quality` for the variants with dosages, from their expected counts, (variants, 3)."""
    is_dosage = ~np.isnan(uncertainty)
    sample_count, male_count, alt_count = counts.sum(axis=1), males.sum(axis=1), counts @ [0, 1, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        frequency = (alt_count - males @ [0, 0.5, 1]) / (2 * sample_count - male_count)
        # A haploid sample is coded 0/2, which has twice the variance.
        expected = 2 * frequency * (1 - frequency) * (sample_count + male_count)
        info = (counts @ [0, 1, 4] - alt_count**2 / sample_count - uncertainty) / expected
    info = np.where(expected > 1e-9, info.clip(0), np.nan)
    quality.alt_freq[is_dosage], quality.info[is_dosage] = frequency[is_dosage], info[is_dosage]
    quality.flags[is_dosage & (info < min_info)] |= LOW_INFO
    is_uncertain = uncertainty > (1 - _MIN_CERTAINTY) * expected
    quality.flags[is_uncertain] &= ~np.uint16(EXCESS_HETEROZYGOSITY | HARDY_WEINBERG)


def compute_site_flags(ds: xr.Dataset, *, tested: np.ndarray | bool = False) -> np.ndarray:
    """Return the flags that need no genotypes. Variants off the autosomes are flagged unless `tested`."""
    flags = np.zeros(ds.sizes["variants"], np.uint16)
    flags[~(get_autosomal_mask(ds) | tested)] = SEX_CHROMOSOME
    flags[get_multiallelic_mask(ds)] |= MULTIALLELIC
    flags[get_filtered_mask(ds)] |= FILTERED
    flags[get_unplaced_mask(ds)] |= UNPLACED
    return flags


def format_flags(flags: np.ndarray) -> pa.DictionaryArray:
    """Return the `qc` text of each flag mask: the names of its bits, joined by commas."""
    is_present = np.bincount(flags) > 0
    texts = [
        ",".join(name for bit, name in enumerate(FLAGS) if mask >> bit & 1)
        for mask in np.flatnonzero(is_present)
    ]
    indices = (np.cumsum(is_present) - 1).astype(np.int16)
    return pa.DictionaryArray.from_arrays(indices[flags], pa.array(texts, pa.string()))


def count_flags(flags: np.ndarray) -> dict[str, int]:
    """Count the variants that have each flag."""
    return {name: int(np.count_nonzero(flags & 1 << bit)) for bit, name in enumerate(FLAGS)}
