"""BGEN 1.1 to 1.3 (Band and Marchini 2018), as specified at www.bgenformat.org.

The `bgen` package holds the GIL and cannot start at a given offset, so it cannot decode in parallel.
"""

import io
import logging
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO

import deflate
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasbma.errors import InputError
from gwasbma.genotypes.alleles import split_sites
from gwasbma.genotypes.calls import RoundedCalls, split_dosage_rows
from gwasbma.genotypes.cohort import Cohort, SampleCache
from gwasbma.genotypes.decode_cache import decode_hard_calls, open_dosages
from gwasbma.genotypes.dosage_fields import CallFields
from gwasbma.genotypes.file_token import FileToken
from gwasbma.genotypes.formats.bgen_index import find_variant_offsets
from gwasbma.genotypes.formats.bgen_samples import read_bgen_samples
from gwasbma.genotypes.requests import ReadOptions
from gwasbma.genotypes.variants import VARIANT_COLUMNS, collect_variants
from gwasbma.io.parsing import limits

log = logging.getLogger(__name__)

_PLAIN, _ZLIB, _ZSTANDARD = range(3)
_UNSPLIT = -1  # in place of an allele's index: the variant's values are missing
_EXTENT_COLUMNS = ("offset", "block_offset", "end")
_RECORD_COLUMNS = pa.schema(
    [*VARIANT_COLUMNS, *((name, pa.int64()) for name in ("allele_count", *_EXTENT_COLUMNS))]
)
_ZSTANDARD_CODEC = pa.Codec("zstd")
_MAX_BLOCK_BYTES, _MAX_GAP_BYTES = 1 << 30, 1 << 12
_HEADER_BYTES, _MAX_HEADER_BYTES = 1 << 8, 1 << 26  # of a variant's identifying data
_unpack_short, _unpack_integer = struct.Struct("<H").unpack_from, struct.Struct("<I").unpack_from
_BATCH_VARIANTS = 1 << 16


@dataclass(frozen=True)
class _Header:
    first_variant: int
    n_variants: int
    n_samples: int
    compression: int
    layout: int


@dataclass(frozen=True, eq=False)
class Bgen:
    """The dosages of a BGEN file. The arrays have a row for each variant, after `split_sites`."""

    token: FileToken
    header: _Header
    extents: np.ndarray  # the offsets of the variant's identifying data, of its block, and of its end
    alleles: np.ndarray  # the index of the ALT allele, or `_UNSPLIT`
    field: str = "BGEN probabilities"

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows), bool)

    def iter_dosage_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        batches = split_dosage_rows(rows, self.header.n_samples)
        buffer = np.empty((len(batches[0]) if batches else 0, 2, self.header.n_samples), np.float32)
        with self.token.guard_reads(), open(self.token.path, "rb") as file:
            for batch in batches:
                blocks = [*map(self._decompress_block, _iter_extents(file.fileno(), self.extents[batch, 1:]))]
                self._decode_blocks(file, batch, blocks, buffer)
                yield buffer[: len(batch)]

    def _decode_blocks(self, file: BinaryIO, rows: np.ndarray, blocks: list[Any], tile: np.ndarray) -> None:
        """Decode a tile in one call, as threads wait for the GIL after each."""
        from gwasbma.kernels.bgen import OUT_OF_RANGE, decode_blocks

        def describe_variant(index: int) -> str:
            contig, position, name, *_ = _read_variant(
                file.fileno(), self.extents[rows[index], 0], self.header
            )
            return f"{self.token.path}: variant {name} at {contig}:{position}"

        content, sizes = np.frombuffer(bytearray().join(blocks), np.uint8), np.array([*map(len, blocks)])
        if self.header.layout == 2:
            index, status = decode_blocks(content, sizes, self.alleles[rows], tile)
        elif (index := int(np.argmax(is_corrupt := sizes != 6 * self.header.n_samples))) or is_corrupt[0]:
            status = -1
        else:
            stored = content.view("<u2").reshape(len(rows), -1, 3) / np.float32(32768)
            probabilities = stored if self.alleles[rows[0]] else stored[..., ::-1]
            CallFields(probabilities=probabilities).compute_codings(describe_variant, tile[: len(rows)])
            return
        if status == OUT_OF_RANGE:
            raise InputError(f"{describe_variant(index)} has a probability outside 0-1. Make the file again.")
        if status:
            raise InputError(f"{describe_variant(index)} is corrupt. Copy the file again.")

    def _decompress_block(self, stored: memoryview) -> Any:
        """Return a buffer, which is empty if the block is corrupt."""
        if self.header.compression == _PLAIN:
            return stored
        size, compressed = int.from_bytes(stored[:4], "little"), stored[4:]
        if self.header.layout == 1:
            size, compressed = 6 * self.header.n_samples, stored
        try:
            if not 0 < size <= _MAX_BLOCK_BYTES:
                return b""
            if self.header.compression == _ZLIB:
                return deflate.zlib_decompress(compressed, size)
            return _ZSTANDARD_CODEC.decompress(compressed, size)
        except deflate.DeflateError, ValueError, OSError:
            return b""


def _iter_extents(descriptor: int, extents: np.ndarray) -> Iterator[memoryview]:
    """Yield the bytes from each start to each stop, with one read for each run of neighbours."""
    for run in np.split(extents, np.flatnonzero(extents[1:, 0] - extents[:-1, 1] > _MAX_GAP_BYTES) + 1):
        content = memoryview(os.pread(descriptor, run[-1, 1] - run[0, 0], run[0, 0]))
        yield from (content[start:stop] for start, stop in (run - run[0, 0]).tolist())


def read_bgen(path: str, cache: SampleCache, options: ReadOptions) -> Cohort:
    """Open a BGEN file, with the `.sample` beside it if there is one."""
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    token, columns = FileToken.from_path(path), [(np.empty((0, 3), np.int64), np.empty(0, np.int16))]

    def convert_batch(table: pa.Table) -> pa.Table:
        table = table.filter(options.sites.match_records(table)) if options.sites else table
        if options.split_alleles:
            table, _, numbers = split_sites(table)
            alleles = numbers.clip(1) - (not options.ref_first)
        else:
            is_multiallelic = pc.match_substring(table["alt"], ",").to_numpy()
            alleles = np.where(is_multiallelic, _UNSPLIT, options.ref_first)
        alleles[pc.equal(table["allele_count"], 1).to_numpy()] = _UNSPLIT
        columns.append((np.column_stack([table[name] for name in _EXTENT_COLUMNS]), alleles.astype(np.int16)))
        return table

    with token.guard_reads(), open(path, "rb") as file:
        try:
            header, embedded_ids = _read_header(file, path, cache)
        except EOFError, UnicodeDecodeError:
            raise InputError(f"{path} is truncated or corrupt. Copy it again.") from None
        offsets = find_variant_offsets(path, header.n_variants, options.sites) if options.sites else None
        batches = batched(
            _iter_variants(file, header, offsets, options.ref_first), _BATCH_VARIANTS, strict=False
        )
        variants = collect_variants(map(convert_batch, map(_build_table, batches)))
    samples, files = read_bgen_samples(path, header.n_samples, embedded_ids, cache)
    if not options.ref_first:
        log.info(
            f"{path}: BGEN does not say which allele is REF, so the last is, as in PLINK 2's own exports. "
            "UK Biobank's files need `ref_first=True`."
        )
    extents, alt_indices = map(np.concatenate, zip(*columns, strict=True))
    source = Bgen(token, header, extents, alt_indices)
    rounded = RoundedCalls(source, header.n_samples)
    if options.hard_calls:
        calls = decode_hard_calls(rounded, len(variants), path)
    else:
        calls = open_dosages(source, rounded, len(variants), path)
    return Cohort(variants, samples, calls, [path, *files])


def _read_header(file: BinaryIO, path: str, cache: SampleCache) -> tuple[_Header, list[str]]:
    """Return the header, and the sample IDs if the file has them."""
    offset, length, n_variants, n_samples = (_read_integer(file, 4) for _ in range(4))
    if file.read(4) not in (b"bgen", bytes(4)):
        raise InputError(f"{path} does not start as a BGEN file does. Check that it is one, and not zipped.")
    file.seek(length)
    flags = _read_integer(file, 4)
    header = _Header(offset + 4, n_variants, n_samples, flags & 3, flags >> 2 & 15)
    if header.layout not in (1, 2) or header.compression > _ZSTANDARD:
        raise InputError(f"{path} is not BGEN 1.1, 1.2 or 1.3. Rewrite it with qctool or plink2.")
    if not n_variants or not n_samples:
        raise InputError(f"{path} has {n_variants:,} variants and {n_samples:,} samples. Make it again.")
    limits.check_variants(path, n_variants)
    if not flags >> 31:
        return header, []
    file.seek(8, os.SEEK_CUR)
    key = n_samples, file.read(max(0, header.first_variant - file.tell()))
    if key not in cache:
        block = io.BytesIO(key[1])
        cache[key] = [_read_string(block, 2) for _ in range(n_samples)]
    return header, cache[key]


def _iter_variants(
    file: BinaryIO, header: _Header, offsets: Sequence[int] | None, ref_first: bool
) -> Iterator[tuple[Any, ...]]:
    """Yield the `_RECORD_COLUMNS` of the variants at `offsets`, or of all."""
    offset, file_size, location = header.first_variant, os.fstat(file.fileno()).st_size, "its header"
    for index in range(header.n_variants if offsets is None else len(offsets)):
        start = offset if offsets is None else offsets[index]
        try:
            contig, position, name, alleles, block, size = _read_variant(file.fileno(), start, header)
        except EOFError:
            raise InputError(
                f"{file.name} is truncated or corrupt after {location}. Copy it again."
            ) from None
        offset, location = block + size, f"variant {name} at {contig}:{position}"
        if offset > file_size:
            raise InputError(f"{file.name} is truncated or corrupt in {location}. Copy it again.")
        allele_count, ref = len(alleles), alleles.pop(0 if ref_first else -1)
        yield contig, position, name, ref, ",".join(alleles), allele_count, start, block, offset


def _build_table(variants: Sequence[tuple[Any, ...]]) -> pa.Table:
    table = pa.Table.from_arrays(list(zip(*variants, strict=True)), schema=_RECORD_COLUMNS)
    # UK Biobank writes chromosome 1 as 01.
    return table.set_column(0, "contig", pc.replace_substring_regex(table["contig"], r"^0([1-9XY])$", r"\1"))


def _read_variant(descriptor: int, offset: int, header: _Header) -> tuple[str, int, str, list[str], int, int]:
    """Return a variant's contig, position, ID and alleles, and the offset and size of its block."""
    size = _HEADER_BYTES
    while True:
        content = os.pread(descriptor, size, offset)
        try:
            *site, length, block_size = _parse_variant(content, header)
        except struct.error, UnicodeDecodeError:
            if len(content) < size or size > _MAX_HEADER_BYTES:
                raise EOFError from None
            size *= 16
        else:
            return *site, offset + length, block_size


def _parse_variant(content: bytes, header: _Header) -> tuple[Any, ...]:
    """Like `_read_variant`, at the start of `content`. Raise `struct.error` if that is too short."""
    cursor, texts, alleles = 4 if header.layout == 1 else 0, [], []
    for _ in range(3):
        end = cursor + 2 + _unpack_short(content, cursor)[0]
        texts.append(content[cursor + 2 : end].decode())
        cursor = end
    (position,) = _unpack_integer(content, cursor)
    allele_count = 2 if header.layout == 1 else _unpack_short(content, cursor + 4)[0]
    cursor += 4 if header.layout == 1 else 6
    for _ in range(allele_count):
        end = cursor + 4 + _unpack_integer(content, cursor)[0]
        alleles.append(content[cursor + 4 : end].decode())
        cursor = end
    (name, rsid, contig), (size,) = texts, _unpack_integer(content, cursor)
    is_unsized = header.layout == 1 and header.compression == _PLAIN
    extent = (cursor, 6 * header.n_samples) if is_unsized else (cursor + 4, size)
    return contig, position, rsid if rsid not in ("", ".") else name or ".", alleles or [""], *extent


def _read_integer(file: BinaryIO, size: int) -> int:
    if len(content := file.read(size)) < size:
        raise EOFError
    return int.from_bytes(content, "little")


def _read_string(file: BinaryIO, length_size: int) -> str:
    return file.read(_read_integer(file, length_size)).decode()
