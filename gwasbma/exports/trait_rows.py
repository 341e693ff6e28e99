"""One trait's rows of `scan.parquet`, for the formats that have a file per trait."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from gwasbma.errors import InputError
from gwasbma.exports.files import iter_parquet_frames
from gwasbma.io.names import expand_names
from gwasbma.io.tables import format_names
from gwasbma.storage.parquet import report_damage

log = logging.getLogger(__name__)

_SITE_COLUMNS = ("contig", "position", "id", "ref", "alt", "n", "alt_freq", "info", "qc")
_TESTS = ("beta", "se", "mlog10p")


@dataclass
class TraitRows:
    trait: str
    letter: str  # in the names of its columns
    source: Path
    row_groups: list[int]
    column_names: list[str]  # all those of `source`
    # `iter_frames` counts the rows that it yields, and those that it leaves out by reason.
    row_count: int = 0
    excluded: Counter[str] = field(default_factory=Counter)

    def iter_frames(
        self, extra_columns: Sequence[str] = (),
        find_exclusions: Callable[[pd.DataFrame], Mapping[str, pd.Series]] = lambda frame: {},
    ) -> Iterator[pd.DataFrame]:  # fmt: skip
        """Yield the passing variants that have an estimate, with `beta`, `se` and `mlog10p` of this trait.

        `find_exclusions` returns masks of further rows to leave out, by reason.
        """
        tests = {f"{test}_{self.letter}": test for test in _TESTS}
        columns = [*(name for name in _SITE_COLUMNS if name in self.column_names), *tests, *extra_columns]
        for frame in iter_parquet_frames(self.source, columns, self.row_groups):
            frame = frame.rename(columns=tests)
            exclusions = {
                "flagged by the scan": frame["qc"] != "",
                "without an estimate": ~np.isfinite(frame[[*_TESTS, "alt_freq"]]).all(axis=1),
                **find_exclusions(frame),
            }
            is_retained = np.ones(len(frame), bool)
            for reason, is_excluded in exclusions.items():
                self.excluded[reason] += int((is_retained & is_excluded.to_numpy(bool)).sum())
                is_retained &= ~is_excluded.to_numpy(bool)
            self.row_count += int(is_retained.sum())
            yield frame[is_retained]

    def log_counts(self, file_name: str) -> None:
        """Log the counts of `iter_frames`, or raise `InputError` if it yielded no row."""
        excluded = "; ".join(f"{count:,} {reason}" for reason, count in self.excluded.items() if count)
        if not self.row_count:
            raise InputError(f"No variant can be written to {file_name} ({excluded}). Use `format='tsv'`.")
        log.info(
            f"{file_name}: {self.row_count:,} variants." + (f" Left out: {excluded}." if excluded else "")
        )


def select_traits(source: Path, summary: dict[str, Any], traits: Sequence[str]) -> list[TraitRows]:
    """Return the rows of `traits`, which may be ranges or patterns, or of all traits if there are none."""
    names = list(summary["traits"])
    traits = expand_names(traits, names)
    if unknown_names := [trait for trait in traits if trait not in names]:
        scanned = " and ".join(names) if len(names) <= 2 else format_names(names)
        raise InputError(f"This is a scan of {scanned}, not of '{unknown_names[0]}'. Choose one of those.")
    with report_damage(source), pq.ParquetFile(source) as file:
        columns, groups = file.schema_arrow.names, range(file.num_row_groups)
        if "trait" not in columns:
            layouts = {name: (letter, list(groups)) for name, letter in zip(names, "ab", strict=False)}
        else:  # no row group mixes traits
            layouts = {name: ("a", []) for name in names}
            for index in groups:
                layouts[file.read_row_group(index, ["trait"])["trait"][0].as_py()][1].append(index)
    return [
        TraitRows(name, layouts[name][0], source, layouts[name][1], columns)
        for name in dict.fromkeys(traits or names)
    ]


def make_file_names(name: str, traits: Sequence[TraitRows]) -> list[str]:
    """Return `name` for one trait. For several, each trait's name goes before the extension."""
    if len(traits) == 1:
        return [name]
    labels = [re.sub(r"[^\w-]", "_", rows.trait)[:80] for rows in traits]
    if len({label.casefold() for label in labels}) < len(labels):
        suffixes = "ab" if len(labels) == 2 else range(1, len(labels) + 1)
        labels = [f"{label}_{suffix}" for label, suffix in zip(labels, suffixes, strict=True)]
    stem = os.path.splitext(name.removesuffix(".gz"))[0]
    return [f"{stem}.{label}{name.removeprefix(stem)}" for label in labels]
