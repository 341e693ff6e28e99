"""Ranges and patterns of column names."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from gwasbma.errors import InputError

#: Suffixes that declare the type of a covariate.
CATEGORICAL, QUANTITATIVE = ":categorical", ":quantitative"

#: The most traits in a scan, and the most traits times samples, each of which takes about 300 bytes.
MAX_TRAITS, MAX_TRAIT_VALUES = 500, 100_000_000

_NUMBERED_RANGE = re.compile(r"(.*?)(\d+)(\D*)-\1(\d+)\3")


def split_type_suffix(name: str) -> tuple[str, str]:
    """Split "batch:categorical" into the column name and the type suffix, which may be empty."""
    suffix = next((suffix for suffix in (CATEGORICAL, QUANTITATIVE) if name.endswith(suffix)), "")
    return name.removesuffix(suffix), suffix


def expand_names(
    names: str | Iterable[str], columns: Sequence[str], *, exclude: Collection[str] = ()
) -> list[str]:
    """Replace each range (PC1-PC10) and pattern (subtype_*) in `names` with the `columns` that it matches.

    The name of a column is never expanded, and a name that matches nothing is returned unchanged, for the
    caller to report. An expansion omits `exclude`, earlier matches and the columns that `names` lists itself.
    A type suffix applies to every match.
    """
    parts = [split_type_suffix(str(name)) for name in ([names] if isinstance(names, str) else names)]
    omitted = {*exclude, *(name for name, _ in parts)}
    expanded = []
    for name, suffix in parts:
        matches = [] if name in columns else _match_range(name, columns) or _match_pattern(name, columns)
        expanded += (
            [match + suffix for match in matches if match not in omitted] if matches else [name + suffix]
        )
        omitted.update(matches)
    return expanded


def _match_pattern(pattern: str, columns: Sequence[str]) -> list[str]:
    """Match the wildcards * and ?. Brackets are literal, because units are often written in them."""
    return [column for column in columns if fnmatchcase(column, pattern.replace("[", "[[]"))]


def _match_range(name: str, columns: Sequence[str]) -> list[str]:
    """Match FIRST-LAST: by number if the two differ only in a number, and otherwise in table order."""
    splits = [(name[: dash.start()], name[dash.end() :]) for dash in re.finditer("-", name)]
    ends = next(((first, last) for first, last in splits if first in columns and last in columns), None)
    if ends is None:
        return []
    if numbered := _NUMBERED_RANGE.fullmatch(name):
        prefix, low, suffix, high = numbered.groups()
        pattern = re.compile(rf"{re.escape(prefix)}(\d+){re.escape(suffix)}")
        numbers = sorted((int(match[1]), match[0]) for match in map(pattern.fullmatch, columns) if match)
        matches = [column for number, column in numbers if int(low) <= number <= int(high)]
    else:
        matches = list(columns[columns.index(ends[0]) : columns.index(ends[1]) + 1])
    if not matches:
        raise InputError(f"The range of columns {name!r} is reversed. Write {ends[1]}-{ends[0]}.")
    return matches


def check_trait_count(trait_count: int, sample_count: int = 1) -> None:
    """Raise `InputError` if a scan has too many traits for its samples."""
    limit = max(2, min(MAX_TRAITS, MAX_TRAIT_VALUES // max(1, sample_count)))
    if trait_count > limit:
        scope = "" if limit == MAX_TRAITS else f" of {sample_count:,} samples"
        raise InputError(
            f"{trait_count:,} traits were given, but a scan{scope} takes at most {limit}. Divide them among "
            "several scans with `traits`."
        )


def list_other_names(columns: Sequence[str], names: str | Iterable[str]) -> list[str]:
    """Return the distinct `columns` that `names` do not match."""
    matches = set(select_names(names, columns))
    return [column for column in dict.fromkeys(columns) if column not in matches]


def select_names(names: str | Iterable[str], columns: Sequence[str]) -> list[str]:
    """Return the `columns` that `names` match, in table order."""
    matches = {split_type_suffix(name)[0] for name in expand_names(names, columns)}
    return [column for column in columns if column in matches]
