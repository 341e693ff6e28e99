"""Matching a model's variants to another cohort's, in any allele order and on either strand."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gwasbma.errors import InputError
from gwasbma.genotypes.contigs import unify_contig_names
from gwasbma.prediction.model import Model

MATCH_STATUSES = ("exact", "swapped", "strand-flipped", "ambiguous", "duplicate", "absent", "reference")
EXACT, SWAPPED, FLIPPED, AMBIGUOUS, DUPLICATE, ABSENT, REFERENCE = range(len(MATCH_STATUSES))
#: A gVCF's placeholders for any non-reference allele.
UNSPECIFIED_ALLELES = ("<NON_REF>", "<*>")

_STRAND_REFERENCE_COUNT = 200
_MIN_STRAND_MATCHES = 5
_MAX_MISMATCH_PROPORTION = 0.01
_POSITION_BITS = 34
# The codes of complementary bases sum to 5. An allele that no sample has is written as 0 or a dot.
_KNOWN_ALLELES = ["0", "A", "C", "G", "T", ".", "", *UNSPECIFIED_ALLELES]
_UNKNOWN_ALLELE = 0
# The alignments of two pairs of alleles, best first: (swapped, flipped).
_ALIGNMENTS = ((False, False), (True, False), (False, True), (True, True))


class Match(NamedTuple):
    """The first three fields have a value for each of the model's variants."""

    status: np.ndarray
    variant: np.ndarray  # its index in the cohort, or -1
    swapped: np.ndarray  # whether the cohort's ALT is the model's REF
    # A row per further copy of a duplicate, best first: the model's row, the cohort's, and 1 if its alleles
    # are in the opposite order to those of `variant`.
    copies: np.ndarray

    @property
    def is_used(self) -> np.ndarray:
        return (self.variant >= 0) | (self.status == REFERENCE)


def select_strand_references(usable: np.ndarray) -> np.ndarray:
    """Return the indices of evenly spaced variants, from which even a tiny model can infer the strand."""
    rows = np.flatnonzero(usable)
    return rows[:: max(1, len(rows) // _STRAND_REFERENCE_COUNT)]


def match_variants(
    model: Model, cohort: pa.Table, attributes: Mapping[Any, Any], *, by_id: bool, absent_as_reference: bool
) -> Match:
    """Match on contig, position and alleles; on ID and alleles if `by_id`, or where a position is absent.

    `cohort` is the variant table of a Dataset with these `attributes`.
    """
    if by_id and absent_as_reference:
        raise InputError("`absent_as_reference=True` needs positions, so it excludes `match_by_id=True`.")
    requested = pa.concat_tables([_normalize_sites(model.table), _normalize_sites(model.strand_references)])
    cohort, size = _normalize_sites(cohort), len(model.table)
    keys = _encode_positions(requested, cohort, model.summary, attributes)
    if by_id:
        keys = [np.full(len(each), -1) for each in keys]
    pairs = _align_alleles(requested, cohort, *_find_candidate_pairs(requested, cohort, keys))
    model_rows, cohort_rows, alignment, palindromic, informative = pairs
    is_best = np.diff(model_rows, prepend=-1) > 0

    informative = informative & is_best
    strand_alignments = alignment[informative][np.unique(cohort_rows[informative], return_index=True)[1]]
    one_strand = (
        len(strand_alignments) >= _MIN_STRAND_MATCHES
        and (strand_alignments >= 2).mean() <= _MAX_MISMATCH_PROPORTION
    )
    # Where both cohorts take REF from the genome, A/AT is an insertion and AT/A is a deletion.
    lengths = (pc.binary_length(requested[name].take(model_rows)) for name in ("ref", "alt"))
    mirrored = pc.not_equal(*lengths).to_numpy() & (alignment == 1) & (not (strand_alignments % 2).any())
    dropped, pair_swapped = (palindromic & (not one_strand)) | mirrored, alignment % 2 == 1

    status, variant = np.full(len(requested), ABSENT, np.int8), np.full(len(requested), -1)
    swapped, used = np.zeros(len(requested), bool), is_best & ~dropped
    status[model_rows[is_best]] = np.minimum(alignment[is_best], FLIPPED)
    status[model_rows[~is_best]] = DUPLICATE
    status[model_rows[is_best & dropped]] = AMBIGUOUS
    variant[model_rows[used]], swapped[model_rows[used]] = cohort_rows[used], pair_swapped[used]
    if absent_as_reference:
        if (
            len(strand_alignments)
            and (proportion := (strand_alignments > 0).mean()) > _MAX_MISMATCH_PROPORTION
        ):
            raise InputError(
                "`absent_as_reference=True` needs a model whose REF alleles are the genome's, but "
                f"{proportion:.0%} of the matched variants have another REF. Call the model's sites in this "
                "cohort, or train on genotypes with REF from the genome."
            )
        model_keys, cohort_keys = keys
        has_contig = np.isin(model_keys >> _POSITION_BITS, np.unique(cohort_keys >> _POSITION_BITS))
        lacks_record = (model_keys >= 0) & ~np.isin(model_keys, cohort_keys)
        status[(status == ABSENT) & has_contig & lacks_record] = REFERENCE
    copies = np.column_stack([model_rows, cohort_rows, pair_swapped ^ swapped[model_rows]])
    copies = copies[~is_best & ~dropped & (variant[model_rows] >= 0) & (model_rows < size)]
    return Match(status[:size], variant[:size], swapped[:size], copies)


def _align_alleles(
    requested: pa.Table, cohort: pa.Table, model_rows: np.ndarray, cohort_rows: np.ndarray
) -> list[np.ndarray]:
    """Keep the pairs of rows whose alleles agree, sorted by the model's row and then best first.

    Returns their rows, their indices into `_ALIGNMENTS`, whether they are A/T or C/G, and whether they are
    SNPs that show the strand.
    """
    ref, alt, other_ref, other_alt = _encode_alleles(requested, model_rows, cohort, cohort_rows)
    # The cohort's alleles count too, because a scoring file may name only the effect allele.
    palindromic = (ref + alt == 5) | (other_ref + other_alt == 5)
    informative = (np.maximum(ref, alt) < 5) & ~palindromic
    alignment = np.full(len(model_rows), len(_ALIGNMENTS))
    for index, (swapped, flipped) in reversed(list(enumerate(_ALIGNMENTS))):
        first, second = (alt, ref) if swapped else (ref, alt)
        if flipped:
            first, second = (5 - first) % 5, (5 - second) % 5
        agree = (first == other_ref) | (second == other_alt)
        for allele, other in ((first, other_ref), (second, other_alt)):
            agree &= (allele == other) | (allele == _UNKNOWN_ALLELE) | (other == _UNKNOWN_ALLELE)
        alignment[agree & (informative | (not flipped))] = index
    pairs = np.flatnonzero(alignment < len(_ALIGNMENTS))
    if (np.diff(model_rows[pairs]) <= 0).any():
        other_id = pc.not_equal(
            requested["id"].take(model_rows[pairs]), cohort["id"].take(cohort_rows[pairs])
        )
        pairs = pairs[
            np.lexsort([cohort_rows[pairs], alignment[pairs], other_id.to_numpy(), model_rows[pairs]])
        ]
    return [array[pairs] for array in (model_rows, cohort_rows, alignment, palindromic, informative)]


def _normalize_sites(table: pa.Table) -> pa.Table:
    text = {name: table[name].cast(pa.string()) for name in ("id", "ref", "alt")}
    contig = table["contig"].cast(pa.dictionary(pa.int32(), pa.string()))
    return pa.table({"contig": contig, "position": table["position"].cast(pa.int64()), **text})


def _find_candidate_pairs(
    requested: pa.Table, cohort: pa.Table, keys: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of `requested` and `cohort` with equal position `keys` or, if either has none, IDs."""
    model_rows, cohort_rows = _join_keys(*keys)
    if min(each.min(initial=0) for each in keys) >= 0:
        return model_rows, cohort_rows
    names = pc.unique(requested["id"].filter(pc.invert(pc.is_in(requested["id"], pa.array([".", ""])))))
    model_id_rows, cohort_id_rows = _join_keys(
        *(pc.index_in(table["id"], names).fill_null(-1).to_numpy() for table in (requested, cohort))
    )
    unplaced = (keys[0][model_id_rows] < 0) | (keys[1][cohort_id_rows] < 0)
    return np.append(model_rows, model_id_rows[unplaced]), np.append(cohort_rows, cohort_id_rows[unplaced])


def _encode_positions(
    requested: pa.Table, cohort: pa.Table, model_settings: Mapping[Any, Any], attributes: Mapping[Any, Any]
) -> list[np.ndarray]:
    """Return for both tables an integer key per contig and position, or -1 where either is unknown."""
    columns = [table["contig"].unify_dictionaries().combine_chunks() for table in (requested, cohort)]
    model_names, cohort_names = (column.dictionary.to_pylist() for column in columns)
    unified = unify_contig_names(model_names, cohort_names, model_settings, attributes)
    codes, keys = {"0": -1}, []
    for table, column, names in zip((requested, cohort), columns, unified, strict=True):
        contig = np.array([codes.setdefault(name, len(codes)) for name in names], np.int64)[
            column.indices.to_numpy()
        ]
        position = table["position"].to_numpy()
        keys.append(np.where((contig < 0) | (position <= 0), -1, contig << _POSITION_BITS | position))
    return keys


def _join_keys(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of rows with equal keys. Negative keys match nothing."""
    order = np.argsort(right, kind="stable")
    first, last = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    counts = np.where(left < 0, 0, last - first)
    rows = np.repeat(np.arange(len(left)), counts)
    return rows, order[first[rows] + np.arange(len(rows)) - (counts.cumsum() - counts)[rows]]


def _encode_alleles(
    requested: pa.Table, model_rows: np.ndarray, cohort: pa.Table, cohort_rows: np.ndarray
) -> list[np.ndarray]:
    """Return integer codes of REF and ALT on both sides. Only a site's first ALT is counted."""
    numbers = {
        allele: number if number < 5 else _UNKNOWN_ALLELE for number, allele in enumerate(_KNOWN_ALLELES)
    }
    columns = []
    for table, rows in ((requested, model_rows), (cohort, cohort_rows)):
        for name in ("ref", "alt"):
            coded = table[name].take(rows).dictionary_encode().combine_chunks()
            alleles = [allele.upper().partition(",")[0] for allele in coded.dictionary.to_pylist()]
            known = np.array([numbers.setdefault(allele, len(numbers)) for allele in alleles], np.int32)
            columns.append(known[coded.indices.to_numpy()])
    return columns
