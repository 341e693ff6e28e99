"""Fine-mapping on real linkage disequilibrium: agreement with susieR, coverage, power and pleiotropy.

A replicate plants causes in each of 20 regions of 400 consecutive variants, in 8,000 samples, and runs the
whole default scan. So a cause counts as found only if its locus is also significant.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

import gwasbma as gb
from benchmarks.finemap_cohorts import CODINGS, RegionCohort, create_parser, run_r
from benchmarks.harness import print_table
from gwasbma.association.regression_method import RegressionMethod
from gwasbma.finemap.statistics import iter_statistics
from gwasbma.finemap.susie import Settings, fit_effects
from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.kernels.packed import pack_dosages
from gwasbma.stats.study import define_study

SAMPLES, REGIONS, VARIANTS = 8000, 20, 400
Z_RANGE, WELL_POWERED_Z_RANGE = (4.5, 10), (6, 10)  # of a cause's expected z, alone in a quantitative trait
PREVALENCE = 0.2

Row = list[object]
Causes = list[set[int]]  # by region
Sets = list[tuple[int, set[int]]]  # each credible set's region and variants

SUSIE_PIPS = """
for (region in regions) {
  y <- traits[, 1]
  fit <- susie(read_region(region), y, L = 3, scaled_prior_variance = 0.1^2, residual_variance = var(y),
    estimate_prior_variance = FALSE, estimate_residual_variance = FALSE, standardize = FALSE, tol = 1e-4)
  cat(fit$pip, "\\n")
}
"""
SUSIE_SETS = """
for (region in regions) {
  x <- read_region(region); ld <- compute_ld(x)
  for (trait in seq_len(ncol(traits)))
    for (set in fit_region(x, ld, traits[, trait])$sets$cs) cat(trait - 1, region, set - 1, "\\n")
}
"""
COLOC = """
suppressMessages(library(coloc))
for (region in regions) {
  x <- read_region(region); colnames(x) <- paste0("v", 1:m); ld <- compute_ld(x); scale <- apply(x, 2, sd)
  describe <- function(y) {
    r <- drop(cor(x, y))
    list(beta = r / scale, varbeta = (1 - r^2) / (n - 2) / scale^2, snp = colnames(x),
      type = "quant", sdY = 1)
  }
  for (first in seq(1, ncol(traits), 2)) {
    a <- traits[, first]; b <- traits[, first + 1]
    capture.output(abf <- suppressWarnings(coloc.abf(describe(a), describe(b)))$summary[["PP.H4.abf"]])
    fits <- list(fit_region(x, ld, a), fit_region(x, ld, b))
    has_sets <- length(fits[[1]]$sets$cs) && length(fits[[2]]$sets$cs)
    shared <- if (has_sets) max(coloc.susie(fits[[1]], fits[[2]])$summary$PP.H4.abf) else 0
    cat((first - 1) / 2, abf, shared, "\\n")
  }
}
"""


@dataclass
class Study:
    cohort: RegionCohort
    bed: Path
    ds: xr.Dataset
    rscript: str | None

    @classmethod
    def from_haplotypes(
        cls, haplotypes: Path, prefix: Path, rscript: str | None, background: int = 0
    ) -> Study:
        cohort = RegionCohort(haplotypes, SAMPLES, REGIONS, VARIANTS, background=background)
        return cls(cohort, prefix.with_suffix(".bed"), cohort.write_bed(prefix), rscript)

    def draw_trait(
        self, modes: Sequence[str], seed: int, noise: np.ndarray | None = None
    ) -> tuple[np.ndarray, Causes]:
        """Return a trait with one to three causes in each region, each with one of `modes`."""
        rng, genetic, causes = np.random.default_rng(seed), np.zeros(SAMPLES), []
        for region in range(REGIONS):
            planted = {
                self.cohort.draw_cause(region, mode, rng): mode
                for mode in rng.choice(modes, rng.integers(1, 4))
            }
            for variant, mode in planted.items():
                genetic += draw_effect(rng, Z_RANGE) * self.cohort.get_standard_coding(region, variant, mode)
            causes.append(set(planted))
        noise = rng.standard_normal(SAMPLES) if noise is None else noise
        return genetic + np.sqrt(1 - genetic.var()) * noise, causes

    def scan_traits(self, *traits: np.ndarray, mixed_model: str = "off") -> xr.Dataset:
        named = {f"sample_y{index}": ("samples", values) for index, values in enumerate(traits)}
        names = [name.removeprefix("sample_") for name in named]
        return gb.scan(self.ds.assign(named), names, mixed_model=mixed_model, sample_qc=False)

    def find_sets(self, trait: np.ndarray, mixed_model: str = "off") -> Sets:
        sets = gb.credible_sets(self.scan_traits(trait, mixed_model=mixed_model))
        groups = sets[sets["contig"].str.startswith("r")].groupby(["contig", "signal"])["id"]
        return [
            (int(contig[1:]), {int(name.partition("_")[2]) for name in ids}) for (contig, _), ids in groups
        ]


def draw_effect(rng: np.random.Generator, z_range: tuple[float, float]) -> float:
    return rng.choice([-1, 1]) * rng.uniform(*z_range) / np.sqrt(SAMPLES)


def dichotomise_trait(liability: np.ndarray) -> np.ndarray:
    return (liability > np.quantile(liability, 1 - PREVALENCE)) * 1


def summarise_sets(replicates: Sequence[tuple[Sets, Causes]]) -> Row:
    """Return the counts of sets and causes, the coverage, the power and the sets' median and mean size."""
    is_covering = [
        bool(variants & causes[region]) for sets, causes in replicates for region, variants in sets
    ]
    cause_count = sum(len(each) for _, causes in replicates for each in causes)
    sizes = [len(variants) for sets, _ in replicates for _, variants in sets]
    coverage, power = np.mean(is_covering), len(get_set_sizes(replicates)) / cause_count
    return [cause_count, len(sizes), f"{coverage:.1%}", f"{power:.1%}", np.median(sizes), np.mean(sizes)]


def compare_pips(study: Study) -> Iterator[Row]:
    trait = study.draw_trait(["additive"], 0)[0]
    method = RegressionMethod.from_study(
        define_study(study.ds.assign(sample_y=("samples", trait)), "y", sample_qc=False), None, None
    )
    settings = Settings(
        3, (0.2,), (1, 0, 0), -np.inf, 1e-4, max_restarts=0
    )  # the trait's prior scale halves 0.2
    differences = []
    for region, expected in enumerate(run_r(study.rscript, SUSIE_PIPS, study.bed, study.cohort, trait[None])):
        calls = Calls.from_source(InMemory(pack_dosages(study.cohort.get_dosages(region)), SAMPLES), VARIANTS)
        fit = fit_effects(
            next(iter_statistics(method.regressions.plain, calls, [np.arange(VARIANTS)])), settings
        )
        pips = 1 - np.prod([1 - effect.pips for effect in fit.effects], axis=0)
        differences.append(np.abs(pips - np.array(expected, float)).max())
    yield [len(differences), np.median(differences), np.max(differences)]


def measure_coverage(study: Study, related: Study, replicates: int) -> Iterator[Row]:
    traits = [study.draw_trait(list(CODINGS), seed) for seed in range(100, 100 + replicates)]
    yield ["Quantitative", *summarise_sets([(study.find_sets(y), causes) for y, causes in traits])]
    yield [
        "Binary",
        *summarise_sets([(study.find_sets(dichotomise_trait(y)), causes) for y, causes in traits]),
    ]
    backgrounds = related.cohort.mosaic.draw_traits(related.cohort.background, 1000, replicates // 2)[0]
    traits = [related.draw_trait(list(CODINGS), seed, noise) for seed, noise in enumerate(backgrounds, 200)]
    for label, code in (("Quantitative", np.asarray), ("Binary", dichotomise_trait)):
        found = [(related.find_sets(code(y), "on"), causes) for y, causes in traits]
        yield [f"{label}, mixed model", *summarise_sets(found)]


def get_set_sizes(replicates: Sequence[tuple[Sets, Causes]]) -> dict[tuple[int, int, int], int]:
    """Return the size of the set that holds each cause that was found, by replicate, region and variant."""
    return {
        (index, region, cause): len(variants)
        for index, (sets, causes) in enumerate(replicates)
        for region, variants in sets
        for cause in variants & causes[region]
    }


def compare_power(study: Study, replicates: int) -> Iterator[Row]:
    for mode in CODINGS:
        count = replicates if mode == "additive" else replicates // 2
        traits, causes = zip(
            *(study.draw_trait([mode], seed) for seed in range(300, 300 + count)), strict=True
        )
        found = {"gwasbma": list(zip(map(study.find_sets, traits), causes, strict=True))}
        if study.rscript:
            found["susieR"] = [([], each) for each in causes]
            for trait, region, *variants in run_r(
                study.rscript, SUSIE_SETS, study.bed, study.cohort, np.array(traits)
            ):
                found["susieR"][int(trait)][0].append((int(region), set(map(int, variants))))
        sizes = {method: get_set_sizes(each) for method, each in found.items()}
        common = set.intersection(*map(set, sizes.values()))
        for method, each in found.items():
            yield [mode, method, *summarise_sets(each), np.mean([sizes[method][cause] for cause in common])]


def draw_trait_pair(cohort: RegionCohort, is_shared: bool, seed: int) -> np.ndarray:
    """Return two traits whose environments correlate at 0.3, with one additive cause each in every region."""
    rng, genetic = np.random.default_rng(seed), np.zeros((2, SAMPLES))
    for region in range(REGIONS):
        r2, partners = np.corrcoef(cohort.get_haplotypes(region)) ** 2, []
        while not len(partners):
            first = cohort.draw_cause(region, "additive", rng)
            partners = [first] if is_shared else np.flatnonzero((r2[first] > 0.3) & (r2[first] < 0.6))
        for values, variant in zip(genetic, (first, rng.choice(partners)), strict=True):
            values += draw_effect(rng, WELL_POWERED_Z_RANGE) * cohort.get_standard_coding(
                region, variant, "additive"
            )
    noise = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], SAMPLES).T
    return genetic + np.sqrt(1 - genetic.var(axis=1, keepdims=True)) * noise


def compare_pleiotropy(study: Study, replicates: int) -> Iterator[Row]:
    """Count the regions that are called pleiotropic. coloc gets a quarter, and calls at PP.H4 over 0.8."""
    for label, is_shared in (("Linked, r2 0.3-0.6", False), ("Shared", True)):
        pairs = [
            draw_trait_pair(study.cohort, is_shared, seed) for seed in range(1000, 1000 + 4 * replicates)
        ]
        counts = np.zeros(3)
        for pair in pairs:
            scanned = study.scan_traits(*pair)
            loci, variants = gb.hits(scanned), gb.results(scanned).set_index("id")
            binary = gb.hits(study.scan_traits(*map(dichotomise_trait, pair)))
            masks = loci["pleiotropic"], variants["pleiotropic"][loci["id"]].to_numpy()
            counts += [
                *(loci["contig"][mask].nunique() for mask in masks),
                binary["contig"][binary["pleiotropic"]].nunique(),
            ]
        rates = list(counts / (REGIONS * len(pairs)))
        if study.rscript:
            output = np.array(
                run_r(study.rscript, COLOC, study.bed, study.cohort, np.vstack(pairs[:replicates])), float
            )
            rates += list((output[:, 1:] > 0.8).mean(axis=0))
        yield [label, REGIONS * len(pairs), *(f"{rate:.1%}" for rate in rates)]


def main() -> None:
    parts = ["pips", "coverage", "power", "pleiotropy"]
    parser = create_parser(__doc__, parts)
    parser.add_argument("--replicates", type=int, default=6)
    arguments = parser.parse_args()
    parts, replicates = arguments.parts or parts, arguments.replicates
    set_columns = ["Causes", "Sets", "Sets with a cause", "Causes in a set", "Median size", "Mean size"]
    with tempfile.TemporaryDirectory() as directory:
        study = Study.from_haplotypes(arguments.haplotypes, Path(directory, "unrelated"), arguments.rscript)
        if "pips" in parts and study.rscript:
            print_table(["Regions", "Median of the largest PIP difference", "Largest"], compare_pips(study))
        if "coverage" in parts:
            related = Study.from_haplotypes(
                arguments.haplotypes, Path(directory, "related"), None, background=300
            )
            print_table(["Trait", *set_columns], measure_coverage(study, related, 2 * replicates))
        if "power" in parts:
            print_table(
                ["Mode", "Method", *set_columns, "For causes that both find"],
                compare_power(study, replicates),
            )
        if "pleiotropy" in parts:
            header = ["Causes", "Regions", "gwasbma", "By the lead alone", "gwasbma, binary traits"]
            header += ["coloc.abf", "coloc.susie"] * bool(study.rscript)
            print_table(header, compare_pleiotropy(study, replicates))


if __name__ == "__main__":
    main()
