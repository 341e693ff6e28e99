"""Evidence by regression: for covariates, dosages, the mixed model, traits that are not binary, and X."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gwasbma.association.methods import Evidence
from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.evidence import DOMINANT, GENOTYPIC, RECESSIVE
from gwasbma.kernels.normal_evidence import compute_score_factors
from gwasbma.kernels.scores import minus_log10_p
from gwasbma.stats.null_model import fit_null, warn_of_outliers
from gwasbma.stats.regression import Regression, Scores
from gwasbma.stats.study import Study
from gwasbma.stats.variant_qc import VariantFilter, compute_qc_flags, round_counts
from gwasbma.whole_genome.model import GroupRegressions, MixedModel

if TYPE_CHECKING:
    from gwasbma.stats.male_calls import MaleRecoding

_NON_ADDITIVE_MODES = (GENOTYPIC, DOMINANT, RECESSIVE)


@dataclass(frozen=True, eq=False)
class RegressionMethod:
    regressions: GroupRegressions
    group_sizes: np.ndarray  # see `Study.qc_groups`
    pooled_traits: tuple[
        int, ...
    ]  # those that are not binary, whose groups are summed in the reported counts
    variant_filter: VariantFilter | None
    recoding: MaleRecoding | None = None
    # Normal priors penalise Mab less than the tables' do. This keeps false calls of Mab under 2%.
    margin: float = float(np.log(4))

    @classmethod
    def from_study(
        cls, study: Study, variant_filter: VariantFilter | None, model: MixedModel | None,
        males: np.ndarray | None = None,
    ) -> RegressionMethod:  # fmt: skip
        """Fit the null models. `males` marks the samples that have one copy of the variants."""
        nulls = [fit_null(trait, study.covariates, study.used) for trait in study.traits]
        groups, n_groups = study.qc_groups, 2 ** len(study.traits)
        sizes = np.bincount(groups[study.used], minlength=n_groups)
        if males is None:
            for null in nulls:
                warn_of_outliers(null)
        else:
            groups, n_groups = np.where(males & study.used, groups + n_groups, groups), 2 * n_groups
        pooled = tuple(index for index, trait in enumerate(study.traits) if trait.kind != "binary")
        return cls(
            GroupRegressions(Regression(nulls, groups, n_groups), model), sizes, pooled, variant_filter
        )

    def compute_evidence(self, calls: Calls, null_index: int) -> Evidence:
        calls = calls if self.recoding is None else self.recoding.recode_calls(calls)
        return self.build_evidence(calls, *self.regressions.score_group(calls, null_index))

    def build_evidence(self, calls: Calls, scored: Scores, correlation: float) -> Evidence:
        """Return the evidence of the scores of `calls`, which were recoded if there is a `recoding`."""
        plain, n_classes = self.regressions.plain, len(self.group_sizes)
        nulls, (counts, scores, z, effects, uncertainty) = plain.nulls, scored
        males = None
        if counts.shape[1] > n_classes:
            males = counts[:, n_classes:]
            counts = counts[:, :n_classes] + males
        sizes = self.group_sizes
        if calls.absence is not None:
            sizes = calls.count_present(np.where(plain.groups < 0, -1, plain.groups % n_classes), sizes)
        quality = compute_qc_flags(counts, sizes, self.variant_filter, males, calls, uncertainty[:, 0])
        if self.pooled_traits:
            by_trait = counts.reshape(len(counts), *[2] * len(nulls), 3)
            pooled = by_trait.sum(axis=tuple(1 + index for index in self.pooled_traits))
            counts = pooled.reshape(len(counts), -1, 3)
        quality.allelic_ok[:] = True  # the additive coding does not assume Hardy-Weinberg proportions
        scales = np.array([null.prior_scale for null in nulls])
        lnbf = compute_score_factors(scores, z, scales, correlation)
        if calls.has_dosages:
            lnbf[np.ix_(calls.get_additive_only_mask(), range(lnbf.shape[1]), _NON_ADDITIVE_MODES)] = np.nan
        mlog10p = np.column_stack([minus_log10_p(z[:, index, 0].copy()) for index in range(len(nulls))])
        return Evidence(
            round_counts(counts), quality, lnbf, np.stack([effects[..., 0], effects[..., 1], mlog10p])
        )
