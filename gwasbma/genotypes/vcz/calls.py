"""The calls of any VCF Zarr store, packed on the fly from `call_genotype`."""

import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zarr

from gwasbma.genotypes.calls import split_tile_rows
from gwasbma.genotypes.file_token import FileToken
from gwasbma.genotypes.vcz.absent import is_call_chunk_omitted
from gwasbma.genotypes.vcz.arrays import (
    Index,
    get_chunk_key,
    get_chunk_shape,
    get_chunk_slices,
    get_directory,
    get_fill_value,
    get_grid_shape,
    make_missing_chunk_error,
    read_chunk,
    read_text_chunk,
    read_values,
)

_MAX_PACKED_BYTES = 1 << 27
BLOSC_HEADER = struct.Struct("<4B3I")
_BIT_SHUFFLE_FLAG = 4  # 1 is byte shuffle, and 2 is no compression
_PASSING_FILTERS = ("PASS", ".", "")


@dataclass(frozen=True, eq=False)
class StoredCalls:
    """A source over `call_genotype`. Calls that fail the per-call `fields` are missing, as in a VCF."""

    genotypes: zarr.Array
    is_omitted: Callable[[zarr.Array, Index], bool] = is_call_chunk_omitted
    fields: Mapping[str, zarr.Array] = field(default_factory=dict)
    token: FileToken | None = None  # of a local array's metadata, which a replaced store rewrites

    @property
    def n_samples(self) -> int:
        return self.genotypes.shape[1]

    @property
    def ploidy(self) -> int:
        return self.genotypes.shape[2]

    @property
    def chunk(self) -> int:
        return self.genotypes.chunks[0]

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        width = (self.n_samples + 3) // 4
        buffer = np.empty(prod(self.genotypes.chunks), np.uint8)
        for variant_chunk, offsets in group_by_variant_chunk(rows, self.chunk):
            for batch in split_tile_rows(offsets, width, _MAX_PACKED_BYTES):
                packed = self._pack_rows(variant_chunk, batch, buffer)
                if self.token:
                    self.token.check_unchanged()
                for tile_rows in split_tile_rows(np.arange(len(packed)), width):
                    yield packed[tile_rows[0] : tile_rows[-1] + 1]

    def read_alleles(self, rows: np.ndarray) -> np.ndarray:
        """Return `call_genotype` at ascending `rows`, with the third alleles that packing loses."""
        alleles, start = np.empty((len(rows), *self.genotypes.shape[1:]), self.genotypes.dtype), 0
        for variant_chunk, offsets in group_by_variant_chunk(rows, self.chunk):
            for column in range(get_grid_shape(self.genotypes)[1]):
                index = variant_chunk, column, 0
                part = self._read_alleles(index, offsets)
                part[self._find_failed_calls(index, offsets, (part <= 0).all(axis=2))] = -1
                alleles[start : start + len(offsets), get_chunk_slices(self.genotypes, index)[1]] = part
            start += len(offsets)
        return alleles

    def _pack_rows(self, variant_chunk: int, rows: np.ndarray, buffer: np.ndarray) -> np.ndarray:
        from gwasbma.kernels.packed import select_samples

        column_count, width = get_grid_shape(self.genotypes)[1], self.genotypes.chunks[1]
        parts = [self._pack_chunk((variant_chunk, column, 0), rows, buffer) for column in range(column_count)]
        packed = np.hstack(parts)
        if column_count == 1 or width % 4 == 0:
            return np.ascontiguousarray(packed[:, : (self.n_samples + 3) // 4])
        columns, offsets = np.divmod(np.arange(self.n_samples), width)
        return select_samples(packed, columns * 4 * parts[0].shape[1] + offsets)

    def _pack_chunk(self, index: Index, rows: np.ndarray, buffer: np.ndarray) -> np.ndarray:
        from gwasbma.kernels.packed import pack_alleles, pack_dosages, unpack_dosages

        if (packed := pack_bit_planes(self.genotypes, index, rows, buffer)) is None:
            packed = pack_alleles(self._read_alleles(index, rows))
        if not self.fields:
            return packed
        dosages = unpack_dosages(packed, get_chunk_shape(self.genotypes, index)[1])
        dosages[self._find_failed_calls(index, rows, dosages == 0)] = -1
        return pack_dosages(dosages)

    def _read_alleles(self, index: Index, rows: np.ndarray) -> np.ndarray:
        layers = [self._read_chunk((*index[:2], layer)) for layer in range(get_grid_shape(self.genotypes)[2])]
        alleles = layers[0] if len(layers) == 1 else np.concatenate(layers, axis=2)
        return alleles if len(rows) == len(alleles) else alleles[rows]

    def _read_chunk(self, index: Index) -> np.ndarray:
        array = self.genotypes
        if (alleles := read_chunk(array, index)) is not None:
            return alleles
        if not self.is_omitted(array, index):
            raise make_missing_chunk_error(array, index)
        return np.full(get_chunk_shape(array, index), get_fill_value(array), array.dtype)

    def _find_failed_calls(self, index: Index, rows: np.ndarray, is_reference: np.ndarray) -> np.ndarray:
        """Return which calls fail FT, or are reference calls with DP 0 at a variant without dosages."""
        region, is_failed = get_chunk_slices(self.genotypes, index)[:2], np.zeros_like(is_reference)
        if "call_DP" in self.fields:
            is_failed = (
                is_reference & (read_values(self.fields["call_DP"], region, allow_absent=True) == 0)[rows]
            )
            if "call_DS" in self.fields and is_failed.any():
                dosages = read_values(self.fields["call_DS"], region, allow_absent=True)[rows]
                is_failed[~np.isnan(dosages).reshape(len(rows), -1).all(axis=1)] = False
        if (filters := self.fields.get("call_FT")) is not None:
            strings = (
                read_text_chunk(filters, index[:2]) if filters.chunks == self.genotypes.chunks[:2] else None
            )
            if strings is None:
                strings = pa.array(read_values(filters, region).ravel()).cast(pa.string())
            is_passing = np.asarray(pc.is_in(strings, pa.array(_PASSING_FILTERS)))
            is_failed |= ~is_passing.reshape(-1, is_failed.shape[1])[rows]
        return is_failed


def select_filter_fields(arrays: Mapping[str, zarr.Array]) -> dict[str, zarr.Array]:
    """Return those of a store's `arrays` that decide which calls are missing."""
    names = [name for name in ("call_DP", "call_FT") if name in arrays and arrays[name].ndim == 2]
    return {name: arrays[name] for name in (*names, "call_DS") if names and name in arrays}


def pack_bit_planes(genotypes: Any, index: Index, rows: np.ndarray, buffer: np.ndarray) -> np.ndarray | None:
    """Pack `rows` of a chunk without undoing Blosc's bit shuffle, which is most of the cost of decoding it.

    Each Blosc block holds the lowest bits of its bytes, then their next bits, and so on, unless its size is
    not a multiple of 8. Return None unless the chunk is intact and stored in this way, as bio2zarr's are.
    """
    from gwasbma.kernels.packed import pack_alleles
    from gwasbma.kernels.store import cut_rows, pack_planes

    codecs = [getattr(codec, "codec_id", None) for codec in (*genotypes.filters, *genotypes.compressors)]
    layout = codecs, genotypes.order, genotypes.dtype, genotypes.shape[2], genotypes.chunks[2]
    if layout != (["blosc"], "C", np.int8, 2, 2):
        return None
    content = get_directory(genotypes).read_bytes(get_chunk_key(genotypes, index)) or b""
    if len(content) < BLOSC_HEADER.size:
        return None
    version, _, flags, item_size, size, block_size, stored_size = BLOSC_HEADER.unpack_from(content)
    expected = (2, _BIT_SHUFFLE_FLAG, 1, len(buffer), len(content))
    if (version, flags & 7, item_size, size, stored_size) != expected or not block_size or block_size % 8:
        return None
    try:
        genotypes.compressors[0].decode(
            content[:2] + bytes([flags ^ _BIT_SHUFFLE_FLAG]) + content[3:], buffer
        )
    except RuntimeError, ValueError:
        return None
    stream = np.empty(size // 8 + 2, np.uint8)
    end = size - size % block_size if size % 8 else size
    pack_planes(buffer[:end], block_size, stream)
    if end < size:
        stream[end // 8 : -1] = pack_alleles(buffer[end:].view(np.int8).reshape(1, -1, 2))[0]
    return cut_rows(stream, rows, genotypes.chunks[1])


def group_by_variant_chunk(rows: np.ndarray, chunk_length: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index of each variant chunk that holds some of ascending `rows`, and their offsets in it."""
    chunks, offsets = np.divmod(rows, chunk_length)
    for start, stop in pairwise([*np.flatnonzero(np.diff(chunks, prepend=-1)), len(rows)]):
        yield int(chunks[start]), offsets[start:stop]
