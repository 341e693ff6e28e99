"""A study with its mixed model: decided on and fitted, or taken from an earlier scan."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.execution.checkpoints import load_or_compute
from gwasbma.genotypes.dataset import select_indices
from gwasbma.genotypes.decode_cache import is_metadata_only
from gwasbma.genotypes.opening import Location, open_genotypes
from gwasbma.genotypes.sex_linkage import detect_sex_linkage
from gwasbma.io.ids import make_id_mismatch_error, match_ids
from gwasbma.io.people import get_sample_ids
from gwasbma.io.sex import get_sample_sexes
from gwasbma.io.tables import format_names
from gwasbma.stats.study import Study
from gwasbma.whole_genome.diagnosis import Diagnosis, ScreenTests
from gwasbma.whole_genome.saved import SavedNullModel

if TYPE_CHECKING:
    from gwasbma.stats.pca import Components
    from gwasbma.whole_genome.model import MixedModel

log = logging.getLogger(__name__)

MODES = ("auto", "on", "off")
_MAX_FAMILY_INFLATION = 0.1

ModelGenotypes = xr.Dataset | Location | Iterable[Location] | None


class ModelledStudy(NamedTuple):
    study: Study  # with any components that the model added
    model: MixedModel | None
    summary: dict[str, Any]  # the entry `mixed_model` of summary.json


def choose_model(
    ds: xr.Dataset, define: partial[Study], mode: str, model_genotypes: ModelGenotypes,
    null_model: Location | None, as_published: bool,
) -> ModelledStudy:  # fmt: skip
    """Complete `define`, a call of `define_study`, and add the mixed model that the options and data need."""
    if mode not in MODES:
        raise InputError(f"`mixed_model` must be one of {', '.join(map(repr, MODES))}, not {mode!r}.")
    if as_published and (mode == "on" or null_model is not None):
        raise InputError("`as_published=True` switches the mixed model off. Do not ask for both.")
    genotypes, excluded = align_genotypes(ds, model_genotypes)
    define = partial(define, model_genotypes=genotypes, excluded=excluded)
    if null_model is not None:
        modelled = _reuse_model(ds, define, mode, null_model)
    elif as_published or is_metadata_only.get():
        modelled = ModelledStudy(define(), None, _summarise_choice(False, "the scan is as published"))
    else:
        modelled = _select_model(ds, genotypes, define(), mode)
        modelled.summary["covariates"] = _list_covariates(define)
    study = modelled.study
    if genotypes is not None and study.components is not None:  # its panel is not among the variants of `ds`
        study = replace(study, components=study.components._replace(variants=np.empty(0, int)))
    return modelled._replace(study=replace(study, screening=None) if is_metadata_only.get() else study)


def _select_model(ds: xr.Dataset, genotypes: xr.Dataset | None, study: Study, mode: str) -> ModelledStudy:
    remedy = (
        "Give genome-wide calls as `model_genotypes`."
        if genotypes is None
        else "The model's calls must be genome-wide."
    )
    diagnosis = _diagnose_study(study)
    if mode == "on" and diagnosis is None:
        raise InputError(
            f"The mixed model needs at least 1,000 common autosomal variants that span a chromosome. {remedy}"
        )
    is_used = mode == "on" or (mode == "auto" and diagnosis is not None and diagnosis.needs_model)
    reason = _explain_diagnosis(diagnosis) if mode == "auto" else f"it was switched {mode}"
    summary = _summarise_choice(is_used, reason) | {"structured": diagnosis and diagnosis.is_structured}
    summary["model_genotypes"] = genotypes is not None
    log.info(f"Mixed model: {'used' if is_used else 'not used'}, because {reason}.")
    if not is_used:
        return ModelledStudy(study, None, summary)
    from gwasbma.whole_genome.fit import fit_mixed_model

    model, components, details, skipped = load_or_compute(
        "mixed-model", partial(fit_mixed_model, ds if genotypes is None else genotypes, study), study.used
    )
    study = study.add_components(components).skip_traits(skipped)
    if model.groups.has_segments:
        _check_family_inflation(study, details["h2"].values(), remedy)
    _log_fit(details, components)
    return ModelledStudy(study, model, summary | details)


def _reuse_model(ds: xr.Dataset, define: partial[Study], mode: str, directory: Location) -> ModelledStudy:
    """Define the study with the samples, components and mixed model of the scan in `directory`."""
    saved = SavedNullModel.from_results(directory, ds)
    settings, options = saved.summary["mixed_model"], saved.summary["provenance"]["options"]
    conflicts = [name for name in ("pcs", "unrelated") if define.keywords[name] not in (0, options[name])]
    is_off = options["mixed_model"] == "off"
    conflicts += ["mixed_model"] * (is_off != (mode == "off") or (mode == "on" and not settings["used"]))
    if conflicts:
        raise InputError(f"{saved.source} was fitted with another `{conflicts[0]}`. Give the same here.")
    if omitted := sorted(set(settings["covariates"]) - set(_list_covariates(define))):
        raise InputError(
            f"{saved.source} was fitted with the covariates {format_names(omitted)}. Give them too."
        )
    excluded = {"excluded_from_null_model": saved.excluded} if saved.excluded.any() else {}
    study = define(excluded=excluded | define.keywords["excluded"], pcs=0, unrelated=False, sample_qc=False)
    skipped = saved.summary.get("skipped_traits", {})
    study = study.skip_traits(
        {trait.name: skipped[trait.name] for trait in study.traits if trait.name in skipped}
    )
    if define.keywords["inverse_normal"] and options["inverse_normal"]:
        study = saved.restore_quantiles(study)
    saved.check_study(ds, study)
    if (
        not saved.arrays and settings["structured"] is False
    ):  # without IDs, other samples show only in this way
        is_larger = study.used.sum() > saved.summary["provenance"]["people"]["used"]
        if is_larger or ((diagnosis := _diagnose_study(study)) and diagnosis.is_structured):
            raise InputError(f"{saved.source} was fitted to other samples. Scan without `null_model`.")
    log.info(f"Mixed model: {'used' if settings['used'] else 'not used'}, as in {saved.source}.")
    study, model = study.add_components(saved.get_components()), saved.get_model()
    if (
        model
        and model.groups.has_segments
        and (model.groups.assign_variants(ds, slice(None)) == model.groups.size).any()
    ):
        raise InputError(
            f"{saved.source} was fitted to one chromosome, and serves no other. Fit it genome-wide."
        )
    return ModelledStudy(study, model, settings | {"reused": True})


def _diagnose_study(study: Study) -> Diagnosis | None:
    if is_metadata_only.get() or study.screen is None:
        return None
    return ScreenTests(study, study.screen).diagnose_study()


def _summarise_choice(is_used: bool, reason: str) -> dict[str, Any]:
    return {"used": is_used, "reason": reason, "h2": {}, "calibration": {}}


def _list_covariates(define: partial[Study]) -> list[str]:
    covariates = define.args[2]
    return [covariates] if isinstance(covariates, str) else list(covariates)


def align_genotypes(
    ds: xr.Dataset, genotypes: ModelGenotypes
) -> tuple[xr.Dataset | None, dict[str, np.ndarray]]:
    """Return `genotypes` with a row for each sample of `ds`, and the samples that it lacks, by reason."""
    if genotypes is None:
        return None, {}
    if not isinstance(genotypes, xr.Dataset):
        genotypes = open_genotypes(genotypes, autosomes=ds.attrs.get("autosomes"))
    ids, names = (get_sample_ids(ds), get_sample_ids(genotypes)), ("the genotypes", "`model_genotypes`")
    rows = match_ids(*ids, names=names)
    if (rows < 0).all():
        raise make_id_mismatch_error(*ids, names)
    aligned = select_indices(genotypes, {"samples": np.where(rows < 0, rows.max(), rows)})
    aligned = detect_sex_linkage(aligned.assign(sample_sex=("samples", get_sample_sexes(ds))))
    return aligned, {"missing_model_genotypes": rows < 0} if (rows < 0).any() else {}


def _explain_diagnosis(diagnosis: Diagnosis | None) -> str:
    if diagnosis is None:
        return "the variants cover too little of the genome to show relatives or ancestry"
    if diagnosis.is_structured:
        return "unlinked variants are correlated, so the samples are related or differ in ancestry"
    if names := diagnosis.inflated_traits:
        listed = " and ".join(names) if len(names) <= 2 else format_names(names)
        return f"the scores of {listed} are inflated, as if polygenic"
    return (
        "the samples are unrelated and of one ancestry, given any covariates, and the scores are not inflated"
    )


def _check_family_inflation(study: Study, heritabilities: Iterable[float], remedy: str) -> None:
    """Refuse one chromosome if relatives share more of a trait than that chromosome can account for."""
    assert study.screen is not None
    tests = ScreenTests(study, study.screen)
    correlation = max(0, tests.diagnose_study().correlation.value)
    for index, (trait, h2) in enumerate(zip(study.traits, heritabilities, strict=True)):
        inflation = tests.estimate_family_inflation(index)
        remainder = inflation._replace(value=min(correlation, inflation.value) - correlation * h2)
        if remainder.is_above(_MAX_FAMILY_INFLATION):
            raise InputError(
                f"Relatives would inflate the scores of {trait.name} by about {remainder.value:.0%}, and one "
                f"chromosome cannot correct that. {remedy}"
            )


def _log_fit(details: dict[str, Any], components: Components | None) -> None:
    added = "" if components is None else f", with {len(components.explained)} principal component(s)"
    log.info(
        f"Fit: {details['method']}, on {details['variants']:,} variants{added}, "
        f"leaving out {details['left_out']}."
    )
    for name, h2 in details["h2"].items():
        low, high = details["h2_interval"][name]
        log.info(f"SNP heritability of {name}: {h2:.2f} (95% interval {low:.2f} to {high:.2f}).")
