"""Conditional analysis: variants as covariates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.execution.tasks import compute_tasks, create_task
from gwasbma.genotypes.blocks import Genotypes
from gwasbma.genotypes.calls import Calls
from gwasbma.genotypes.contigs import Kind, get_variant_kinds, unify_contig_names
from gwasbma.genotypes.dataset import VariantTable, get_contig_names
from gwasbma.genotypes.decode_cache import is_metadata_only
from gwasbma.io.tables import format_names
from gwasbma.stats.study import Study, append_covariates

MAX_CONDITIONS = 200

_SITE = re.compile(r"(?P<contig>.+?):(?P<position>[0-9]{1,18})(:(?P<alleles>.+))?")


@dataclass(frozen=True, eq=False)
class Conditions:
    """The variants that a scan is conditional on."""

    ids: list[str]
    codings: np.ndarray  # (variants, 2, samples): dominant and recessive, NaN where missing

    def add_covariates(self, study: Study) -> Study:
        """Return `study` with both codings of each variant, which remove its effect under any mode.

        A missing call takes the mean, and a coding that does not vary is omitted.
        """
        if not self.ids or is_metadata_only.get():
            return study
        names, columns = [], []
        for variant_id, codings in zip(self.ids, self.codings, strict=True):
            is_called = ~np.isnan(codings[0])
            called = codings[:, is_called & study.used]
            if not called.size or not (is_varying := np.ptp(called, axis=1) > 0).any():
                raise InputError(
                    f"`condition` names '{variant_id}', which does not vary among the "
                    f"{study.used.sum():,} samples used. Leave it out."
                )
            filled = np.where(is_called, codings, called.mean(axis=1, keepdims=True))
            for index in np.flatnonzero(is_varying):
                names.append(f"{variant_id}={('dominant', 'recessive')[index]}")
                columns.append(filled[index])
        return replace(study, covariates=append_covariates(study.covariates, names, np.column_stack(columns)))


def read_conditions(ds: xr.Dataset, condition: str | Sequence[str]) -> Conditions:
    """Read the genotypes of the variants whose IDs are in `condition`."""
    ids = list(dict.fromkeys([condition] if isinstance(condition, str) else condition))
    if len(ids) > MAX_CONDITIONS:
        raise InputError(f"`condition` names {len(ids):,} variants, and the limit is {MAX_CONDITIONS}.")
    variants = find_variants(ds, ids, "condition")
    if not ids or is_metadata_only.get():
        return Conditions(ids, np.empty((0, 2, ds.sizes["samples"])))
    genotypes, is_x, recoding = Genotypes(ds, dosages=True), get_variant_kinds(ds)[variants] == Kind.X, None
    if is_x.any():
        from gwasbma.stats.male_calls import detect_male_coding

        recoding = detect_male_coding(ds, np.ones(ds.sizes["samples"], bool))
    tasks = []
    for variant, is_on_x in zip(variants, is_x, strict=True):
        calls = genotypes.select_variants(np.array([variant]))
        calls = create_task(recoding.recode_calls, calls) if recoding and is_on_x else calls
        tasks.append(create_task(Calls.read_dosages, calls))
    return Conditions(ids, np.concatenate(compute_tasks(tasks, label="Reading variants")))


def find_variants(ds: xr.Dataset, ids: Sequence[str], parameter: str) -> np.ndarray:
    """Return the index of the variant with each of `ids`: its ID, `contig:position` or that with `:ref:alt`.

    An error names `parameter` if an ID matches no variant, or several.
    """
    matches: dict[str, set[int]] = {variant_id: set() for variant_id in ids}
    table, start = VariantTable(ds), 0
    for batch in table.iter_batches() if ids else ():
        for row in np.flatnonzero(pc.is_in(batch["id"], pa.array(ids, batch["id"].type))).tolist():
            matches[batch["id"][row].as_py()].add(start + row)
        start += len(batch)
    for variant_id, rows in matches.items():
        if not rows and (site := _SITE.fullmatch(variant_id)):
            contigs, (contig,) = unify_contig_names(get_contig_names(ds), [site["contig"]], ds.attrs)
            indices = np.flatnonzero(ds["variant_position"].values == int(site["position"]))
            indices = indices[np.equal(contigs, contig)[ds["variant_contig"].values[indices]]]
            for index, variant in zip(indices.tolist(), table[indices].to_pylist(), strict=True):
                if (site["alleles"] or "").upper() in ("", f"{variant['ref']}:{variant['alt']}".upper()):
                    rows.add(index)
    if unknown_ids := [variant_id for variant_id, rows in matches.items() if not rows]:
        raise InputError(
            f"`{parameter}` names {format_names(unknown_ids)}, which the variants do not include. "
            "Give an ID, or contig:position."
        )
    for variant_id, rows in matches.items():
        if len(rows) > 1:
            raise InputError(
                f"`{parameter}` names '{variant_id}', which matches {len(rows):,} variants. "
                "Give contig:position:ref:alt."
            )
    return np.array([min(matches[variant_id]) for variant_id in ids], int)
