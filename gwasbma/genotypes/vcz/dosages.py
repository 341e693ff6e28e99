"""The dosages of other programs' stores: bio2zarr's DS, GP and HDS, or sgkit's two variables."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import zarr

from gwasbma.genotypes.calls import split_dosage_rows, split_tile_rows
from gwasbma.genotypes.dosage_fields import DOSAGE, PROBABILITY, VCF_VARIABLES, CallFields, describe_fields
from gwasbma.genotypes.vcz.arrays import get_dimensions, get_directory, read_values
from gwasbma.genotypes.vcz.calls import StoredCalls, group_by_variant_chunk

log = logging.getLogger(__name__)

_MAX_BATCH_BYTES = 1 << 28
_PROBED_CHUNKS = 8


@dataclass(frozen=True, eq=False)
class StoredDosages:
    """`arrays` are the fields of `CallFields` after GT. `split_rows` is that of `SiteSplitter.get_rows`."""

    arrays: tuple[zarr.Array | None, ...]
    calls: StoredCalls | None  # of the same VCF, for ploidy and failed calls
    split_rows: tuple[np.ndarray, np.ndarray] | None

    @property
    def first_array(self) -> zarr.Array:
        return next(array for array in self.arrays if array is not None)

    @property
    def field(self) -> str:
        return describe_fields([array.path for array in self.arrays if array is not None])

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        _, has_probabilities, has_haplotypes = (array is not None for array in self.arrays)
        is_biallelic = np.ones(len(rows), bool) if self.split_rows is None else self.split_rows[1][rows] == 0
        return ~(has_probabilities | has_haplotypes & is_biallelic)

    def iter_dosage_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        (_, n_samples, *_), (height, width, *_) = self.first_array.shape, self.first_array.chunks
        records, start = rows if self.split_rows is None else self.split_rows[0][rows], 0
        for _, offsets in group_by_variant_chunk(records, height):
            for batch in split_tile_rows(rows[start : start + len(offsets)], 8 * n_samples, _MAX_BATCH_BYTES):
                codings = np.empty((len(batch), 2, n_samples), np.float32)
                for first in range(0, n_samples, width):
                    codings[:, :, first : first + width] = self._read_codings(
                        batch, slice(first, first + width)
                    )
                yield from split_dosage_rows(codings, n_samples)
            start += len(offsets)

    def read_fields(self, records: np.ndarray, samples: slice) -> CallFields:
        """Return the fields of ascending `records`, which lie in one chunk."""
        region = slice(int(records[0]), int(records[-1]) + 1), samples
        alleles = None
        if self.calls is not None:
            alleles = read_values(self.calls.genotypes, region, allow_absent=True)[records - records[0]]
        values = (None if array is None else _read_field(array, region, alleles) for array in self.arrays)
        fields = CallFields(
            alleles, *(None if each is None else each[records - records[0]] for each in values)
        )
        if self.calls is not None and "call_FT" in self.calls.fields:
            statuses = read_values(self.calls.fields["call_FT"], region, allow_absent=True)[
                records - records[0]
            ]
            is_failed = ~np.isin(statuses.astype(str), ["PASS", ".", ""])
            for each in fields:
                if each is not None:
                    each[is_failed] = np.nan if each.dtype.kind == "f" else -1
        return fields

    def _read_codings(self, rows: np.ndarray, samples: slice) -> np.ndarray:
        records, numbers = (each[rows] for each in self.split_rows) if self.split_rows else (rows, 0 * rows)
        fields, name = self.read_fields(records, samples), get_directory(self.first_array).name

        def convert_rows(indices: np.ndarray | slice, number: int = 0) -> np.ndarray:
            selected = CallFields(*(None if values is None else values[indices] for values in fields))
            if self.split_rows and number:
                allele_count = (
                    np.diff(np.searchsorted(self.split_rows[0], records[indices][0] + np.arange(2)))[0] + 1
                )
                selected = selected.select_allele(number, allele_count)
            return selected.compute_codings(lambda row: f"{name}: variant {records[indices][row] + 1:,}")

        if not numbers.any():
            return convert_rows(slice(None))
        codings = np.empty((len(rows), 2, fields.shape[1]), np.float32)
        codings[numbers == 0] = convert_rows(numbers == 0)
        for index in np.flatnonzero(numbers):
            codings[index] = convert_rows(slice(index, index + 1), int(numbers[index]))[0]
        return codings


def _read_field(array: zarr.Array, region: tuple[slice, slice], alleles: np.ndarray | None) -> np.ndarray:
    """Return (variants, samples, values) with NaN for missing. A chunk may be absent if GT has no ALT."""
    stored = read_values(array, region, allow_absent=alleles is not None and bool((alleles <= 0).all()))
    attrs, values = dict(array.attrs), np.atleast_3d(stored).astype(np.float32, copy=False)
    with np.errstate(invalid="ignore"):  # bio2zarr's missing values are signalling NaNs
        values[values <= -1] = np.nan
    if isinstance(scale := attrs.get("scale_factor"), float):  # as sgkit saves an edited store of gwasbma's
        values = np.where(
            np.atleast_3d(stored) == array.fill_value, np.float32(np.nan), values * np.float32(scale)
        )
    return values


def _has_values(array: zarr.Array) -> bool:
    """Return whether any of `_PROBED_CHUNKS` evenly spaced chunks of `array` has a non-missing value."""
    height, width, *_ = array.chunks
    chunks = np.unique(np.linspace(0, (array.shape[0] - 1) // height, _PROBED_CHUNKS).astype(int)).tolist()
    regions = ((slice(chunk * height, (chunk + 1) * height), slice(width)) for chunk in chunks)
    return any(not np.isnan(_read_field(array, region, np.zeros(1))).all() for region in regions)


def open_stored_dosages(
    arrays: Mapping[str, zarr.Array],
    calls: StoredCalls | None,
    split_rows: tuple[np.ndarray, np.ndarray] | None,
) -> StoredDosages | None:
    """Return the dosages among a store's `arrays`. sgkit's variables take precedence, and ignore GT."""

    def find_array(name: str) -> zarr.Array | None:
        array = arrays.get(name)
        if array is None or get_dimensions(array)[:2] != ("variants", "samples"):
            return None
        return array if array.dtype.kind == "f" or "scale_factor" in array.attrs else None

    source = StoredDosages((find_array(DOSAGE), find_array(PROBABILITY), None), None, split_rows)
    if all(array is None for array in source.arrays):
        dosages, *others = map(find_array, VCF_VARIABLES)
        if dosages is not None:  # bio2zarr writes an array for each field that the VCF's header declares
            others = [array if array is not None and _has_values(array) else None for array in others]
        source = StoredDosages((dosages, *others), calls, split_rows)
    if (probabilities := source.arrays[1]) is not None:
        region = slice(probabilities.chunks[0]), slice(probabilities.chunks[1])
        if CallFields(probabilities=_read_field(probabilities, region, np.zeros(1))).is_phred():
            log.info(
                f"{get_directory(probabilities).name}: {probabilities.path} is Phred-scaled, and not used."
            )
            source = replace(source, arrays=(source.arrays[0], None, source.arrays[2]))
    return None if all(array is None for array in source.arrays) else source
