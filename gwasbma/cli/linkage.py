"""The `linkage` command."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from gwasbma.cli.console import echo_message, show_table
from gwasbma.cli.families import add_traits, pedigree_options
from gwasbma.cli.inputs import (
    FILE,
    CovariateInput,
    GenotypeInput,
    PhenotypeInput,
    bundle_options,
    genotype_options,
    phenotype_options,
)
from gwasbma.cli.run import Outcome, Run, with_results

if TYPE_CHECKING:
    import xarray as xr

    from gwasbma.report.page import Page


@dataclass(frozen=True)
class MarkerFiles:
    map: str | None
    freq: str | None
    pedigree: str | None


@click.command()
@genotype_options
@bundle_options(
    "files",
    MarkerFiles,
    click.option("--map", type=FILE, help="Markers' positions in cM.  [default: beside the .ped, or GENO's]"),
    click.option("--freq", type=FILE, help="Allele frequencies.  [default: beside the .ped, or estimated]"),
    click.option("--pedigree", type=FILE, help="A .fam or .ped with the parents, if GENO has none."),
)
@pedigree_options
@phenotype_options
@click.option(
    "--mean", "means", metavar="[NAME=]VALUE", multiple=True,
    help="The population mean that lod_qtl centres on.  [default: the sample mean]",
)  # fmt: skip
@click.option("--spacing", type=float, help="Thin markers to this many cM.  [default: 1; as published, 0]")
@click.option("--replicates", default=1000, help="Simulated scans for the thresholds; 0 for none.")
@click.option("--break-loops", is_flag=True, help="Treat related parents as unrelated.")
@with_results
def linkage(
    run: Run, genotypes: GenotypeInput, files: MarkerFiles, dat: str | None, zygosity: str | None,
    phenotypes: PhenotypeInput, means: Sequence[str], spacing: float | None, replicates: int,
    break_loops: bool,
) -> Outcome | None:  # fmt: skip
    """Scan sibships for linkage to one or more traits.

    GENO is a MERLIN .ped, or genotypes with a pedigree. Without --trait, the traits are the .ped's own, or
    the averaged columns of a --pheno that `gwasbma phenotype` wrote.
    """
    from gwasbma.family.linkage import plan_linkage, run_linkage
    from gwasbma.family.markers import SPACING
    from gwasbma.io.tsv import write_tsv

    if phenotypes.trait and not files.pedigree:  # a --pedigree may hold traits
        CovariateInput(None, (), pcs=0, unrelated=False).check_columns(genotypes, phenotypes)
    ds = _open_families(genotypes, files, dat)
    ds, traits = add_traits(ds, phenotypes, zygosity)
    spacing = (0 if run.as_published else SPACING) if spacing is None else spacing
    plan = plan_linkage(
        ds, traits=traits, means=_parse_means(means, traits), spacing=spacing, replicates=replicates,
        zygosity=zygosity, break_loops=break_loops, **phenotypes.coding,
    )  # fmt: skip
    if run.dry_run:
        return None
    scan = run_linkage(plan, run.seed)
    tables = {"linkage": scan.lods, "peaks": scan.peaks, "mendel_errors": scan.mendel_errors}
    for name, table in tables.items():
        write_tsv(table, run.directory / f"{name}.tsv")
    echo_message("")
    strong = (scan.peaks["evidence"] == "significant") | ~scan.peaks.duplicated("trait")
    show_table(scan.peaks[strong].head(30).round({"lod": 2, "p_genome": 3}))

    def build_report() -> Page:
        from gwasbma.report.linkage import build_linkage_report

        return build_linkage_report(scan, ", ".join(genotypes.geno))

    by_trait = scan.traits.set_index("trait").to_dict("index")
    for level in scan.thresholds.to_dict("records"):
        by_trait[level.pop("trait")].setdefault("thresholds", {})[level.pop("statistic")] = level
    summary = {
        "sibships": scan.sibships,
        "markers": len(scan.lods) // len(scan.traits),
        "mendel_errors": len(scan.mendel_errors),
        "traits": by_trait,
        "peaks": scan.peaks.to_dict("records"),
    }
    sample_counts = {"used": scan.sibs, "not_typed_full_sibs": ds.sizes["samples"] - scan.sibs}
    return Outcome(summary, [*genotypes.list_files(ds), *phenotypes.pheno], sample_counts, build_report)


def _open_families(genotypes: GenotypeInput, files: MarkerFiles, dat: str | None) -> xr.Dataset:
    from gwasbma.family.relatives import warn_of_lost_parents
    from gwasbma.genotypes.opening import open_genotypes
    from gwasbma.genotypes.subset import subset
    from gwasbma.pedigree.opening import add_genetic_map, add_pedigree, open_pedigree
    from gwasbma.pedigree.parentage import add_line_numbers, mark_related_parents

    first, *others = genotypes.geno
    if first.lower().removesuffix(".gz").endswith(".ped"):
        if others or files.pedigree:
            raise click.UsageError("Give one .ped, with all chromosomes, and no --pedigree.")
        ds = open_pedigree(first, dat=dat, map=files.map, freq=files.freq)
        ds = ds.assign_attrs(autosomes=genotypes.autosomes) if genotypes.autosomes else ds
    else:
        if dat or files.freq:
            raise click.UsageError(f"--dat and --freq describe a .ped, and {first} is not one.")
        ds = open_genotypes(genotypes.geno, autosomes=genotypes.autosomes, all_alleles=True)
        ds = add_pedigree(ds, files.pedigree) if files.pedigree else add_line_numbers(ds)
        ds = add_genetic_map(ds, files.map) if files.map else ds
    lists = {name: getattr(genotypes, name) for name in ("keep", "remove", "extract", "exclude")}
    selected = subset(mark_related_parents(ds), **lists) if any(lists.values()) else ds
    if selected.sizes["samples"] < ds.sizes["samples"]:
        warn_of_lost_parents(ds, selected)
    return selected


def _parse_means(assignments: Sequence[str], traits: Sequence[str]) -> dict[str, float]:
    means: dict[str, float] = {}
    for name, _, value in sorted(text.rpartition("=") for text in assignments):
        try:
            means |= dict.fromkeys([name] if name else traits, float(value))
        except ValueError:
            raise click.BadParameter(f"'{value}' is not a number.", param_hint="--mean") from None
    return means
