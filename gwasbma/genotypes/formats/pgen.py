"""PLINK 2 filesets, read through pgenlib."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gwasbma.errors import InputError, import_extra
from gwasbma.genotypes.alleles import select_allele
from gwasbma.genotypes.calls import Calls, RoundedCalls, split_dosage_rows, split_tile_rows
from gwasbma.genotypes.cohort import Cohort, SampleCache, Samples, parse_chromosome_set, read_cached_samples
from gwasbma.genotypes.decode_cache import decode_hard_calls, sample_rows
from gwasbma.genotypes.file_token import FileToken
from gwasbma.genotypes.formats.plink import iter_bim_batches, read_fam
from gwasbma.genotypes.requests import ReadOptions
from gwasbma.genotypes.splitting import SiteSplitter, SplitCalls
from gwasbma.genotypes.variants import collect_variants
from gwasbma.io.parsing.cells import MISSING, match_cells
from gwasbma.io.parsing.fields import FieldFile
from gwasbma.io.people import get_variable_name
from gwasbma.io.sex import UNKNOWN, encode_sexes

_PVAR_COLUMNS = {"CHROM": "contig", "POS": "position", "ID": "id", "REF": "ref", "ALT": "alt"}
_PVAR_COLUMNS |= {"CM": "cm", "FILTER": "filter"}
_PSAM_COLUMNS = {"FID": "family_id", "IID": "id", "PAT": "paternal_id", "MAT": "maternal_id", "SEX": "sex"}


@dataclass(frozen=True, eq=False)
class Pgen:
    """A `.pgen`'s stored hard calls. Those with a third allele are missing."""

    token: FileToken
    n_samples: int
    n_variants: int
    multiallelic: np.ndarray  # ascending variant indices
    n_alleles: np.ndarray  # per multi-allelic variant
    chunk: int = 1

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        from gwasbma.kernels.packed import pack_alleles, pack_dosages

        batches = split_tile_rows(rows.astype(np.uint32), self.n_samples)
        counts = np.empty((len(batches[0]) if batches else 0, self.n_samples), np.int8)
        multiallelic = set(np.intersect1d(rows, self.multiallelic, assume_unique=True).tolist())
        with self.open_reader() as reader:
            for batch in batches:
                reader.read_list(batch, counts)
                tile = pack_dosages(counts[: len(batch)])
                for row in multiallelic.intersection(batch.tolist()) if multiallelic else ():
                    # `read_list` counts a third allele as REF.
                    tile[np.searchsorted(batch, row)] = pack_alleles(self.read_row_alleles(reader, row)[None])
                yield tile

    def read_alleles(self, rows: np.ndarray) -> np.ndarray:
        with self.open_reader() as reader:
            return np.array([self.read_row_alleles(reader, row) for row in rows.tolist()])

    def read_row_alleles(self, reader: Any, row: int) -> np.ndarray:
        alleles = np.empty(2 * self.n_samples, np.int32)
        reader.read_alleles(row, alleles)
        return alleles.clip(-1).astype(np.int16).reshape(-1, 2)

    def has_dosages(self) -> bool:
        """Return whether a sample of evenly spaced variants holds more than hard calls."""
        rows = sample_rows(self.n_variants, self.n_samples).astype(np.uint32)
        with self.open_reader() as reader:
            for batch in split_tile_rows(rows, self.n_samples):
                counts, dosages = (np.empty((len(batch), self.n_samples), kind) for kind in ("i1", "f4"))
                reader.read_list(batch, counts)
                reader.read_dosages_list(batch, dosages)
                if not np.array_equal(counts, dosages):
                    return True
            reader.read(self.n_variants - 1, counts[0])  # fails now if the file is truncated
        return False

    @contextmanager
    def open_reader(self) -> Iterator[Any]:
        pgenlib = import_extra("pgenlib", extra="pgen", purpose=f"Reading {self.token.path}")
        offsets = None
        if len(self.multiallelic):
            n_alleles = np.full(self.n_variants + 1, 2, np.uintp)
            n_alleles[0], n_alleles[self.multiallelic + 1] = 0, self.n_alleles
            offsets = np.cumsum(n_alleles)
        try:
            with (
                self.token.guard_reads(),
                pgenlib.PgenReader(
                    os.fsencode(self.token.path), self.n_samples, self.n_variants, allele_idx_offsets=offsets
                ) as reader,
            ):
                yield reader
        except RuntimeError as error:
            cause = error.args[0].decode() if isinstance(error.args[0], bytes) else str(error)
            raise InputError(
                f"{self.token.path} cannot be read ({' '.join(cause.split())}). It is truncated or damaged, "
                "or does not belong with its .pvar and .psam: copy or make them again."
            ) from None


@dataclass(frozen=True, eq=False)
class PgenDosages:
    """A `.pgen`'s dosages, which have no probabilities. A multi-allelic site has only hard calls."""

    file: Pgen
    split_rows: tuple[np.ndarray, np.ndarray] | None  # see `SiteSplitter.get_rows`
    field: str = "PGEN dosages"

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        return ~np.isin(rows if self.split_rows is None else self.split_rows[0][rows], self.file.multiallelic)

    def iter_dosage_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        from gwasbma.kernels.dosages import split_dosages

        with self.file.open_reader() as reader:
            for batch in split_dosage_rows(rows, self.file.n_samples):
                records, numbers = (
                    (each[batch] for each in self.split_rows) if self.split_rows else (batch, None)
                )
                dosages = np.empty((len(batch), self.file.n_samples), np.float32)
                reader.read_dosages_list(records.astype(np.uint32), dosages)
                for index in np.flatnonzero(~self.get_additive_only_mask(batch)):
                    alleles = self.file.read_row_alleles(reader, records[index])
                    alleles = alleles if numbers is None else select_allele(alleles, numbers[index])
                    dosages[index] = np.where(np.isin(alleles, (0, 1)).all(axis=1), alleles.sum(axis=1), -1)
                tile = np.empty((len(batch), 2, self.file.n_samples), np.float32)
                split_dosages(dosages, tile)
                yield tile


def read_pgen(pgen: str, cache: SampleCache, options: ReadOptions) -> Cohort:
    """Open `pgen` with the `.pvar` and `.psam` beside it."""
    prefix = pgen[: -len(".pgen")]
    files = [
        _find_file(prefix, *suffixes)
        for suffixes in ([".pgen"], [".pvar", ".pvar.zst", ".bim"], [".psam", ".fam"])
    ]
    token, splitter = FileToken.from_path(files[0]), SiteSplitter()
    with FileToken.from_path(files[1]).guard_reads():
        pvar = FieldFile(files[1], key="CHROM", variants=True)
        batches = _iter_pvar_batches(pvar)
        variants = collect_variants(splitter.split_batches(batches) if options.split_alleles else batches)
    samples, split_rows = read_cached_samples(files[2], _parse_psam, cache), splitter.get_rows()
    if split_rows is None:
        file = Pgen(token, len(samples["sample_id"]), len(variants), *variants.text.find_multiallelic())
    else:
        multiallelic, alt_counts = np.unique(split_rows[0][split_rows[1] > 0], return_counts=True)
        file = Pgen(
            token, len(samples["sample_id"]), int(split_rows[0][-1]) + 1, multiallelic, alt_counts + 1
        )
    if file.has_dosages():
        rounded = RoundedCalls(PgenDosages(file, split_rows), file.n_samples)
        if options.hard_calls:
            calls = decode_hard_calls(rounded, len(variants), pgen)
        else:
            calls = Calls.from_source(rounded, len(variants), rounded.dosages)
    else:
        calls = Calls.from_source(SplitCalls(file, *split_rows) if split_rows else file, len(variants))
    return Cohort(variants, samples, calls, files, attrs=parse_chromosome_set("\n".join(pvar.comments)))


def _find_file(prefix: str, *suffixes: str) -> str:
    for suffix in suffixes:
        if Path(prefix + suffix).is_file():
            return prefix + suffix
    raise InputError(
        f"{prefix}{suffixes[0]} does not exist. A PLINK 2 fileset needs its .pgen, .pvar and .psam together."
    )


def _iter_pvar_batches(file: FieldFile) -> Iterator[pa.RecordBatch]:
    if not file.header:
        return iter_bim_batches(file)
    columns = file.find_columns(_PVAR_COLUMNS)
    if set(_PVAR_COLUMNS.values()) - {"cm", "filter", *columns}:
        raise InputError(
            f"{file.path}: the header needs #CHROM, POS, ID, REF and ALT, between spaces or tabs."
        )
    return file.iter_batches(columns, is_shifted=lambda rows: ~match_cells(rows["ref"], "(?i)[ACGTN]+"))


def _parse_psam(path: str) -> Samples:
    """Parse a `.psam`. Each phenotype keeps its name, and a single one is also `sample_phenotype`."""
    file = FieldFile(path, key="IID")
    if not file.header:
        return read_fam(file)
    columns = {f"sample_{name}": index for name, index in file.find_columns(_PSAM_COLUMNS).items()}
    if "sample_id" not in columns:
        raise InputError(f"{path}: the header needs #IID, or #FID and IID, between spaces or tabs.")
    phenotypes = {
        get_variable_name(name): index
        for index, name in enumerate(file.header)
        if name and name.upper() not in (*_PSAM_COLUMNS, "SID")
    }
    if len(phenotypes) == 1:
        phenotypes["sample_phenotype"] = min(phenotypes.values())
    table = file.read_table(phenotypes | columns, is_shifted=_find_shifted_samples)
    samples = {name: table[name].to_numpy() for name in table.column_names}
    for name in phenotypes.keys() - columns.keys():  # PLINK 2 writes a missing category as NONE
        samples[name] = np.where(samples[name] == "NONE", "NA", samples[name])
    return samples | ({"sample_sex": encode_sexes(samples["sample_sex"])} if "sample_sex" in columns else {})


def _find_shifted_samples(rows: pa.RecordBatch) -> np.ndarray:
    """Detect a space in an ID, or a column that the header omits, by an invalid sex."""
    if "sample_sex" not in rows.column_names:
        return np.zeros(len(rows), bool)
    sexes = rows["sample_sex"].to_numpy(zero_copy_only=False)
    return (encode_sexes(sexes) == UNKNOWN) & ~np.isin(sexes, ["0", "-9", "U", "u", *MISSING])
