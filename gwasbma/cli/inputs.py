"""The options that name genotypes, traits and covariates, and the loading of those inputs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gwasbma.cli.run import Command, combine_options
from gwasbma.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from gwasbma.io.tables import PeopleTable

FILE = click.Path(exists=True, dir_okay=False)
_LARGE_BYTES = 2**26


def bundle_options(
    name: str, bundle: type, *decorators: Callable[[Command], Command]
) -> Callable[[Command], Command]:
    """Return a decorator that passes options to a command as one `bundle`, in its argument `name`."""

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def invoke_command(**arguments: Any) -> Any:
            values = {
                item.name: arguments.pop(item.name) for item in fields(bundle) if item.name in arguments
            }
            return command(**arguments, **{name: bundle(**values)})

        return combine_options(*decorators)(invoke_command)

    return decorate_command


def split_comma_lists(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> list[str]:
    return [name.strip() for names in values for name in names.split(",") if name.strip()]


def make_covar_name_option(
    help: str = "The covariates' columns.  [default: all of --covar but the traits]",
) -> Callable[[Command], Command]:
    help = help.replace(
        "  [",
        " PC1-PC10 and PC* are expanded. Write NAME:categorical for numbered groups, such as batches.  [",
    )
    return click.option("--covar-name", metavar="A,B", multiple=True, callback=split_comma_lists, help=help)


def make_assignment_parser(kind: click.ParamType) -> Callable[..., dict[str, Any]]:
    """Return a callback that parses repeated NAME=VALUE options."""

    def parse_assignments(
        context: click.Context, option: click.Parameter, values: Sequence[str]
    ) -> dict[str, Any]:
        pairs = [text.rpartition("=") for text in values]
        if not all(name for name, _, _ in pairs):
            raise click.BadParameter(f"write it as {option.metavar}.")
        return {name: kind.convert(value, option, context) for name, _, value in pairs}

    return parse_assignments


@dataclass(frozen=True)
class GenotypeInput:
    geno: Sequence[str]
    keep: str | None
    remove: str | None
    extract: str | None
    exclude: str | None
    autosomes: int | None
    hard_calls: bool
    ref_first: bool

    def open_dataset(self, sites: Any = None) -> xr.Dataset:
        """Open the genotypes. `sites` is that of `open_genotypes`, and by default comes from --extract."""
        from gwasbma.genotypes.opening import open_genotypes

        extract = None
        if self.extract:
            from gwasbma.io.tables import read_id_list

            extract = read_id_list(self.extract)
            sites = {"id": extract} if sites is None else sites
        ds = open_genotypes(
            self.geno,
            autosomes=self.autosomes,
            hard_calls=self.hard_calls,
            ref_first=self.ref_first,
            sites=sites,
        )
        if not self._list_files:
            return ds
        from gwasbma.genotypes.subset import subset

        return subset(ds, keep=self.keep, remove=self.remove, extract=extract, exclude=self.exclude)

    def list_sample_columns(self) -> list[str] | None:
        """Return the columns that the genotype files may supply, or None if only opening them can tell."""
        from gwasbma.io.parsing.fields import FieldFile

        names = ["sex", "phenotype"]
        for path in self.geno:
            psam = re.sub(r"\.(pgen|psam|pvar(\.zst)?)$", "", path) + ".psam"
            if Path(psam).is_file():
                names += FieldFile(psam, key="IID").header
            elif not path.lower().endswith((".bed", ".pgen", ".bgen", ".vcf", ".vcf.gz", ".bgz", ".bcf")):
                return None
        return names

    def list_files(self, ds: xr.Dataset) -> list[str]:
        return [*ds.attrs["input_files"], *self._list_files]

    @property
    def _list_files(self) -> list[str]:
        return [path for path in (self.keep, self.remove, self.extract, self.exclude) if path]


@dataclass(frozen=True)
class PhenotypeInput:
    pheno: Sequence[str]
    trait: Sequence[str]
    split: dict[str, float]
    trait_type: dict[str, str]
    missing: Sequence[str]
    id_column: str | None
    table_cache: dict[tuple[str, str], PeopleTable] = field(default_factory=dict, repr=False, compare=False)

    def read_table(self, path: str, names: Sequence[str] | None, unnamed: str = "PHENO") -> PeopleTable:
        """Return the table at `path` with at least the columns `names`, or all if `names` is None."""
        from gwasbma.io import sex
        from gwasbma.io.column import list_missing_code_columns
        from gwasbma.io.tables import read_table

        table = self.table_cache.get((path, unnamed))
        if names is not None:
            names = [*names, *sex.COLUMNS, *list_missing_code_columns(self.missing)]
        if table is None or not set(_select_names(table, names)) <= set(table.columns):
            table = read_table(path, id_column=self.id_column, unnamed=unnamed, columns=names)
            self.table_cache[path, unnamed] = table
        return table

    def read_tables(self, also: Sequence[str] = ()) -> list[PeopleTable]:
        """Return the --pheno tables with the named traits and the columns `also`.

        If no trait is named, the default depends on the header. A small table or a pipe is then read whole.
        """
        traits = [*(self.trait or self.split)]
        return [
            self.read_table(
                path, [*traits, *also] if traits or Path(path).stat().st_size > _LARGE_BYTES else None
            )
            for path in self.pheno
        ]

    def resolve_traits(
        self, tables: Sequence[PeopleTable], genotype_columns: Sequence[str], default: Sequence[str] = ()
    ) -> list[str]:
        """Return the trait names, with ranges and patterns expanded.

        With no --trait and no `default`, the trait is the only --pheno column, or else the `.fam`'s sixth.
        """
        from gwasbma.io.tables import format_names

        columns = _list_columns(tables)
        traits = list(self.trait or self.split or default)
        if not traits and len(columns) > 1:
            raise InputError(f"{', '.join(self.pheno)}: choose with --trait among {format_names(columns)}.")
        return _expand_names(traits or columns or ["phenotype"], tables, genotype_columns)

    def add_columns(
        self, ds: xr.Dataset, *, also: Sequence[str] = (), default: Sequence[str] = ()
    ) -> tuple[xr.Dataset, list[str]]:
        """Return `ds` with the columns of the traits and of `also`, and the trait names."""
        from gwasbma.io.column import list_missing_code_columns
        from gwasbma.io.people import add_phenotypes, find_sample_variable, list_sample_columns

        tables = self.read_tables(also)
        traits = self.resolve_traits(tables, list_sample_columns(ds), default)
        if tables:
            _check_names([name for name in traits if not find_sample_variable(ds, name)], tables)
        requested = [*traits, *also, *list_missing_code_columns(self.missing)]
        selections = [_select_names(table, requested) for table in tables]
        for name in itertools.chain(*selections):
            sources = [table.source for table in tables if name in table.header]
            if len(sources) > 1 and name.lower() != "sex":
                raise InputError(
                    f"'{name}' is a column of {' and '.join(sources)}. Rename it in one of them."
                )
        for path, names in zip(self.pheno, selections, strict=True):
            if names:
                ds = add_phenotypes(ds, self.read_table(path, names), columns=names)
        return ds, traits

    @property
    def coding(self) -> dict[str, Any]:
        """The trait coding options, as keywords of the Python calls."""
        return {"split": self.split, "trait_types": self.trait_type, "missing": self.missing}


@dataclass(frozen=True)
class CovariateInput:
    covar: str | None
    covar_name: Sequence[str]
    pcs: int
    unrelated: bool

    def check_columns(
        self,
        genotypes: GenotypeInput,
        phenotypes: PhenotypeInput,
        *,
        max_traits: int | None = None,
        also: Sequence[str] = (),
    ) -> None:
        """Report unknown columns and more than `max_traits` traits, without opening the genotypes.

        `also` names further --pheno columns. The tables stay cached for `add`.
        """
        from gwasbma.io.tables import format_names

        tables = phenotypes.read_tables([*also, *self.covar_name])
        own = genotypes.list_sample_columns()
        is_named = bool(phenotypes.trait or phenotypes.split)
        traits = phenotypes.resolve_traits(tables, own or ()) if is_named or not also else []
        if max_traits is not None and len(traits) > max_traits:
            raise InputError(
                f"{len(traits)} traits were given ({format_names(traits)}), but this command takes at most "
                f"{max_traits}. Run them separately."
            )
        if self.covar:
            self._read_covariates(phenotypes, traits)
        if own is not None:
            names = _expand_names([*also, *(() if self.covar else self.covar_name)], tables, own)
            _check_names([*traits, *names], tables, own)

    def add_columns(
        self, ds: xr.Dataset, phenotypes: PhenotypeInput
    ) -> tuple[xr.Dataset, list[str], list[str]]:
        """Return `ds` with the traits and covariates, and the names of each."""
        from gwasbma.io import sex
        from gwasbma.io.column import list_missing_code_columns
        from gwasbma.io.covariates import get_column_name
        from gwasbma.io.people import add_phenotypes, find_sample_variable, list_sample_columns

        tables = phenotypes.read_tables(self.covar_name)
        ds, traits = phenotypes.add_columns(ds, also=[*sex.COLUMNS, *(() if self.covar else self.covar_name)])
        if not self.covar:
            own = list_sample_columns(ds)
            names = _expand_names(self.covar_name, tables, own, exclude=traits)
            if tables:
                _check_names(
                    [name for name in names if not find_sample_variable(ds, get_column_name(name))], tables
                )
            return ds, traits, names
        table, names = self._read_covariates(phenotypes, traits)
        requested = [*names, *sex.COLUMNS, *list_missing_code_columns(phenotypes.missing)]
        columns = [name for name in _select_names(table, requested) if name not in traits]
        return add_phenotypes(ds, table, columns=columns), traits, names

    def _read_covariates(
        self, phenotypes: PhenotypeInput, traits: Sequence[str]
    ) -> tuple[PeopleTable, list[str]]:
        """Return the --covar table and the covariate names, which default to all columns but `traits`."""
        path, requested = str(self.covar), self.covar_name or None
        is_shared = path in phenotypes.pheno and "PHENO1" not in phenotypes.read_table(path, ()).header
        table = phenotypes.read_table(path, requested, "PHENO" if is_shared else "COVAR")
        if requested is None:
            return table, [name for name in table.header if name not in traits]
        names = _expand_names(requested, [table], (), exclude=traits)
        _check_names(names, [table])
        return table, names

    @property
    def files(self) -> list[str]:
        return [self.covar] if self.covar else []


def _list_columns(tables: Sequence[PeopleTable]) -> list[str]:
    return [name for table in tables for name in table.header]


def _select_names(table: PeopleTable, names: Sequence[str] | None) -> list[str]:
    from gwasbma.io.names import select_names

    return table.header if names is None else select_names(names, table.header)


def _expand_names(
    names: Sequence[str], tables: Sequence[PeopleTable], others: Sequence[str], exclude: Sequence[str] = ()
) -> list[str]:
    """Expand ranges and patterns over the columns of `tables`, and what these do not match over `others`."""
    from gwasbma.io.names import expand_names

    expanded = expand_names(names, list(dict.fromkeys(_list_columns(tables))), exclude=exclude)
    return expand_names(expanded, list(dict.fromkeys([*_list_columns(tables), *others])), exclude=exclude)


def _check_names(names: Sequence[str], tables: Sequence[PeopleTable], others: Sequence[str] = ()) -> None:
    """Raise InputError for the first of `names` that is neither in `tables` nor among `others`."""
    from gwasbma.io.covariates import get_column_name
    from gwasbma.io.tables import make_unknown_column_error

    columns = _list_columns(tables)
    for name in map(get_column_name, names):
        if name not in columns and name.removeprefix("sample_") not in [*columns, *others]:
            source = ", ".join(table.source for table in tables) or "Without --pheno, the genotype file"
            raise make_unknown_column_error(source, name, columns or others)


selection_options = combine_options(
    click.option("--keep", type=FILE, help="Use only the samples listed here."),
    click.option("--remove", type=FILE, help="Exclude the samples listed here."),
    click.option("--extract", type=FILE, help="Use only the variants listed here."),
    click.option("--exclude", type=FILE, help="Exclude the variants listed here."),
    click.option("--autosomes", type=click.IntRange(1), help="The species' autosomes, if it is not human."),
    click.option("--hard-calls", is_flag=True, help="Ignore dosages and genotype probabilities."),
    click.option("--ref-first", is_flag=True, help="A BGEN's first allele is REF, as in UK Biobank's files."),
)
genotype_options = bundle_options(
    "genotypes", GenotypeInput, click.argument("geno", nargs=-1, required=True), selection_options
)
phenotype_options = bundle_options(
    "phenotypes",
    PhenotypeInput,
    click.option("--pheno", type=FILE, multiple=True, help="A sample table with traits. Repeatable."),
    click.option("--trait", metavar="NAME", multiple=True, help="A column, range or pattern. Repeatable."),
    click.option(
        "--split", metavar="NAME=VALUE", multiple=True, callback=make_assignment_parser(click.FLOAT),
        help="Make a quantitative trait binary: VALUE or more is a case.",
    ),
    click.option(
        "--trait-type", metavar="NAME=TYPE", multiple=True,
        callback=make_assignment_parser(click.Choice(["binary", "quantitative", "probability"])),
        help="Declare a trait binary, quantitative or a probability.",
    ),
    click.option("--missing", metavar="VALUE", multiple=True, help="A further code for a missing value."),
    click.option("--id-column", metavar="NAME", help="The tables' column of IDs, if its name is unusual."),
)  # fmt: skip
covariate_options = bundle_options(
    "covariates",
    CovariateInput,
    click.option("--covar", type=FILE, help="A sample table with covariates."),
    make_covar_name_option(),
    click.option("--pcs", type=click.IntRange(0), default=0, help="Principal components to adjust for."),
    click.option("--unrelated", is_flag=True, help="Exclude one of each pair of close relatives."),
)  # fmt: skip
