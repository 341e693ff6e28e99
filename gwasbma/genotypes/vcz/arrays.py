"""Zarr arrays in a `Directory`. Zarr reads all metadata and applies all codecs.

Only text bypasses `zarr.Array`, which would create a Python object for each string.
`benchmarks/store_reads.py` measures every such raw read against Zarr's own.
"""

import asyncio
import json
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import zarr
from zarr.abc.store import RangeByteRequest, Store, SuffixByteRequest
from zarr.errors import ChunkNotFoundError, NodeTypeValidationError

from gwasbma.errors import InputError
from gwasbma.storage.directory import Directory

Index = tuple[int, ...]  # a position in an array's grid of chunks

DIMENSIONS = "_ARRAY_DIMENSIONS"


class DirectoryStore(Store):
    """Zarr's view of a `Directory`, so that both handle zip files, anonymous access and 403 alike."""

    supports_writes = supports_deletes = True
    supports_listing = False

    def __init__(self, directory: Directory, *, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self.directory = directory

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DirectoryStore) and self.directory == other.directory

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if isinstance(byte_range, RangeByteRequest):
            byte_range = slice(byte_range.start, byte_range.end)
        elif byte_range is not None:
            start = -byte_range.suffix if isinstance(byte_range, SuffixByteRequest) else byte_range.offset
            byte_range = slice(start, None)
        content = await asyncio.to_thread(self.directory.read_bytes, key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[tuple[str, Any]]) -> list[Any]:
        return await asyncio.gather(*(self.get(key, prototype, byte_range) for key, byte_range in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self.directory.has_entry, key)

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self.directory.write_bytes, key, value.as_buffer_like())

    async def delete(self, key: str) -> None:
        await asyncio.to_thread(self.directory.remove_entry, key)

    def list(self, prefix: str = "") -> Any:
        raise NotImplementedError("Arrays are opened by name.")

    list_prefix = list_dir = list


def read_json(directory: Directory, key: str) -> Any:
    """Return the content of a metadata file, or None if it is absent."""
    content = directory.read_bytes(key)
    try:
        return None if content is None else json.loads(content)
    except json.JSONDecodeError, UnicodeDecodeError:
        raise InputError(
            f"{directory.name}: {key} is not valid JSON. Copy or create the store again."
        ) from None


def open_array(
    directory: Directory, name: str, zarr_format: Literal[2, 3], *, read_only: bool = True
) -> zarr.Array | None:
    """Open an array, or return None if there is none. Consolidated metadata may be stale, and is not used."""
    store = DirectoryStore(directory, read_only=read_only)
    try:
        array = zarr.open_array(store, path=name, zarr_format=zarr_format, mode="r" if read_only else "r+")
    except FileNotFoundError, NodeTypeValidationError:
        return None
    except InputError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{directory.name}: Zarr cannot read the metadata of {name} ({error}).") from None
    return array.with_config({"read_missing_chunks": False, "write_empty_chunks": True})


def open_sibling(array: zarr.Array, name: str) -> zarr.Array | None:
    """Open another array of the same store."""
    return open_array(get_directory(array), name, array.metadata.zarr_format)


def get_directory(array: Any) -> Directory:
    return array.store.directory


def get_dimensions(array: Any) -> tuple[str, ...]:
    return tuple(array.attrs.get(DIMENSIONS) or getattr(array.metadata, "dimension_names", None) or ())


def get_fill_value(array: zarr.Array) -> Any:
    """Return the value of every element of a chunk that the writer omitted."""
    return np.zeros(1, array.dtype)[0] if array.fill_value is None else array.fill_value


def get_grid_shape(array: zarr.Array) -> Index:
    return tuple(-(-size // chunk) for size, chunk in zip(array.shape, array.chunks, strict=True))


def get_chunk_slices(array: zarr.Array, index: Index) -> tuple[slice, ...]:
    return tuple(
        slice(position * chunk, min((position + 1) * chunk, size))
        for position, chunk, size in zip(index, array.chunks, array.shape, strict=True)
    )


def get_chunk_shape(array: zarr.Array, index: Index) -> Index:
    """Return the shape of the part of a chunk that is inside the array."""
    return tuple(part.stop - part.start for part in get_chunk_slices(array, index))


def get_chunk_key(array: zarr.Array, index: Index) -> str:
    """Return the key of the file that holds a chunk: the chunk's own, or its shard's."""
    if array.shards:
        index = tuple(map(int, np.multiply(index, array.chunks) // array.shards))
    return f"{array.path}/{array.metadata.encode_chunk_key(index)}"


def iter_chunk_indices(array: zarr.Array) -> Iterator[Index]:
    return product(*map(range, get_grid_shape(array)))


def make_chunk_error(directory: Directory, key: str, problem: str) -> InputError:
    return InputError(f"{directory.name}: the chunk {key} {problem}. Copy or create the store again.")


def make_missing_chunk_error(array: zarr.Array, index: Index) -> InputError:
    return InputError(
        f"{get_directory(array).name}: the chunk {get_chunk_key(array, index)} is missing. Copy the store "
        f"again. If the chunk held only {np.asarray(get_fill_value(array)).item()!r}, Zarr omitted it: "
        "save or edit the store again after zarr.config.set({'array.write_empty_chunks': True})."
    )


def read_chunk(array: zarr.Array, index: Index) -> np.ndarray | None:
    """Return a chunk's values, or None if its file is absent."""
    try:
        return np.asarray(array[get_chunk_slices(array, index)])
    except ChunkNotFoundError:
        return None
    except Exception as error:
        raise _explain_error(array, index, error) from None


def read_values(array: zarr.Array, selection: Any = ..., *, allow_absent: bool = False) -> np.ndarray:
    """Return `array[selection]`, with text as objects. With `allow_absent`, absent chunks are filled."""
    try:
        values = np.asarray(array.with_config({"read_missing_chunks": allow_absent})[selection])
    except OSError, InputError:
        raise
    except Exception:
        for index in iter_chunk_indices(array):  # find the chunk, for the message
            if read_chunk(array, index) is None and not allow_absent:
                raise make_missing_chunk_error(array, index) from None
        raise
    return values.astype(object) if values.dtype.kind == "T" else values


def read_sparse_vector(array: zarr.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of a one-dimensional array, and the mask of those in absent chunks."""
    values, directory = read_values(array, allow_absent=True), get_directory(array)
    is_filled = np.logical_and.reduceat(
        values == get_fill_value(array), range(0, len(values), array.chunks[0])
    )
    keys = [get_chunk_key(array, (chunk,)) for chunk in np.flatnonzero(is_filled).tolist()]
    is_filled[is_filled] = directory.map_requests(lambda key: directory.read_bytes(key) is None, keys)
    return values, np.repeat(is_filled, array.chunks[0])[: len(values)]


def read_text(array: zarr.Array, rows: slice = slice(None), *, allow_absent: bool = False) -> list[pa.Array]:
    """Return each column of `rows` of a text array. With `allow_absent`, absent chunks give nulls."""
    start, stop, _ = rows.indices(array.shape[0])
    first, last = start // array.chunks[0], (stop - 1) // array.chunks[0]
    indices = list(product(range(first, last + 1), *map(range, get_grid_shape(array)[1:])))
    chunks = get_directory(array).map_requests(lambda index: read_text_chunk(array, index), indices)
    columns: list[list[pa.Array]] = [[] for _ in range(prod(array.shape[1:]))]
    for index, strings in zip(indices, chunks, strict=True):
        chunk_rows, chunk_columns = (*get_chunk_slices(array, index), slice(0, 1))[:2]
        height, width = chunk_rows.stop - chunk_rows.start, chunk_columns.stop - chunk_columns.start
        if strings is None:
            # Columns after the first two hold further ALT alleles, which a whole chunk may lack.
            if not allow_absent and chunk_columns.start < 2:
                raise make_missing_chunk_error(array, index)
            strings = pa.repeat(pa.scalar(None if allow_absent else "", pa.string()), height * width)
        for offset, column in enumerate(columns[chunk_columns]):
            column.append(strings if width == 1 else strings.take(np.arange(height) * width + offset))
    return [pa.concat_arrays(column).slice(start % array.chunks[0], stop - start) for column in columns]


def read_text_chunk(array: Any, index: Index) -> pa.Array | None:
    """Return a chunk's strings in row-major order, or None if its file is absent."""
    from gwasbma.kernels.store import split_text

    is_raw = array.metadata.zarr_format == 2 and array.order == "C"
    if not is_raw or [codec.codec_id for codec in array.filters] != ["vlen-utf8"]:
        values = read_chunk(array, index)
        return None if values is None else pa.array(values.ravel().tolist()).cast(pa.string())
    content, count = get_directory(array).read_bytes(get_chunk_key(array, index)), prod(array.chunks)
    if content is None:
        return None
    try:
        for codec in array.compressors:
            content = codec.decode(content)
        offsets, text = split_text(np.frombuffer(content, np.uint8), count)
        if offsets[-1] < 0:
            raise ValueError("it is truncated")
    except Exception as error:
        raise _explain_error(array, index, error) from None
    strings = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text))
    shape = get_chunk_shape(array, index)
    if shape[1:] == array.chunks[1:]:
        return strings[: prod(shape)]
    return strings.take(np.arange(count).reshape(array.chunks)[*map(slice, shape)].ravel())


def _explain_error(array: zarr.Array, index: Index, error: Exception) -> Exception:
    """Blame the chunk for any error but one of access, as each codec has its own exception types."""
    if isinstance(error, InputError) or getattr(error, "errno", None) or getattr(error, "status", None):
        return error
    return make_chunk_error(get_directory(array), get_chunk_key(array, index), f"cannot be decoded ({error})")
