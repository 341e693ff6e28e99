"""The per-call fields of VCF, BCF, stores and sgkit Datasets, and their conversion to dosage tiles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gwasbma.errors import InputError
from gwasbma.genotypes.alleles import select_allele
from gwasbma.genotypes.calls import InMemoryDosages

DOSAGE, PROBABILITY = "call_dosage", "call_genotype_probability"
DOSAGE_VARIABLES = (DOSAGE, PROBABILITY)
VCF_FIELDS = ("DS", "GP", "HDS")
VCF_VARIABLES = tuple(f"call_{name}" for name in VCF_FIELDS)

_CERTAINTY_TOLERANCE = 1e-6
_MIN_PHRED_SUM = 1.5


class CallFields(NamedTuple):
    """GT, DS, GP and HDS in VCF's order of values, as (variants, samples, values), or None if absent."""

    alleles: np.ndarray | None = None
    dosages: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    haplotypes: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of variants and samples."""
        return next(values.shape[:2] for values in self if values is not None)

    def compute_codings(
        self, describe_variant: Callable[[int], str], out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the dosage tile of biallelic variants. `describe_variant` names a row in an error."""
        from gwasbma.kernels.dosage_fields import combine_fields

        arrays = [
            np.empty((0, 0, width), dtype) if values is None else _resize_values(values, width, dtype)
            for values, width, dtype in zip(self, (2, 1, 3, 2), ("i2", "f4", "f4", "f4"), strict=True)
        ]
        codings = np.empty((self.shape[0], 2, self.shape[1]), np.float32) if out is None else out
        if (row := combine_fields(*arrays, codings)) >= 0:
            hint = "Correct it" if self.alleles is None else "Correct it, or use GT with `hard_calls=True`"
            raise InputError(
                f"{describe_variant(row)} has a probability outside 0-1, or a dosage outside 0-2. {hint}."
            )
        return codings

    def compute_calls(self, describe_variant: Callable[[int], str]) -> np.ndarray:
        """Return packed calls: GT or, for a variant without any, the nearly certain calls of its dosages."""
        from gwasbma.kernels.dosages import round_codings
        from gwasbma.kernels.packed import pack_alleles

        if self.alleles is None:
            return round_codings(self.compute_codings(describe_variant))
        packed = pack_alleles(self.alleles.clip(max=2).astype(np.int8))
        if (is_uncalled := (self.alleles[:, :, 0] < 0).all(axis=1)).any():
            packed[is_uncalled] = round_codings(self.compute_codings(describe_variant))[is_uncalled]
        return packed

    def select_allele(self, number: int, allele_count: int) -> CallFields:
        """Return the biallelic fields of one ALT allele against all others. HDS has no defined order."""
        alleles = None if self.alleles is None else select_allele(self.alleles, number)
        dosages = None if self.dosages is None else _resize_values(self.dosages, allele_count - 1, "f4")
        probabilities = None
        if self.probabilities is not None:
            copies = (np.array(np.tril_indices(allele_count)) == number).sum(axis=0)
            with np.errstate(invalid="ignore"):
                values = _resize_values(self.probabilities, len(copies), "f4")
                probabilities = np.stack(
                    [values[..., copies == count].sum(axis=2) for count in range(3)], axis=2
                )
                is_haploid = np.isnan(values[..., allele_count])
                haploid = values[is_haploid][:, :allele_count]
                probabilities[is_haploid, 0] = haploid.sum(axis=1) - haploid[:, number]
                probabilities[is_haploid, 1], probabilities[is_haploid, 2] = haploid[:, number], np.nan
        return CallFields(
            alleles, None if dosages is None else dosages[..., number - 1 : number], probabilities
        )

    def is_phred(self) -> bool | None:
        """Return whether most calls' GP values sum to far more than 1, or None if there are no values."""
        with np.errstate(invalid="ignore"):
            totals = np.zeros(0) if self.probabilities is None else np.nansum(self.probabilities, axis=2)
        return bool(np.median(totals[totals > 0]) > _MIN_PHRED_SUM) if (totals > 0).any() else None


def describe_fields(names: Sequence[str]) -> str:
    """Return the `DosageSource.field` of the fields `names`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _resize_values(values: np.ndarray, width: int, dtype: str) -> np.ndarray:
    """Return `width` values per call. Those that are absent are padded, as for a haploid call."""
    with np.errstate(invalid="ignore"):
        values = np.require(values[:, :, :width], dtype, ["C", "W"])
    if values.shape[2] == width:
        return values
    padding = -2 if values.dtype.kind == "i" else np.nan
    return np.pad(values, ((0, 0), (0, 0), (0, width - values.shape[2])), constant_values=padding)


def is_uncertain(values: np.ndarray) -> bool:
    """Return whether any dosage or probability is not an integer."""
    with np.errstate(invalid="ignore"):  # htslib's missing values are signalling NaNs
        return bool((np.abs(values - np.rint(values)) > _CERTAINTY_TOLERANCE).any())


def convert_arrays(
    names: Sequence[str], start: int, alleles: np.ndarray | None, *arrays: np.ndarray | None
) -> InMemoryDosages:
    """Convert chunks of the variables `names`, in the order of `CallFields`, from the variant `start` on.

    With sgkit's variables, a call is missing if it is NaN or -1 in either, unless a whole variant lacks
    probabilities.
    """
    with np.errstate(invalid="ignore"):  # bio2zarr's missing values are signalling NaNs
        values = [
            None if each is None else np.atleast_3d(np.where(each <= -1, np.nan, each)) for each in arrays
        ]
    fields, field = CallFields(alleles, *values), describe_fields([*filter(None, names[1:])])
    codings = fields.compute_codings(lambda row: f"The Dataset's {field}, at variant {start + row + 1:,},")
    is_additive_only = np.ones(len(codings), bool)
    for position, each in enumerate(values):
        if each is not None:
            is_missing = np.isnan(each[:, :, 0])
            if position:
                is_additive_only &= (is_absent := is_missing.all(axis=1))
                is_missing[is_absent] = False
            codings.swapaxes(1, 2)[is_missing & (names[1 + position] in DOSAGE_VARIABLES)] = np.nan
    return InMemoryDosages(codings, is_additive_only, field)


def to_probabilities(codings: np.ndarray) -> np.ndarray:
    """Return a dosage tile as sgkit's probabilities of 0, 1 and 2 ALT alleles: (variants, samples, 3)."""
    dominant, recessive = codings.swapaxes(0, 1)
    return np.stack([1 - dominant, dominant - recessive, recessive], axis=2).clip(0, 1)
