"""The dosages and probabilities of gwasbma's own stores: 16-bit integers with a scale that xarray applies.

Scans read a sparse copy, which has a record for each variant and needs no decompression. A chunk's index has
a row for each record, and then the fingerprint and hash of each array chunk that the copy mirrors.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xxhash
import zarr
from numcodecs import Blosc

from gwasbma.errors import InputError
from gwasbma.genotypes.calls import Calls, split_dosage_rows
from gwasbma.genotypes.dosage_fields import DOSAGE, PROBABILITY, describe_fields
from gwasbma.genotypes.vcz.arrays import DIMENSIONS, get_chunk_key, get_directory, make_chunk_error
from gwasbma.genotypes.vcz.calls import group_by_variant_chunk
from gwasbma.genotypes.vcz.packed import GROUP, MAX_GAP_BYTES, is_chunk_current, read_own_attributes

#: Whether each variant has no probabilities.
ADDITIVE_ONLY = f"{GROUP}/additive_only"

_RECORDS, _INDEX = f"{GROUP}/dosages", f"{GROUP}/dosage_index"
_COMPRESSOR = Blosc("zstd", 1, Blosc.BITSHUFFLE, 1 << 18)
# These hold 8-bit and three-decimal values exactly, with low bits of zero that compress to nothing.
_BINARY_SCALE, _DECIMAL_SCALE = 255 << 7, 1000 << 5
_MISSING = 0xFFFF


def choose_scale(calls: Calls) -> int:
    """Return the integer that stands for a probability of 1, given a sample of the variants."""
    steps = 255 * calls.read_dosages()
    return _DECIMAL_SCALE if (np.abs(steps - np.rint(steps)) > 1e-3).any() else _BINARY_SCALE


def create_arrays(
    group: zarr.Group, shape: tuple[int, int], height: int, scale: int, has_probabilities: bool
) -> None:
    """Create the arrays without chunks."""
    for name, extra in {DOSAGE: {}, PROBABILITY: {"genotypes": 3}}.items():
        if name == DOSAGE or has_probabilities:
            group.create_array(
                name, shape=(*shape, *extra.values()), chunks=(height, shape[1], *[1] * len(extra)),
                dtype="<u2", compressors=_COMPRESSOR, fill_value=_MISSING,
                attributes={DIMENSIONS: ("variants", "samples", *extra), "scale_factor": 1 / scale},
            )  # fmt: skip
    group.create_array(
        ADDITIVE_ONLY, shape=shape[:1], chunks=shape[:1], dtype=bool, compressors=_COMPRESSOR,
        fill_value=None, attributes={DIMENSIONS: ("variants",)},
    )  # fmt: skip


@dataclass(frozen=True, eq=False)
class ScaledDosages:
    """A source of a store's dosages. `is_additive_only` is None while the store is being written."""

    dosages: zarr.Array
    probabilities: zarr.Array | None
    is_additive_only: np.ndarray | None = None
    calls_digest: str | None = None  # as it was when the store was opened

    @property
    def field(self) -> str:
        return describe_fields([DOSAGE] if self.probabilities is None else [DOSAGE, PROBABILITY])

    @property
    def scale(self) -> int:
        return round(1 / self.dosages.attrs["scale_factor"])  # type: ignore[operator]

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        assert self.is_additive_only is not None
        return self.is_additive_only[rows]

    def iter_dosage_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        from gwasbma.kernels.store import decode_sparse_rows

        (height, n_samples), scale, directory = self.dosages.chunks, self.scale, get_directory(self.dosages)
        tile_rows, *_ = *split_dosage_rows(rows, n_samples), ()
        buffer = np.empty((len(tile_rows), 2, n_samples), np.float32)
        for chunk, offsets in group_by_variant_chunk(rows, height):
            if self.calls_digest and read_own_attributes(directory).get("calls_digest") != self.calls_digest:
                raise InputError(f"{directory.name} has changed since it was opened. Open it again.")
            index = self._read_index(chunk)
            words, extents = self._read_records(chunk, np.append(0, index[:, 0].astype(np.int64)), offsets)
            for batch in split_dosage_rows(np.arange(len(offsets)), n_samples):
                indices, checksums = chunk * height + offsets[batch], index[offsets[batch], 1]
                if (row := decode_sparse_rows(words, extents[batch], indices, checksums, scale, buffer)) >= 0:
                    problem = f"is corrupt or truncated at variant {indices[row] + 1:,}"
                    raise make_chunk_error(directory, f"{_RECORDS}/{chunk}", problem)
                yield buffer[: len(batch)]

    def _list_keys(self, chunk: int) -> list[str]:
        """Return the keys of a variant chunk of the arrays, in the order of `scale_dosages`."""
        keys = [get_chunk_key(self.dosages, (chunk, 0))]
        if self.probabilities is not None:
            keys += [get_chunk_key(self.probabilities, (chunk, 0, code)) for code in range(3)]
        return keys

    def _read_index(self, chunk: int) -> np.ndarray:
        """Return each record's end and checksum, after checking that the arrays are as they were written."""
        key, directory, height = f"{_INDEX}/{chunk}", get_directory(self.dosages), self.dosages.chunks[0]
        if len(content := directory.read_bytes(key) or b"") != 16 * (height + 4):
            raise make_chunk_error(directory, key, "is missing or truncated")
        index = np.frombuffer(content, "<u8").reshape(-1, 2)
        for key, pair in zip(self._list_keys(chunk), index[height:].tolist(), strict=False):
            if not is_chunk_current(directory, key, *pair):
                raise InputError(
                    f"{directory.name}: the chunk {key} is missing, corrupt or edited, from variant "
                    f"{chunk * height + 1:,}. Copy the store again or, to analyse edited dosages, open it "
                    "with sgkit.load_dataset."
                )
        return index[:height]

    def _read_records(self, chunk: int, edges: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the words of the records of `rows`, and each one's start and stop among those."""
        key, directory, parts = f"{_RECORDS}/{chunk}", get_directory(self.dosages), []
        extents = np.column_stack([edges[rows], edges[rows + 1]]).clip(
            0, 3 * np.prod(self.dosages.chunks) + 16 * len(edges)
        )
        is_first = np.append(
            True, 2 * (extents[1:, 0] - extents[:-1, 1]) > MAX_GAP_BYTES * (not directory.is_local)
        )
        starts, stops = extents[is_first, 0], extents[np.roll(is_first, -1), 1]
        sizes = (stops - starts).clip(0)
        spans = list(zip((2 * starts).tolist(), (2 * sizes).tolist(), strict=True))
        if not directory.is_local:
            parts = [directory.read_bytes(key, slice(start, start + size)) or b"" for start, size in spans]
        elif os.path.exists(path := directory.get_path(key)):
            with open(path, "rb", buffering=0) as file:
                parts = [os.pread(file.fileno(), size, start) for start, size in spans]
        content, shifts = b"".join(parts), starts - (sizes.cumsum() - sizes)
        return np.frombuffer(content, "<u2", len(content) // 2), extents - shifts[is_first.cumsum() - 1, None]

    def write_chunk(self, chunk: int, calls: Calls) -> np.ndarray:
        """Write a variant chunk, and last its index. Return the records' rows of that."""
        from gwasbma.kernels.store import encode_sparse_rows, scale_dosages

        (height, n_samples), directory = self.dosages.chunks, get_directory(self.dosages)
        values, index, count = np.zeros((4, height, n_samples), "<u2"), np.zeros((height + 4, 2), "<u8"), 0
        for tile in calls.iter_dosage_tiles():
            scale_dosages(tile, self.scale, values, count)
            count += len(tile)
        words = np.empty(3 * height * n_samples + 16 * height, "<u2")
        encode_sparse_rows(values[0, :count], values[3, :count], self.scale, chunk * height, words, index)
        directory.write_bytes(f"{_RECORDS}/{chunk}", words[: index[count - 1, 0]])
        values[1:, np.flatnonzero(calls.get_additive_only_mask())] = _MISSING
        for key, plane, row in zip(self._list_keys(chunk), values, index[height:], strict=False):
            directory.write_bytes(key, content := _COMPRESSOR.encode(plane))
            row[:] = directory.get_fingerprint(key) or 0, xxhash.xxh3_64_intdigest(content)
        directory.write_bytes(f"{_INDEX}/{chunk}", index)
        return index[:height]

    def verify_chunk(self, chunk: int, row_count: int) -> np.ndarray | None:
        """Return the result of `write_chunk` in an interrupted run, or None unless the chunk is intact."""
        try:
            for _ in self.iter_dosage_tiles(chunk * self.dosages.chunks[0] + np.arange(row_count)):
                pass  # reading verifies each row
            return self._read_index(chunk)
        except InputError:
            return None
