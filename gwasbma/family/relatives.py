"""The sibships of a pedigree, and the zygosity of its twins."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np
import xarray as xr

from gwasbma.io.people import get_sample_column, get_sample_ids
from gwasbma.io.tables import format_names
from gwasbma.pedigree.parentage import Parentage, read_parentage

log = logging.getLogger(__name__)

_ZYGOSITY_CODES = {
    "identical": 1,
    "monozygotic": 1,
    "fraternal": 2,
    "dizygotic": 2,
    "no": 0,
    "sib": 0,
    "singleton": 0,
}
_ZYGOSITY_CODES |= {"mz" + sex: 1 for sex in ("", "m", "f", "mm", "ff")}
_ZYGOSITY_CODES |= {"dz" + sex: 2 for sex in ("", "m", "f", "mm", "ff", "os", "ss", "o", "mf", "fm")}
_ZYGOSITY_CODES |= {"": 0, "-9": 0, "0": 0, "1": 1, "2": 2}
_PARENTS_HINT = "If they are full sibs, give them the same two parents' IDs; a parent needs no row."


@dataclass(frozen=True)
class Relatives:
    """A pedigree with its twins."""

    tree: Parentage
    sibships: list[list[int]]  # the children of each couple
    genome: np.ndarray  # each individual's own row or, for an identical twin, that of the first of the set
    fraternal: list[list[int]]


def find_relatives(ds: xr.Dataset, zygosity: str | None = None) -> Relatives:
    """Read the pedigree, with twins from the column `zygosity`, a MERLIN Z column or one called zygosity."""
    tree = read_parentage(ds)
    if unlisted := range(ds.sizes["samples"], len(tree.individuals)):
        log.info(
            "Parents with no row of their own count as untyped founders: "
            f"{_format_individuals(tree, unlisted)}."
        )
        _report_near_misses(tree, unlisted)
    codes = _read_zygosity_codes(ds, zygosity)
    tree = _add_twin_parents(tree, codes)
    _report_single_parents(tree)
    couples, twins = defaultdict(list), defaultdict(list)
    for child, (father, mother) in enumerate(tree.parents.tolist()):
        if father >= 0 and mother >= 0:
            couples[father, mother].append(child)
            if codes[child]:
                twins[father, mother, codes[child]].append(child)
    genome, fraternal = np.arange(len(tree.individuals)), []
    for (*_, code), members in twins.items():
        if code % 2 == 0:
            fraternal += [members] * (len(members) > 1)
            continue
        genome[members] = members[0]
        if {1, 2} <= set(tree.sexes[members]):
            names = " and ".join(tree.individuals[members])
            raise tree.make_error(
                members[-1], f"{names} are identical twins of different sexes. Correct one or other."
            )
    if codes.any():
        identical = len(set(genome[genome != np.arange(len(genome))]))
        log.info(f"Twins: {identical:,} identical and {len(fraternal):,} fraternal sets.")
        paired = {twin for members in twins.values() if len(members) > 1 for twin in members}
        if unpaired := [twin for twin in np.flatnonzero(codes) if twin not in paired]:
            log.warning(
                "Samples that are marked as twins count as single-born if no sib has the same zygosity "
                f"({len(unpaired):,}): {_format_individuals(tree, unpaired)}. If the co-twin is listed, "
                "mark both and give them the same parents."
            )
    return Relatives(tree, list(couples.values()), genome, fraternal)


def warn_of_lost_parents(ds: xr.Dataset, selected: xr.Dataset) -> None:
    """Warn of the samples of `ds` that are absent from `selected` although their children are in it."""
    tree, ids = read_parentage(selected), get_sample_ids(ds)
    before = set(zip(ids.get("FID", repeat("")), ids["IID"], strict=False))
    unlisted = range(selected.sizes["samples"], len(tree.individuals))
    if lost := [row for row in unlisted if (tree.families[row], tree.individuals[row]) in before]:
        log.warning(
            f"`keep` or `remove` excludes parents of retained samples ({len(lost):,}): "
            f"{_format_individuals(tree, lost)}. Their genotypes are not used, which costs power. Keep "
            "them, unless those are in doubt."
        )


def find_twin_columns(names: Iterable[str]) -> list[str]:
    """Return those of `names` that mark twins by default."""
    return [name for name in names if name.lower() == "zygosity"]


def _format_individuals(tree: Parentage, rows: Iterable[Any]) -> str:
    """Return the first few individuals of `rows`, for a message."""
    pairs = ((tree.individuals[row], tree.families[row]) for row in rows)
    return format_names(
        (f"{individual} in family {family}" if family else individual for individual, family in pairs), 3
    )


def _report_near_misses(tree: Parentage, unlisted: range) -> None:
    """Warn of parent IDs that nearly match a row, whose traits and genotypes would go unused."""
    normalized = [name.lower().removesuffix(".0").lstrip("0") for name in tree.individuals]
    keys = list(zip(tree.families, normalized, strict=True))
    listed, names = set(keys[: unlisted.start]), set(tree.individuals[: unlisted.start])
    if misspelt := [row for row in unlisted if keys[row] in listed]:
        log.warning(
            f"Parents have no row, but differ from a family member only in letter case or zeros "
            f"({len(misspelt):,}): {_format_individuals(tree, misspelt)}. If that is the parent, spell both "
            "IDs identically."
        )
    # Where IDs such as 1 and 2 recur from family to family, a match in another one is a coincidence.
    if len(names) == unlisted.start and (
        in_other_family := [row for row in unlisted if tree.individuals[row] in names]
    ):
        log.warning(
            f"Parents have no row in their child's family, but one in another ({len(in_other_family):,}): "
            f"{_format_individuals(tree, in_other_family)}. If that is the parent, give all relatives one "
            "family ID."
        )


def _read_zygosity_codes(ds: xr.Dataset, name: str | None) -> np.ndarray:
    """Return MERLIN's codes: 0 for no twin, and an odd (identical) or even (fraternal) number per set."""
    in_ped = [str(key) for key, variable in ds.items() if variable.attrs.get("merlin_code") == "Z"]
    if in_ped and (name is None or f"sample_{name}" in in_ped):
        return np.nan_to_num(ds[f"sample_{name}" if name else in_ped[0]].values).astype(int)
    names = [name] if name else find_twin_columns(str(key).removeprefix("sample_") for key in ds)
    if not names:
        return np.zeros(ds.sizes["samples"], int)
    column = get_sample_column(ds, names[0])
    labels = [label.lower().removesuffix(".0") for label in column.get_text()]
    for row, label in enumerate(labels):
        if label not in _ZYGOSITY_CODES:
            raise column.make_row_error(
                row,
                f"'{column.get_cell_text(row)[:60]}' is not a zygosity. "
                "Write MZ or 1, DZ or 2, or 0 for no twin.",
            )
    return np.array([_ZYGOSITY_CODES[label] for label in labels])


def _add_twin_parents(tree: Parentage, codes: np.ndarray) -> Parentage:
    """Add the unknown parents of each set of twins, because registers often list none or only the mother."""
    known = tree.parents[: len(codes)] >= 0
    # Founders with children may be a couple, each the twin of an unlisted individual.
    unconnected = ~known.any(axis=1) & ~np.isin(np.arange(len(codes)), tree.parents)
    sets = defaultdict(list)
    for twin in np.flatnonzero((codes > 0) & (unconnected | (known.sum(axis=1) == 1))):
        sets[tree.families[twin], codes[twin], *tree.parents[twin].tolist()].append(twin)
    parents = tree.parents.copy()
    families: list[str] = []
    for (family, _, *couple), members in sets.items():
        if len(members) > 3:
            raise tree.make_error(
                int(members[3]),
                f"{len(members):,} twins lack a parent. Give each pair its parents, or its own family.",
            )
        for side in np.flatnonzero(np.array(couple) < 0):
            parents[members, side] = len(parents) + len(families)
            families.append(family)
    with_twins = set(families)
    if others := [
        row for row in np.flatnonzero(unconnected & (codes == 0)) if tree.families[row] in with_twins
    ]:
        log.warning(
            f"Samples with no parents or children count as unrelated to the twins of their family "
            f"({len(others):,}): {_format_individuals(tree, others)}. {_PARENTS_HINT}"
        )
    return replace(
        tree,
        families=np.append(tree.families, np.array(families, object)),
        individuals=np.append(tree.individuals, np.full(len(families), "0", object)),
        parents=np.pad(parents, ((0, len(families)), (0, 0)), constant_values=-1),
    )


def _report_single_parents(tree: Parentage) -> None:
    """Warn of children with one unknown parent. An untyped father written as 0 makes them half sibs."""
    named, children = np.unique(tree.parents[tree.parents >= 0], return_counts=True)
    single = (tree.parents.min(axis=1) < 0) & np.isin(tree.parents.max(axis=1), named[children > 1])
    if single.any():
        log.warning(
            f"Samples with one unknown parent count as half sibs of the other parent's children "
            f"({single.sum():,}): {_format_individuals(tree, np.flatnonzero(single))}. {_PARENTS_HINT}"
        )
