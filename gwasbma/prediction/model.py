"""A trained classifier and its directory format.

`summary.json` holds `model` (method, traits, prior, rules and checksums). `variants.parquet` has a row per
variant with its table, as columns such as `p2_a1b0` for P(2 ALT alleles | Da = 1, Db = 0).
A quantitative trait has the pooled frequencies `p0` to `p2` and the weights `weight0` to `weight2`.
`landmarks.parquet` has the strand reference variants. These three files are the whole model, and hold
nothing about individual samples.
"""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from gwasbma.errors import InputError
from gwasbma.io.disclosure import remove_trait_range
from gwasbma.io.tsv import write_tsv
from gwasbma.prediction.covariates import CovariateRule
from gwasbma.stats.null_model import MIN_DISCLOSED_SAMPLES
from gwasbma.storage.parquet import write_parquet
from gwasbma.storage.results import SUMMARY, fetch_results, read_summary, stage_results, write_summary

METHODS = ("averaged", "manb", "nested", "fsnb", "nb")
SITE_COLUMNS = ["contig", "position", "id", "ref", "alt"]
#: What 0, 1 and 2 ALT alleles add to the score of a model without classes.
WEIGHT_COLUMNS = ["weight0", "weight1", "weight2"]
#: The method of a model that was read from a scoring file.
PUBLISHED = "pgs-catalog"

#: The subdirectory that holds the model without individual-level data.
SHAREABLE_DIRECTORY = "shareable"

# The tables that identify the training samples: IDs, or hashes of them in the first release's models.
_SAMPLE_TABLES = ("training_samples", "people")
# Warnings can quote sample IDs, and the provenance has the command line and paths.
_PRIVATE_KEYS = ("warnings", "provenance")
_CLASS_SUFFIXES = {1: ("",), 2: ("_a0", "_a1"), 4: ("_a0b0", "_a0b1", "_a1b0", "_a1b1")}


@dataclass(frozen=True)
class Rule:
    """The size, calibration and threshold of one kind of odds."""

    size: int  # the number of leading variants used
    classifier: str  # "single", or "ensemble" for the mean posterior of all sizes up to that
    intercept: float
    slope: float
    threshold: float  # the recalibrated log odds above which a sample is predicted to be a case
    scales_intercept: bool = False  # by a sample's coverage, so that missing calls do not shift its risk

    def recalibrate_log_odds(
        self, log_odds: np.ndarray, prior_log_odds: np.ndarray, coverage: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Recalibrate `log_odds`. The slope scales only their difference from `prior_log_odds`."""
        intercept = self.intercept * (coverage if self.scales_intercept else 1)
        return prior_log_odds + intercept + self.slope * (log_odds - prior_log_odds)


@dataclass(frozen=True, eq=False)
class Validation:
    """The results of cross-validation. Only `nested` has the last three fields."""

    predictions: pd.DataFrame | None  # a row per used sample
    outcome: np.ndarray
    sizes: pd.DataFrame | None = None  # AUC and accuracy of each classifier at each size
    ranking: pd.DataFrame | None = None  # every variant that the search ranked
    alternatives: dict[str, Model] = field(default_factory=dict)  # the best single and the best ensemble


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model, from `train` or `load_model`.

    Attributes
    ----------
    method, traits
        The method's name, and the names of Da and of any Db.
    prior
        The class probabilities. A class is Da, or 2 Da + Db. A quantitative trait has one class.
    rules
        The size, calibration and threshold of the "marginal" and, with two traits, the "conditional" odds.
    summary
        The training settings and the cross-validated measures.
    validation
        The out-of-fold `predictions`. None after `load_model`.
    excluded_samples
        The IDs of the samples that failed quality control, with the reasons. None if no sample failed,
        and after `load_model`.
    covariate_rules
        For each of `rules`, the effects of the covariates. Empty for a model without any.
    offsets
        Terms of the classes' log-likelihood ratios that correct the tables for linkage disequilibrium.
    """

    method: str
    traits: tuple[str, ...]
    prior: np.ndarray
    rules: dict[str, Rule]
    table: pa.Table  # `variants`, in Arrow
    strand_references: pa.Table
    training_samples: pa.Table | None  # None in a shareable model
    summary: dict[str, Any] = field(default_factory=dict)
    validation: Validation | None = None
    excluded_samples: pd.DataFrame | None = None
    covariate_rules: dict[str, CovariateRule] = field(default_factory=dict)
    offsets: list[float] = field(default_factory=list)

    @property
    def has_classes(self) -> bool:
        """False for a quantitative trait or a scoring file, which have weights instead of class tables."""
        return len(self.prior) > 1

    @property
    def covariates(self) -> list[str]:
        """The names of the covariates that the full prediction needs."""
        return list(self.covariate_rules["marginal"].effects) if self.covariate_rules else []

    @property
    def variants(self) -> pd.DataFrame:
        """The rows of `variants.parquet`."""
        return self.table.to_pandas().astype({"contig": object})

    @property
    def tables(self) -> np.ndarray:
        """P(g | class): (variants, classes, 3)."""
        columns = [self.table[name].to_numpy() for name in list_table_columns(len(self.prior))]
        return np.column_stack(columns).reshape(-1, len(self.prior), 3)

    @property
    def case_proportion(self) -> float:
        return float(self.prior[len(self.prior) // 2 :].sum())

    def compute_dosage_weights(self) -> np.ndarray:
        """Return the contributions of 0, 1 and 2 ALT alleles to the recalibrated marginal score.

        Returns
        -------
        numpy.ndarray
            With shape (variants, 3). The sum over variants, plus a constant, is the model's score if
            `is_additive`. Otherwise it approximates the score: Db is averaged out of each table separately,
            and an ensemble's variants are weighted by the proportion of its classifiers that contain them.
        """
        rule = self.rules["marginal"]
        if not self.has_classes:
            return rule.slope * np.column_stack([self.table[name].to_numpy() for name in WEIGHT_COLUMNS])
        by_class = self.prior.reshape(2, -1)
        tables = self.tables.reshape(-1, *by_class.shape, 3)
        controls, cases = np.einsum("vabg,ab->avg", tables, by_class / by_class.sum(axis=1, keepdims=True))
        classifier_proportions = (rule.size - np.arange(len(tables))).clip(0) / max(1, rule.size)
        return (
            rule.slope
            * np.log(cases / controls)
            * (classifier_proportions if rule.classifier == "ensemble" else classifier_proportions > 0)[
                :, None
            ]
        )

    @property
    def is_additive(self) -> bool:
        return len(self.traits) == 1 and self.rules["marginal"].classifier == "single"

    @property
    def is_shareable(self) -> bool:
        """Whether no table is estimated from a class of one to four samples."""
        if not self.has_classes:
            return self.summary["people"]["used"] >= MIN_DISCLOSED_SAMPLES
        # The prior has a pseudo-count of 1 in each class.
        sizes = (self.prior * (self.summary["people"]["used"] + len(self.prior)) - 1).reshape(2, -1)
        if self.method == "averaged":  # it estimates each trait's effects, and no table of a joint class
            sizes = np.append(sizes.sum(axis=0), sizes.sum(axis=1))
        return not np.isin(sizes.round(), range(1, MIN_DISCLOSED_SAMPLES)).any()

    def write(self, directory: Path, *, individual_data: bool) -> dict[str, Any]:
        """Write the model's tables, for a caller that then writes `summary.json`.

        Parameters
        ----------
        directory
            An empty directory, created if necessary.
        individual_data
            As in `save`.

        Returns
        -------
        dict
            The content of the summary.
        """
        if not (individual_data or self.is_shareable):
            raise InputError(
                f"A class has fewer than {MIN_DISCLOSED_SAMPLES} samples, so the tables reveal their "
                "genotypes. Train on more samples or one trait, or save it with `individual_data=True`."
            )
        directory.mkdir(exist_ok=True)
        parquet_tables = {"variants": self.table, "landmarks": self.strand_references}
        validation = self.validation or Validation(None, np.empty(0))
        text_tables = {"sizes": validation.sizes, "ranking": validation.ranking}
        if individual_data and self.is_shareable:
            shareable = directory / SHAREABLE_DIRECTORY
            write_summary(shareable, "train", self.write(shareable, individual_data=False))
        if individual_data:
            text_tables |= {
                "cv_predictions": validation.predictions,
                "excluded_samples": self.excluded_samples,
            }
            if self.training_samples is not None:
                parquet_tables["training_samples"] = self.training_samples
        covariate_rules = {
            odds: rule if individual_data else rule.remove_rare_levels()
            for odds, rule in self.covariate_rules.items()
        }
        checksums = {"settings": _compute_settings_checksum(replace(self, covariate_rules=covariate_rules))}
        for name, table in parquet_tables.items():
            write_parquet(table, directory / f"{name}.parquet")
            checksums[name] = xxhash.xxh3_64_hexdigest((directory / f"{name}.parquet").read_bytes())
        for name, frame in text_tables.items():
            if frame is not None:
                write_tsv(frame, directory / f"{name}.tsv")
        rules = {odds: asdict(rule) for odds, rule in self.rules.items()}
        content = {"method": self.method, "traits": self.traits, "prior": self.prior, "rules": rules}
        content["covariate_rules"] = {odds: asdict(rule) for odds, rule in covariate_rules.items()}
        content["offsets"] = self.offsets
        summary = self.summary if individual_data else _remove_individual_data(self.summary)
        return summary | {"shareable": not individual_data, "model": content | {"checksums": checksums}}

    def save(
        self, folder: str | os.PathLike[str], *, force: bool = False, individual_data: bool = False
    ) -> None:
        """Write a directory that `load_model` and `predict` read. By default it can be shared.

        Parameters
        ----------
        folder
            The output directory, or an fsspec URL.
        force
            Replace a model that is already there.
        individual_data
            Also write the training samples' IDs, their out-of-fold risks and the QC failures, as
            `gwasbma train` does. Only the subdirectory `shareable` is then free of individual-level data.
        """
        with stage_results(folder, force=force, kind="train") as staged:
            write_summary(staged, "train", self.write(staged, individual_data=individual_data))

    def __repr__(self) -> str:
        lines = [f"{self.method} model of {' given '.join(self.traits)}, with {len(self.table):,} variants"]
        for key, odds in (("cv", "marginal"), ("cv_conditional", "conditional")):
            if (measures := self.summary.get(key)) and not self.has_classes:
                lines.append(f"  cross-validated: R2 {measures['r2']:.3f}, RMSE {measures['rmse']:.3g}")
            elif measures:
                lines.append(
                    f"  {odds} odds, cross-validated: AUC {measures['auc']:.3f}, "
                    f"balanced accuracy {measures['balanced_accuracy']:.3f}, "
                    f"Brier score {measures['brier']:.3f}"
                )
        return "\n".join(lines)


def _remove_individual_data(summary: dict[str, Any]) -> dict[str, Any]:
    """Return `summary` without `_PRIVATE_KEYS`, or levels and ranges, which can be one sample's values."""
    shared = {key: value for key, value in summary.items() if key not in _PRIVATE_KEYS}
    names = dict.fromkeys(name.partition("=")[0] for name in summary.get("covariates", ()))
    traits = {
        name: trait | {"coding": remove_trait_range(trait["coding"])}
        for name, trait in summary["traits"].items()
    }
    return shared | {"covariates": list(names), "traits": traits}


def list_table_columns(n_classes: int) -> list[str]:
    return [f"p{g}{suffix}" for suffix in _CLASS_SUFFIXES[n_classes] for g in range(3)]


def load_model(folder: str | os.PathLike[str]) -> Model:
    """Read a model that `gwasbma train` or `Model.save` wrote.

    Parameters
    ----------
    folder
        The model directory, or an fsspec URL.

    Returns
    -------
    Model
    """
    summary = read_summary(folder, "train")
    if "model" not in summary and (methods := summary.get("methods")):
        raise InputError(
            f"{folder} compares several methods. Give one of its subdirectories: "
            f"{', '.join(f'{folder}/{name}' for name in methods)}."
        )
    try:
        content = summary["model"]
        rules = {odds: Rule(**rule) for odds, rule in content["rules"].items()}
        checksums, local = content["checksums"], fetch_results(folder)
        # The table of training samples is optional, so that deleting it leaves a usable model.
        names = ["variants", "landmarks"]
        names += [
            name for name in _SAMPLE_TABLES if name in checksums and (local / f"{name}.parquet").exists()
        ]
        table, strand_references, *samples = [
            _read_table(folder, local / f"{name}.parquet", checksums[name]) for name in names
        ]
        envelope_keys = ("format_version", "kind", "model", "files", "shareable")
        model = Model(
            content["method"],
            tuple(content["traits"]),
            np.array(content["prior"], float),
            rules,
            table,
            strand_references,
            samples[0] if samples else None,
            {key: value for key, value in summary.items() if key not in envelope_keys},
            covariate_rules={
                odds: CovariateRule(**rule) for odds, rule in content.get("covariate_rules", {}).items()
            },
            offsets=content.get("offsets", []),
        )
        if checksums.get("settings") in (None, _compute_settings_checksum(model)):
            return model
    except InputError:
        raise
    except KeyError, TypeError, ValueError, AttributeError:
        pass
    raise InputError(f"{folder}/{SUMMARY} is damaged, or was edited. Restore it, or train again.")


def _read_table(directory: str | os.PathLike[str], path: Path, checksum: str) -> pa.Table:
    content = path.read_bytes() if path.is_file() else None
    if content is None or xxhash.xxh3_64_hexdigest(content) != checksum:
        raise InputError(
            f"{directory}/{path.name} is {'missing' if content is None else 'damaged, or was edited'}. "
            "Copy the whole model directory again, or train again."
        )
    contig = None if path.stem in _SAMPLE_TABLES else ["contig"]
    return pq.ParquetFile(pa.BufferReader(content), read_dictionary=contig).read()


def _compute_settings_checksum(model: Model) -> str:
    """Hash the settings in `summary.json` by value, so that reformatting the file does not change it."""
    settings: list[Any] = [model.method, *model.traits, *model.prior.tolist()]
    for odds, rule in model.rules.items():
        numbers = map(float, (rule.size, rule.intercept, rule.slope, rule.threshold))
        settings += [odds, rule.classifier, *numbers, *[True] * rule.scales_intercept]
    settings += [*model.offsets, *map(asdict, model.covariate_rules.values())]
    return xxhash.xxh3_64_hexdigest(json.dumps(settings, sort_keys=True).encode())
