"""The report of a scan."""

from typing import Any

import pandas as pd
import xarray as xr

from gwasbma.association.inflation import explain_inflation
from gwasbma.io.disclosure import remove_trait_range
from gwasbma.report import scan_plots
from gwasbma.report.locus_view import describe_model
from gwasbma.report.page import Page
from gwasbma.report.scan_loci import add_locus_sections
from gwasbma.stats.sample_qc import EXCLUSION_DESCRIPTIONS, QC_REASONS
from gwasbma.stats.variant_qc import FLAG_DESCRIPTIONS


def build_scan_report(
    ds: xr.Dataset, loci: pd.DataFrame, credible_sets: pd.DataFrame | None, summary: dict[str, Any]
) -> Page:
    traits, settings = list(summary["traits"]), ds.attrs["scan"]
    has_two_traits = len(traits) == 2
    adjusted = (
        f", adjusted for {_join_covariate_names(summary['covariates'])}" if summary["covariates"] else ""
    )
    page = Page(
        f"Bayesian scan of {' and '.join(traits)}",
        f"Evidence from {summary['route']}{adjusted}. Genotypes: {summary['genotype_field']}.",
    )
    listed = "Ranked variants" if settings["as_published"] else f"Loci at q < {summary['fdr']:g}"
    page.add_facts(
        {"Samples": settings["people"]["used"], "Variants that pass": summary["passing"], listed: len(loci)}
        | ({} if credible_sets is None else {"Signals": credible_sets["signal"].nunique()})
        | ({"Pleiotropic": int(loci["pleiotropic"].sum())} if has_two_traits else {})
        | {f"Inflation, {name}": f"{factor:.3f}" for name, factor in summary["lambda_gc"].items()}
    )
    add_locus_sections(page, ds, loci, credible_sets, summary)
    page.add_section("Calibration and shared evidence" if has_two_traits else "Calibration")
    qq = scan_plots.qq(ds), "P-values of the additive test. Most should follow the grey band of chance."
    shared = "Evidence for each trait alone, averaged over modes. Large dots are the leads of the loci."
    page.add_figures(qq, *([(scan_plots.evidence(ds, loci), shared)] if has_two_traits else []))
    _add_model_section(page, summary)
    if settings["pcs"]:
        page.add_section("Ancestry", f"{settings['pcs']} principal components are among the covariates.")
        count = int(ds["variant_in_pca"].sum())  # 0 if they are another file's
        caption = f"From {f'{count:,} ' if count else ''}common, pruned variants."
        # Without the traits, so that no outlier's status can be read from the plot.
        page.add_figures((scan_plots.components(ds.drop_vars("sample_scan_trait")), caption))
    _add_inputs_section(page, summary, settings["people"])
    return page


def _add_model_section(page: Page, summary: dict[str, Any]) -> None:
    model = summary["mixed_model"]
    choice = f"It was {'' if model['used'] else 'not '}used, because {model['reason']}."
    page.add_section("Mixed model", f"{choice} {explain_inflation(summary)}")
    if model["used"]:
        rows = [
            (
                name,
                f"{h2:.2f}",
                "{:.2f} to {:.2f}".format(*model["h2_interval"][name]),
                model["calibration"][name],
            )
            for name, h2 in model["h2"].items()
        ]
        page.add_table(
            pd.DataFrame(rows, columns=["Trait", "SNP heritability", "95% interval", "Calibration"])
        )


def _add_inputs_section(page: Page, summary: dict[str, Any], sample_counts: dict[str, int]) -> None:
    page.add_section("What went in, and what was left out")
    for trait in summary["traits"].values():
        page.add_text(f"{remove_trait_range(trait['coding'])}.")
    priors = ", ".join(
        f"{describe_model(model, list(summary['traits']))} {prior:.{6 if model == 'M0' else 2}g}"
        for model, prior in summary["priors"].items()
    )
    page.add_text(f"The prior probabilities of what a variant acts on are: {priors}.")
    rows = [
        ("Samples", EXCLUSION_DESCRIPTIONS[key], "", count)
        for key, count in sample_counts.items()
        if key != "used" and count
    ]
    rows += [
        ("Variants", FLAG_DESCRIPTIONS[flag], flag, count)
        for flag, count in summary["flags"].items()
        if count
    ]
    if not rows:
        page.add_text("No sample and no variant was left out.")
        return
    page.add_table(pd.DataFrame(rows, columns=["Left out", "Why", "Flag in scan.parquet", "Number"]))
    if any(sample_counts.get(reason) for reason in QC_REASONS):
        page.add_text("excluded_samples.tsv lists the samples that fail quality control.")
    if summary["passing"] < summary["variants"]:
        page.add_text(
            "A variant may have several flags. It keeps its row in scan.parquet, but is not ranked."
        )


def _join_covariate_names(names: list[str]) -> str:
    """Join the covariates' names, listing a categorical one once for all its levels."""
    return ", ".join(dict.fromkeys(name.partition("=")[0] for name in names))
