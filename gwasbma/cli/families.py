"""Options and helpers that the commands for family studies have in common."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from gwasbma.cli.console import echo_message, show_table
from gwasbma.cli.inputs import FILE, PhenotypeInput
from gwasbma.cli.run import Outcome, Run, combine_options

if TYPE_CHECKING:
    import xarray as xr

    from gwasbma.simulate.families import FamilyStudy

_AVERAGED = re.compile(r"subtype_\d+|affected|severity")

pedigree_options = combine_options(
    click.option("--dat", type=FILE, help="The .ped's columns.  [default: beside the .ped]"),
    click.option(
        "--zygosity", metavar="NAME",
        help="A --pheno column of MZ and DZ.  [default: the .ped's Z column, or one called zygosity]",
    ),
)  # fmt: skip


def add_traits(
    ds: xr.Dataset, phenotypes: PhenotypeInput, zygosity: str | None, covariates: Sequence[str] = ()
) -> tuple[xr.Dataset, list[str]]:
    """Return `ds` with the columns of the traits, zygosity and `covariates`, and the trait names.

    Unless named, the traits are the one other column, the averaged columns of `gwasbma phenotype` or, with
    no other column, the pedigree's own.
    """
    from gwasbma.family.relatives import find_twin_columns
    from gwasbma.family.traits import list_pedigree_traits
    from gwasbma.io.names import select_names

    tables = phenotypes.read_tables([zygosity or "zygosity", "Zygosity", "ZYGOSITY", *covariates])
    columns = [name for table in tables for name in table.header]
    also = [*([zygosity] if zygosity else find_twin_columns(columns)), *covariates]
    if phenotypes.trait or phenotypes.split:
        return phenotypes.add_columns(ds, also=also)
    others = [name for name in columns if name not in select_names(also, columns)]
    if len(others) > 1:  # with none of these, the user is asked to choose
        others = [name for name in others if _AVERAGED.fullmatch(name)]
    elif not others:
        others = list_pedigree_traits(ds)
    return phenotypes.add_columns(ds, also=also, default=others)


def publish_study(run: Run, study: FamilyStudy, summary: Mapping[str, Any]) -> Outcome | None:
    sample_count, markers = study.dataset.sizes["samples"], study.dataset.sizes["variants"]
    families, symptoms = study.symptoms["FID"].nunique(), study.symptoms.shape[1] - 2
    echo_message(
        f"{sample_count:,} samples in {families:,} families, with {markers} markers and {symptoms} symptoms."
    )
    if len(study.truth):
        show_table(study.truth)
    if run.dry_run:
        return None
    study.write(run.directory)
    echo_message("The pedigree is families.ped, the symptoms are in symptoms.tsv, and the loci in truth.tsv.")
    counts = {"families": families, "markers": markers, "loci": study.truth.to_dict("records")}
    return Outcome({**counts, **summary}, sample_counts={"used": sample_count})
