"""The `heritability` command."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from gwasbma.cli.console import echo_message, show_table
from gwasbma.cli.families import add_traits, pedigree_options
from gwasbma.cli.inputs import FILE, CovariateInput, PhenotypeInput, make_covar_name_option, phenotype_options
from gwasbma.cli.run import Outcome, Run, with_results

if TYPE_CHECKING:
    from gwasbma.report.page import Page


@click.command()
@click.argument("pedigree")
@pedigree_options
@phenotype_options
@click.option("--covar", type=FILE, help="A sample table with covariates.")
@make_covar_name_option(
    "Columns of --covar or, without it, of --pheno or the .ped, or sex.  [default: all of --covar]"
)
@click.option("--keep", type=FILE, help="Use only the traits of the samples listed here.")
@click.option("--remove", type=FILE, help="Exclude the traits of the samples listed here.")
@with_results
def heritability(
    run: Run, pedigree: str, dat: str | None, zygosity: str | None, phenotypes: PhenotypeInput,
    covar: str | None, covar_name: Sequence[str], keep: str | None, remove: str | None,
) -> Outcome | None:  # fmt: skip
    """Estimate heritability from twins (ACE) or any pedigree (AE).

    PEDIGREE is a MERLIN .ped, a PLINK .fam, or genotypes that record parents.
    """
    from gwasbma.family.heritability import plan_heritability, run_heritability
    from gwasbma.io.people import listed_samples
    from gwasbma.io.tsv import write_tsv
    from gwasbma.pedigree.opening import is_pedigree_file, open_pedigree
    from gwasbma.pedigree.parentage import add_line_numbers

    if is_pedigree_file(pedigree):
        ds = open_pedigree(pedigree, dat=dat, markers=False)
    else:
        from gwasbma.genotypes.opening import open_genotypes

        ds = add_line_numbers(open_genotypes(pedigree))
    covariates = CovariateInput(covar, covar_name, pcs=0, unrelated=False)
    ds, traits = add_traits(ds, phenotypes, zygosity, () if covar else covar_name)
    ds, _, names = covariates.add_columns(ds, replace(phenotypes, pheno=(), trait=traits))
    used = (listed_samples(ds, keep) if keep else True) & (~listed_samples(ds, remove) if remove else True)
    plan = plan_heritability(ds, traits, names, zygosity, used, **phenotypes.coding)
    if run.dry_run:
        return None
    fit = run_heritability(plan)
    write_tsv(fit.estimates, run.directory / "heritability.tsv")
    write_tsv(fit.correlations, run.directory / "correlations.tsv")
    echo_message("")
    shown = fit.estimates[["trait", "model", "h2", "h2_low", "h2_high", "c2", "n", "note"]]
    show_table(shown.dropna(axis=1, how="all"))

    def build_report() -> Page:
        from gwasbma.report.heritability import build_heritability_report

        return build_heritability_report(fit, pedigree, names)

    headlines = fit.estimates.drop_duplicates("trait").set_index("trait").to_dict("index")
    inputs = [*ds.attrs["input_files"], *phenotypes.pheno, *covariates.files, *filter(None, (keep, remove))]
    sample_counts = {"used": fit.sample_count, "no_trait_or_not_kept": ds.sizes["samples"] - fit.sample_count}
    return Outcome({"traits": headlines, "covariates": names}, inputs, sample_counts, build_report)
