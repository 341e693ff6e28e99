"""Random access to bgzip, gzip and plain files by virtual offset: a block's offset << 16 | one within it."""

import os
import struct
import zlib
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from functools import lru_cache
from typing import Any, BinaryIO

import deflate
import numpy as np

#: The empty block that ends every complete bgzip file.
BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_HEADER_BYTES, _TRAILER_BYTES = 18, 8
_BLOCK_BYTES = 0xFF00
_GZIP_WINDOW, _GZIP_READ_BYTES = 16 + zlib.MAX_WBITS, 1 << 14
_MAX_ACCESS_POINTS, _MIN_ACCESS_BYTES = 256, 1 << 18  # an access point holds about 50 kB


class CorruptBlockError(Exception):
    pass


def is_bgzf(start: bytes) -> bool:
    return start[:4] == BGZF_END[:4] and start[10:16] == BGZF_END[10:16]


def compress_blocks(content: bytes, level: int) -> bytes:
    """Return `content` as bgzip blocks, without `BGZF_END`."""
    parts: list[bytes | bytearray] = []
    for start in range(0, len(content), _BLOCK_BYTES):
        plain = memoryview(content)[start : start + _BLOCK_BYTES]
        body = deflate.deflate_compress(plain, level)
        size = struct.pack("<H", _HEADER_BYTES + len(body) + _TRAILER_BYTES - 1)
        parts += [BGZF_END[:16], size, body, struct.pack("<II", deflate.crc32(plain), len(plain))]
    return b"".join(parts)


@lru_cache(32)
def _get_access_points(file_key: Hashable) -> dict[int, tuple[int, int, Any]]:
    """Return this process's uncompressed offset, file offset and inflater for each part of a gzip file."""
    return {0: (0, 0, zlib.decompressobj(_GZIP_WINDOW))}


class _GzipStream:
    """Seeks in a gzip file by resuming from a saved inflater. Each process saves its own as it reads."""

    def __init__(self, file: BinaryIO, file_key: Hashable) -> None:
        self._file, self._points, self._offset = file, _get_access_points(file_key), -1
        self._spacing = max(_MIN_ACCESS_BYTES, os.fstat(file.fileno()).st_size // _MAX_ACCESS_POINTS)

    def seek(self, offset: int) -> None:
        if offset != self._offset:
            points = sorted(self._points.copy().values(), key=lambda point: point[0])
            start, file_offset, inflater = points[
                bisect_right(points, offset, key=lambda point: point[0]) - 1
            ]
            if not start <= self._offset < offset:
                self._offset, self._file_offset, self._inflater = start, file_offset, inflater.copy()
        while self._offset < offset and self.read(min(offset - self._offset, _BLOCK_BYTES)):
            pass

    def read(self, size: int) -> bytes:
        if (part := self._file_offset // self._spacing) not in self._points:
            self._points[part] = self._offset, self._file_offset, self._inflater.copy()
        content = b""
        while len(content) < size:
            self._file.seek(self._file_offset)
            stored = self._file.read(_GZIP_READ_BYTES)
            if self._inflater.eof:  # another member may follow
                if not stored.strip(b"\0"):
                    break
                self._inflater = zlib.decompressobj(_GZIP_WINDOW)
            try:
                content += self._inflater.decompress(stored, size - len(content))
            except zlib.error:
                raise CorruptBlockError from None
            if not stored:
                raise CorruptBlockError
            unread = self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            self._file_offset += len(stored) - len(unread)
        self._offset += len(content)
        return content


class BlockReader:
    """Reads the uncompressed content of `file`, which `file_key` identifies.

    Unless the file is bgzipped, its content is divided into blocks of a fixed size.
    """

    def __init__(self, file: BinaryIO, file_key: Hashable) -> None:
        self._is_compressed = is_bgzf(start := file.read(_HEADER_BYTES))
        is_gzip = start[:2] == BGZF_END[:2] and not self._is_compressed
        self._file = _GzipStream(file, file_key) if is_gzip else file
        self._data: bytes | bytearray = b""
        self._block_offset = self._next_offset = self._cursor = 0

    def get_virtual_offset(self, file_offset: int) -> int:
        """Convert the offset of a compressed block, or of any byte of a plain file."""
        remainder = 0 if self._is_compressed else file_offset % _BLOCK_BYTES
        return file_offset - remainder << 16 | remainder

    def seek(self, virtual_offset: int) -> None:
        if virtual_offset >> 16 != self._block_offset or not self._data:
            self._load_block(virtual_offset >> 16)
        self._cursor = virtual_offset & 0xFFFF

    def tell(self) -> int:
        return (
            self._block_offset << 16 | self._cursor
            if self._cursor < len(self._data)
            else self._next_offset << 16
        )

    def read_parts(self, size: int) -> Iterator[memoryview]:
        """Yield the next `size` bytes, or raise EOFError."""
        while size:
            if not self._has_data():
                raise EOFError
            part = memoryview(self._data)[self._cursor : self._cursor + size]
            self._cursor, size = self._cursor + len(part), size - len(part)
            yield part

    def read(self, size: int) -> bytes:
        return b"".join(self.read_parts(size))

    def iter_line_parts(self, *, skip: bool = False) -> Iterator[memoryview]:
        """Yield the bytes up to and including the next newline, or up to the end of the file.

        With `skip`, a block that provably has no newline is not inflated, and yields zeros.
        """
        end = 0
        while not end and self._has_data(skip):
            end = self._data.find(b"\n", self._cursor) + 1
            part = memoryview(self._data)[self._cursor : end or None]
            self._cursor += len(part)
            yield part

    def is_at_end(self) -> bool:
        return not self._has_data()

    def _has_data(self, skip: bool = False) -> bool:
        while self._cursor >= len(self._data):
            if not self._load_block(self._next_offset, skip):
                return False
        return True

    def _load_block(self, offset: int, skip: bool = False) -> bool:
        """Load the block at `offset`, and return False at the end of the file."""
        from gwasbma.kernels.deflate import may_contain_newline

        self._file.seek(offset)
        stored = self._data = self._file.read(_HEADER_BYTES if self._is_compressed else _BLOCK_BYTES)
        if stored and self._is_compressed:
            if not is_bgzf(stored):
                raise CorruptBlockError
            stored += self._file.read(max(0, int.from_bytes(stored[16:], "little") + 1 - _HEADER_BYTES))
            size = min(int.from_bytes(stored[-4:], "little"), 1 << 16)
            skip = skip and not may_contain_newline(np.frombuffer(stored, np.uint8)[_HEADER_BYTES:])
            try:
                self._data = deflate.gzip_decompress(stored, size) if size and not skip else bytes(size)
            except deflate.DeflateError, ValueError:
                raise CorruptBlockError from None
            if not size and len(stored) > 2 * len(BGZF_END):  # its trailer was overwritten
                raise CorruptBlockError
        self._block_offset, self._next_offset, self._cursor = offset, offset + len(stored), 0
        return bool(stored)
