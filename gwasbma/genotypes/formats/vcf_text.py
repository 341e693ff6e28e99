"""The fast parser for text VCF with GT calls. It reads byte ranges in parallel, and needs no index.

A file with any unsupported record falls back to htslib, which takes ten times as long per call.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gwasbma.errors import InputError
from gwasbma.genotypes.alleles import split_sites
from gwasbma.genotypes.decode_cache import CacheFile, DecodedCalls, create_cache_file
from gwasbma.genotypes.file_token import FileToken
from gwasbma.genotypes.formats.vcf_index import get_part_bytes
from gwasbma.genotypes.variants import VARIANT_COLUMNS
from gwasbma.io.parsing import limits
from gwasbma.io.parsing.text import GZIP

_BGZF_BLOCK = re.compile(rb"\x1f\x8b\x08\x04.{6}\x06\x00BC\x02\x00", re.DOTALL)
_CALL = re.compile(r"[/|]?(\d+|\.)([/|](\d+|\.))*(:.*)?")
_MAX_BLOCK_BYTES = 1 << 16
_READ_BYTES = 1 << 20

SITE_COLUMNS = VARIANT_COLUMNS.append(pa.field("filter", pa.string()))


@dataclass(frozen=True)
class ParsedPart:
    """The result of parsing one part of a VCF."""

    sites: pa.Table  # a row for each record, even if `calls` has one for each ALT allele
    calls: DecodedCalls
    n_from_dosages: int = 0
    n_headers: int = 0
    n_without_calls: int = 0
    has_keys: bool = False  # whether a record may have any of the FORMAT keys that were looked for


def split_byte_ranges(path: str) -> list[tuple[int, int]]:
    """Return byte ranges of the file that can be decompressed independently."""
    size = Path(path).stat().st_size
    offsets = list(range(0, size, get_part_bytes(size)))
    with open(path, "rb") as file:
        start = file.read(16)
        if _BGZF_BLOCK.match(start):
            blocks = [
                (file.seek(offset), _BGZF_BLOCK.search(file.read(_MAX_BLOCK_BYTES + 16)))
                for offset in offsets
            ]
            offsets = sorted({offset + block.start() for offset, block in blocks if block})
        elif start.startswith(GZIP):
            offsets = [0]
    return list(pairwise([*offsets, size]))


def parse_range(
    token: FileToken, start: int, stop: int, n_samples: int, splits: bool, keys: Sequence[str], directory: str
) -> ParsedPart | None:
    """Decode the lines that follow a newline in the range. Return None if a record is unsupported."""
    from gwasbma.kernels.packed import pack_dosages
    from gwasbma.kernels.vcf import OVERFLOW, parse_lines

    path, sites, n_headers, has_keys = token.path, bytearray(), 0, False
    with token.guard_reads(), create_cache_file(directory) as file:
        for text in _iter_line_batches(path, start, stop):
            if text is None:
                return None
            fields, capacity, n_rows = (
                np.empty(len(text), np.uint8),
                len(text) // (2 * n_samples) + 1,
                OVERFLOW,
            )
            while n_rows == OVERFLOW:
                counts, capacity = np.empty((capacity, n_samples), np.int8), 2 * capacity
                n_rows, site_bytes, headers = parse_lines(
                    np.frombuffer(text, np.uint8), counts, fields, splits
                )
            if n_rows < 0:
                _check_record(bytes(text[site_bytes:]).partition(b"\n")[0], n_samples, path)
                return None
            file.write(pack_dosages(counts[:n_rows]).data)
            has_keys |= _contains_key(text, keys)
            sites += fields[:site_bytes].data
            n_headers += headers
    try:
        variants = _parse_sites(sites)
    except pa.ArrowInvalid:
        return None
    row_count = len(split_sites(variants)[0] if splits else variants)
    return ParsedPart(
        variants,
        DecodedCalls(CacheFile(file.name, n_samples), row_count, 0),
        n_headers=n_headers,
        has_keys=has_keys,
    )


def _contains_key(text: memoryview, keys: Sequence[str]) -> bool:
    """Return whether a record in `text` may have one of the FORMAT `keys` after GT."""
    content = bytes(text) if keys else b""
    return b":" in content and any(f":{key}{end}".encode() in content for key in keys for end in ":\t")


def _check_record(line: bytes, n_samples: int, path: str) -> None:
    """Reject a record that is unsafe for htslib: it ignores surplus columns, and a bad GT can crash it."""
    fields = line.decode(errors="replace").rstrip().split("\t")
    if len(fields) < 10 or not fields[1].isdecimal():
        return
    location, cells = f"{path}, at {fields[0]}:{fields[1]}", fields[9:]
    if len(cells) != n_samples:
        raise InputError(
            f"{location}: the record has columns for {len(cells):,} samples, but the #CHROM line names "
            f"{n_samples:,}. Correct the header, or check that the file was copied completely."
        )
    for column, cell in enumerate(cells if fields[8].split(":")[0] == "GT" else (), 10):
        if not _CALL.fullmatch(cell):
            raise InputError(
                f"{location}, column {column}: {cell[:40]!r} is not a call, such as 0/1, or ./. if missing. "
                "Correct it, or check that the file was copied completely."
            )


def _iter_line_batches(path: str, start: int, stop: int) -> Iterator[memoryview | None]:
    """Yield batches of complete lines after the first newline, then None if decompression fails."""
    try:
        with pa.OSFile(path) as file:
            compression = "gzip" if file.read(2) == GZIP else None
            current, following = (
                pa.input_stream(file.get_stream(first, last - first), compression)
                for first, last in ((start, stop), (stop, file.size()))
            )
            remainder, in_line = b"", False
            while data := current.read(max(_READ_BYTES, len(remainder))):
                text = remainder + data
                if not in_line:
                    _, newline, text = text.partition(b"\n")
                    in_line = bool(newline)
                end = text.rfind(b"\n") + 1
                yield memoryview(text)[:end]
                remainder = text[end:]
                limits.check_line(path, len(remainder))
            while in_line:
                data = following.read(max(_MAX_BLOCK_BYTES, len(remainder)))
                ending, newline, _ = data.partition(b"\n")
                remainder += ending
                limits.check_line(path, len(remainder))
                in_line = bool(data and not newline)
            if remainder:
                yield memoryview(remainder + b"\n")
    except OSError:
        yield None


def _parse_sites(sites: bytearray) -> pa.Table:
    if not sites:
        return SITE_COLUMNS.empty_table()
    table = csv.read_csv(
        pa.py_buffer(sites),
        csv.ReadOptions(column_names=SITE_COLUMNS.names, use_threads=False, block_size=1 << 26),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=SITE_COLUMNS, null_values=[]),
    )
    return table.set_column(4, "alt", pc.if_else(pc.equal(table["alt"], "."), "", table["alt"]))
