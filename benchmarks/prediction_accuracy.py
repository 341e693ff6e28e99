"""The accuracy of `train` on real linkage disequilibrium, beside LDAK's elastic net and LDpred2-auto.

    python -m benchmarks.prediction_accuracy PHASED.vcf.gz [--ldak PATH] [--rscript PATH]

New samples are evaluated against their true genetic values, which gives the expected R2 and AUC without the
noise of drawing their traits. The peers' effects are cached with the inputs. A gain is over the peer that
is better on average, with its standard error over replicates. The peers fit one trait.
"""

import logging
import subprocess
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
import dask
import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

import gwasbma as gb
from benchmarks.harness import SCRATCH, print_table
from benchmarks.mosaic_cohorts import CHROMOSOMES, Design, MosaicCohort, read_haplotypes
from gwasbma.genotypes.dataset import get_original_calls
from gwasbma.genotypes.formats.plink_writer import write_plink
from gwasbma.kernels.packed import unpack_dosages
from gwasbma.kernels.shrinkage import CODINGS
from gwasbma.prediction.measures import compute_auc, fit_logistic

_CAUSAL_COUNTS = (30, 300, 3000, 30_000)
_VARIANTS_PER_CHROMOSOME, _NEW_SAMPLES = 1400, 4000
_H2, _PREVALENCE, _GENETIC_CORRELATION = 0.5, 0.3, 0.7
_BATCH_VARIANTS = 2000


class Scenario(NamedTuple):
    kind: str  # "quantitative", "binary" or "non-additive"
    causal: int
    replicate: int

    @property
    def name(self) -> str:
        return f"{self.kind.replace('-', '')}_{self.causal}_{self.replicate}"


def prepare_cohorts(reference: Path, sample_count: int) -> Path:
    """Write training.bed and new.bed, and return their directory."""
    directory = SCRATCH / f"mosaic_{sample_count}"
    if not (directory / "new.fam").exists():
        directory.mkdir(parents=True, exist_ok=True)
        cohort = MosaicCohort(read_haplotypes(reference), Design(), sample_count + _NEW_SAMPLES, seed=1)
        bed = cohort.write_bed(directory / "all", range(1, CHROMOSOMES + 1), _VARIANTS_PER_CHROMOSOME)
        ds, is_training = gb.open_genotypes(bed), np.arange(cohort.size) < sample_count
        for name, sample_mask in (("training", is_training), ("new", ~is_training)):
            write_plink({directory / name: gb.subset(ds, samples=sample_mask)})
    return directory


def read_dosages(path: Path) -> np.ndarray:
    ds = gb.open_genotypes(path)
    return unpack_dosages(get_original_calls(ds).read_packed(), ds.sizes["samples"])


def sum_effects(dosages: np.ndarray, effects: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(effects)
    batches = np.split(rows, range(_BATCH_VARIANTS, len(rows), _BATCH_VARIANTS))
    return sum(effects[batch].astype(np.float32) @ dosages[batch] for batch in batches).astype(float)


def draw_traits(dosages: np.ndarray, scenario: Scenario) -> tuple[np.ndarray, np.ndarray]:
    """Return the first trait's genetic values, and two traits that have the same causal variants."""
    rng = np.random.default_rng([len(scenario.kind), scenario.causal, scenario.replicate])
    rows = rng.choice(len(dosages), scenario.causal, replace=False)
    probabilities = [2 / 3, 1 / 6, 1 / 6] if scenario.kind == "non-additive" else [1, 0, 0]
    codings = CODINGS[rng.choice(3, len(rows), p=probabilities)].astype(np.float32)
    covariance = [[1, _GENETIC_CORRELATION], [_GENETIC_CORRELATION, 1]]
    effects, genetic = rng.multivariate_normal([0, 0], covariance, len(rows)), np.zeros((2, dosages.shape[1]))
    for start in range(0, len(rows), _BATCH_VARIANTS):
        batch = slice(start, start + _BATCH_VARIANTS)
        calls = dosages[rows[batch]]
        coded = codings[batch, 1:2] * (calls == 1) + codings[batch, 2:] * (calls == 2)
        genetic += (effects[batch] / coded.std(axis=1, keepdims=True).clip(0.2)).T.astype(np.float32) @ coded
    genetic -= genetic.mean(axis=1, keepdims=True)
    genetic *= np.sqrt(_H2) / genetic.std(axis=1, keepdims=True)
    traits = genetic + rng.normal(0, np.sqrt(1 - _H2), genetic.shape)
    return genetic[0], (traits > -ndtri(_PREVALENCE)) * 1.0 if scenario.kind == "binary" else traits


def fit_ldak(executable: str, directory: Path, name: str, column: int) -> np.ndarray:
    """Return the elastic net's effects per ALT allele, for the trait in `column` of traits.tsv."""
    if not (path := directory / f"{name}.ldak.effects").exists():
        options = "--bfile", "training", "--pheno", "traits.tsv", "--mpheno", str(column + 1), "--LOCO", "NO"
        command = executable, "--elastic", f"{name}.ldak", *options, "--max-threads", "1"
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    variants = pd.read_csv(directory / "training.bim", sep=r"\s+", header=None)[1]
    return pd.read_csv(path, sep=r"\s+", index_col=0).iloc[:, 3].reindex(variants, fill_value=0).to_numpy()


def measure_accuracy(scores: np.ndarray, genetic: np.ndarray, kind: str) -> tuple[float, float]:
    """Return the expected AUC or R2, and the expected calibration slope."""
    if kind == "binary":
        risks = ndtr((genetic + ndtri(_PREVALENCE)) / np.sqrt(1 - _H2))
        design = np.column_stack([np.ones(len(scores)), scores])
        return compute_auc(scores, risks), fit_logistic(design, risks)[1]
    covariance = np.cov(scores, genetic)
    slope = covariance[0, 1] / covariance[0, 0]
    return slope * covariance[0, 1] / (covariance[1, 1] + 1 - _H2), slope


def iter_results(
    directory: Path, scenarios: list[Scenario], ldak: str | None, rscript: str | None
) -> Iterator[dict[str, Any]]:
    dosages = read_dosages(directory / "all.bed")
    training, new = (gb.open_genotypes(directory / f"{name}.bed") for name in ("training", "new"))
    size = training.sizes["samples"]
    drawn = {scenario.name: draw_traits(dosages, scenario) for scenario in scenarios}
    ids = {"FID": training["sample_family_id"].values, "IID": training["sample_id"].values}
    table = pd.DataFrame(ids | {name: traits[0, :size] for name, (_, traits) in drawn.items()})
    table.to_csv(directory / "traits.tsv", sep="\t", index=False)
    pending = [name for name in drawn if not (directory / f"{name}.ldpred2.txt").exists()]
    if rscript and pending:
        script = Path(__file__).with_name("prediction_ldpred2.R")
        subprocess.run([rscript, script, directory, *pending], check=True)
    for column, scenario in enumerate(scenarios):
        genetic, traits = drawn[scenario.name]
        effects = {"LDAK": fit_ldak(ldak, directory, scenario.name, column)} if ldak else {}
        if rscript:
            effects["LDpred2"] = np.loadtxt(directory / f"{scenario.name}.ldpred2.txt")
        row: dict[str, Any] = scenario._asdict()
        for peer, values in effects.items():
            scores = sum_effects(dosages[:, size:], values)
            row[peer] = measure_accuracy(scores, genetic[size:], scenario.kind)[0]
        ds = training.assign(sample_a=("samples", traits[0, :size]), sample_b=("samples", traits[1, :size]))
        runs = {"gwasbma": ["a"]} | ({"two traits": ["a", "b"]} if scenario.kind == "quantitative" else {})
        for label, names in runs.items():
            model = gb.train(ds, names, find_relatives=False, sample_qc=False)
            scores = gb.predictions(gb.predict(model, new))["score"].to_numpy()
            row[label], row[f"{label}, slope"] = measure_accuracy(scores, genetic[size:], scenario.kind)
        yield row


def summarize_replicates(rows: pd.DataFrame) -> dict[str, str]:
    """Format one scenario's mean accuracies, gains and calibration slopes."""
    means = rows.drop(columns=list(Scenario._fields)).mean().dropna()
    cells = {name: f"{mean:.{2 if 'slope' in name else 4}f}" for name, mean in means.items()}
    peers = means.filter(["LDAK", "LDpred2"])
    for name in means.filter(["gwasbma", "two traits"]).index if len(peers) else ():
        gains = rows[name] - rows[peers.idxmax()]
        cells[f"{name}, gain"] = f"{gains.mean():+.4f} ± {gains.sem():.4f}"
    return cells


@click.command()
@click.argument("reference", type=click.Path(exists=True, path_type=Path))
@click.option("--samples", default=5000, help="The number of training samples.")
@click.option("--replicates", default=3)
@click.option("--ldak", help="LDAK's executable.")
@click.option("--rscript", help="An Rscript that has bigsnpr.")
def main(reference: Path, samples: int, replicates: int, ldak: str | None, rscript: str | None) -> None:
    dask.config.set(scheduler="synchronous")
    logging.disable(logging.WARNING)
    grid = product(("quantitative", "binary", "non-additive"), _CAUSAL_COUNTS, range(replicates))
    scenarios = [Scenario(*each) for each in grid]
    results = pd.DataFrame(iter_results(prepare_cohorts(reference, samples), scenarios, ldak, rscript))
    groups = results.groupby(["kind", "causal"], sort=False)
    table = pd.DataFrame(
        {"kind": kind, "causal": causal} | summarize_replicates(rows) for (kind, causal), rows in groups
    ).fillna("")
    print_table(list(table.columns), table.itertuples(index=False))


if __name__ == "__main__":
    main()
