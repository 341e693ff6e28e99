"""Small cohorts, and literal writers of each format against which the readers are tested."""

import shutil
import struct
import subprocess
import zlib

import numpy as np
import pyarrow as pa
import pytest
import xarray as xr

from gwasbma.genotypes.blocks import Genotypes
from gwasbma.genotypes.dataset import get_original_calls
from gwasbma.kernels.packed import unpack_dosages
from tests.studies import read_variants

CALL_DIMS = ("variants", "samples", "ploidy")
ALLELES = np.array([[0, 0], [0, 1], [1, 1], [-1, -1]], np.int8)


def draw_counts(n_variants=53, n_samples=37, seed=0):
    """Draw ALT counts, with -1 for missing."""
    return np.random.default_rng(seed).choice(
        [0, 1, 2, -1], (n_variants, n_samples), p=[0.5, 0.3, 0.15, 0.05]
    )


def build_dataset(counts):
    n_variants, n_samples = counts.shape
    return xr.Dataset(
        {
            "contig_id": ("contigs", np.array(["1", "chrX"], object)),
            "variant_contig": ("variants", (np.arange(n_variants) >= n_variants // 2).astype("i1")),
            "variant_position": ("variants", 100 * np.arange(1, n_variants + 1)),
            "variant_id": ("variants", np.array([f"rs{i}" for i in range(n_variants)], object)),
            "variant_allele": (("variants", "alleles"), np.array([["A", "CT"]] * n_variants, object)),
            "sample_id": ("samples", np.array([f"{i:03}" for i in range(n_samples)], object)),
            "call_genotype": (CALL_DIMS, ALLELES[counts]),
            "call_genotype_mask": (CALL_DIMS, ALLELES[counts] < 0),
        }
    )


def read_counts(ds, variants=None):
    """Return the ALT counts that the kernels receive."""
    variants = np.arange(ds.sizes["variants"]) if variants is None else np.asarray(variants)
    return unpack_dosages(read_variants(ds, variants), ds.sizes["samples"])


def read_codings(ds, variants=None):
    """Return the dosage tile that the kernels receive."""
    variants = np.arange(ds.sizes["variants"]) if variants is None else np.asarray(variants)
    return Genotypes(ds, dosages=True).select_variants(variants).compute().read_dosages()


def get_source(ds):
    return get_original_calls(ds).segments[0].source


def require_tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    subprocess.run([name, *map(str, arguments)], check=True, capture_output=True)


def format_vcf(records, n_samples, contigs=(), filters=None):
    """Format `records`, each (contig, position, id, ref, alt, format, cells), with optional FILTER values."""
    fields = {"GT": (1, "String"), "DS": (1, "Float"), "GP": ("G", "Float"), "DP": (1, "Integer")}
    fields |= {"FT": (1, "String"), "HDS": (2, "Float")}
    filters = filters or ["."] * len(records)
    sample_ids = "\t".join(f"{i:03}" for i in range(n_samples))
    lines = [
        "##fileformat=VCFv4.3",
        *(f"##contig=<ID={contig}>" for contig in contigs),
        *(f'##FORMAT=<ID={key},Number={n},Type={kind},Description="">' for key, (n, kind) in fields.items()),
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{sample_ids}",
        *(
            "\t".join([*map(str, site), ".", status, ".", form, *cells])
            for (*site, form, cells), status in zip(records, filters, strict=True)
        ),
    ]
    return "\n".join(lines) + "\n"


def build_vcf_records(counts):
    words = np.array(["0/0", "1|0", "1/1", "./."])
    return [("1", 100 * (i + 1), f"rs{i}", "A", "CT", "GT", words[row]) for i, row in enumerate(counts)]


def write_bgen(path, variants, sample_ids, *, layout=2, compression=1, bits=8, phased=False, named=True):
    """Write `variants`, each (alleles, each sample's stored probabilities or None if missing)."""

    def encode_string(word, size=2):
        return len(word).to_bytes(size, "little") + word.encode()

    def encode_probabilities(alleles, stored):
        if layout == 1:
            triples = [(*pair, 1 - sum(pair)) if pair else (0, 0, 0) for pair in stored]
            return np.rint(32768 * np.array(triples)).astype("<u2").tobytes()
        ploidies = [2 if numbers is None or len(alleles) > 2 else len(numbers) for numbers in stored]
        flags = bytes(
            ploidy + 128 * (numbers is None) for ploidy, numbers in zip(ploidies, stored, strict=True)
        )
        numbers = [round(p * (2**bits - 1)) for values in stored for p in values or (0, 0)]
        data = sum(number << bits * index for index, number in enumerate(numbers))
        start = struct.pack("<IHBB", len(sample_ids), len(alleles), min(ploidies), max(ploidies))
        return start + flags + bytes([phased, bits]) + data.to_bytes(-(-bits * len(numbers) // 8), "little")

    ids = b"".join(map(encode_string, sample_ids))
    ids = struct.pack("<II", 8 + len(ids), len(sample_ids)) + ids if named else b""
    flags = compression | layout << 2 | named << 31
    content = struct.pack("<IIII4sI", 20 + len(ids), 20, len(variants), len(sample_ids), b"bgen", flags) + ids
    for index, (alleles, stored) in enumerate(variants):
        content += struct.pack("<I", len(sample_ids)) if layout == 1 else b""
        content += (
            encode_string(f"v{index}")
            + encode_string(f"rs{index}")
            + encode_string("01")
            + struct.pack("<I", index + 1)
        )
        content += struct.pack("<H", len(alleles)) if layout == 2 else b""
        content += b"".join(encode_string(allele, 4) for allele in alleles)
        plain = encode_probabilities(alleles, stored)
        block = [plain, zlib.compress(plain), pa.compress(plain, "zstd", asbytes=True)][compression]
        block = struct.pack("<I", len(plain)) + block if layout == 2 and compression else block
        content += block if (layout, compression) == (1, 0) else struct.pack("<I", len(block)) + block
    path.write_bytes(content)
    return path
