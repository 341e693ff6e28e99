"""`gwasbma train`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from gwasbma.cli.console import echo_message, show_table
from gwasbma.cli.inputs import (
    FILE,
    CovariateInput,
    GenotypeInput,
    PhenotypeInput,
    covariate_options,
    genotype_options,
    phenotype_options,
)
from gwasbma.cli.run import Outcome, Run, with_results
from gwasbma.cli.thresholds import ThresholdInput, sample_qc_option, threshold_options

if TYPE_CHECKING:
    from gwasbma.prediction.model import Model
    from gwasbma.report.page import Page


@click.command()
@genotype_options
@phenotype_options
@click.option(
    "--method", "methods", multiple=True, default=["averaged"],
    type=click.Choice(["averaged", "manb", "nested", "fsnb", "nb"], case_sensitive=False),
    help="The method. Several use the same folds, and are compared.",
)  # fmt: skip
@click.option("--cv", metavar="K|loo|0", default="10", help="K folds, leave-one-out, or one fit alone.")
@covariate_options
@click.option(
    "--find-relatives/--no-find-relatives", default=None,
    help="Keep relatives found by kinship in one fold.  [default: if there are enough variants]",
)  # fmt: skip
@click.option("--ignore-fid", is_flag=True, help="The family IDs do not name families.")
@click.option("--expected-arcs", type=float, default=20, help="manb, fsnb: the expected number of arcs.")
@click.option("--arc-priors", type=FILE, help="manb, fsnb: a table of variants' id and prior.")
@click.option("--size", type=click.IntRange(1), help="nested: use this many variants.  [default: the best]")
@click.option("--max-size", type=click.IntRange(1), default=1000, help="nested: the largest size to try.")
@click.option(
    "--classifier",
    type=click.Choice(["single", "ensemble"]),
    help="nested: which kind.  [default: the better]",
)
@sample_qc_option
@threshold_options
@with_results
def train(
    run: Run, genotypes: GenotypeInput, phenotypes: PhenotypeInput, covariates: CovariateInput,
    rules: ThresholdInput, methods: Sequence[str], **options: Any,
) -> Outcome | None:  # fmt: skip
    """Train and cross-validate a model of the first trait. The output directory is the model."""
    covariates.check_columns(genotypes, phenotypes, max_traits=2)
    ds = genotypes.open_dataset()

    from gwasbma.io.tsv import write_tsv
    from gwasbma.prediction.model import SHAREABLE_DIRECTORY
    from gwasbma.prediction.train import prepare_training
    from gwasbma.prediction.validation import compare_models
    from gwasbma.storage.results import write_summary

    methods = list(dict.fromkeys(methods))
    ds, traits, covariate_names = covariates.add_columns(ds, phenotypes)
    training = prepare_training(
        ds, traits, methods=methods, covariates=covariate_names, pcs=covariates.pcs,
        unrelated=covariates.unrelated, **phenotypes.coding, **options, thresholds=rules.thresholds,
        clumping=rules.clumping, seed=run.seed, as_published=run.as_published, dry_run=run.dry_run,
    )  # fmt: skip
    if run.dry_run:
        return None
    models = {method: training.fit_model(method) for method in methods}
    comparison = compare_models(models) if len(models) > 1 and training.folds else None
    if len(models) == 1:
        summary = models[methods[0]].write(run.directory, individual_data=True)
    else:
        summary = {"methods": {method: model.summary for method, model in models.items()}}
        for method, model in models.items():
            directory = run.directory / method
            write_summary(directory, "train", model.write(directory, individual_data=True))
    _print_performance(models)
    if comparison is not None:
        summary["comparisons"] = comparison.to_dict("records")
        write_tsv(comparison, run.directory / "comparisons.tsv")
        show_table(comparison.drop(columns=["z", "p_delong"]))
    shareable = SHAREABLE_DIRECTORY if len(models) == 1 else f"METHOD/{SHAREABLE_DIRECTORY}"
    if private := [method for method, model in models.items() if not model.is_shareable]:
        echo_message(
            f"Do not share {', '.join(private)}: a class is so small that the tables reveal its genotypes."
        )
    if len(private) < len(models):
        echo_message(
            f"To share the model, copy only the subdirectory {shareable}: the other files name samples."
        )

    def build_report() -> Page:
        from gwasbma.report.prediction import build_train_report

        return build_train_report(models, comparison)

    priors = [options["arc_priors"]] if options["arc_priors"] else []
    inputs = [*genotypes.list_files(ds), *phenotypes.pheno, *covariates.files, *priors]
    return Outcome(summary, inputs, training.problem.study.sample_counts, build_report)


def _print_performance(models: Mapping[str, Model]) -> None:
    from gwasbma.prediction.validation import tabulate_performance

    table = tabulate_performance(models)
    echo_message(
        "Cross-validated:"
        if "calibration_slope" in table
        else "With --cv 0, nothing is recalibrated or measured:"
    )
    show_table(table)
