"""`gwasbma scan`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from gwasbma.cli.console import echo_message, show_table
from gwasbma.cli.inputs import (
    CovariateInput,
    GenotypeInput,
    PhenotypeInput,
    covariate_options,
    genotype_options,
    phenotype_options,
)
from gwasbma.cli.run import Run, with_results
from gwasbma.cli.thresholds import ThresholdInput, sample_qc_option, threshold_options
from gwasbma.errors import InputError
from gwasbma.io.names import MAX_TRAITS, list_other_names
from gwasbma.stats.thresholds import FALSE_DISCOVERY_RATE

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_LOCI = 10
_SHOWN_COLUMNS = ["contig", "position", "id", "model", "mode", "lnbf", "locus_qvalue", "n_linked"]
_SHOWN_COLUMNS += ["n_signals", "nearest_gene"]


def _parse_prior(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    return None if text is None else [click.FLOAT(item, option, context) for item in text.split(",")]


@click.command()
@genotype_options
@phenotype_options
@click.option("--all-traits", is_flag=True, help="Scan every --pheno column but the covariates and sex.")
@click.option("--inverse-normal", is_flag=True, help="Rank-transform quantitative traits to normality.")
@covariate_options
@click.option(
    "--prior", metavar="M0,Ma,Mb,Mab", callback=_parse_prior, help="Fix the models' prior probabilities."
)
@click.option(
    "--fdr",
    type=click.FloatRange(0, 1),
    default=FALSE_DISCOVERY_RATE,
    help="List loci with q-values below this.",
)
@click.option(
    "--mixed-model",
    type=click.Choice(["auto", "on", "off"]),
    default="auto",
    help="Allow for relatives, ancestry and polygenic effects; auto does so where the data need it.",
)
@click.option(
    "--model-genotypes",
    metavar="GENO",
    multiple=True,
    help="Genome-wide calls for the mixed model and sample QC, if not the scanned ones. Repeatable.",
)
@click.option("--null-model", metavar="DIR", help="Reuse the null model of this earlier scan.")
@click.option("--finemap/--no-finemap", default=True, help="Resolve loci into signals with credible sets.")
@click.option("--condition", metavar="ID", multiple=True, help="Adjust for this variant. Repeatable.")
@click.option("--genes", metavar="FILE", help="GFF3, GTF or BED: adds each locus's nearest gene, and tracks.")
@threshold_options
@sample_qc_option
@with_results
def scan(
    run: Run, genotypes: GenotypeInput, phenotypes: PhenotypeInput, covariates: CovariateInput,
    prior: list[float] | None, fdr: float, rules: ThresholdInput, sample_qc: bool, mixed_model: str,
    model_genotypes: tuple[str, ...], null_model: str | None, finemap: bool, condition: tuple[str, ...],
    genes: str | None, all_traits: bool, inverse_normal: bool,
) -> None:  # fmt: skip
    """Rank variants and loci by their Bayes factors for any number of traits."""
    if all_traits:
        phenotypes = replace(phenotypes, trait=_list_all_traits(phenotypes, covariates))
    covariates.check_columns(genotypes, phenotypes, max_traits=MAX_TRAITS)
    ds = genotypes.open_dataset()

    from gwasbma.association.scan import scan as scan_dataset
    from gwasbma.report.scan_output import save_scan
    from gwasbma.storage.provenance import find_named_inputs

    ds, traits, covariate_names = covariates.add_columns(ds, phenotypes)
    ds.attrs["input_files"] = [*genotypes.list_files(ds), *phenotypes.pheno, *covariates.files]
    ds.attrs["input_files"] += find_named_inputs([*model_genotypes, *filter(None, [null_model, genes])])
    ds = scan_dataset(
        ds, traits, covariates=covariate_names, **phenotypes.coding, inverse_normal=inverse_normal,
        pcs=0 if run.dry_run else covariates.pcs, unrelated=covariates.unrelated and not run.dry_run,
        sample_qc=sample_qc and not run.dry_run, prior=prior, thresholds=rules.thresholds,
        mixed_model=mixed_model, model_genotypes=model_genotypes or None, null_model=null_model,
        finemap=finemap, condition=condition, genes=genes, as_published=run.as_published,
    )  # fmt: skip
    if not run.dry_run:
        saved = save_scan(ds, run.directory, fdr=fdr, clumping=rules.clumping, report=run.has_report)
        if "skipped_traits" in saved.summary:
            _print_traits(saved.summary)
        else:
            _print_findings(saved.summary, saved.hits, run.as_published)
    elif covariates.pcs or covariates.unrelated or not run.as_published:
        echo_message(
            "A real run would also read genotypes for sample QC, the mixed model, --pcs and --unrelated."
            " The model and --pcs imply regression."
        )


def _list_all_traits(phenotypes: PhenotypeInput, covariates: CovariateInput) -> list[str]:
    """Return the --pheno columns other than sex and the covariates."""
    from gwasbma.io import sex

    if phenotypes.trait or not phenotypes.pheno:
        raise InputError("--all-traits takes the columns of --pheno. Give --pheno, and no --trait.")
    columns = [name for path in phenotypes.pheno for name in phenotypes.read_table(path, ()).header]
    names = covariates.covar_name
    if not names and covariates.covar and covariates.covar not in phenotypes.pheno:
        names = phenotypes.read_table(covariates.covar, None, "COVAR").header
    if not (traits := list_other_names(columns, [*names, *sex.COLUMNS])):
        raise InputError("--all-traits finds no trait: every column of --pheno is a covariate or sex.")
    return traits


def _print_traits(summary: dict[str, Any]) -> None:
    from gwasbma.association.summary import tabulate_traits

    show_table(tabulate_traits(summary))
    if skipped := summary["skipped_traits"]:
        echo_message(f"Skipped traits: {', '.join(skipped)}.")
    echo_message(
        f"Signals: {summary['signals']:,}, of which {summary['pleiotropic_signals']:,} act on several traits."
    )


def _print_findings(summary: dict[str, Any], loci: pd.DataFrame, as_published: bool) -> None:
    from gwasbma.association.inflation import explain_inflation

    flags = ", ".join(f"{count:,} {flag}" for flag, count in summary["flags"].items() if count)
    echo_message(
        f"Variants: {summary['passing']:,} of {summary['variants']:,} pass"
        + (f" ({flags})." if flags else ".")
    )
    echo_message(
        "Inflation: "
        + ", ".join(f"{factor:.3f} for {name}" for name, factor in summary["lambda_gc"].items())
        + ". "
        + explain_inflation(summary)
    )
    echo_message(
        f"Ranked variants: {len(loci):,}."
        if as_published
        else f"Loci with q < {summary['fdr']:g}: {len(loci):,}."
    )
    if len(loci):
        show_table(loci.head(_SHOWN_LOCI).filter(_SHOWN_COLUMNS))
