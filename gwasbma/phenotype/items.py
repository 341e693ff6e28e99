"""Reading a table of items, and coding each item's answers as levels."""

import csv
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gwasbma.errors import InputError
from gwasbma.io.column import Column, Missing, check_missing
from gwasbma.io.missing_codes import check_answer_codes
from gwasbma.io.names import expand_names
from gwasbma.io.parsing.cells import NO, YES, as_code, as_text
from gwasbma.io.tables import PeopleTable, TableSource, format_names, read_table
from gwasbma.phenotype.patterns import MISSING

log = logging.getLogger(__name__)

type Names = str | Sequence[str]  # a list, or comma-separated text
type Levels = Names | Mapping[str, Names]
type Scales = list[tuple[str, tuple[str, ...]]]  # an item's name or "" for any item, and the ordered labels

MAX_ITEMS = 200
MAX_LEVELS = 10

_NON_ITEM_NAMES = {"sex", "gender", "male", "female", "age", "zygosity", "pat", "mat", "father", "mother"}


@dataclass(frozen=True)
class Item:
    """An item's coding. The fields are stored in fit.json."""

    name: str
    codes: tuple[int, ...]  # the observed answers, by increasing severity; indices of `labels`, if any
    labels: tuple[str, ...] = ()  # the answers that `levels` declared
    unused_codes: tuple[int, ...] = ()  # on the item's scale, but not observed

    @property
    def is_reversed(self) -> bool:
        """Whether `reverse` named the item."""
        return self.codes[0] > self.codes[-1]

    @property
    def scores(self) -> list[float]:
        """The rank of each observed level on the item's scale, from 0 to 1."""
        scale = sorted(self.codes + self.unused_codes, reverse=self.is_reversed)
        return [scale.index(code) / (len(scale) - 1) for code in self.codes]

    def get_label(self, code: int) -> str:
        return self.labels[code] if self.labels else str(code)

    def format_codes(self, codes: Sequence[int]) -> str:
        return format_names(map(self.get_label, codes))


@dataclass(frozen=True)
class Symptoms:
    source: str
    ids: pd.DataFrame
    items: tuple[Item, ...]
    answers: np.ndarray  # (samples, items): an index of the item's codes, or MISSING

    @property
    def levels(self) -> tuple[int, ...]:
        return tuple(len(item.codes) for item in self.items)

    @property
    def answer_counts(self) -> np.ndarray:
        """The number of items that each sample answered."""
        return (self.answers != MISSING).sum(axis=1)


def read_symptoms(
    source: TableSource,
    *,
    items: Names | None = None,
    reverse: Names = (),
    levels: Levels = (),
    missing: Missing = (),
    id_column: str | None = None,
) -> Symptoms:
    """Read and code the items of a table, omitting those that are constant or all missing."""
    requested = None if items is None else split_names(items)
    table = read_table(source, id_column=id_column, require_ids=False, columns=requested)
    names, scales = _select_item_names(table, requested), _parse_levels(levels)
    reverse = expand_names(split_names(reverse), names)
    scales = [(name, labels) for pattern, labels in scales for name in expand_names(pattern, names)]
    check_missing(missing, table.header.__contains__)
    for parameter, named in ("reverse", reverse), ("levels", [name for name, _ in scales if name]):
        if unknown := [name for name in named if name not in names]:
            raise InputError(
                f"`{parameter}` names {unknown[0]!r}, which is not among the items: {format_names(names)}."
            )
    coded, answers = [], []
    for column in map(table.get_column, names):
        labels = _select_labels(column, scales, missing)
        values = _read_labels(column, labels, missing) if labels else _read_codes(column, missing, (0, 1))
        codes = np.unique(values[~np.isnan(values)])
        if len(codes) < 2:
            log.warning(
                f"{column.location} {'is constant' if len(codes) else 'is all missing'}. It is omitted."
            )
            continue
        if not labels:
            _check_codes(column, values, codes)
        ordered = tuple(map(int, codes[::-1] if column.name in reverse else codes))
        coded.append(Item(column.name, ordered, labels, _find_unused_codes(ordered, labels)))
        answers.append(_convert_to_levels(column, values, coded[-1]))
    if len(coded) < 3:
        raise InputError(
            f"{table.source} has {len(coded)} items that are neither constant nor all missing, and no latent "
            "model can be identified from fewer than 3. Add items."
        )
    symptoms = Symptoms(table.source, table.ids, tuple(coded), np.column_stack(answers))
    _log_coding(symptoms)
    _warn_of_unused_levels(symptoms)
    for name, labels in scales:
        if not name and all(item.labels != labels for item in coded):
            log.warning(
                f"No item takes the answers {format_names(labels)} in `levels`, so they are ignored. "
                "To apply them to an item, put its name first, as in `levels={'NAME': ['A', 'B', 'C']}`."
            )
    return symptoms


def read_with_coding(
    source: TableSource, items: tuple[Item, ...], *, missing: Missing = (), id_column: str | None = None
) -> Symptoms:
    """Read new samples' answers with the coding of a fit's `items`."""
    table = read_table(source, id_column=id_column, require_ids=False, columns=[item.name for item in items])
    check_missing(missing, table.header.__contains__)
    answers = []
    for item in items:
        column = table.get_column(item.name)
        if item.labels:
            answers.append(_convert_to_levels(column, _read_labels(column, item.labels, missing), item))
            continue
        # The item may have been reversed because 1 is yes and 2 is no, or because yes is the healthy answer.
        is_ambiguous = item.is_reversed and item.codes != (1, 0)
        if is_ambiguous and (words := column.parse_values(missing)[1]).any():
            raise column.make_row_error(
                int(words.argmax()),
                f"the fit has the codes {format_names(item.codes)} for this reversed item, and not which of "
                "them is yes. Code it as in the fitted table, or add the word to `missing`.",
            )
        answers.append(_convert_to_levels(column, _read_codes(column, missing, sorted(item.codes)), item))
    symptoms = Symptoms(table.source, table.ids, items, np.column_stack(answers))
    _log_coding(symptoms)
    return symptoms


def split_names(names: Names) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else [*names]


def _select_item_names(table: PeopleTable, items: list[str] | None) -> list[str]:
    if items is None:
        items = [name for name in table.columns if name.lower() not in _NON_ITEM_NAMES]
        if excluded := [name for name in table.columns if name.lower() in _NON_ITEM_NAMES]:
            log.info(f"Not used as items, unless `items` names them: {format_names(excluded)}")
    names = list(dict.fromkeys(expand_names(items, table.columns)))
    if len(names) > MAX_ITEMS:
        raise InputError(
            f"{table.source} has {len(names):,} items, and the limit is {MAX_ITEMS}. Select `items`."
        )
    return names


def _parse_levels(levels: Levels) -> Scales:
    """Normalize one list of labels, texts such as "a,b,c" and "NAME=a,b,c", or a mapping by item name."""
    entries: list[tuple[str, Names]]
    if isinstance(levels, Mapping):
        entries = list(levels.items())
    elif not isinstance(levels, str) and not all("," in str(entry) for entry in levels):
        entries = [("", levels)]
    else:
        entries = []
        for text in [levels] if isinstance(levels, str) else levels:
            name, separator, _ = text.split(",")[0].partition("=")
            is_named = separator and name.strip(' "<>')  # as opposed to a label such as <=1
            entries.append((name.strip(), text[len(name) + 1 :]) if is_named else ("", text))
    scales = []
    for name, entry in entries:
        parts = next(csv.reader([entry], skipinitialspace=True), []) if isinstance(entry, str) else entry
        labels = tuple(str(part).strip() for part in parts)
        if not 2 <= len({*map(_normalize_label, labels)} - {""}) == len(labels) <= MAX_LEVELS:
            raise InputError(
                f"`levels` gives {name or 'the items'} the answers {format_names(labels)}. It must list 2 to "
                f"{MAX_LEVELS} different answers, from the least severe to the most."
            )
        scales.append((name, labels))
    return scales


def _normalize_label(text: str) -> str:
    """Return a key that ignores letter case, and repeated or non-breaking spaces."""
    return as_code(" ".join(text.split()))


def _select_labels(column: Column, scales: Scales, missing: Missing) -> tuple[str, ...]:
    """Return the scale that names the column, or else the one that covers its answers best, if any does."""
    if named := [labels for name, labels in scales if name == column.name]:
        return named[-1]
    if not scales:
        return ()
    observed = {_normalize_label(text) for text in column.factorize_text(missing)[1]} - {"", "-9"}
    unlisted = {labels: observed - {*map(_normalize_label, labels)} for name, labels in scales if not name}
    best = min(unlisted, key=lambda labels: (len(unlisted[labels]), len(labels)), default=())
    if not best or not unlisted[best]:
        return best
    # With a partial match, the error names the unlisted answer. Numbers, yes and no need no scale.
    needs_scale = column.parse_values(missing)[1].any() and not observed <= {*YES, *NO}
    return best if needs_scale and unlisted[best] != observed else ()


def _read_labels(column: Column, labels: tuple[str, ...], missing: Missing) -> np.ndarray:
    """Return each answer's index in `labels`. A label, such as None, is never a missing value."""
    indices, distinct = pd.factorize(as_text(column.cells).to_numpy(zero_copy_only=False))
    by_label = {_normalize_label(label): code for code, label in enumerate(labels)}
    values = np.array([*(by_label.get(_normalize_label(text), np.nan) for text in distinct), np.nan])[indices]
    numbers, words = column.parse_values(missing)
    if (unknown := np.isnan(values) & (words | (~np.isnan(numbers) & (numbers != -9)))).any():
        row = int(unknown.argmax())
        raise column.make_row_error(
            row,
            f"{column.get_cell_text(row)[:60]!r} is not among the item's levels: {format_names(labels)}. "
            "Correct it, add it to `levels`, or give it to `missing` in the same letter case.",
        )
    return values


def _read_codes(column: Column, missing: Missing, no_and_yes: Sequence[int]) -> np.ndarray:
    values, words = column.parse_values(missing)
    values[values == -9] = np.nan
    if not words.any():
        return values
    meanings = column.code_yes_no(words)[words]
    if np.isnan(meanings).any() or len(no_and_yes) > 2:
        row = int(np.flatnonzero(words)[np.isnan(meanings).argmax()])
        raise column.make_row_error(
            row,
            f"{column.get_cell_text(row)[:60]!r} is not an answer. Give the order of answers in words, as in "
            "`levels=['never', 'sometimes', 'often']`, add it to `missing`, or select other `items`.",
        )
    if (conflicts := ~np.isnan(values) & ~np.isin(values, no_and_yes)).any():
        row = int(conflicts.argmax())
        raise column.make_row_error(
            row, f"{values[row]:g} is mixed with yes and no. Use one coding in the column."
        )
    values[words] = np.array(no_and_yes)[meanings.astype(int)]
    return values


def _check_codes(column: Column, values: np.ndarray, codes: np.ndarray) -> None:
    hint = "Select the item columns with `items`, or recode it."
    alternative = (
        "list all of the item's answers in `levels`. A missing code without a name applies to all items"
    )
    check_answer_codes(column, values, alternative)
    if len(codes) > MAX_LEVELS:
        raise InputError(
            f"{column.location} is not binary or graded: it has {len(codes):,} different values, and an item "
            f"has at most {MAX_LEVELS} levels. {hint}"
        )
    if not (is_integer := np.isfinite(codes) & (codes == np.round(codes))).all():
        row = int((values == codes[is_integer.argmin()]).argmax())
        raise column.make_row_error(
            row, f"{values[row]:g} is not a whole number, so this is not an item. {hint}"
        )


def _find_unused_codes(codes: tuple[int, ...], labels: tuple[str, ...]) -> tuple[int, ...]:
    """Return the unobserved labels or, without labels, the missing terms of a short arithmetic sequence."""
    scale = range(len(labels)) if labels else range(min(codes), max(codes) + 1, np.gcd.reduce(np.diff(codes)))
    return tuple(code for code in scale if code not in codes) if len(scale) <= MAX_LEVELS else ()


def _convert_to_levels(column: Column, values: np.ndarray, item: Item) -> np.ndarray:
    levels = np.full(len(values), MISSING, np.int8)
    for level, code in enumerate(item.codes):
        levels[values == code] = level
    for code in item.unused_codes:
        if (rows := values == code).any():
            levels[rows] = nearest = np.abs(np.subtract(item.codes, code)).argmin()
            log.warning(
                f"{column.location}: no sample in the fit gave the answer {item.get_label(code)}. Its "
                f"{rows.sum():,} occurrences are scored as {item.get_label(item.codes[nearest])}."
            )
    if (unknown := (levels == MISSING) & ~np.isnan(values)).any():
        row = int(unknown.argmax())
        raise column.make_row_error(
            row,
            f"the fit has the answers {format_names(item.codes)}, but not {values[row]:g}. "
            "Code the item as in the fitted table, or add the value to `missing`.",
        )
    return levels


def _log_coding(symptoms: Symptoms) -> None:
    log.info(
        f"{symptoms.source}: {len(symptoms.ids):,} samples, {len(symptoms.items)} items, "
        f"{np.mean(symptoms.answers == MISSING):.1%} of answers missing"
    )
    codings: dict[tuple[str, ...], list[str]] = {}
    for item in symptoms.items:
        codings.setdefault(tuple(map(item.get_label, item.codes)), []).append(item.name)
    for labels, names in codings.items():
        meaning = f"{labels[1]} = present, {labels[0]} = absent"
        log.info(
            f"  {meaning if len(labels) == 2 else 'levels ' + ' < '.join(labels)}: {format_names(names)}"
        )
    # Warnings are stored with a fit that may be published, so this one has no ID.
    if unanswered_count := int((symptoms.answer_counts == 0).sum()):
        log.warning(
            f"{symptoms.source}: {unanswered_count:,} of the samples gave no answers. Their rows have "
            "missing phenotypes, and 0 in the column answered."
        )


def _warn_of_unused_levels(symptoms: Symptoms) -> None:
    graded = [item for item in symptoms.items if len(item.codes) > 2 and not item.labels]
    scales = Counter(frozenset(item.codes + item.unused_codes) for item in graded)
    common = max(scales, key=lambda scale: (scales[scale], len(scale)), default=frozenset())
    for item in symptoms.items:
        location, scale = (
            f"{symptoms.source}, column {item.name!r}",
            frozenset(item.codes + item.unused_codes),
        )
        if item.unused_codes:
            log.warning(
                f"{location} has an unused level: no sample answered {item.format_codes(item.unused_codes)}. "
                "The models omit that level, and the other levels keep their scores."
            )
        if item in graded and scale < common:
            log.warning(
                f"{location} has an unused level, or a shorter scale than the other items: no sample "
                f"answered {format_names(sorted(common - scale))}. It is scored from {min(scale)} to "
                f"{max(scale)}. To score it on the full scale, give "
                f"`levels={{{item.name!r}: {sorted(common)}}}`."
            )
