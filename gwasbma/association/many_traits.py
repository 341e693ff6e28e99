"""Scoring three or more traits in one pass. Each has the samples and the method of a scan of it alone."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from gwasbma.association import plan as planning
from gwasbma.association.methods import Fields, Method, build_fields, score_block
from gwasbma.association.plan import Plan, X, plan_methods
from gwasbma.association.regression_method import RegressionMethod
from gwasbma.association.scan_model import ScanModel
from gwasbma.association.variables import TRAIT_PER_BLOCK
from gwasbma.genotypes.blocks import Block, split_blocks
from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.io.disclosure import remove_trait_range
from gwasbma.io.traits import Trait
from gwasbma.kernels.quality import SEX_CHROMOSOME
from gwasbma.stats.regression import Regression
from gwasbma.stats.study import Study
from gwasbma.stats.thresholds import Thresholds
from gwasbma.whole_genome.model import GroupRegressions

if TYPE_CHECKING:
    from gwasbma.association.genes import Genes
    from gwasbma.whole_genome.model import MixedModel

log = logging.getLogger(__name__)

#: The labels of `routes`. A trait's own labels name its methods.
_METHOD_LABELS = ("autosomes", "X")

_BLOCK_TESTS = 1 << 19  # variants times traits; their results take about 50 MB
_BLOCK_CALLS = 1 << 28


@dataclass(frozen=True, eq=False)
class TraitPlan:
    """One trait's part of a scan."""

    study: Study
    methods: dict[str, Method]
    model: MixedModel | None

    @property
    def name(self) -> str:
        return self.study.traits[0].name

    def list_methods(self, method_count: int) -> list[str]:
        """Return the autosomes' method, and any of X. If X cannot be tested, it repeats the first."""
        return ([*self.methods] * method_count)[:method_count]

    def describe_trait(self, method_count: int) -> dict[str, Any]:
        """Return the trait's item of `attrs["scan"]["traits"]`."""
        (trait,), labels = self.study.traits, [*self.methods, X][:method_count]
        return {
            "kind": trait.kind,
            "coding": remove_trait_range(trait.coding),
            "routes": labels,
            "people": self.study.sample_counts,
        }

    def build_scan_model(self, method_count: int, genes: Genes | None) -> ScanModel:
        return ScanModel(
            self.study, [self.methods[name] for name in self.list_methods(method_count)], self.model, genes
        )


@dataclass(frozen=True, eq=False)
class TraitMethods:
    """Each trait's method for the autosomes, or for X. The regressions are scored together."""

    methods: Sequence[Method]
    flags: np.ndarray  # for all of each trait's variants
    regression_traits: list[int]
    regressions: GroupRegressions | None

    @classmethod
    def from_plans(
        cls, plans: Sequence[TraitPlan], method_index: int, model: MixedModel | None
    ) -> TraitMethods:
        """Take each plan's method at `method_index`. Without one, a trait's variants are flagged."""
        methods = [plan.methods[plan.list_methods(method_index + 1)[method_index]] for plan in plans]
        is_tested = np.array([method_index < len(plan.methods) for plan in plans])
        flags = np.where(is_tested, 0, SEX_CHROMOSOME).astype(np.uint16)
        plain = {
            index: method.regressions.plain
            for index, method in enumerate(methods)
            if is_tested[index] and isinstance(method, RegressionMethod)
        }
        if not plain:
            return cls(methods, flags, [], None)
        parts = list(plain.values())
        combined = Regression(
            [part.nulls[0] for part in parts], np.array([part.groups for part in parts]), parts[0].n_groups
        )
        return cls(
            methods, flags, [*plain], GroupRegressions(combined, model and model.select_traits([*plain]))
        )

    def score_variants(
        self, null_index: int, calls: Calls, site_flags: np.ndarray, as_published: bool
    ) -> Fields:
        """Return the fields of a one-trait scan, with the traits as their second axis."""
        if (
            len(self.regression_traits) < len(self.methods) and not calls.has_dosages
        ):  # to read them only once
            in_memory = Calls.from_source(InMemory(calls.read_packed(), calls.n_samples), calls.n_variants)
            calls = replace(calls, segments=in_memory.segments)
        fields: Fields = {}
        for index, evidence in self._iter_evidence(calls, null_index):
            flags = site_flags | self.flags[index]
            trait_fields = build_fields(evidence, self.methods[index].margin, flags, as_published)
            for name, variable in TRAIT_PER_BLOCK.items():
                values = trait_fields[name]
                if name not in fields:
                    shape = len(values), len(self.methods), *values.shape[1 : len(variable.dims) - 1]
                    fields[name] = np.empty(shape, values.dtype, order="F")
                fields[name][:, index] = values.reshape(fields[name][:, index].shape)
        return fields

    def _iter_evidence(self, calls: Calls, null_index: int) -> Iterator[tuple[int, Any]]:
        for index, method in enumerate(self.methods):
            if index not in self.regression_traits:
                yield index, method.compute_evidence(calls, null_index)
        if self.regressions is None:
            return
        methods: list[Any] = [self.methods[index] for index in self.regression_traits]
        if recoding := next((method.recoding for method in methods if method.recoding), None):
            calls = recoding.recode_calls(calls)
        scores, _ = self.regressions.score_group(calls, null_index)
        for column, (index, method) in enumerate(zip(self.regression_traits, methods, strict=True)):
            yield (
                index,
                method.build_evidence(
                    calls, scores.select_trait(column, self.regressions.plain.n_groups), 1.0
                ),
            )


def plan_traits(
    ds: xr.Dataset, study: Study, thresholds: Thresholds | None, model: MixedModel | None
) -> tuple[Study, MixedModel | None, list[TraitPlan], Plan]:
    """Return `study` and `model` without the traits that cannot be fitted, their plans, and the whole."""
    indices = {trait.name: index for index, trait in enumerate(study.traits)}
    widest: list[Plan] = []  # the traits' plans differ only in their methods, and in whether they test X

    def plan_trait(trait: Trait) -> TraitPlan:
        trait_study = study.select_trait(trait)
        trait_model = model and model.select_traits([indices[trait.name]])
        plan = plan_methods(ds, trait_study, thresholds, trait_model)
        widest[:] = [max([*widest, plan], key=lambda each: len(each.methods))]
        return TraitPlan(trait_study, plan.methods, trait_model)

    with _suppress_information(planning.log):
        study, plans = study.map_traits(plan_trait)
    model = model and model.select_traits([indices[trait.name] for trait in study.traits])
    counts = Counter(name for plan in plans for name in plan.methods)
    log.info(f"Methods: {', '.join(f'{name} for {count:,} trait(s)' for name, count in counts.items())}.")
    methods: dict[str, Any] = {
        _METHOD_LABELS[method_index]: TraitMethods.from_plans(plans, method_index, model)
        for method_index in range(len(widest[0].methods))
    }
    return study, model, plans, replace(widest[0], methods=methods)


def split_trait_blocks(ds: xr.Dataset, study: Study) -> list[Block]:
    """Return blocks whose calls and results take tens of megabytes."""
    size = min(_BLOCK_TESTS // len(study.traits), _BLOCK_CALLS // len(study.used))
    return split_blocks(ds, dosages=True, max_variants=max(1, size))


def score_trait_block(
    calls: Calls, methods: Sequence[TraitMethods], method_index: np.ndarray, null_index: np.ndarray,
    flags: np.ndarray, as_published: bool,
) -> Fields:  # fmt: skip
    """Do the work of `score_block` for `TraitMethods`. Each trait's values are contiguous in the result."""
    fields = score_block(
        calls, methods, method_index, null_index, flags, as_published, TraitMethods.score_variants
    )
    return {name: np.asfortranarray(values) for name, values in fields.items()}


@contextmanager
def _suppress_information(logger: logging.Logger) -> Iterator[None]:
    """Let `logger` emit only warnings and errors."""
    level = logger.level
    logger.setLevel(max(logging.WARNING, logger.getEffectiveLevel()))
    try:
        yield
    finally:
        logger.setLevel(level)
