"""`gwasbma qc`."""

from typing import TYPE_CHECKING

import click

from gwasbma.cli.console import echo_message, show_table
from gwasbma.cli.inputs import GenotypeInput, PhenotypeInput, genotype_options, phenotype_options
from gwasbma.cli.run import Outcome, Run, with_results
from gwasbma.cli.thresholds import VariantQcInput, variant_qc_options

if TYPE_CHECKING:
    from gwasbma.report.page import Page


@click.command()
@genotype_options
@phenotype_options
@click.option("--unrelated", is_flag=True, help="Also exclude one sample of each pair of close relatives.")
@variant_qc_options
@with_results
def qc(
    run: Run,
    genotypes: GenotypeInput,
    phenotypes: PhenotypeInput,
    unrelated: bool,
    variant_qc: VariantQcInput,
) -> Outcome | None:
    """Check samples and variants, and list relatives and ancestry outliers."""
    from gwasbma.io import sex
    from gwasbma.stats.qc import qc as run_qc

    if run.as_published:
        raise click.UsageError("--as-published switches off every check that qc makes.")
    columns = [name for table in phenotypes.read_tables() for name in table.header]
    candidates = [name for name in columns if name not in sex.COLUMNS]
    ds = genotypes.open_dataset()
    if phenotypes.trait or phenotypes.split or len(candidates) == 1:
        ds, traits = phenotypes.add_columns(ds, also=sex.COLUMNS, default=candidates)
    else:  # a trait is optional here
        traits = []
        if sex_columns := [name for name in columns if name in sex.COLUMNS]:
            ds, _ = phenotypes.add_columns(ds, default=sex_columns)
        if candidates:
            echo_message("No column of --pheno is taken as the trait. Choose one with --trait.")
    if run.dry_run:
        echo_message(
            f"A real run would check {ds.sizes['samples']:,} samples and {ds.sizes['variants']:,} variants."
        )
        return None
    result = run_qc(ds, traits, unrelated=unrelated, thresholds=variant_qc.thresholds, **phenotypes.coding)
    result.write_tables(run.directory)
    summary, steps = result.summary, result.steps
    show_table(steps[(steps["excluded"] > 0) | (steps["step"] == "input")])
    pairs = "not sought" if summary["related_pairs"] is None else f"{summary['related_pairs']:,}"
    echo_message(f"Related pairs: {pairs}. Ancestry outliers: {summary['ancestry_outliers']:,}.")

    def build_report() -> Page:
        from gwasbma.report.qc import build_qc_report

        return build_qc_report(result)

    sample_counts = {"used": summary["passing_samples"], **summary["sample_failures"]}
    return Outcome(summary, [*genotypes.list_files(ds), *phenotypes.pheno], sample_counts, build_report)
