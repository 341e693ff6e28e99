"""The null model that a scan saves, so that other scans of the same samples need not fit it."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.io.ids import format_sample_id, match_ids
from gwasbma.io.people import get_sample_ids
from gwasbma.io.tables import format_names
from gwasbma.io.traits import transform_ranks
from gwasbma.stats.study import Study
from gwasbma.storage.results import fetch_results, read_summary

if TYPE_CHECKING:
    from gwasbma.stats.pca import Components
    from gwasbma.whole_genome.model import MixedModel

FILE = "null_model.npz"

#: The Dataset variable and its dimensions, for each field of `MixedModel` and of `Groups`.
_MODEL_VARIABLES = {
    "offsets": ("sample_loco_offset", ("samples", "scan_traits", "loco_groups")),
    "calibrations": ("loco_calibration", ("scan_traits", "loco_factors")),
    "kinships": ("loco_kinship", ("loco_groups", "loco_pairs")),
    "kinship_rows": ("sample_loco_row", ("samples",)),
}
_GROUP_VARIABLES = ("loco_segment_contig", "loco_segment_start", "loco_segment_group")
_USED, _TRAITS, _COMPONENTS = "sample_in_null_model", "sample_null_model_trait", "sample_null_model_pc"
_EXPLAINED = "null_model_pc_variance_ratio"
VARIABLES = (
    *(name for name, _ in _MODEL_VARIABLES.values()),
    *_GROUP_VARIABLES,
    _USED,
    _TRAITS,
    _COMPONENTS,
    _EXPLAINED,
)


def build_null_model_variables(study: Study, model: MixedModel | None, has_ids: bool) -> dict[str, Any]:
    """Return the variables of the null model's file, or none if nothing was taken from the genotypes."""
    is_screened = study.relatives is not None or study.qc_failures.any()
    if model is None and study.components is None and not is_screened:
        return {}
    arrays: dict[str, tuple[Any, np.ndarray]] = {_USED: ("samples", study.used)}
    if study.components is not None:
        arrays[_COMPONENTS] = ("samples", "null_model_pcs"), study.components.projection
        arrays[_EXPLAINED] = "null_model_pcs", study.components.explained
    if model is not None:
        traits = np.column_stack([np.where(study.used, trait.values, np.nan) for trait in study.traits])
        arrays[_TRAITS] = ("samples", "scan_traits"), traits
        arrays |= {
            name: ("loco_segments", values)
            for name, values in zip(_GROUP_VARIABLES, model.groups, strict=True)
        }
        for field, (name, dims) in _MODEL_VARIABLES.items():
            if (values := getattr(model, field)) is not None:
                arrays[name] = dims, values
    return {
        name: (dims, values, {"file": FILE} if has_ids else {}) for name, (dims, values) in arrays.items()
    }


@dataclass(frozen=True, eq=False)
class SavedNullModel:
    """An earlier scan's summary and arrays. There are none if that scan had nothing to fit or exclude."""

    source: str
    summary: dict[str, Any]
    arrays: dict[str, np.ndarray]
    rows: np.ndarray  # each sample's row in the arrays, or -1

    @classmethod
    def from_results(cls, directory: str | os.PathLike[str], ds: xr.Dataset) -> SavedNullModel:
        source, summary = os.fspath(directory), read_summary(directory, "scan")
        settings = summary.get("mixed_model")
        if settings is None or settings.get("structured") is None or settings.get("reused"):
            raise InputError(f"{source} holds no null model: it is not a first scan of genome-wide calls.")
        if FILE not in summary["files"]:
            return cls(source, summary, {}, np.arange(ds.sizes["samples"]))
        try:
            with np.load(fetch_results(directory) / FILE) as file:
                arrays = dict(file)
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise InputError(f"{source}/{FILE} is missing or damaged. Run that scan again.") from error
        ids = pd.DataFrame({name: arrays[name] for name in ("FID", "IID") if name in arrays})
        return cls(
            source, summary, arrays, match_ids(get_sample_ids(ds), ids, names=("the genotypes", source))
        )

    @property
    def excluded(self) -> np.ndarray:
        """The samples that the earlier scan had, and did not use."""
        is_used = self.arrays[_USED][self.rows] if self.arrays else True
        return (self.rows >= 0) & np.logical_not(is_used)

    def check_study(self, ds: xr.Dataset, study: Study) -> None:
        """Raise `InputError` unless `study` has the model's traits and covariates, and only its samples."""
        remedy = "Fit the model again, without `null_model`."
        names = [trait.name for trait in study.traits]
        if names != list(self.summary["traits"]):
            saved_names = format_names(self.summary["traits"])
            raise InputError(
                f"{self.source} was fitted to {saved_names}, not to {format_names(names)}. {remedy}"
            )
        if len(unknown := np.flatnonzero(study.used & (self.rows < 0))):
            raise InputError(
                f"{self.source} was fitted without {len(unknown):,} of these samples, such as "
                f"{format_sample_id(get_sample_ids(ds), unknown[0])}. {remedy}"
            )
        for index, trait in enumerate(study.traits if _TRAITS in self.arrays else []):
            saved_values = self.arrays[_TRAITS][self.rows[study.used], index]
            is_same_kind = trait.kind == self.summary["traits"][trait.name]["kind"]
            if not (
                is_same_kind and np.allclose(trait.values[study.used], saved_values, atol=0, equal_nan=True)
            ):
                raise InputError(f"{self.source} was fitted to other values of {trait.name}. {remedy}")

    def restore_quantiles(self, study: Study) -> Study:
        """Give the inverse-normal traits of `study` their saved values, if those have the same ranks.

        A sample's quantile depends on the other samples, and the offsets are on the saved scale.
        """
        if _TRAITS not in self.arrays or len(study.traits) != self.arrays[_TRAITS].shape[1]:
            return study
        traits = []
        for trait, column in zip(study.traits, self.arrays[_TRAITS].T, strict=True):
            saved = replace(trait, values=np.where(study.used, column[self.rows], trait.values))
            actual, expected = (
                transform_ranks(replace(each, values=each.values[study.used])) for each in (trait, saved)
            )
            has_same_ranks = np.array_equal(actual.values, expected.values, equal_nan=True)
            traits.append(saved if has_same_ranks else trait)
        return replace(study, traits=traits)

    def get_components(self) -> Components | None:
        if _COMPONENTS not in self.arrays:
            return None
        from gwasbma.stats.pca import Components

        explained = self.arrays[_EXPLAINED]
        return Components(self.arrays[_COMPONENTS][self.rows], explained, np.empty(0, int))

    def get_model(self) -> MixedModel | None:
        if _TRAITS not in self.arrays:
            return None
        from gwasbma.whole_genome.groups import Groups
        from gwasbma.whole_genome.model import MixedModel

        fields = {field: self.arrays.get(name) for field, (name, _) in _MODEL_VARIABLES.items()}
        return MixedModel(Groups(*(self.arrays[name] for name in _GROUP_VARIABLES)), **fields).select_samples(
            self.rows
        )
