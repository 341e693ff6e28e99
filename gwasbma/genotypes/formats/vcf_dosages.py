"""VCF and BCF read in place: opening lists each record's offset, and tasks parse their own records."""

import logging
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasbma.errors import InputError
from gwasbma.execution.blocks import map_blocks
from gwasbma.execution.checkpoints import open_sink
from gwasbma.genotypes.alleles import split_sites
from gwasbma.genotypes.calls import Calls, expand_calls, split_dosage_rows
from gwasbma.genotypes.contigs import get_canonical_contig_names
from gwasbma.genotypes.decode_cache import open_dosages
from gwasbma.genotypes.dosage_fields import VCF_FIELDS, CallFields, describe_fields
from gwasbma.genotypes.file_token import FileToken
from gwasbma.genotypes.formats.bgzf import BlockReader, CorruptBlockError
from gwasbma.genotypes.formats.vcf_index import IndexedContig, read_index
from gwasbma.genotypes.formats.vcf_records import BinaryCodec, MalformedRecordError, Record, TextCodec
from gwasbma.genotypes.formats.vcf_text import SITE_COLUMNS, split_byte_ranges
from gwasbma.genotypes.requests import ReadOptions, Sites
from gwasbma.genotypes.variants import Variants, collect_variants

log = logging.getLogger(__name__)

_EXTENT_COLUMNS = ("offset", "size", "head_size")
_RECORD_COLUMNS = pa.schema(
    [*SITE_COLUMNS, ("keys", pa.string()), *((name, pa.int64()) for name in _EXTENT_COLUMNS)]
)
_BATCH_RECORDS = 1 << 14
_BATCH_CALLS = 1 << 18
_PROBED_RECORDS = 512
_BUFFER_BYTES = 1 << 17
_MAX_INDEX_TASKS, _MIN_TASK_POSITIONS = 16, 64
_MAX_REQUESTED_PROPORTION = 0.1  # of a file of hard calls, beyond which parsing it whole is faster
_END = 1 << 62


@dataclass(frozen=True, eq=False)
class _File:
    name: str
    token: FileToken
    codec: TextCodec | BinaryCodec

    @contextmanager
    def open_reader(self) -> Iterator[BlockReader]:
        with self.token.guard_reads(), open(self.token.path, "rb", _BUFFER_BYTES) as file:
            yield BlockReader(file, self.token)

    def iter_records(self, reader: BlockReader, stop: int) -> Iterator[tuple[Record, int]]:
        """Yield each record that starts up to the virtual offset `stop`, with its own."""
        location = ""
        while True:
            try:
                if (offset := reader.tell()) > stop or reader.is_at_end():
                    return
                record = self.codec.read_record(reader)
            except CorruptBlockError, EOFError, MalformedRecordError:
                raise InputError(
                    f"{self.name}: a record{location} is malformed, corrupt or cut short. Each needs a "
                    "tab-separated column for every sample; check that the file was copied completely."
                ) from None
            if isinstance(record, Record):
                location = f" after {record.site[0]}:{record.site[1]}"
                yield record, offset
            elif location and record.startswith("#"):
                raise InputError(
                    f"{self.name} has a # line among its records. Join VCFs with bcftools concat, not cat."
                )


@dataclass(frozen=True, eq=False)
class VcfRecords:
    """The calls and dosages of a file. The arrays have a row for each variant, after `split_sites`."""

    file: _File
    extents: np.ndarray  # the record's virtual offset, and the two sizes of `Record`
    numbers: np.ndarray  # of the ALT allele, or 0 if the site is biallelic
    formats: np.ndarray  # indices into `format_keys`
    format_keys: list[str]
    is_phred: bool = False  # whether GP is Phred-scaled, and therefore ignored
    chunk: int = 1

    @property
    def n_samples(self) -> int:
        return self.file.codec.n_samples

    @property
    def field(self) -> str:
        return describe_fields([name for name in VCF_FIELDS if self.get_field_mask(name, slice(None)).any()])

    def get_field_mask(self, name: str, rows: slice | np.ndarray) -> np.ndarray:
        """Return which `rows` have usable values of the field `name`."""
        has_key = np.array([name in keys.split(":") for keys in self.format_keys], bool)
        mask = has_key[self.formats[rows]] & (name != "GP" or not self.is_phred)
        return mask & (self.numbers[rows] == 0) if name == "HDS" else mask

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        has_ds, has_gp, has_hds = (self.get_field_mask(name, rows) for name in VCF_FIELDS)
        return has_ds & ~has_gp & ~has_hds

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        from gwasbma.kernels.dosages import round_codings

        return map(round_codings, self.iter_dosage_tiles(rows, hard_calls=True))

    def iter_dosage_tiles(self, rows: np.ndarray, *, hard_calls: bool = False) -> Iterator[np.ndarray]:
        from gwasbma.kernels.vcf_fields import decode_cells

        with self.file.open_reader() as reader:
            for tile_rows in split_dosage_rows(rows, self.n_samples):
                tile, start = np.empty((len(tile_rows), 2, self.n_samples), np.float32), 0
                for batch, fields, codes in self.iter_fields(reader, tile_rows):
                    describe_variant = partial(self._describe_variant, batch)
                    if hard_calls:
                        codings = expand_calls(fields.compute_calls(describe_variant), fields.shape[1])
                    else:
                        codings = fields.compute_codings(describe_variant)
                    decode_cells(codings, codes, tile[start:])
                    start += len(batch)
                yield tile

    def iter_fields(
        self, reader: BlockReader, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, CallFields, np.ndarray]]:
        """Yield batches of `rows` that share a FORMAT, with the biallelic result of `parse_records`."""
        is_split, step = self.numbers[rows] > 0, max(1, _BATCH_CALLS // self.n_samples)
        breaks = np.flatnonzero((np.diff(self.formats[rows]) != 0) | is_split[1:] | is_split[:-1]) + 1
        edges = np.union1d(breaks, [*range(0, len(rows), step), len(rows)]).astype(int)
        for start, stop in pairwise(edges.tolist()):
            batch = rows[start:stop]
            number, keys = int(self.numbers[batch[0]]), self.format_keys[self.formats[batch[0]]]
            allele_count = self._count_alleles(batch[0]) if number else 2
            try:
                fields, codes = self.file.codec.parse_records(reader, self.extents[batch], keys, allele_count)
            except MalformedRecordError as error:
                raise InputError(
                    f"{self._describe_variant(batch, error.args[0])} {error.args[1]}. Correct it, or check "
                    "that the file was copied completely."
                ) from None
            fields = fields._replace(probabilities=None) if self.is_phred else fields
            fields = fields.select_allele(number, allele_count) if number else fields
            if all(values is None for values in fields):
                fields = CallFields(np.full((len(batch), self.n_samples, 2), -1, np.int16))
            yield batch, fields, codes

    def _count_alleles(self, row: int) -> int:
        while row + 1 < len(self.numbers) and self.numbers[row + 1] > self.numbers[row]:
            row += 1
        return int(self.numbers[row]) + 1

    def _describe_variant(self, rows: np.ndarray, index: int) -> str:
        with self.file.open_reader() as reader:
            reader.seek(int(self.extents[rows[index], 0]))
            contig, position, name, *_ = next(self.file.iter_records(reader, _END))[0].site
        return f"{self.file.name}: variant {'' if name == '.' else name + ' '}at {contig}:{position}"


def open_unstaged(
    token: FileToken,
    name: str,
    n_samples: int,
    header_contigs: Sequence[str],
    options: ReadOptions,
    keys_present: set[str],
) -> tuple[Variants, Calls] | None:
    """Open a file that has dosages, or that has an index and is mostly not requested. Otherwise return None.

    `keys_present` are FORMAT keys that its records have.
    """
    may_have_dosages = not options.hard_calls and not keys_present.isdisjoint(VCF_FIELDS)
    loci = options.sites.loci if options.sites else None
    index = None if loci is None else read_index(name, header_contigs)
    contigs = index[0] if index else []
    is_sparse = loci is not None and len(loci) < _MAX_REQUESTED_PROPORTION * sum(
        each.n_records for each in contigs
    )
    if not options.split_alleles or not (may_have_dosages or is_sparse):
        return None
    file, first_offset = _open_file(token, name, n_samples)
    is_phred = "GP" in keys_present and _has_phred_probabilities(file, first_offset)
    if is_phred:
        log.info(f"{name}: GP is Phred-scaled, so it is not used.")
        if not is_sparse and keys_present.isdisjoint({"DS", "HDS"}):
            return None
    located = _find_loci(file, contigs, loci) if contigs and loci is not None else None
    parts = _list_all_records(file, first_offset) if located is None else located
    variants, source = _collect_records(file, parts, options.sites)
    if "GP" not in keys_present and len(rows := np.flatnonzero(source.get_field_mask("GP", slice(None)))):
        is_phred = _has_phred_probabilities(file, int(source.extents[rows[0], 0]))
    source = replace(source, is_phred=is_phred)
    has_dosages = np.any([source.get_field_mask(key, slice(None)) for key in VCF_FIELDS], axis=0)
    if options.hard_calls or not has_dosages.any():
        return (
            (variants, Calls.from_source(source, len(variants))) if is_sparse or not len(variants) else None
        )
    return variants, open_dosages(
        source, source, len(variants), name, probed_rows=np.flatnonzero(has_dosages)
    )


def _open_file(token: FileToken, name: str, n_samples: int) -> tuple[_File, int]:
    """Return the file, and a virtual offset that is not after its first record."""
    file = _File(name, token, TextCodec(name, n_samples))
    with file.open_reader() as reader:
        if reader.read(3) != b"BCF":
            return file, 0
        reader.seek(0)
        return replace(file, codec=BinaryCodec.read_header(reader, n_samples)), reader.tell()


def _has_phred_probabilities(file: _File, first_offset: int) -> bool:
    """Judge by the first record that has values of GP, among a batch."""
    with file.open_reader() as reader, file.open_reader() as other_reader:
        reader.seek(first_offset)
        for _, pair in zip(range(_PROBED_RECORDS), file.iter_records(reader, _END), strict=False):
            if "GP" in pair[0].keys.split(":"):
                source = _collect_records(file, [_build_table([pair])], None)[1]
                _, fields, codes = next(source.iter_fields(other_reader, np.arange(1)))
                probabilities = None if fields.probabilities is None else fields.probabilities[:, codes[0]]
                if (is_phred := CallFields(probabilities=probabilities).is_phred()) is not None:
                    return is_phred
    return False


def _list_all_records(file: _File, first_offset: int) -> Iterable[pa.Table]:
    blocks = [(file, first_offset, _END, False)]
    if isinstance(file.codec, TextCodec):  # the start of a binary record cannot be recognised
        with file.open_reader() as reader:
            starts = [reader.get_virtual_offset(start) for start, _ in split_byte_ranges(file.token.path)]
        blocks = [(file, start, stop, start > 0) for start, stop in pairwise([*starts, _END])]
    sink = open_sink("records", file.name, [block[1:] for block in blocks])
    return map_blocks(_list_records, blocks, sink, label=f"Listing the variants of {file.name}")


def _list_records(file: _File, start: int, stop: int, skips_line: bool) -> pa.Table:
    """Return the records that start after the virtual offset `start` if `skips_line`, or else from it."""
    with file.open_reader() as reader:
        try:
            reader.seek(start)
            for _ in reader.iter_line_parts(skip=True) if skips_line else ():
                pass
        except CorruptBlockError:
            raise InputError(f"{file.name} is corrupt after byte {start >> 16:,}. Copy it again.") from None
        return _build_table(file.iter_records(reader, stop))


def _find_loci(file: _File, contigs: Sequence[IndexedContig], loci: pa.Table) -> list[pa.Table] | None:
    """Return the records at `loci` through an index, or None if an ID that they came from is not there."""
    names = loci["contig"].combine_chunks().dictionary_encode()
    requested_names = np.array(get_canonical_contig_names(names.dictionary.to_pylist(), 22), object)
    blocks, expected_ids = [], []
    for contig, name in zip(
        contigs, get_canonical_contig_names([each.name for each in contigs], 22), strict=True
    ):
        requested = loci.filter((requested_names == name)[names.indices.to_numpy()])
        positions = np.unique(requested["position"].to_numpy())
        step = max(_MIN_TASK_POSITIONS, -(-len(positions) // _MAX_INDEX_TASKS))
        blocks += [
            (file, contig, positions[start : start + step]) for start in range(0, len(positions), step)
        ]
        expected_ids += requested["id"].drop_null().to_pylist()
    sink = open_sink("loci", file.name, loci["position"].to_numpy(), [block[1].name for block in blocks])
    parts = list(map_blocks(_list_positions, blocks, sink, label=f"Finding variants in {file.name}"))
    found_ids = {name for part in parts for name in part["id"].to_pylist()} if expected_ids else set()
    return parts if found_ids.issuperset(expected_ids) else None


def _list_positions(file: _File, contig: IndexedContig, positions: np.ndarray) -> pa.Table:
    """Return the records of `contig` at the ascending `positions`."""
    anchors, found = [(0, contig.begin), *contig.anchors], []
    with file.open_reader() as reader:

        def read_from(offset: int, position: int) -> Iterator[tuple[Record, int]]:
            try:
                reader.seek(offset)
            except CorruptBlockError:
                raise InputError(
                    f"{file.name} has a corrupt block near {contig.name}:{position}. Copy it again."
                ) from None
            return file.iter_records(reader, contig.end - 1)

        records = read_from(contig.begin, 1)
        current = next(records, None)
        for position in positions.tolist():
            # An anchor is the first record of a bin, which other bins' records at its position may precede.
            for index in reversed(range(bisect_right(anchors, (position, _END)))):
                if current is None or (offset := anchors[index][1]) <= current[1]:
                    break
                candidates = read_from(offset, position)
                if (first := next(candidates, None)) and first[0].site[1] < position:
                    records, current = candidates, first
                    break
                records = read_from(current[1], position)
                next(records)
            while current is not None and current[0].site[1] <= position:
                found += [current] * (current[0].site[1] == position and current[0].site[0] == contig.name)
                current = next(records, None)
    return _build_table(found)


def _build_table(records: Iterable[tuple[Record, int]]) -> pa.Table:
    rows = ((*site, keys, offset, *sizes) for (site, keys, *sizes), offset in records)
    batches = (
        pa.RecordBatch.from_arrays(list(zip(*batch, strict=True)), schema=_RECORD_COLUMNS)
        for batch in batched(rows, _BATCH_RECORDS, strict=False)
    )
    return pa.Table.from_batches(batches, _RECORD_COLUMNS)


def _collect_records(
    file: _File, parts: Iterable[pa.Table], sites: Sites | None
) -> tuple[Variants, VcfRecords]:
    format_keys: dict[str, int] = {}
    columns = [(np.empty((0, 3), np.int64), np.empty(0, np.int16), np.empty(0, np.int16))]

    def convert_part(part: pa.Table) -> pa.Table:
        table, _, numbers = split_sites(part.filter(sites.match_records(part)) if sites else part)
        keys = pc.dictionary_encode(table["keys"].combine_chunks())
        formats = np.array(
            [format_keys.setdefault(name, len(format_keys)) for name in keys.dictionary.to_pylist()], np.int16
        )
        extents = np.column_stack([table[name] for name in _EXTENT_COLUMNS])
        columns.append((extents, numbers, formats[keys.indices.to_numpy()]))
        return table

    variants = collect_variants(map(convert_part, parts))
    extents, numbers, formats = map(np.concatenate, zip(*columns, strict=True))
    return variants, VcfRecords(file, extents, numbers, formats, list(format_keys))
