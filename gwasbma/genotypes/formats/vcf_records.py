"""Single records of a text VCF or a BCF: their sites, and their fields GT, DS, GP and HDS."""

import re
import struct
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from gwasbma.genotypes.dosage_fields import CallFields
from gwasbma.genotypes.formats.bgzf import BlockReader, CorruptBlockError
from gwasbma.io.parsing import limits

_HEAD_BYTES = 1 << 10
_PADDING = np.full(80, ord("\n"), np.uint8)
_BCF_DTYPES = {0: "i1", 1: "i1", 2: "<i2", 3: "<i4", 5: "<f4", 7: "u1"}
_DICTIONARY_LINE = re.compile(
    r"(?m)^##(contig|FILTER|INFO|FORMAT)=<(?:.*?,)??ID=([^,>]+).*?(?:,IDX=(\d+))?>\r?$"
)


class MalformedRecordError(Exception):
    """Its arguments are the record's index in a batch, and a description of the fault."""


class Record(NamedTuple):
    """`site` is CHROM, POS, ID, REF, ALT and FILTER. `size` is the record's uncompressed bytes."""

    site: tuple[str, int, str, str, str, str]
    keys: str  # FORMAT
    size: int
    head_size: int = 0  # of a line, up to the tab before the first sample


def _count_values(allele_count: int) -> dict[str, int]:
    return {"DS": allele_count - 1, "GP": allele_count * (allele_count + 1) // 2, "HDS": 2}


@dataclass(frozen=True)
class TextCodec:
    path: str
    n_samples: int

    def read_record(self, reader: BlockReader) -> Record | str:
        """Consume a line. If it is a header line or is blank, return its start."""
        columns: list[bytes] = []
        head, size = b"", 0
        for part in reader.iter_line_parts():
            size += len(part)
            limits.check_line(self.path, size)
            for segment in (part[:_HEAD_BYTES], part[_HEAD_BYTES:]):
                if len(columns) < 10 and not head.startswith(b"#"):
                    head += segment
                    columns = head.split(b"\t", 9)
            if len(columns) == 10 and part[-1:] != b"\n":
                for rest in reader.iter_line_parts(skip=True):
                    limits.check_line(self.path, size := size + len(rest))
                break
        if head.startswith(b"#") or not head.strip():
            return head[:2].decode("latin-1")
        try:
            contig, position, name, ref, alt, _, status, _, keys = map(bytes.decode, columns[:-1])
            site = contig, int(position), name, ref, "" if alt == "." else alt, status
            return Record(site, keys, size, len(head) - len(columns[-1]) - 1)
        except ValueError:
            raise MalformedRecordError(0, "is malformed or cut short") from None

    def parse_records(
        self, reader: BlockReader, extents: np.ndarray, keys: str, allele_count: int
    ) -> tuple[CallFields, np.ndarray]:
        """Parse the records at the `extents` of `VcfRecords`, whose FORMAT is `keys`.

        Return the fields of each record's distinct cells, and each sample's index among those.
        """
        from gwasbma.kernels import vcf_fields as kernels

        names, parts, starts, length = keys.split(":"), [], [], 0
        for row, (offset, size, head_size) in enumerate(extents.tolist()):
            try:
                reader.seek(offset)
                parts += [np.frombuffer(part, np.uint8) for part in reader.read_parts(size)]
            except CorruptBlockError, EOFError:
                raise MalformedRecordError(row, "has a corrupt block") from None
            starts.append(length + head_size)
            length += size
        text = np.concatenate([*parts, _PADDING])  # which, unlike `bytes.join`, releases the GIL
        codes, offsets = np.empty((2, len(starts), self.n_samples), np.uint32)
        if (record := kernels.encode_cells(text, np.array(starts), codes, offsets)) >= 0:
            count = text[starts[record] :].tobytes().partition(b"\n")[0].rstrip().count(b"\t")
            raise MalformedRecordError(
                record, f"has columns for {count:,} samples, but #CHROM names {self.n_samples:,}"
            )
        roles = {"GT": kernels.GT, "DS": kernels.DS, "GP": kernels.GP, "HDS": kernels.HDS, "FT": kernels.FT}
        roles |= {} if "DS" in names else {"DP": kernels.DP}
        widths = [count * (name in names) for name, count in _count_values(allele_count).items()]
        shape = len(starts), int(codes.max()) + 1
        edges = [shape[0] * shape[1] * total for total in accumulate(widths, initial=0)]
        alleles, values = np.full((*shape, 2), -1, np.int16), np.full(edges[-1], np.nan, np.float32)
        layout = np.array([*[(0, 0)] * kernels.DS, *zip(edges, widths, strict=False)], np.uint64)
        field_roles = np.array([roles.get(name, kernels.OTHER) for name in names])
        record, code = kernels.parse_fields(text, offsets, field_roles, alleles, values, layout)
        if record >= 0:
            cell = re.split(
                r"[\t\r\n]", text[offsets[record, code] + 1 :][:40].tobytes().decode(errors="replace")
            )[0]
            column = 10 + np.argmax(codes[record] == code)
            raise MalformedRecordError(
                record, f"has {cell!r} in column {column}, which is not {keys} with a ploidy of 1 or 2"
            )
        fields = (values[a:b].reshape(*shape, -1) if b > a else None for a, b in pairwise(edges))
        return CallFields(alleles if "GT" in names else None, *fields), codes


@dataclass(frozen=True)
class BinaryCodec:
    """BCF 2.1 and 2.2. `contigs` and `names` are the header's two dictionaries."""

    n_samples: int
    contigs: dict[int, str]
    names: dict[int, str]

    @classmethod
    def read_header(cls, reader: BlockReader, n_samples: int) -> BinaryCodec:
        """Consume the header."""
        header = reader.read(int.from_bytes(reader.read(9)[5:], "little")).decode(errors="replace")
        contigs, names = dict[str, int](), {"PASS": 0}
        for kind, name, index in _DICTIONARY_LINE.findall(header):
            dictionary = contigs if kind == "contig" else names
            dictionary.setdefault(name, int(index or len(dictionary)))
        return cls(n_samples, *({index: name for name, index in each.items()} for each in (contigs, names)))

    def read_record(self, reader: BlockReader) -> Record | str:
        shared_size, sample_size = struct.unpack("<II", reader.read(8))
        shared, content = reader.read(shared_size), reader.read(sample_size)
        try:
            contig, position, allele_count = struct.unpack_from("<ii10xH", shared)
            offset, items = 24, []
            for _ in range(2 + allele_count):
                values, offset = _read_typed_values(shared, offset, 1)
                items.append(values[0])
            name, ref, *alts = (item.tobytes().decode() for item in items[:-1])
            status = ";".join(self.names[index] for index in items[-1].tolist()) or "."
            site = self.contigs[contig], position + 1, name or ".", ref, ",".join(alts), status
            return Record(site, ":".join(self._split_fields(content)), 8 + shared_size + sample_size)
        except struct.error, LookupError, ValueError:
            raise MalformedRecordError(0, "is malformed") from None

    def parse_records(
        self, reader: BlockReader, extents: np.ndarray, keys: str, allele_count: int
    ) -> tuple[CallFields, np.ndarray]:
        """Like `TextCodec.parse_records`."""
        names, shape = keys.split(":"), (len(extents), self.n_samples)
        alleles = np.full((*shape, 2), -2, np.int16) if "GT" in names else None
        arrays = {
            name: np.full((*shape, count), np.nan, np.float32)
            for name, count in _count_values(allele_count).items()
            if name in names
        }
        for row, (offset, *_) in enumerate(extents.tolist()):
            reader.seek(offset)
            shared_size, sample_size = struct.unpack("<II", reader.read(8))
            reader.read(shared_size)
            fields = self._split_fields(reader.read(sample_size))
            is_failed = _find_failed_calls(fields["FT"]) if "FT" in fields else slice(0)
            for name, array in arrays.items():
                values = fields[name][:, : array.shape[2]]
                if values.dtype.kind == "u":
                    raise MalformedRecordError(row, f"has text in {name}: the header must declare Type=Float")
                if values.dtype.kind == "i":  # the lowest integers mean missing
                    values = np.where(values < -100, np.nan, values)
                array[row, :, : values.shape[1]] = values
                array[row, is_failed] = np.nan
            if alleles is not None:
                if (encoded := fields["GT"]).shape[1] > 2:
                    raise MalformedRecordError(row, "has a call whose ploidy is not 1 or 2")
                alleles[row, :, : encoded.shape[1]] = np.where(encoded < 0, -2, (encoded >> 1) - 1)
                alleles[row, is_failed, 0] = -1
                if "DP" in fields and "DS" not in fields:
                    alleles[row, (fields["DP"][:, 0] == 0) & (alleles[row] <= 0).all(axis=1), 0] = -1
        codes = np.tile(np.arange(self.n_samples, dtype=np.uint32), (len(extents), 1))
        return CallFields(alleles, *map(arrays.get, ("DS", "GP", "HDS"))), codes

    def _split_fields(self, content: bytes) -> dict[str, np.ndarray]:
        """Return each FORMAT field as (samples, values)."""
        fields, offset = {}, 0
        while offset < len(content):
            key, offset = _read_typed_values(content, offset, 1)
            fields[self.names[key.item()]], offset = _read_typed_values(content, offset, self.n_samples)
        return fields


def _read_typed_values(content: bytes, offset: int, row_count: int) -> tuple[np.ndarray, int]:
    """Return `row_count` vectors of the type that is described at `offset`, and the offset after them."""
    (length, kind), offset = divmod(content[offset], 16), offset + 1
    if length == 15:
        lengths, offset = _read_typed_values(content, offset, 1)
        length = lengths.item()
    values = np.frombuffer(content, _BCF_DTYPES[kind], row_count * length, offset)
    return values.reshape(row_count, length), offset + values.nbytes


def _find_failed_calls(characters: np.ndarray) -> np.ndarray:
    return ~np.isin(
        np.ascontiguousarray(characters).view(f"S{characters.shape[1]}")[:, 0], [b"PASS", b".", b""]
    )
