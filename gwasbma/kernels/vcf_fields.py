"""Parsing of the fields GT, DS, GP and HDS of VCF records, in any order and with any others.

Most samples' cells repeat within a record, so the cells are dictionary-encoded, and each is parsed once.
"""

import numpy as np

from gwasbma.kernels.bits import find_lowest_bit, load_word
from gwasbma.kernels.borrow import borrow_array
from gwasbma.kernels.jit import kernel
from gwasbma.kernels.vcf import is_passing
from gwasbma.kernels.vectors import compare_bytes, find_control_characters

#: The roles of FORMAT keys. DP is one only in records without DS, as an imputed call needs no reads.
OTHER, GT, DS, GP, HDS, DP, FT = range(7)

_TAB, _NEWLINE, _RETURN, _DOT, _SLASH, _BAR, _COLON, _COMMA, _ZERO, _MINUS, _PLUS = b"\t\n\r./|:,0-+"
_A, _E, _N = b"aen"
_LOWER_CASE = 0x20
_ONE = np.uint64(1)
_HASH_BITS, _HASH_FACTOR = 13, np.uint64(0x9E3779B97F4A7C15)
_POWERS = 10.0 ** -np.arange(-30.0, 301)
_NAN = np.float32(np.nan)


@kernel
def encode_cells(text: np.ndarray, starts: np.ndarray, codes: np.ndarray, offsets: np.ndarray) -> int:
    """Dictionary-encode the cells of the records whose first tabs are at `starts`.

    `codes` and `offsets` are (records, samples). Each row of `offsets` gets the tabs of the distinct cells,
    and then zeros. `text` must end with 80 newlines. Return the first record of another width, or -1.
    """
    text, table = borrow_array(text), np.zeros(1 << _HASH_BITS, np.uint32)
    for record in range(len(starts)):
        offset, count, row, tabs = starts[record], 0, codes[record], offsets[record]
        for sample in range(len(row)):
            if text[np.uint64(offset)] != _TAB:
                return record
            size = 1 + find_lowest_bit(find_control_characters(text, offset + 1) | _ONE << np.uint64(63))
            last, padding = max(0, size - 8), np.uint64(8 * max(0, 8 - size))
            key = load_word(text, offset + (last >> 1)) + load_word(text, offset + last) * _HASH_FACTOR
            slot = (key << padding) * _HASH_FACTOR >> np.uint64(64 - _HASH_BITS)
            code = table[slot]
            is_new = code >= count or size == 64
            # The comparison includes the tab after the cell.
            if is_new or compare_bytes(text, offset, np.intp(tabs[code])) << np.uint64(63 - size):
                code = table[slot] = np.uint32(count)
                tabs[code], count = offset, count + 1
                while text[np.uint64(offset + size)] > _RETURN:
                    size += 1
            row[sample], offset = code, offset + size
        tabs[count:] = 0
        offset += text[offset] == _TAB
        if text[offset + (text[offset] == _RETURN)] != _NEWLINE:
            return record
    return -1


@kernel
def decode_cells(codings: np.ndarray, codes: np.ndarray, tile: np.ndarray) -> None:
    """Fill a dosage `tile` from the `codings` of the distinct cells."""
    for record in range(len(codes)):
        for coding in range(2):
            values, row, destination = codings[record, coding], codes[record], tile[record, coding]
            for sample in range(len(row)):
                destination[sample] = values[row[sample]]


@kernel
def parse_fields(
    text: np.ndarray, offsets: np.ndarray, roles: np.ndarray, alleles: np.ndarray, values: np.ndarray,
    layout: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """Parse the cells at the `offsets` of `encode_cells`, which share a FORMAT whose keys have `roles`.

    `alleles`, (records, cells, 2), arrives filled with -1, and `values` with NaN. That is flat, and each
    role has an array (records, cells, k) in it, whose offset and k are `layout[role]`. Return the indices of
    the first malformed record and cell, or -1 twice.
    """
    text, cell_count, flat_alleles = borrow_array(text), alleles.shape[1], borrow_array(alleles).ravel()
    for record in range(len(offsets)):
        for cell in range(cell_count):
            offset = np.uint64(offsets[record, cell])
            if offset == 0:
                break
            call, is_failed = np.uint64(record * cell_count + cell), False
            pair = call + call
            for field in range(len(roles)):
                role, offset = roles[field], offset + _ONE
                if role == GT:
                    offset += np.uint64(text[offset] == _SLASH or text[offset] == _BAR)
                    flat_alleles[pair], offset = _parse_allele(text, offset)
                    flat_alleles[pair + _ONE] = -2
                    if text[offset] == _SLASH or text[offset] == _BAR:
                        flat_alleles[pair + _ONE], offset = _parse_allele(text, offset + _ONE)
                elif DS <= role <= HDS:
                    column = layout[role, 0] + call * layout[role, 1]
                    stop = column + layout[role, 1]
                    while True:
                        value, end = _parse_fraction(text, offset)
                        is_ended = (text[end] <= _COMMA) | (text[end] == _COLON)
                        if not is_ended & (np.uint8(text[offset] - _ZERO) <= 9):
                            value, end = _parse_number(text, offset)
                        offset = end
                        if column < stop:
                            values[column] = value
                        if text[offset] != _COMMA:
                            break
                        column, offset = column + _ONE, offset + _ONE
                else:
                    start = offset
                    while text[offset] > _RETURN and text[offset] != _COLON:
                        offset += _ONE
                    is_failed |= role == FT and not is_passing(
                        text, np.int64(start), np.int64(offset - start)
                    )
                    is_unread = role == DP and offset == start + _ONE and text[start] == _ZERO
                    if is_unread and flat_alleles[pair] <= 0 and flat_alleles[pair + _ONE] <= 0:
                        flat_alleles[pair] = -1
                if text[offset] != _COLON:
                    break
            if text[offset] > _RETURN:
                return record, cell
            if is_failed:
                flat_alleles[pair] = -1
                for role in range(DS, HDS + 1):
                    for index in range(layout[role, 1]):
                        values[layout[role, 0] + call * layout[role, 1] + np.uint64(index)] = _NAN
    return -1, -1


@kernel
def _parse_allele(text: np.ndarray, offset: np.uint64) -> tuple[int, np.uint64]:
    """Return the allele at `offset`, or -1 if there is none, and the offset after it."""
    if text[offset] == _DOT:
        return -1, offset + _ONE
    allele, digits, offset = _parse_digits(text, offset, 0.0)
    return int(min(allele, 32767.0)) if digits else -1, offset


@kernel
def _parse_fraction(text: np.ndarray, offset: np.uint64) -> tuple[np.float32, np.uint64]:
    """Parse a digit and up to seven decimals without a branch. Return the value and the offset after it."""
    has_point = np.uint64(text[offset + _ONE] == _DOT)
    digits = load_word(text, np.intp(offset + np.uint64(2))) ^ np.uint64(0x3030303030303030)
    non_digits = (digits + np.uint64(0x7676767676767676) | digits) & np.uint64(0x8080808080808080)
    bits = np.uint64(find_lowest_bit(non_digits | np.uint64(1 << 63)) & 0x38) * has_point
    digits &= (_ONE << bits) - _ONE
    digits = (digits * np.uint64(1 + (10 << 8)) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    digits = (digits * np.uint64(1 + (100 << 16)) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    decimals = np.int32(digits * np.uint64(1 + (10000 << 32)) >> np.uint64(32))
    value = np.float32(np.int32(text[offset] - _ZERO)) + np.float32(decimals) * np.float32(1e-8)
    return value, offset + _ONE + has_point + (bits >> np.uint64(3))


@kernel
def _parse_number(text: np.ndarray, offset: np.uint64) -> tuple[np.float32, np.uint64]:
    """Return the number at `offset`, or NaN if there is none, and the offset after it."""
    sign = -1.0 if text[offset] == _MINUS else 1.0
    offset += np.uint64(text[offset] == _MINUS or text[offset] == _PLUS)
    if text[offset] | _LOWER_CASE == _N and text[offset + _ONE] | _LOWER_CASE == _A:
        return _NAN, offset + np.uint64(2 + (text[offset + np.uint64(2)] | _LOWER_CASE == _N))
    mantissa, digits, offset = _parse_digits(text, offset, 0.0)
    decimals = 0
    if text[offset] == _DOT:
        mantissa, decimals, offset = _parse_digits(text, offset + _ONE, mantissa)
    if not digits + decimals:
        return _NAN, offset
    if text[offset] | _LOWER_CASE == _E:
        is_negative = text[offset + _ONE] == _MINUS
        offset += np.uint64(1 + (is_negative or text[offset + _ONE] == _PLUS))
        exponent, _, offset = _parse_digits(text, offset, 0.0)
        decimals += int(min(exponent, 300.0)) * (1 if is_negative else -1)
    return np.float32(sign * mantissa * _POWERS[min(max(decimals, -30), 300) + 30]), offset


@kernel
def _parse_digits(text: np.ndarray, offset: np.uint64, value: float) -> tuple[float, int, np.uint64]:
    """Append the digits at `offset` to `value`. Return it, their count and the offset after them."""
    count = 0
    while _ZERO <= text[offset] <= _ZERO + 9:
        value, count, offset = 10 * value + (text[offset] - _ZERO), count + 1, offset + _ONE
    return value, count, offset
