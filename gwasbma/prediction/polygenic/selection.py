"""The variants that enter the whole-genome fit, with their genotype counts."""

from typing import NamedTuple

import numpy as np

from gwasbma.genotypes.calls import Calls
from gwasbma.prediction.problem import Problem
from gwasbma.stats.null_model import NullModel
from gwasbma.stats.regression import Regression
from gwasbma.stats.variant_qc import VariantFilter, compute_qc_flags

#: More passing variants than this are thinned, which bounds the fit's memory.
MAX_VARIANTS = 1 << 19
# Thinning retains variants at genome-wide significance. That selection uses all samples, so a lower
# threshold would bias cross-validation.
_SIGNIFICANT_Z = 5.45


class Selection(NamedTuple):
    variants: np.ndarray
    counts: np.ndarray  # (variants, 3): expectations, for dosages
    passing_count: int


def select_variants(problem: Problem, null: NullModel) -> Selection:
    """Select the variants that pass the quality flags and vary. `null` is the first trait's model."""
    study = problem.study
    regression = Regression([null], study.qc_groups, 2 ** len(study.traits))
    sizes = np.bincount(study.qc_groups[study.used], minlength=2 ** len(study.traits))
    parts = problem.map_variant_blocks(_filter_block, regression, sizes, problem.variant_filter, dosages=True)
    variants, counts, z = map(np.concatenate, zip(*parts, strict=True))
    rows = np.flatnonzero(np.count_nonzero(counts >= 0.5, axis=1) > 1)
    if len(rows) > MAX_VARIANTS:
        strongest = rows[np.argsort(-z[rows], kind="stable")[: MAX_VARIANTS // 2]]
        significant = strongest[z[strongest] > _SIGNIFICANT_Z]
        others, count = np.setdiff1d(rows, significant, assume_unique=True), MAX_VARIANTS - len(significant)
        rows = np.sort(np.append(significant, others[np.arange(count) * len(others) // count]))
    return Selection(variants[rows], counts[rows].astype(float), len(variants))


def _filter_block(
    calls: Calls, first: int, usable: np.ndarray, regression: Regression, sizes: np.ndarray,
    variant_filter: VariantFilter | None,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    """Return the passing variants, their genotype counts, and their largest absolute z of any coding."""
    counts, _, z, _, uncertainty = regression.score_variants(calls, refit=False)
    if calls.absence is not None:
        sizes = calls.count_present(regression.groups, sizes)
    flags = compute_qc_flags(counts, sizes, variant_filter, None, calls, uncertainty[:, 0]).flags
    rows = np.flatnonzero(usable & (flags == 0))
    return first + rows, counts[rows].sum(axis=1).astype(np.float32), np.fmax.reduce(abs(z[rows, 0]), axis=1)
