"""Inspection of a DEFLATE stream's header (RFC 1951, section 3.2.7), without inflating it."""

import numpy as np

from gwasbma.kernels.bits import load_word
from gwasbma.kernels.jit import kernel

_LENGTH_ORDER = np.array([16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15])
_FINAL_DYNAMIC_BLOCK, _MIN_BYTES, _NEWLINE = 0b101, 48, 10


@kernel
def may_contain_newline(stream: np.ndarray) -> bool:
    """Return False if `stream` is one block whose Huffman code lacks the literal newline.

    A match only repeats earlier output, so the first newline must be a literal.
    """
    if len(stream) < _MIN_BYTES or _peek_bits(stream, 0, 3) != _FINAL_DYNAMIC_BLOCK:
        return True
    lengths, offset = np.zeros(len(_LENGTH_ORDER), np.int64), 17
    for index in range(_peek_bits(stream, 13, 4) + 4):
        lengths[_LENGTH_ORDER[index]], offset = _peek_bits(stream, offset, 3), offset + 3
    literal_count = literal_length = 0
    while literal_count <= _NEWLINE:
        symbol, offset = _decode_symbol(stream, offset, lengths)
        if symbol < 0:
            return True
        extra_bits, repeats = (0, 1) if symbol < 16 else ((2, 3), (3, 3), (7, 11))[symbol - 16]
        literal_count, offset = (
            literal_count + repeats + _peek_bits(stream, offset, extra_bits),
            offset + extra_bits,
        )
        literal_length = symbol if symbol < 16 else literal_length * (symbol == 16)
    return literal_length > 0


@kernel
def _decode_symbol(stream: np.ndarray, offset: int, lengths: np.ndarray) -> tuple[int, int]:
    """Return the symbol of the canonical code with `lengths`, or -1, and the bit offset after it."""
    rank = 0  # of the bits so far, among the unassigned codes of their length
    for length in range(1, 8):
        rank = 2 * rank + _peek_bits(stream, offset + length - 1, 1)
        for symbol in range(len(lengths)):
            rank -= lengths[symbol] == length
            if rank < 0:
                return symbol, offset + length
    return -1, offset


@kernel
def _peek_bits(stream: np.ndarray, offset: int, count: int) -> int:
    return np.int64(load_word(stream, offset >> 3)) >> (offset & 7) & (1 << count) - 1  # type: ignore[return-value]
