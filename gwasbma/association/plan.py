"""The method and the null model that score each variant. The inputs decide."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from gwasbma.association.methods import Method, TableMethod
from gwasbma.errors import InputError
from gwasbma.genotypes.blocks import get_dosage_field
from gwasbma.genotypes.contigs import Kind, get_variant_kinds
from gwasbma.genotypes.decode_cache import is_metadata_only
from gwasbma.io.sex import MALE, UNKNOWN, get_sample_sexes
from gwasbma.stats.study import Study, append_covariates, check_variation
from gwasbma.stats.thresholds import Thresholds
from gwasbma.stats.variant_qc import VariantFilter, compute_site_flags, fit_variant_filter

if TYPE_CHECKING:
    from gwasbma.whole_genome.model import MixedModel

log = logging.getLogger(__name__)

TABLES, REGRESSION, X = "count tables", "regression", "regression with sex"


@dataclass(frozen=True)
class Plan:
    """The arrays have a row per variant."""

    methods: dict[str, Method]  # that of the autosomes, and then any of X
    method_index: np.ndarray
    null_index: np.ndarray  # the mixed model's group, or 0 without one
    flags: np.ndarray  # those known before any genotype is read


def plan_methods(
    ds: xr.Dataset, study: Study, thresholds: Thresholds | None, model: MixedModel | None = None
) -> Plan:
    """Choose the methods. `thresholds=None` means as published: no flags, and X is like an autosome."""
    variant_filter = fit_variant_filter(study, thresholds)
    methods = _choose_autosomal_method(study, variant_filter, model, get_dosage_field(ds))
    method_index = np.zeros(ds.sizes["variants"], np.int8)
    null_index = (
        np.zeros_like(method_index) if model is None else model.groups.assign_variants(ds, slice(None))
    )
    if variant_filter is None:
        return Plan(methods, method_index, null_index, method_index.astype(np.uint16))
    is_x = get_variant_kinds(ds) == Kind.X
    if is_x.any():
        try:
            methods[X], method_index[is_x] = _fit_x_method(ds, study, variant_filter, model), 1
        except InputError as error:
            log.warning(f"The {is_x.sum():,} variants on X are flagged and left out. {error}")
    return Plan(methods, method_index, null_index, compute_site_flags(ds, tested=method_index > 0))


def _choose_autosomal_method(
    study: Study, variant_filter: VariantFilter | None, model: MixedModel | None, dosage_field: str
) -> dict[str, Method]:
    reasons = [f"{trait.name} is not binary" for trait in study.traits if trait.kind != "binary"]
    covariates = study.covariates if study.covariates and study.covariates.names else None
    reasons += ["there are covariates"] * (covariates is not None)
    reasons += ["there are dosages"] * bool(dosage_field)
    if model is None and not reasons:
        log.info(f"Method: {TABLES}.")
        return {TABLES: TableMethod(study.classes, study.class_sizes, variant_filter)}
    from gwasbma.association.regression_method import RegressionMethod
    from gwasbma.stats.null_model import warn_of_pure_levels

    if dosage_field:
        log.info(f"Testing dosages, from {dosage_field}.")
    method = RegressionMethod.from_study(study, variant_filter, model)
    if covariates is not None:
        for trait in study.binary:
            warn_of_pure_levels(trait, covariates, study.used)
    log.info(
        f"Method: {REGRESSION}, {'under the mixed model' if model else 'because ' + ' and '.join(reasons)}."
    )
    return {REGRESSION: method}


def _fit_x_method(
    ds: xr.Dataset, study: Study, variant_filter: VariantFilter, model: MixedModel | None
) -> Method:
    from gwasbma.association.regression_method import RegressionMethod
    from gwasbma.stats.male_calls import detect_male_coding

    sexes = get_sample_sexes(ds, warn=True)
    used = study.used & (sexes != UNKNOWN)
    if 2 * used.sum() < study.used.sum():
        raise InputError(
            f"Sex is known for only {used.sum():,} samples: give it in the .fam, or as a column 'sex'."
        )
    check_variation(study.traits, used)
    males = sexes == MALE
    covariates = append_covariates(study.covariates, ["sex"], males[:, None])
    method = RegressionMethod.from_study(
        replace(study, covariates=covariates, used=used), variant_filter, model, males
    )
    log.info(
        f"Method for X: {X}, in {(used & males).sum():,} males (coded 0/2) and "
        f"{(used & ~males).sum():,} females; {(study.used & ~used).sum():,} of unknown sex are left out."
    )
    return replace(method, recoding=None if is_metadata_only.get() else detect_male_coding(ds, used))
