"""CPU time of each raw read in `genotypes/vcz`, against the same read through `zarr.Array`.

python -m benchmarks.store_reads [--samples N] [--variants N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import zarr

import gwasbma as gb
from benchmarks.harness import build_command, print_table, time_commands
from gwasbma.genotypes.vcz.arrays import get_chunk_slices, iter_chunk_indices, open_array, read_text
from gwasbma.genotypes.vcz.calls import StoredCalls
from gwasbma.genotypes.vcz.packed import PACKED, PackedCopy
from gwasbma.kernels.packed import pack_alleles
from gwasbma.storage.directory import Directory


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return the best of three calls, which excludes compiling and a cold page cache."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return min(seconds)


def iter_chunks(array: zarr.Array) -> Iterator[np.ndarray]:
    return (array[get_chunk_slices(array, index)] for index in iter_chunk_indices(array))


def compare_reads(store: Path) -> Iterator[tuple[str, float, float, float]]:
    names = "call_genotype", PACKED, "variant_id", "variant_allele"
    genotypes, packed, *texts = (open_array(Directory.from_location(store), name, 2) for name in names)
    rows = np.arange(genotypes.shape[0])
    reads = {
        "Packed copy, all variants (raw includes the checksums)": (
            lambda: sum(map(len, PackedCopy(genotypes).iter_tiles(rows))),
            lambda: sum(map(len, iter_chunks(packed))),
        ),
        "Packed copy, every 100th variant": (
            lambda: sum(map(len, PackedCopy(genotypes).iter_tiles(rows[::100]))),
            lambda: packed.oindex[rows[::100]],
        ),
        "Bit-shuffled call_genotype, to packed calls": (
            lambda: sum(map(len, StoredCalls(genotypes).iter_tiles(rows))),
            lambda: [len(pack_alleles(alleles)) for alleles in iter_chunks(genotypes)],
        ),
        "IDs and alleles, to Arrow": (
            lambda: [read_text(array) for array in texts],
            lambda: [pa.array(array[:].ravel().tolist()) for array in texts],
        ),
    }
    for name, functions in reads.items():
        raw_seconds, zarr_seconds = map(measure_cpu_seconds, functions)
        yield name, raw_seconds, zarr_seconds, zarr_seconds / raw_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=4_000)
    parser.add_argument("--variants", type=int, default=100_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        study, store = Path(directory, "study"), Path(directory, "study.vcz")
        size = "--samples", arguments.samples, "--variants", arguments.variants, "--validation-samples", 0
        time_commands(build_command("simulate", "pleiotropy", *size, "-o", study))
        gb.convert(study / "discovery.bed", store)
        print_table(["Read", "Raw, CPU s", "Zarr, CPU s", "Ratio"], compare_reads(store))


if __name__ == "__main__":
    main()
