"""`gwasbma predict`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gwasbma.cli.console import echo_message
from gwasbma.cli.inputs import (
    FILE,
    CovariateInput,
    GenotypeInput,
    PhenotypeInput,
    genotype_options,
    make_covar_name_option,
    phenotype_options,
)
from gwasbma.cli.run import Outcome, Run, with_results
from gwasbma.errors import InputError

if TYPE_CHECKING:
    from gwasbma.report.page import Page

_DETAILS = {
    "accuracy": "accuracy {:.3f}",
    "sensitivity": "sensitivity {:.3f}",
    "specificity": "specificity {:.3f}",
    "rmse": "RMSE {:.3g}",
    "calibration_slope": "calibration slope {:.2f}",
}


@click.command()
@click.argument("model_location", metavar="MODEL")
@genotype_options
@phenotype_options
@click.option("--given", metavar="NAME", help="The second trait's column, for the conditional odds.")
@click.option(
    "--covar", type=FILE, help="The model's covariates, or others to measure the score's gain over."
)
@make_covar_name_option()
@click.option("--prevalence", type=float, help="The proportion of cases.  [default: the training set's]")
@click.option("--match-by-id", is_flag=True, help="Match variants by ID, as between genome builds.")
@click.option(
    "--absent-as-reference/--no-absent-as-reference", default=None,
    help="Read a site without a record as homozygous REF, or as missing.  [default: missing, if unbiased]",
)  # fmt: skip
@click.option(
    "--min-coverage",
    type=click.FloatRange(0, 1),
    default=0.75,
    help="Stop below this proportion of the model's weight.",
)
@with_results
def predict(
    run: Run, model_location: str, genotypes: GenotypeInput, phenotypes: PhenotypeInput,
    given: str | None, covar: str | None, covar_name: Sequence[str], **options: Any,
) -> Outcome | None:  # fmt: skip
    """Score a cohort with a model or a PGS Catalog scoring file and, with --trait, measure the result."""
    if len(phenotypes.trait) > 1:
        raise InputError("predict evaluates one --trait. Name the second trait's column with --given.")
    covariates = CovariateInput(covar, covar_name, pcs=0, unrelated=False)
    # Without a column to evaluate or condition on, no trait is needed.
    columns = replace(phenotypes, trait=[*phenotypes.trait, *([given] if given else [])])
    if has_traits := bool(columns.trait or (columns.pheno and not (covar or covar_name))):
        covariates.check_columns(genotypes, columns, max_traits=2 if given else 1)

    from gwasbma.io.tsv import write_tsv
    from gwasbma.prediction import predict as scoring
    from gwasbma.prediction.evaluate import code_known_outcomes, evaluate_risks

    model = scoring.open_model(model_location)
    ds = genotypes.open_dataset(sites=scoring.list_required_sites(model, options["absent_as_reference"]))
    trait, covariate_names = None, list[str]()
    if has_traits:
        ds, traits, covariate_names = covariates.add_columns(ds, columns)
        trait = next((name for name in traits if name != given), given if phenotypes.trait else None)
    elif covar:
        ds, _, covariate_names = covariates.add_columns(ds, replace(columns, pheno=()))
    elif covar_name:
        ds, covariate_names = columns.add_columns(ds, default=covar_name)
    # Covariates that the model lacks serve only to measure the gain in predicting a known trait.
    if trait is None or scoring.has_any_covariate(model, covariate_names):
        options["covariates"] = covariate_names
    if run.dry_run:  # the default's check reads genotypes
        options["absent_as_reference"] = bool(options["absent_as_reference"])
    risk = scoring.predict(model, ds, given=given, merge=False, **options, **phenotypes.coding)
    study = None
    if trait is not None:
        study = code_known_outcomes(ds.assign_attrs(risk.attrs), trait, covariate_names, **phenotypes.coding)
    if run.dry_run:
        return None
    table, matching = scoring.predictions(risk), scoring.tabulate_matches(model, risk)
    summary = dict(risk.attrs["prediction"])
    if study is not None:
        summary["evaluation"], table = evaluate_risks(risk, study, run.seed)
    write_tsv(table, run.directory / "predictions.tsv")
    write_tsv(matching, run.directory / "matching.tsv")
    cases = f": {table['predicted'].sum():,} predicted cases of" if model.has_classes else " for"
    echo_message(f"Scored {len(table):,} samples{cases} {model.traits[0]}.")
    if study is not None:
        _print_measures(summary["evaluation"])

    def build_report() -> Page:
        from gwasbma.report.prediction import build_predict_report

        return build_predict_report(table, matching, summary, study)

    model_file = model_location if Path(model_location).is_file() else f"{model_location}/variants.parquet"
    inputs = [model_file, *genotypes.list_files(ds), *phenotypes.pheno, *covariates.files]
    return Outcome(summary, inputs, {"used": len(table)}, build_report)


def _print_measures(measures: dict[str, Any]) -> None:
    key, label = ("auc", "AUC") if "auc" in measures else ("r2", "R2")

    def format_interval(values: dict[str, Any]) -> str:
        return f"{label} {values[key]:.3f} ({values[f'{key}_low']:.3f} to {values[f'{key}_high']:.3f})"

    details = [text.format(measures[name]) for name, text in _DETAILS.items() if name in measures]
    echo_message(f"{', '.join([format_interval(measures), *details])}.")
    if "score" in measures:
        echo_message(f"{format_interval(measures['score'])} from the genetic score alone.")
    if gain := measures.get("gain"):
        combined_column = "" if "score" in measures else " (covariates_and_score)"
        echo_message(
            f"{label} {gain[f'{key}_covariates']:.3f} from the covariates alone (covariates_only), and "
            f"{gain[f'{key}_with_score']:.3f} with the score{combined_column}"
            + (f": p = {gain['p']:.2g}." if "p" in gain else ".")
        )
