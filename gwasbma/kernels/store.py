"""Kernels for stores: row checksums, Zarr's text, bit-shuffled calls, and dosages as integers."""

import numpy as np

from gwasbma.kernels.bits import popcount
from gwasbma.kernels.borrow import borrow_array
from gwasbma.kernels.jit import kernel
from gwasbma.kernels.lanes import LANES, broadcast_lanes, store_vector
from gwasbma.kernels.vectors import expand_values

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_MISSING_VALUE = 0xFFFF


@kernel
def compute_row_checksums(packed: np.ndarray, first_row: int) -> np.ndarray:
    """Return the checksums of consecutive rows, of which the first has index `first_row`."""
    checksums = np.empty(len(packed), np.uint64)
    for row in range(len(packed)):
        checksums[row] = _compute_checksum(packed[row], first_row + row)
    return checksums


@kernel
def rows_are_intact(tile: np.ndarray, rows: np.ndarray, first_row: int, checksums: np.ndarray) -> bool:
    """Return whether `tile` holds `rows` of the calls that gave `checksums`."""
    intact = True
    for index, row in enumerate(rows):
        intact &= _compute_checksum(tile[index], first_row + row) == checksums[row]
    return intact


@kernel
def _compute_checksum(row: np.ndarray, row_index: int) -> np.uint64:
    """Return a 64-bit sum that depends on every byte, on its offset, and on `row_index`."""
    aligned_length = len(row) // 8 * 8
    words = row[:aligned_length].view(np.uint64)
    key = total = np.uint64(row_index + 1) * _GOLDEN_RATIO
    for index in range(len(words)):
        key += _GOLDEN_RATIO
        mixed = words[index] ^ key
        total += words[index] + (mixed & np.uint64(0xFFFFFFFF)) * (mixed >> np.uint64(32))
    for byte in range(aligned_length, len(row)):
        total = (total ^ np.uint64(row[byte])) * _GOLDEN_RATIO
    return total


@kernel
def split_text(encoded: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Convert Zarr's vlen-utf8, a count and then length-prefixed strings, to Arrow's offsets and bytes.

    The last offset is -1 if `encoded` is truncated.
    """
    offsets = np.zeros(count + 1, np.int32)
    text = np.empty(len(encoded), np.uint8)
    cursor, end = np.int64(4), np.int64(0)
    for item in range(count):
        length = np.int64(0)
        for byte in range(min(4, len(encoded) - int(cursor))):
            length |= np.int64(encoded[cursor + byte]) << (8 * byte)
        cursor += 4
        if cursor + length > len(encoded):
            offsets[count] = -1
            break
        for byte in range(length):
            text[end + byte] = encoded[cursor + byte]
        cursor, end = cursor + length, end + length
        offsets[item + 1] = end
    return offsets, text[:end]


@kernel
def pack_planes(shuffled: np.ndarray, block: int, stream: np.ndarray) -> None:
    """Pack diploid int8 calls, as `pack_alleles` would, from blocks of eight bit planes each."""
    for start in range(0, len(shuffled), block):
        planes = shuffled[start : start + block]
        _pack_block(planes.reshape(8, len(planes) // 8), stream[start // 8 : (start + len(planes)) // 8])


@kernel
def _pack_block(planes: np.ndarray, packed: np.ndarray) -> None:
    for byte in range(len(packed)):
        any_high, all_high = np.uint8(0), np.uint8(0xFF)
        for bit in range(1, 8):
            any_high, all_high = (
                np.uint8(any_high | planes[bit, byte]),
                np.uint8(all_high & planes[bit, byte]),
            )
        first = planes[0, byte]
        haploid = np.uint8(all_high & ~first) >> 1  # the second allele is -2
        second = (haploid & first) | (~haploid & (first >> 1))
        missing = any_high | (~haploid & (any_high >> 1))
        packed[byte] = ((~(first | second) | missing) & 0x55) | ((~((first & second) | missing) & 0x55) << 1)


@kernel
def cut_rows(stream: np.ndarray, rows: np.ndarray, n_samples: int) -> np.ndarray:
    """Return packed `rows` from `stream`, in which rows are contiguous and followed by one spare byte."""
    packed = np.empty((len(rows), (n_samples + 3) // 4), np.uint8)
    for index in range(len(rows)):
        start = rows[index] * n_samples
        source, shift, row = stream[start // 4 :], np.uint16(2 * (start % 4)), packed[index]
        for byte in range(len(row)):
            row[byte] = np.uint16(source[byte] | (np.uint16(source[byte + 1]) << 8)) >> shift
    return packed


@kernel
def scale_dosages(codings: np.ndarray, scale: int, values: np.ndarray, first_row: int) -> None:
    """Write a dosage tile to uint16 `values`: the dosage, then P(0, 1 and 2 ALT alleles), times `scale`."""
    one, factor, half = np.int32(scale), np.float32(scale), np.float32(0.5)
    for variant in range(len(codings)):
        dominant, recessive, row = codings[variant, 0], codings[variant, 1], first_row + variant
        dosages, nones, ones, twos = values[0, row], values[1, row], values[2, row], values[3, row]
        for sample in range(len(dominant)):
            is_missing = dominant[sample] != dominant[sample]
            dosage = (
                np.int32(0)
                if is_missing
                else np.int32((dominant[sample] + recessive[sample]) * factor + half)
            )
            two = np.int32(0) if is_missing else np.int32(recessive[sample] * factor + half)
            two, mask = max(min(two, dosage >> 1), dosage - one), _MISSING_VALUE * is_missing
            dosages[sample], twos[sample] = dosage | mask, two | mask
            nones[sample], ones[sample] = (one - dosage + two) | mask, (dosage - 2 * two) | mask


@kernel
def encode_sparse_rows(
    dosages: np.ndarray, twos: np.ndarray, scale: int, first_row: int, words: np.ndarray, index: np.ndarray
) -> None:
    """Write a record of uint16 `words` for each row of `scale_dosages`, and its end and checksum to `index`.

    For each coding, a record has the usual value, a bit for each sample that differs, and those values.
    """
    sample_count, end = dosages.shape[1], 0
    coding = np.empty(sample_count, np.uint16)
    for row in range(len(dosages)):
        start = end
        for is_recessive in range(2):
            balance = 0
            for sample in range(sample_count):
                dosage, two = dosages[row, sample], twos[row, sample]
                coding[sample] = two if is_recessive or dosage == _MISSING_VALUE else dosage - two
                balance += int(coding[sample] == scale) - int(coding[sample] == 0)
            usual, masks = scale * (balance > 0), words[end + 1 : end + 1 + -(-sample_count // LANES)]
            words[end], end = usual, end + 1 + len(masks)
            for group in range(len(masks)):
                mask = 0
                for lane, value in enumerate(coding[group * LANES : (group + 1) * LANES]):
                    words[np.uint64(end)], is_stored = value, int(value != usual)
                    mask, end = mask | is_stored << lane, end + is_stored
                masks[group] = mask
        index[row, 0], index[row, 1] = (
            end,
            _compute_checksum(words[start:end].view(np.uint8), first_row + row),
        )


@kernel
def decode_sparse_rows(
    words: np.ndarray, extents: np.ndarray, indices: np.ndarray, checksums: np.ndarray, scale: int,
    codings: np.ndarray,
) -> int:  # fmt: skip
    """Fill dosage `codings` from the records of the variants at `indices`. Return a corrupt row, or -1."""
    words, codings, sample_count = borrow_array(words), borrow_array(codings), codings.shape[2]
    values, last = np.empty(sample_count, np.float32), np.empty(LANES, np.float32)
    remainder = sample_count % LANES
    for row in range(len(indices)):
        start = extents[row, 0]
        if _compute_checksum(words[start : extents[row, 1]].view(np.uint8), indices[row]) != checksums[row]:
            return row
        for coding in range(2):
            fill = broadcast_lanes(np.float32(words[start] > 0))
            masks, count, factor = (
                words[start + 1 : start + 1 + -(-sample_count // LANES)],
                0,
                np.float32(1 / scale),
            )
            for group in range(len(masks)):
                count += popcount(np.uint64(masks[group]))
            start += 1 + len(masks) + count
            stored, destination, used = words[start - count : start], codings[row, coding], 0
            for index in range(len(stored)):
                is_missing = stored[index] == _MISSING_VALUE
                values[index] = np.float32(np.nan) if is_missing else np.float32(stored[index]) * factor
            for group in range(sample_count // LANES):
                store_vector(destination, group * LANES, expand_values(values, used, masks[group], fill))
                used += popcount(np.uint64(masks[group]))
            if remainder:
                store_vector(last, 0, expand_values(values, used, masks[-1], fill))
                for lane in range(remainder):
                    destination[sample_count - remainder + lane] = last[lane]
    return -1
