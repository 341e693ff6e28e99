"""PLINK 1 filesets, read in place."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from gwasbma.errors import InputError
from gwasbma.genotypes.calls import Calls, split_tile_rows
from gwasbma.genotypes.cohort import Cohort, SampleCache, Samples, read_cached_samples
from gwasbma.genotypes.file_token import FileToken
from gwasbma.genotypes.variants import collect_variants
from gwasbma.io.parsing.cells import match_cells
from gwasbma.io.parsing.fields import FieldFile, find_unlisted_fathers
from gwasbma.io.sex import encode_sexes

MAGIC = b"\x6c\x1b\x01"

_FAM_FIELDS = ("family_id", "id", "paternal_id", "maternal_id", "sex", "phenotype")
_HEADER_SEXES = ("sex", "gender", "v5", "x5", "4")  # the last three are R's and pandas' names for the column
_ROWS_CHECKED = 64


@dataclass(frozen=True)
class Bed:
    """A variant-major `.bed`, whose rows are already packed calls."""

    path: str
    n_samples: int
    chunk: int = 1
    token: FileToken | None = None

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        from gwasbma.kernels.rows import read_rows

        width = (self.n_samples + 3) // 4
        batches = split_tile_rows(rows, width)
        buffer = np.empty((len(batches[0]) if batches else 0, width), np.uint8)
        with (
            self.token.guard_reads() if self.token else nullcontext(),
            open(self.path, "rb", buffering=0) as file,
        ):
            for batch in batches:
                if not read_rows(file.fileno(), len(MAGIC), batch, buffer):
                    raise InputError(
                        f"{self.path} could not be read to its end. Check that it is still complete."
                    )
                yield buffer[: len(batch)]


def read_plink(bed: str, cache: SampleCache) -> Cohort:
    """Open `bed` with the `.bim` and `.fam` beside it."""
    bim, fam = (bed[: -len(".bed")] + suffix for suffix in (".bim", ".fam"))
    for path in (bed, bim, fam):
        if not Path(path).is_file():
            raise InputError(
                f"{path} does not exist. A PLINK fileset needs its .bed, .bim and .fam together."
            )
    token = FileToken.from_path(bed)
    _check_magic(bed)
    with FileToken.from_path(bim).guard_reads():
        variants = collect_variants(iter_bim_batches(FieldFile(bim, variants=True)))
    samples = read_cached_samples(fam, _parse_fam, cache)
    n_samples = len(samples["sample_id"])
    expected, size = len(MAGIC) + len(variants) * ((n_samples + 3) // 4), token.status.size
    if size != expected:
        raise InputError(
            f"{bed} has {size:,} bytes, but the {len(variants):,} variants of {bim} and the {n_samples:,} "
            f"samples of {fam} need {expected:,}. It is truncated, or the three files do not match: "
            "copy or make them again."
        )
    with token.guard_reads():
        _check_padding(bed, fam, n_samples, len(variants))
    calls = Calls.from_source(Bed(token.path, n_samples, token=token), len(variants))
    return Cohort(variants, samples, calls, [bed, bim, fam])


def iter_bim_batches(file: FieldFile) -> Iterator[pa.RecordBatch]:
    """Yield a `.bim`'s variants. Column 5 is ALT and 6 is REF. As in PLINK 2, the cM column is optional."""
    words = file.first_row.split()
    lacks_cm = len(words) == 5 and file.first_row.count("\t") < 5 and not words[3].isdecimal()
    names = ["contig", "id", *([] if lacks_cm else ["cm"]), "position", "alt", "ref"]
    return file.iter_batches(
        {name: index for index, name in enumerate(names)}, is_shifted=_find_shifted_variants
    )


def _find_shifted_variants(rows: pa.RecordBatch) -> np.ndarray:
    """Detect a space in an ID, which moves the position into ALT, and the cM, often 0, into position."""
    return match_cells(rows["alt"], r"\d\d+") | (
        match_cells(rows["alt"], r"\d") & (rows["position"].to_numpy() == 0)
    )


def _parse_fam(path: str) -> Samples:
    return read_fam(FieldFile(path))


def read_fam(file: FieldFile) -> Samples:
    table = file.read_table(
        {f"sample_{name}": index for index, name in enumerate(_FAM_FIELDS)},
        is_shifted=lambda rows: find_unlisted_fathers(
            zip(*(ids.to_pylist() for ids in rows.columns[:3]), strict=True)
        ),
    )
    samples = {name: np.array(table[name].to_pylist(), object) for name in table.column_names}
    # A .bed row has padding for up to three samples, so the file size may not reveal a header line.
    if (sex := samples["sample_sex"][0]).lower() in _HEADER_SEXES:
        raise InputError(f"{file.path} starts with a header: its first sex is {sex!r}. Remove that line.")
    if len(file.first_row.split()) > len(_FAM_FIELDS) and _has_row_numbers(samples):
        raise InputError(f"{file.path}: its first column numbers the rows. Write it without row names.")
    return samples | {"sample_sex": encode_sexes(samples["sample_sex"])}


def _has_row_numbers(samples: Samples) -> bool:
    """Detect row numbers, which shift the IIDs into the father column and so leave no founder."""
    numbered = all(family == str(row) for row, family in enumerate(samples["sample_family_id"], 1))
    fathers = set(samples["sample_paternal_id"])
    return numbered and len(fathers) > 1 and "0" not in fathers


def _check_padding(bed: str, fam: str, n_samples: int, n_variants: int) -> None:
    """Reject calls in the padding bits. A line lost from a .fam shifts the samples, yet the size may fit."""
    if not n_samples % 4:
        return
    width, padding_values = (n_samples + 3) // 4, set()
    with open(bed, "rb", buffering=0) as file:
        for row in range(0, n_variants, -(-n_variants // _ROWS_CHECKED)):
            file.seek(len(MAGIC) + (row + 1) * width - 1)
            padding_values.add(file.read(1)[0] >> 2 * (n_samples % 4))
    if len(padding_values) > 1:
        raise InputError(
            f"{bed} holds calls for more than the {n_samples:,} samples of {fam}. Restore the complete .fam, "
            "and drop samples with `remove`. If it is complete, rewrite the files with plink --make-bed."
        )


def _check_magic(bed: str) -> None:
    with open(bed, "rb") as file:
        start = file.read(len(MAGIC))
    if start == MAGIC[:2] + b"\x00":
        raise InputError(f"{bed} is in the old sample-major order. Rewrite it with plink --make-bed.")
    if start != MAGIC:
        raise InputError(
            f"{bed} does not start with the magic bytes of a PLINK .bed (6c 1b 01). "
            "Check that it is a genotype file, and not compressed or a BED file of regions."
        )
