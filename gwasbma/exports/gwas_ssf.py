"""A scan as GWAS-SSF 1.0, the GWAS Catalog's format for summary statistics."""

import datetime
import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from gwasbma.errors import InputError
from gwasbma.exports.chromosomes import classify_contigs
from gwasbma.exports.files import Outputs, iter_parquet_frames
from gwasbma.exports.trait_rows import TraitRows, make_file_names
from gwasbma.genotypes.contigs import Kind, normalize_contig_name
from gwasbma.io.disclosure import remove_trait_range

log = logging.getLogger(__name__)

_AUTOSOMES = {str(number): number for number in range(1, 23)}
# The format has no code for the pseudoautosomal regions, whose positions are X's; its 25 is MT.
_CODES = {Kind.X: 23, Kind.PSEUDOAUTOSOMAL: 23, Kind.Y: 24, Kind.MT: 25}
_MISSING = "#NA"
_CATALOG_ROWS = 100_000
_MIN_MLOG10P = 1e-17  # the validator takes a 0 for p = 0; this is still p = 1 in double precision


@dataclass
class _FileStatistics:
    """What accumulates while a file is streamed."""

    chromosomes: set[int] = field(default_factory=set)
    last_position: int = 0
    is_sorted: bool = True

    def add_table(self, table: pd.DataFrame) -> None:
        positions = (table["chromosome"].to_numpy() << 40) + table["base_pair_location"].to_numpy()
        self.chromosomes |= set(table["chromosome"].unique())
        self.is_sorted &= bool((np.diff(positions, prepend=self.last_position) >= 0).all())
        self.last_position = positions[-1] if len(positions) else self.last_position


def write_summary_statistics(
    outputs: Outputs, traits: Sequence[TraitRows], summary: dict[str, Any], name: str, build: str | None
) -> None:
    """Write a table and its YAML for each of `traits`. The format allows only .tsv and .tsv.gz."""
    name = name.removesuffix(".gz").removesuffix(".tsv") + (".tsv.gz" if name.endswith(".gz") else ".tsv")
    codes = _get_chromosome_codes(traits[0], summary)
    for rows, file_name in zip(traits, make_file_names(name, traits), strict=True):
        file_statistics, metadata = _FileStatistics(), outputs.reserve_output(f"{file_name}-meta.yaml")
        path = outputs.write_table(file_name, _iter_tables(rows, codes, file_statistics))
        rows.log_counts(file_name)
        _check_catalog_limits(rows.row_count, file_statistics.chromosomes)
        content = _build_metadata(path, summary, rows, build) | {"is_sorted": file_statistics.is_sorted}
        metadata.write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), "utf-8")
    if build is None:
        log.warning("The genome build is written as NR. The Catalog needs it: give `genome_build`.")


def _get_chromosome_codes(rows: TraitRows, summary: dict[str, Any]) -> dict[str, int]:
    frames = iter_parquet_frames(rows.source, ["contig"], rows.row_groups)
    contigs = (contig for frame in frames for contig in frame["contig"].unique())
    codes = {}
    for contig, kind in classify_contigs(contigs, summary).items():
        name = normalize_contig_name(contig).lstrip("0")
        if kind == Kind.AUTOSOME and name.isdecimal() and name not in _AUTOSOMES:
            raise InputError(
                f"The scan has an autosome {contig}, and GWAS-SSF has codes only for human chromosomes. "
                "Use `format='tsv'`."
            )
        codes[contig] = _CODES.get(kind) or _AUTOSOMES.get(name, 0)
    return codes


def _iter_tables(
    rows: TraitRows, codes: dict[str, int], file_statistics: _FileStatistics
) -> Iterator[pd.DataFrame]:
    def get_chromosomes(scan: pd.DataFrame) -> pd.Series:
        return scan["contig"].astype("category").map(codes).astype(np.int64)

    def find_exclusions(scan: pd.DataFrame) -> dict[str, pd.Series]:
        return {
            "without a position on a chromosome": (get_chromosomes(scan) == 0) | (scan["position"] < 1),
            "with alleles other than A, C, G and T": ~(
                scan["ref"].str.fullmatch("[ACGTacgt]+") & scan["alt"].str.fullmatch("[ACGTacgt]+")
            ),
        }

    pattern = rf"lnbf_(ab|{rows.letter})_.*|post_(ab|{rows.letter})|qvalue"
    extra = [name for name in rows.column_names if re.fullmatch(pattern, name)]
    for scan in rows.iter_frames(extra, find_exclusions):
        columns = {
            "chromosome": get_chromosomes(scan),
            "base_pair_location": scan["position"],
            "effect_allele": scan["alt"].str.upper(),
            "other_allele": scan["ref"].str.upper(),
            "beta": scan["beta"],
            "standard_error": scan["se"],
            "effect_allele_frequency": scan["alt_freq"],
            "neg_log_10_p_value": scan["mlog10p"].clip(lower=_MIN_MLOG10P),
            "rsid": scan["id"].where(scan["id"].str.fullmatch("rs[0-9]+"), _MISSING),
            "n": scan["n"],
        }
        table = pd.DataFrame(columns | {name: scan[name] for name in extra})
        if "info" in scan:
            table["info"] = scan["info"].clip(0, 1)  # the format's range, which an estimate can exceed
        file_statistics.add_table(table)
        yield table


def _check_catalog_limits(row_count: int, chromosomes: set[int]) -> None:
    if row_count < _CATALOG_ROWS or not (chromosomes >= {*_AUTOSOMES.values()} or chromosomes == {23}):
        log.warning(
            f"The Catalog takes only files with {_CATALOG_ROWS:,} variants or more, on all 22 autosomes "
            "or on X alone; its validator will say so."
        )


def _build_metadata(
    path: Path, summary: dict[str, Any], rows: TraitRows, build: str | None
) -> dict[str, Any]:
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    trait = rows.trait
    provenance, trait_summary = summary.get("provenance", {}), summary["traits"][trait]
    coding = remove_trait_range(trait_summary["coding"])
    names = [trait] if "trait" in rows.column_names else summary["traits"]
    roles = " and ".join(f"{letter} is {name}" for name, letter in zip(names, "ab", strict=False))
    samples = {
        "sample_size": trait_summary.get("samples") or provenance.get("people", {}).get("used"),
        "case_control_study": trait_summary["kind"] == "binary",
    }
    if "cases" in trait_summary:
        samples |= {"case_count": trait_summary["cases"], "control_count": trait_summary["controls"]}
    return {
        "author_notes": (
            f"Before samples with missing data were left out, {coding}. Columns lnbf_* are "
            "natural logs of Bayes factors against no association, and post_* are posterior probabilities; "
            f"in their names, {roles}."
        ),
        "date_metadata_last_modified": datetime.date.today(),
        "trait_description": [trait],
        "genome_assembly": build or "NR",
        "coordinate_system": "1-based",
        "samples": [samples],
        "data_file_name": path.name,
        "file_type": "GWAS-SSF v1.0",
        "data_file_md5sum": checksum,
        "analysis_software": f"gwasbma {provenance.get('version', '')}".strip(),
        "adjusted_covariates": summary["covariates"],
        "is_harmonised": False,
    }
