"""Whole-process time and memory of a scan of many traits, beside PLINK 2, LDAK-KVIK and regenie.

Each trait lacks 3% of its values, and there are 10 covariates. gwasbma's time includes sample QC,
fine-mapping, the pleiotropy posteriors and the report. Compile the kernels first, with a small size.
"""

import argparse
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import gwasbma as gb
from benchmarks.harness import CORES, SCRATCH, Command, build_command, print_table, time_commands
from gwasbma.genotypes.blocks import Genotypes
from gwasbma.kernels.packed import unpack_dosages

_MAX_TRAITS, _COVARIATES, _CAUSES, _MISSING_RATE = 100, 10, 200, 0.03
_TIMEOUT_EXIT_CODE = 124
_PEERS = {"plink2": "PLINK 2", "ldak": "LDAK-KVIK", "regenie": "regenie"}


def read_counts(ds: xr.Dataset, variants: np.ndarray) -> np.ndarray:
    """Return the ALT counts of the increasing `variants`, with -1 for a missing call."""
    return unpack_dosages(
        Genotypes(ds).select_variants(variants).compute().read_packed(), ds.sizes["samples"]
    )


def prepare_cohort(samples: int, variants: int, is_related: bool, missing_rate: float) -> Path:
    """Write calls and 100 traits, each with about 10 of 200 causes. With relatives, h2 is also 0.3."""
    directory = SCRATCH / f"traits_{samples}_{variants}_{missing_rate:g}{'_related' * is_related}"
    if directory.exists():
        return directory
    design = {"h2": 0.3} if is_related else {"h2": 0, "related": 0, "populations": [1]}
    cohort = gb.simulate_cohort(
        samples=samples, variants=variants, traits=_MAX_TRAITS, causal=min(1000, variants // 4),
        environmental_correlation=0.5, missing_rate=missing_rate, **design,
    )  # fmt: skip
    cohort.write(directory)
    rng, ids = np.random.default_rng(0), cohort.phenotypes[["FID", "IID"]]
    causes = np.sort(rng.choice(variants, _CAUSES, replace=False))
    counts = stats.zscore(read_counts(gb.open_genotypes(directory / "cohort.bed"), causes).clip(0), axis=1)
    effects = rng.normal(0, 7, (_CAUSES, _MAX_TRAITS)) * (rng.random((_CAUSES, _MAX_TRAITS)) < 0.05)
    covariates = rng.normal(size=(samples, _COVARIATES))
    if is_related:  # the peers need ancestry among their covariates
        covariates[:, -1] = pd.factorize(cohort.true_phenotypes["population"])[0]
    traits = cohort.phenotypes.filter(regex="^y") + counts.T @ effects / np.sqrt(samples)
    traits += covariates @ rng.normal(0, 0.1, (_COVARIATES, _MAX_TRAITS))
    tables = {
        "traits": traits.mask(rng.random(traits.shape) < _MISSING_RATE),
        "covariates": pd.DataFrame(covariates).add_prefix("c"),
    }
    for name, table in tables.items():
        ids.join(table).round(5).to_csv(directory / f"{name}.tsv", sep="\t", index=False, na_rep="NA")
    return directory


def prepare_dosages(directory: Path) -> Path:
    """Write the cohort's calls, shrunk towards their mean with noise, as a `.pgen` of dosages."""
    import pgenlib

    if (path := directory / "dosages.pgen").exists():
        return path
    ds, rng = gb.open_genotypes(directory / "cohort.bed"), np.random.default_rng(0)
    time_commands(["plink2", "--bfile", directory / "cohort", "--make-pgen", "--out", path.with_suffix("")])
    sample_count, variant_count = ds.sizes["samples"], ds.sizes["variants"]
    noise = rng.uniform(0, 0.2, (1000, sample_count)).astype(np.float32)
    with pgenlib.PgenWriter(bytes(path), sample_count, variant_count, False, dosage_present=True) as writer:
        for variants in np.array_split(np.arange(variant_count), -(-variant_count // len(noise))):
            counts = read_counts(ds, variants).clip(0).astype(np.float32)
            writer.append_dosages_batch(
                counts + noise[: len(counts)] * (counts.mean(axis=1)[:, None] - counts)
            )
    return path


def prepare_traits(directory: Path, trait_count: int) -> Path:
    path = directory / f"traits_{trait_count}.tsv"
    if not path.exists():
        table = pd.read_csv(directory / "traits.tsv", sep="\t", usecols=range(2 + trait_count))
        table.to_csv(path, sep="\t", index=False, na_rep="NA")
    return path


def build_peer_commands(peer: str, executable: str, genotypes: Path, traits: Path) -> list[Command]:
    prefix, covariates = genotypes.with_suffix(""), genotypes.with_name("covariates.tsv")
    (output := genotypes.parent / "peer" / peer).parent.mkdir(exist_ok=True)
    if peer == "regenie":
        options = "--bed", prefix, "--phenoFile", traits, "--covarFile", covariates, "--qt", "--bsize", 1000
        options += "--threads", CORES, "--out", output
        return [
            [executable, "--step", 1, *options],
            [executable, "--step", 2, *options, "--pred", f"{output}_pred.list"],
        ]
    options = "--pfile" if genotypes.suffix == ".pgen" else "--bfile", prefix, "--pheno", traits
    options += "--covar", covariates
    if peer == "ldak":
        options += "--mpheno", "ALL", "--max-threads", CORES
        return [[executable, f"--kvik-step{step}", output, *options] for step in (1, 2)]
    glm = "--no-psam-pheno", "--glm", "hide-covar"  # or else it also tests the trait of the .fam
    return [[executable, *options, *glm, "--threads", CORES, "--out", output]]


def iter_rows(arguments: argparse.Namespace) -> Iterator[list[object]]:
    samples, variants = map(int, arguments.size.split("x"))
    directory = prepare_cohort(samples, variants, arguments.mixed_model, arguments.missing_calls)
    genotypes = prepare_dosages(directory) if arguments.dosages else directory / "cohort.bed"
    executables = {peer: path for peer in ("ldak", "regenie") if (path := getattr(arguments, peer))}
    for trait_count in arguments.traits:
        traits, label = prepare_traits(directory, trait_count), [f"{samples:,} x {variants:,}", trait_count]
        own = time_commands(build_command(
            "scan", genotypes, "--pheno", traits, "--all-traits", "--covar", directory / "covariates.tsv",
            "--mixed-model", "on" if arguments.mixed_model else "off", "-o", directory / "scan", "--force",
        ))  # fmt: skip
        yield [*label, "gwasbma", f"{own.seconds:.1f}", round(own.peak_mb), ""]
        peer_count = min(trait_count, arguments.peer_traits or trait_count)
        for peer, executable in ({} if arguments.alone else executables or {"plink2": "plink2"}).items():
            steps = build_peer_commands(peer, executable, genotypes, prepare_traits(directory, peer_count))
            name = _PEERS[peer] + f", scaled from {peer_count} traits" * (peer_count < trait_count)
            scale = trait_count / peer_count
            timeout = arguments.max_ratio * own.seconds / scale
            try:
                timing = time_commands(*(["timeout", timeout, *step] for step in steps))
            except subprocess.CalledProcessError as error:
                if error.returncode != _TIMEOUT_EXIT_CODE:
                    raise
                yield [*label, name, f"over {scale * timeout:.0f}", "", f"over {arguments.max_ratio:g}"]
            else:
                seconds = scale * timing.seconds
                yield [*label, name, f"{seconds:.1f}", round(timing.peak_mb), seconds / own.seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", default="20000x100000", metavar="SAMPLESxVARIANTS")
    parser.add_argument(
        "--traits", type=int, nargs="*", default=[20, 100], help="none only writes the inputs"
    )
    parser.add_argument("--missing-calls", type=float, default=0.001, help="without any, PLINK 2 is faster")
    parser.add_argument("--dosages", action="store_true", help="scan a .pgen of dosages")
    parser.add_argument("--mixed-model", action="store_true", help="use it, in a related cohort")
    for peer in ("ldak", "regenie"):
        parser.add_argument(
            f"--{peer}", metavar="EXECUTABLE", help=f"compare with {_PEERS[peer]}, not PLINK 2"
        )
    parser.add_argument("--alone", action="store_true", help="run no peer")
    parser.add_argument("--max-ratio", type=float, default=0, help="stop a peer at this multiple of our time")
    parser.add_argument("--peer-traits", type=int, help="scale PLINK 2's time from this many traits")
    header = ["Samples x variants", "Traits", "Run", "Seconds", "Peak MB", "Time over ours"]
    print_table(header, iter_rows(parser.parse_args()))


if __name__ == "__main__":
    main()
