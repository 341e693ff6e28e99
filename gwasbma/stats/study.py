"""The samples that are analysed, with their coded traits and covariates."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from gwasbma.errors import InputError, TraitError
from gwasbma.execution.tasks import run_nested_jobs
from gwasbma.io.column import Missing
from gwasbma.io.covariates import Covariates, code_covariates
from gwasbma.io.people import expand_sample_columns, find_sample_variable
from gwasbma.io.tables import format_names
from gwasbma.io.traits import Trait, code_trait, transform_ranks
from gwasbma.stats.sample_qc import QC_REASONS, find_failures
from gwasbma.stats.screening import Screening

if TYPE_CHECKING:
    from gwasbma.stats.kinship import Pairs
    from gwasbma.stats.panel import Screen
    from gwasbma.stats.pca import Components

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """Traits and any covariates. Every array has a row per sample of the Dataset.

    One or two traits (Da first) are analysed jointly, in the samples that have both. A study `is_per_trait`
    if each is analysed in its own samples: `used` is then their union, and `select_trait` gives each study.
    """

    traits: list[Trait]
    covariates: Covariates | None
    used: np.ndarray
    left_out: dict[str, int]  # the number of samples excluded for each reason
    components: Components | None = None  # these are among the covariates too
    relatives: Pairs | None = None
    exclusions: np.ndarray = field(default_factory=lambda: np.empty(0, object))  # a key of `left_out`, or ""
    screening: Screening | None = None
    is_per_trait: bool = False
    skipped: Mapping[str, str] = field(default_factory=dict)  # why each omitted trait cannot be analysed

    @property
    def screen(self) -> Screen | None:
        """A few thousand common autosomal variants, read on first use; None for a region or a few genes."""
        return None if self.screening is None else self.screening.screen

    @property
    def qc_failures(self) -> np.ndarray:
        """`exclusions`, with only the reasons of sample QC."""
        return np.where(np.isin(self.exclusions, QC_REASONS), self.exclusions, "")

    @property
    def binary(self) -> list[Trait]:
        return [trait for trait in self.traits if trait.kind == "binary"]

    @property
    def n_classes(self) -> int:
        return 2 ** len(self.binary)

    @cached_property
    def classes(self) -> np.ndarray:
        """The binary traits' class: Da, or 2 Da + Db, or 0 if none is binary; -1 for excluded samples."""
        classes = np.zeros(len(self.used), np.int8)
        for trait in self.binary:
            classes = 2 * classes + (trait.values == 1)
        return np.where(self.used, classes, np.int8(-1))

    @cached_property
    def qc_groups(self) -> np.ndarray:
        """Like `classes`, for the QC flags: with every trait, each dichotomised at its mean."""
        groups = np.zeros(len(self.used), np.int8)
        for trait in self.traits:
            groups = 2 * groups + (trait.values > trait.values[self.used].mean())
        return np.where(self.used, groups, np.int8(-1))

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.classes[self.used], minlength=self.n_classes)

    @property
    def sample_counts(self) -> dict[str, int]:
        return {"used": int(self.used.sum()), **self.left_out}

    def get_sample_mask(self, trait: Trait) -> np.ndarray:
        """Return the used samples that have `trait`."""
        return self.used & ~np.isnan(trait.values)

    def select_trait(self, trait: Trait) -> Study:
        """Return the study of `trait` alone."""
        is_missing = np.isnan(trait.values)
        reasons = self.exclusions[~self.used & ~is_missing]
        left_out = {reason: int((reasons == reason).sum()) for reason in self.left_out}
        return replace(
            self, traits=[trait], used=self.used & ~is_missing, is_per_trait=False, skipped={},
            left_out=left_out | {"missing_trait": int(is_missing.sum())},
        )  # fmt: skip

    def skip_traits(self, reasons: Mapping[str, str]) -> Study:
        """Return the study without the traits that `reasons` names, and warn of each."""
        for name, reason in reasons.items():
            log.warning(f"The trait '{name}' is skipped. {reason}")
        traits = [trait for trait in self.traits if trait.name not in reasons]
        if not traits:
            name, reason = next(iter(reasons.items()))
            raise InputError(f"None of the `traits` can be analysed. For '{name}': {reason}")
        return replace(self, traits=traits, skipped={**self.skipped, **reasons})

    def map_traits[Result](
        self, function: Callable[[Trait], Result], trait_bytes: float = np.inf
    ) -> tuple[Study, list[Result]]:
        """Call `function` with each trait. If `is_per_trait`, one that raises `TraitError` is skipped.

        Given the memory that a call needs, `trait_bytes`, several such traits are processed at a time.
        """
        if not self.is_per_trait:
            return self, [function(trait) for trait in self.traits]

        def catch_trait_error(trait: Trait) -> tuple[list[Result], dict[str, str]]:
            try:
                return [function(trait)], {}
            except TraitError as error:
                return [], {trait.name: str(error)}

        jobs = [(trait,) for trait in self.traits]
        outcomes = run_nested_jobs(catch_trait_error, jobs, trait_bytes, label="Fitting traits")
        reasons = {name: reason for _, errors in outcomes for name, reason in errors.items()}
        return self.skip_traits(reasons), [result for results, _ in outcomes for result in results]

    def add_components(self, components: Components | None) -> Study:
        """Return the study with any `components` among its covariates, as PC1 or, if that is taken, _PC1."""
        if components is None:
            return self
        names = [f"PC{index + 1}" for index in range(components.projection.shape[1])]
        while self.covariates and set(names) & set(self.covariates.names):
            names = [f"_{name}" for name in names]
        covariates = append_covariates(self.covariates, names, components.projection)
        return replace(self, covariates=covariates, components=components)


def define_study(
    ds: xr.Dataset,
    traits: str | Sequence[str] | None,
    covariates: str | Sequence[str] = (),
    *,
    pcs: int = 0,
    unrelated: bool = False,
    sample_qc: bool = True,
    model_genotypes: xr.Dataset | None = None,
    excluded: Mapping[str, np.ndarray] | None = None,
    split: Mapping[str, float] | None = None,
    trait_types: Mapping[str, str] | None = None,
    missing: Missing = (),
    inverse_normal: bool = False,
    is_per_trait: bool = False,
) -> Study:
    """Code the traits and covariates, and select the samples that have them all.

    If `is_per_trait`, a sample needs only one of the traits, and one that cannot be analysed is skipped.

    `excluded` masks further samples to exclude, by reason.

    `sample_qc`, `unrelated` and `pcs` apply in that order. They read the calls of `model_genotypes`, which
    must have the samples of `ds` in the same order, or else those of `ds`.
    """
    uncoded: dict[str, str] = {}
    coded = code_traits(
        ds, traits, split=split, trait_types=trait_types, missing=missing,
        errors=uncoded if is_per_trait else None,
    )  # fmt: skip
    coded = [transform_ranks(trait) for trait in coded] if inverse_normal else coded
    if not (names := [*(trait.name for trait in coded), *uncoded]):
        raise InputError("The genotypes have no trait. Add one with `pheno`, and name it in `traits`.")
    covariates = expand_sample_columns(ds, covariates, exclude=names)
    if both := set(names) & set(covariates):
        raise InputError(f"'{both.pop()}' is both a trait and a covariate. Choose one.")
    used, left_out = np.ones(ds.sizes["samples"], bool), {}
    exclusions = np.full(len(used), "", object)

    def exclude_samples(reason: str, sample_mask: np.ndarray) -> None:
        exclusions[used & sample_mask], left_out[reason] = reason, int((used & sample_mask).sum())
        used[sample_mask] = False
        check_variation([] if is_per_trait and used.any() else coded, used, left_out)

    trait_counts = np.sum([~np.isnan(trait.values) for trait in coded], axis=0)
    exclude_samples("missing_trait", np.less(trait_counts, 1 if is_per_trait else len(coded)))
    design = code_covariates(ds, covariates, used=used.copy(), missing=missing) if covariates else None
    if design is not None:
        exclude_samples("missing_covariate", ~design.complete)
    for reason, sample_mask in (excluded or {}).items():
        exclude_samples(reason, sample_mask)
    for index, trait in enumerate(coded):
        log.info(f"Trait {index + 1 if is_per_trait else ('Da', 'Db')[index]} is {trait.coding}.")
    if design is not None and design.names:
        log.info(f"Covariates: {', '.join(design.names)}.")

    genotypes = ds if model_genotypes is None else model_genotypes
    screening, relatives = Screening(genotypes, used.copy()), None
    if sample_qc and (failures := find_failures(screening, ds)).any():
        counts = {reason: count for reason in QC_REASONS if (count := int((failures == reason).sum()))}
        log.warning(
            f"Sample QC excludes {sum(counts.values()):,} of {used.sum():,} samples "
            f"({_format_counts(counts)}). `sample_qc=False` keeps them."
        )
        for reason in counts:
            exclude_samples(reason, failures == reason)
    if unrelated:
        from gwasbma.stats import kinship

        relatives = kinship.find_related_pairs(genotypes, used, screened=sample_qc)
        kinship.check_kinship_resolution(genotypes, relatives)
        # Cases are usually scarcer than controls.
        preferred = trait_counts >= np.median(trait_counts) if is_per_trait else coded[0].values == 1
        exclude_samples("close_relative", kinship.find_excluded_relatives(relatives, preferred=preferred))
    details = f"; excluded: {_format_counts(left_out)}" if any(left_out.values()) else ""
    log.info(f"Samples: {used.sum():,} used{details}.")
    study = Study(coded, design, used, left_out, None, relatives, exclusions, screening, is_per_trait)
    if is_per_trait:
        study = study.skip_traits(uncoded)
        study, _ = study.map_traits(lambda trait: check_variation([trait], study.get_sample_mask(trait)))
    if not pcs:
        return study
    from gwasbma.stats.pca import compute_principal_components

    return study.add_components(compute_principal_components(genotypes, pcs, used))


def code_traits(
    ds: xr.Dataset,
    traits: str | Sequence[str] | None,
    *,
    split: Mapping[str, float] | None,
    trait_types: Mapping[str, str] | None,
    missing: Missing,
    errors: dict[str, str] | None = None,
) -> list[Trait]:
    """Code up to two `traits`: by default the genotype file's, if it has one.

    With `errors`, there may be more, and one that cannot be coded is omitted and recorded there.
    """
    split, trait_types = split or {}, trait_types or {}
    names = expand_sample_columns(ds, () if traits is None else traits) or ["phenotype"] * (
        "sample_phenotype" in ds
    )
    if len(names) > 2 and errors is None:
        raise InputError(
            f"{len(names)} traits were given, but the models take one or two. Run them in pairs."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"'{repeated[0]}' is given twice. Name it once, or name different traits.")
    if names and (unknown_names := {*split, *trait_types} - set(names)):
        raise InputError(
            f"`split` or `trait_types` names '{unknown_names.pop()}', which is not a trait of this run "
            f"({format_names(names)}). Add it to `traits`."
        )
    coded = []
    for name in names:
        try:
            coded.append(
                code_trait(ds, name, kind=trait_types.get(name), split=split.get(name), missing=missing)
            )
        except InputError as error:
            if errors is None or not find_sample_variable(ds, name):
                raise
            if not coded and name == names[-1]:
                raise InputError(f"None of the `traits` can be analysed. {error}") from None
            log.info(str(error))  # not a warning, which is saved: it may quote a sample's value
            errors[name] = "Its values are constant, absent, ambiguous or text. Scan it alone for details."
    return coded


def append_covariates(covariates: Covariates | None, names: list[str], columns: np.ndarray) -> Covariates:
    """Return `covariates`, if any, followed by the numeric `columns`."""
    if covariates is None:
        return Covariates(names, columns.astype(float))
    return covariates.append_columns(names, columns)


def check_variation(
    traits: Sequence[Trait], used: np.ndarray, left_out: Mapping[str, int] | None = None
) -> None:
    """Raise `TraitError` unless every trait varies among the `used` samples."""
    excluded = f" Excluded: {_format_counts(left_out)}." if left_out and any(left_out.values()) else ""
    if not used.any():
        names = [trait.name for trait in traits]
        raise TraitError(
            f"0 of {len(used):,} samples have values for `traits={names}` and every covariate.{excluded}"
        )
    for trait in traits:
        if np.ptp(trait.values[used]) == 0:
            raise TraitError(
                f"'{trait.name}' has one class only among the {used.sum():,} samples used.{excluded}"
            )


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} for {reason.replace('_', ' ')}" for reason, count in counts.items() if count)
