"""Run LDSC's `munge_sumstats.py` and METAL, with their default column names, on a scan's exports."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

from benchmarks.harness import build_command, prepare_study, print_table, time_commands


def compare_outputs(directory: Path, python2: Path, munge: Path, metal: Path) -> Iterator[list[object]]:
    study = prepare_study(2000, 6000, "--missing-rate", 0.005)
    inputs = study / "discovery.bed", "--pheno", study / "phenotypes.tsv", "--trait", "Da", "--trait", "Db"
    time_commands(
        build_command("scan", *inputs, "--no-report", "-o", directory / "scan"),
        *(
            build_command("export", directory / "scan", "--format", name, "-o", directory / f"{name}.txt.gz")
            for name in ("ldsc", "metal")
        ),
        [python2, munge, "--sumstats", directory / "ldsc.Da.txt.gz", "--out", directory / "munged"],
    )
    scan = pd.read_parquet(directory / "scan/scan.parquet").query("qc == ''").set_index("id")
    betas, weights = scan[["beta_a", "beta_b"]].to_numpy(), scan[["se_a", "se_b"]].to_numpy() ** -2.0
    z = np.sign(betas) * norm.isf(10 ** -scan[["mlog10p_a", "mlog10p_b"]].to_numpy(float) / 2)

    def compare_values(
        label: str, values: pd.Series, alleles: pd.Series, expected: np.ndarray
    ) -> list[object]:
        signs = np.where(alleles.str.upper().reindex(scan.index) == scan["alt"], 1, -1)
        return [label, len(scan), len(values), (signs * values.reindex(scan.index) - expected).abs().max()]

    munged = pd.read_csv(directory / "munged.sumstats.gz", sep="\t", index_col="SNP")
    yield compare_values("munge_sumstats.py, Z", munged["Z"], munged["A1"], z[:, 0])
    # The two traits stand for two studies of equal size.
    for scheme, column, expected in (
        ("STDERR", "Effect", np.average(betas, axis=1, weights=weights)),
        ("SAMPLESIZE", "Zscore", z.sum(axis=1) / np.sqrt(2)),
    ):
        (script := directory / "script").write_text(
            f"SCHEME {scheme}\nPROCESS {directory}/metal.Da.txt.gz\nPROCESS {directory}/metal.Db.txt.gz\n"
            f"OUTFILE {directory}/meta .tsv\nANALYZE\n"
        )
        time_commands([metal, script])
        meta = pd.read_csv(directory / "meta1.tsv", sep="\t", index_col="MarkerName")
        yield compare_values(f"METAL, SCHEME {scheme}, {column}", meta[column], meta["Allele1"], expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("python2", "munge", "metal"):
        parser.add_argument(name, type=Path)
    with tempfile.TemporaryDirectory() as directory:
        rows = compare_outputs(Path(directory), **vars(parser.parse_args()))
        print_table(["Program", "Variants exported", "In its output", "Largest difference"], rows)


if __name__ == "__main__":
    main()
