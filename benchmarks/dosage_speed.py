"""Whole-process scans of dosages beside PLINK 2, with a normal trait and 10 covariates.

    python -m benchmarks.dosage_speed zlib|zstd|store|vcf... [--samples N] [--variants N] [--prepare]

The samples are pairs of haplotypes that Minimac4 imputed. To save time, 20 million calls are repeated.
"""

import argparse
import struct
import subprocess
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import deflate
import numpy as np
import pandas as pd
import pyarrow as pa
from cyvcf2 import VCF

from benchmarks.harness import CORES, SCRATCH, build_command, prepare_input, print_table, time_commands
from benchmarks.imputed_cohort import format_header, prepare_imputed_cohort
from gwasbma.genotypes.formats.bgzf import BGZF_END, compress_blocks

_DISTINCT_CALLS, _COVARIATES, _CONTIGS = 20_000_000, 10, 20
_FIELDS = {"GT": "Number=1,Type=String", "DS": "Number=A,Type=Float", "GP": "Number=G,Type=Float"}
_TIMEOUT_EXIT_CODE = 124


def iter_probabilities(sample_count: int, count: int) -> Iterator[np.ndarray]:
    """Yield the (samples, 3) probabilities of `count` evenly spaced variants."""
    cohort = prepare_imputed_cohort()
    pairs = np.random.default_rng(0).integers(2 * cohort.true_counts.shape[1], size=(2, sample_count))
    for record in islice(VCF(cohort.path), 0, None, max(1, len(cohort.true_counts) // count)):
        first, second = record.format("HDS").ravel()[pairs].astype(float)
        none, two = (1 - first) * (1 - second), first * second
        yield np.column_stack([none, (1 - none - two).clip(0), two])


def round_probabilities(probabilities: np.ndarray, total: int) -> np.ndarray:
    return np.diff(np.rint(total * probabilities.cumsum(axis=1)).astype(int), prepend=0)


def iter_sites(variant_count: int) -> Iterator[tuple[str, int, str]]:
    per_contig = -(-variant_count // _CONTIGS)
    return ((str(1 + i // per_contig), 1 + 20_000 * (i % per_contig), f"v{i}") for i in range(variant_count))


def write_bgen(path: Path, sample_count: int, variant_count: int, codec: str) -> None:
    def encode_block(probabilities: np.ndarray) -> bytes:
        start = struct.pack("<IHBB", sample_count, 2, 2, 2) + bytes([2]) * sample_count + bytes([0, 8])
        plain = start + round_probabilities(probabilities, 255)[:, :0:-1].astype(np.uint8).tobytes()
        body = deflate.zlib_compress(plain) if codec == "zlib" else pa.compress(plain, "zstd", asbytes=True)
        return struct.pack("<II", 4 + len(body), len(plain)) + body

    def encode_text(text: str, size: int = 2) -> bytes:
        return len(text).to_bytes(size, "little") + text.encode()

    count = min(_DISTINCT_CALLS // sample_count, variant_count)
    blocks = cycle(map(encode_block, islice(iter_probabilities(sample_count, count), count)))
    with path.open("wb") as file:
        file.write(struct.pack("<4I4sI", 20, 20, variant_count, sample_count, b"bgen", 9 + (codec != "zlib")))
        for (contig, position, name), block in zip(iter_sites(variant_count), blocks, strict=False):
            file.write(b"".join(map(encode_text, ("", name, contig))) + struct.pack("<IH", position, 2))
            file.write(encode_text("C", 4) + encode_text("A", 4) + block)
    rows = "".join(f"0 s{index} 0\n" for index in range(sample_count))
    path.with_suffix(".sample").write_text(f"ID_1 ID_2 missing\n0 0 0\n{rows}")


def write_vcf(path: Path, sample_count: int, variant_count: int) -> None:
    """Write numbers as Minimac4 does, without trailing zeros."""
    numbers, calls = (
        np.array([f"{k / 1000:g}" for k in range(2001)], "T"),
        np.array(["0|0", "0|1", "1|1"], "T"),
    )

    def encode_cells(probabilities: np.ndarray) -> bytes:
        none, one, two = round_probabilities(probabilities, 1000).T
        cells = calls[probabilities.argmax(axis=1)] + ":" + numbers[one + 2 * two] + ":" + numbers[none]
        return compress_blocks(
            ("\t".join((cells + "," + numbers[one] + "," + numbers[two]).tolist()) + "\n").encode(), 6
        )

    count = min(_DISTINCT_CALLS // sample_count, variant_count)
    blocks = cycle(map(encode_cells, islice(iter_probabilities(sample_count, count), count)))
    with path.open("wb") as file:
        file.write(
            compress_blocks(format_header(sample_count, [*map(str, range(1, _CONTIGS + 1))], _FIELDS), 6)
        )
        for (contig, position, name), block in zip(iter_sites(variant_count), blocks, strict=False):
            site = f"{contig}\t{position}\t{name}\tA\tC\t.\tPASS\t.\tGT:DS:GP\t"
            file.write(compress_blocks(site.encode(), 1) + block)
        file.write(BGZF_END)


def prepare_race(directory: Path, name: str, samples: int, variants: int) -> tuple[Path, list[object]]:
    """Return gwasbma's input, and PLINK 2's options for the same dosages."""
    if name == "store":
        bgen, options = prepare_race(directory, "zstd", samples, variants)
        prepare_input(
            directory / "a.pgen",
            ["plink2", *options, "--make-pgen", "--memory", 4000, "--out", directory / "a"],
        )
        store = directory / "a.vcz"
        return prepare_input(store, build_command("convert", bgen, "-o", store)), ["--pfile", directory / "a"]
    path = directory / ("a.vcf.gz" if name == "vcf" else f"{name}.bgen")
    if not path.exists():
        write_vcf(path, samples, variants) if name == "vcf" else write_bgen(path, samples, variants, name)
    if name == "vcf":
        return path, ["--vcf", path, "dosage=DS"]
    return path, ["--bgen", path, "ref-last", "--sample", path.with_suffix(".sample")]


def iter_races(arguments: argparse.Namespace) -> Iterator[list[object]]:
    directory = SCRATCH / f"dosages_{arguments.samples}_{arguments.variants}"
    directory.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(0).normal(size=(arguments.samples, 1 + _COVARIATES)).round(4)
    table = pd.DataFrame(values, [f"s{index}" for index in range(arguments.samples)]).add_prefix("c")
    for name, columns in (("trait.tsv", table.iloc[:, :1]), ("covariates.tsv", table.iloc[:, 1:])):
        columns.to_csv(directory / name, sep="\t", index_label="IID")
    tables = "--pheno", directory / "trait.tsv", "--covar", directory / "covariates.tsv"
    for name in arguments.inputs:
        path, options = prepare_race(directory, name, arguments.samples, arguments.variants)
        if arguments.prepare:
            continue
        ours = time_commands(
            build_command(
                "scan",
                path,
                *tables,
                "--mixed-model",
                "off",
                "--no-report",
                "--force",
                "-o",
                directory / "scan",
            )
        )
        limit, threads = arguments.max_ratio * ours.seconds, ("--threads", CORES, "--memory", 4000)
        try:
            peer = time_commands(
                [
                    "timeout",
                    limit,
                    "plink2",
                    *options,
                    *tables,
                    *threads,
                    "--glm",
                    "hide-covar",
                    "--out",
                    directory / "glm",
                ]
            )
            yield [name, ours.seconds, round(ours.peak_mb), peer.seconds, peer.seconds / ours.seconds]
        except subprocess.CalledProcessError as error:
            if error.returncode != _TIMEOUT_EXIT_CODE:
                raise
            yield [
                name,
                ours.seconds,
                round(ours.peak_mb),
                f"over {limit:.0f}",
                f"over {arguments.max_ratio:g}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", choices=["zlib", "zstd", "store", "vcf"])
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--variants", type=int, default=100_000)
    parser.add_argument(
        "--max-ratio", type=float, default=100, help="Stop PLINK 2 beyond this ratio of times."
    )
    parser.add_argument("--prepare", action="store_true", help="Only write the inputs.")
    print_table(["Input", "gwasbma, s", "Peak MB", "PLINK 2, s", "Ratio"], iter_races(parser.parse_args()))


if __name__ == "__main__":
    main()
