"""Whole-process time of `train` beside LDAK's elastic net, and of `predict` beside PLINK 2's `--score`.

    python -m benchmarks.prediction_peers_speed train 10000x30000 --ldak PATH [--max-ratio 3]
    python -m benchmarks.prediction_peers_speed score 40000x1000000 [--max-ratio 3]

Compile the kernels first, with any such run at a small size.
"""

import subprocess

import click
import numpy as np
import pandas as pd

from benchmarks.harness import CORES, Command, build_command, prepare_study, print_table, time_commands
from benchmarks.mixed_model_speed import prepare_cohort

_TIMEOUT_EXIT_CODE = 124


def build_training_commands(samples: int, variants: int, ldak: str) -> tuple[Command, Command]:
    """gwasbma runs ten folds with no options, so it also finds relatives and components. LDAK fits once."""
    directory = prepare_cohort(samples, variants)
    table = pd.read_csv(directory / "phenotypes.tsv", sep="\t")
    table[["FID", "IID", "y1"]].to_csv(pheno := directory / "y1.tsv", sep="\t", index=False)
    own = build_command(
        "train", directory / "cohort.bed", "--pheno", pheno, "--force", "-o", directory / "model"
    )
    options = "--bfile", directory / "cohort", "--pheno", pheno, "--LOCO", "NO", "--max-threads", CORES
    return own, [ldak, "--elastic", directory / "elastic", *options]


def build_scoring_commands(samples: int, variants: int) -> tuple[Command, Command]:
    directory = prepare_study(samples, variants, "--validation-samples", 0)
    names = ["chr_name", "rsID", "centimorgans", "chr_position", "effect_allele", "other_allele"]
    table = pd.read_csv(directory / "discovery.bim", sep=r"\s+", names=names).drop(columns="centimorgans")
    table["effect_weight"] = np.random.default_rng(0).normal(0, 1e-3, len(table)).round(8)
    table.to_csv(weights := directory / "weights.txt", sep="\t", index=False)
    own = build_command(
        "predict", weights, directory / "discovery.bed", "--force", "-o", directory / "scores"
    )
    options = "--score", weights, 2, 4, 6, "header", "cols=scoresums", "--threads", CORES, "--memory", 4000
    return own, ["plink2", "--bfile", directory / "discovery", *options, "--out", directory / "plink"]


@click.command()
@click.argument("job", type=click.Choice(["train", "score"]))
@click.argument("size", metavar="SAMPLESxVARIANTS")
@click.option("--ldak", default="ldak", help="LDAK's executable.")
@click.option("--max-ratio", default=0.0, help="Stop the peer at this multiple of our time.")
def main(job: str, size: str, ldak: str, max_ratio: float) -> None:
    samples, variants = map(int, size.split("x"))
    is_training = job == "train"
    own, peer = (
        build_training_commands(samples, variants, ldak)
        if is_training
        else build_scoring_commands(samples, variants)
    )
    timing, name = time_commands(own), "LDAK --elastic" if is_training else "PLINK 2 --score"
    header = ["Run", "Seconds", "Peak MB", "Time over ours"]
    print_table(header, [["gwasbma", timing.seconds, round(timing.peak_mb), ""]])
    try:
        other = time_commands(["timeout", max_ratio * timing.seconds, *peer])
    except subprocess.CalledProcessError as error:
        if error.returncode != _TIMEOUT_EXIT_CODE:
            raise
        print(f"| {name} | over {max_ratio * timing.seconds:.0f} | | over {max_ratio:g} |")
    else:
        print(
            f"| {name} | {other.seconds:.3g} | {other.peak_mb:.0f} | {other.seconds / timing.seconds:.3g} |"
        )


if __name__ == "__main__":
    main()
