"""The packed copy of the calls in gwasbma's own stores, and the checksums that show it to be current.

A variant chunk is one row of `call_genotype`'s chunks. Its checksums are written last: one for each packed
row, then the fingerprint and the hash of each `call_genotype` chunk as it was written.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash
import zarr
from zarr.storage import FsspecStore, LocalStore

from gwasbma.errors import InputError
from gwasbma.genotypes.calls import Calls, split_tile_rows
from gwasbma.genotypes.file_token import FileToken
from gwasbma.genotypes.vcz.absent import iter_neighbours
from gwasbma.genotypes.vcz.arrays import (
    Index,
    get_chunk_key,
    get_chunk_slices,
    get_directory,
    get_grid_shape,
    make_chunk_error,
    open_array,
    read_chunk,
    read_json,
)
from gwasbma.genotypes.vcz.calls import StoredCalls, group_by_variant_chunk
from gwasbma.redaction import strip_credentials
from gwasbma.storage.directory import Directory

#: A store of hard calls keeps the version that earlier releases read. They would ignore dosages.
FORMAT_VERSION, DOSAGE_FORMAT_VERSION = 1, 2
# xarray does not see a subgroup, so a store saved from an edited Dataset has no packed copy to go stale.
GROUP = "gwasbma"
#: Both arrays are uncompressed, with one chunk for each variant chunk.
PACKED, CHECKSUMS = f"{GROUP}/packed", f"{GROUP}/seals"
MAX_GAP_BYTES = 1 << 20  # on an object store, reading a smaller gap is faster than another request


def read_own_attributes(directory: Directory) -> dict[str, Any]:
    """Return the attributes that `convert` recorded, which are empty for another tool's store."""
    return read_json(directory, f"{GROUP}/.zattrs") or {}


def is_chunk_current(directory: Directory, key: str, fingerprint: int | None, digest: int) -> bool:
    """Return whether a chunk has `fingerprint`, which copying changes, or else the hash `digest`."""
    if fingerprint and directory.get_fingerprint(key) == fingerprint:
        return True
    return xxhash.xxh3_64_intdigest(directory.read_bytes(key) or b"") == digest


def describe_layout(genotypes: zarr.Array) -> dict[str, Any]:
    return {"shape": list(genotypes.shape), "chunks": list(genotypes.chunks), "dtype": genotypes.dtype.str}


def open_source(genotypes: zarr.Array) -> PackedCopy | StoredCalls:
    """Return the fastest source of `genotypes` that is certain to be current."""
    directory = get_directory(genotypes)
    if not (attributes := read_own_attributes(directory)):
        key = f"{genotypes.path}/{'.zarray' if genotypes.metadata.zarr_format == 2 else 'zarr.json'}"
        return StoredCalls(
            genotypes, token=FileToken.from_path(directory.get_path(key)) if directory.is_local else None
        )
    if attributes.get("format_version") not in (FORMAT_VERSION, DOSAGE_FORMAT_VERSION):
        raise InputError(
            f"{directory.name} has format version {attributes.get('format_version')}, and this gwasbma reads "
            f"up to version {DOSAGE_FORMAT_VERSION}. Upgrade gwasbma, or convert the genotypes again."
        )
    is_unchanged = all(
        attributes["call_genotype"][key] == value for key, value in describe_layout(genotypes).items()
    )
    has_copy = all(directory.read_bytes(f"{name}/.zarray") for name in (PACKED, CHECKSUMS))
    return (
        PackedCopy(genotypes, attributes["calls_digest"])
        if is_unchanged and has_copy
        else StoredCalls(genotypes)
    )


def open_zarr_source(array: zarr.Array) -> PackedCopy | StoredCalls | None:
    """Return a source for a diploid `call_genotype` that another library opened, or None for other arrays."""
    store, (group, _, name) = array.store, array.path.rpartition("/")
    if name != "call_genotype" or array.shape[2:] != (2,):
        return None
    if type(store) is LocalStore:
        directory = Directory.from_location(store.root / group)
    elif type(store) is FsspecStore:
        # Zarr's instance of the file system works only in Zarr's event loop.
        options = store.fs.storage_options | {"asynchronous": False}
        root = f"{store.path}/{group}".rstrip("/")
        fs = getattr(store.fs, "sync_fs", None) or type(store.fs)(**options)
        directory = Directory(fs, root, strip_credentials(root))
    else:
        return None
    genotypes = open_array(directory, name, array.metadata.zarr_format)
    if genotypes is None or (genotypes.shape, genotypes.dtype) != (array.shape, array.dtype):
        return None
    return open_source(genotypes)


@dataclass(frozen=True, eq=False)
class PackedCopy:
    """A source that reads the packed copy of each variant chunk whose `call_genotype` is unchanged."""

    genotypes: zarr.Array
    calls_digest: str | None = None  # as it was when the store was opened

    @property
    def n_samples(self) -> int:
        return self.genotypes.shape[1]

    @property
    def chunk(self) -> int:
        return self.genotypes.chunks[0]

    @property
    def directory(self) -> Directory:
        return get_directory(self.genotypes)

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for variant_chunk, offsets in group_by_variant_chunk(rows, self.chunk):
            row_checksums, chunk_checksums = self.read_checksums(variant_chunk)
            if (
                self.calls_digest
                and read_own_attributes(self.directory).get("calls_digest") != self.calls_digest
            ):
                raise InputError(f"{self.directory.name} has changed since it was opened. Open it again.")
            if all(
                self.is_current((variant_chunk, column, 0), *pair)
                for column, pair in enumerate(chunk_checksums)
            ):
                yield from self.iter_packed_tiles(variant_chunk, offsets, row_checksums)
            else:
                edited = StoredCalls(self.genotypes, self.is_chunk_omitted)
                yield from edited.iter_tiles(variant_chunk * self.chunk + offsets)

    def read_checksums(self, variant_chunk: int) -> tuple[np.ndarray, list[list[int]]]:
        """Return the checksum of each packed row, and the fingerprint and hash of each chunk of calls."""
        key = f"{CHECKSUMS}/{variant_chunk}.0"
        content = self.directory.read_bytes(key) or b""
        if len(content) != 8 * (self.chunk + 2 * get_grid_shape(self.genotypes)[1]):
            raise make_chunk_error(self.directory, key, "is missing or truncated")
        words = np.frombuffer(content, "<u8")
        return words[: self.chunk].copy(), words[self.chunk :].reshape(-1, 2).tolist()

    def is_current(self, index: Index, fingerprint: int | None, digest: int) -> bool:
        return is_chunk_current(self.directory, get_chunk_key(self.genotypes, index), fingerprint, digest)

    def is_chunk_omitted(self, genotypes: zarr.Array, index: Index) -> bool:
        """Return whether an absent chunk was written empty, or an edit that adjoins it has emptied it."""
        from gwasbma.kernels.packed import unpack_dosages

        rows, columns, _ = get_chunk_slices(genotypes, index)
        tiles = self.iter_packed_tiles(
            index[0], np.arange(rows.stop - rows.start), self.read_checksums(index[0])[0]
        )
        if not any(unpack_dosages(tile, self.n_samples)[:, columns].any() for tile in tiles):
            return True
        return any(
            is_empty[0]
            and not self.is_current(neighbour, *self.read_checksums(neighbour[0])[1][neighbour[1]])
            for axis in (0, 1)
            for neighbour, is_empty in iter_neighbours(genotypes, index, axis)
        )

    def iter_packed_tiles(
        self, variant_chunk: int, rows: np.ndarray, checksums: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the packed `rows` of a variant chunk, verified against their `checksums`."""
        from gwasbma.kernels.store import rows_are_intact

        key = f"{PACKED}/{variant_chunk}.0"
        read_rows = _iter_local_rows if self.directory.is_local else _iter_remote_rows
        try:
            for batch, tile in read_rows(self.directory, key, rows, (self.n_samples + 3) // 4):
                if not rows_are_intact(tile, batch, variant_chunk * self.chunk, checksums):
                    raise make_chunk_error(self.directory, key, "does not match its checksums")
                yield tile
        except FileNotFoundError, EOFError:
            raise make_chunk_error(self.directory, key, "is missing or truncated") from None


def _iter_local_rows(
    directory: Directory, key: str, rows: np.ndarray, width: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of `rows` with their tiles, which share one buffer that stays in the CPU's cache."""
    batches = split_tile_rows(rows, width)
    buffer = np.empty((len(batches[0]), width), np.uint8)
    with open(directory.get_path(key), "rb", buffering=0) as file:
        for batch in batches:
            is_contiguous = batch[-1] - batch[0] == len(batch) - 1
            breaks = batch[:0] if is_contiguous else np.flatnonzero(np.diff(batch) != 1) + 1
            for start, stop in pairwise([0, *breaks, len(batch)]):
                file.seek(int(batch[start]) * width)
                if file.readinto(buffer[start:stop].reshape(-1).data) < (stop - start) * width:
                    raise EOFError
            yield batch, buffer[: len(batch)]


def _iter_remote_rows(
    directory: Directory, key: str, rows: np.ndarray, width: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of `rows` with their tiles, with one request for each run of nearby rows."""
    for run in np.split(rows, np.flatnonzero(np.diff(rows) * width > MAX_GAP_BYTES + width) + 1):
        start, stop = int(run[0]) * width, int(run[-1] + 1) * width
        content = directory.read_bytes(key, slice(start, stop)) or b""
        if len(content) < stop - start:
            raise EOFError
        span = np.frombuffer(content, np.uint8).reshape(-1, width)
        for batch in split_tile_rows(run, width):
            yield batch, span[batch - run[0]]


def write_variant_chunk(copy: PackedCopy, mask: zarr.Array, variant_chunk: int, calls: Calls) -> np.ndarray:
    """Write one variant chunk of `call_genotype`, `mask` and the packed copy. Return its row checksums."""
    from gwasbma.kernels.packed import unpack_alleles
    from gwasbma.kernels.store import compute_row_checksums

    packed, directory = calls.read_packed(), copy.directory
    if calls.n_samples % 4:
        packed[:, -1] &= (1 << 2 * (calls.n_samples % 4)) - 1
    chunk_checksums, empty_mask = [], None
    for column in range(get_grid_shape(copy.genotypes)[1]):
        index = (variant_chunk, column, 0)
        region, key = get_chunk_slices(copy.genotypes, index), get_chunk_key(copy.genotypes, index)
        start, stop = region[1].start, region[1].stop
        alleles = unpack_alleles(np.ascontiguousarray(packed[:, start // 4 : (stop + 3) // 4]), stop - start)
        copy.genotypes[region], is_missing = alleles, alleles < 0
        if empty_mask and not is_missing.any():  # skip compressing it again
            directory.write_bytes(get_chunk_key(mask, index), empty_mask)
        else:
            mask[region] = is_missing
            empty_mask = None if is_missing.any() else directory.read_bytes(get_chunk_key(mask, index))
        chunk_checksums += [
            directory.get_fingerprint(key) or 0,
            xxhash.xxh3_64_intdigest(directory.read_bytes(key) or b""),
        ]
    row_checksums = np.zeros(copy.chunk, "<u8")
    row_checksums[: len(packed)] = compute_row_checksums(packed, variant_chunk * copy.chunk)
    if len(packed) < copy.chunk:
        packed = np.pad(packed, ((0, copy.chunk - len(packed)), (0, 0)))
    directory.write_bytes(f"{PACKED}/{variant_chunk}.0", packed)
    directory.write_bytes(
        f"{CHECKSUMS}/{variant_chunk}.0", np.append(row_checksums, np.array(chunk_checksums, "<u8"))
    )
    return row_checksums


def verify_variant_chunk(
    copy: PackedCopy, mask: zarr.Array, variant_chunk: int, row_count: int
) -> np.ndarray | None:
    """Return the row checksums of a variant chunk from an interrupted run, or None unless it is intact."""
    try:
        row_checksums, chunk_checksums = copy.read_checksums(variant_chunk)
        for column, (_, digest) in enumerate(chunk_checksums):
            index = variant_chunk, column, 0
            if not copy.is_current(index, None, digest) or read_chunk(mask, index) is None:
                return None
        for _ in copy.iter_packed_tiles(variant_chunk, np.arange(row_count), row_checksums):
            pass  # reading verifies each row
    except InputError:
        return None
    return row_checksums
