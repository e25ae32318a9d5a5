"""Resolution of the options' column names against the tables' headers."""

from collections.abc import Iterable
from typing import NamedTuple

from svspark.errors import InputError
from svspark.io.tables.names import expand_arguments, expand_names, find_table_with_column
from svspark.io.tables.table import Table, open_table
from svspark.options.inputs import StudyOptions
from svspark.study.pairing import ColumnGroup, pair_columns
from svspark.study.trait import Effect, Kind
from svspark.study.visits import EFFECTS


def _casefold_all(*names: Iterable[str]) -> set[str]:
    """Return all the `names` as one set, in lower case."""
    return {name.casefold() for group in names for name in group}


def _to_list(name: str | None) -> list[str]:
    """Return `name` as a list, which is empty for None."""
    return [name] if name else []


class TraitSource(NamedTuple):
    """The columns that one trait is read from."""

    column: str
    by_pattern: bool  # whether only a pattern names the trait
    follow_up_columns: tuple[str, ...] = ()  # the column of --event, then any of --entry
    effect: Effect | None = None


class ColumnRoles:
    """The trait, covariate and time columns of `options`, and the table that holds each.

    Only the headers are read. A column that is absent or has two roles raises InputError.
    """

    def __init__(self, options: StudyOptions, primary_kind: Kind) -> None:
        self._options = options
        self._primary = _to_list(options.primary)
        self._open_tables()
        requested = {"--event": options.event, "--entry": options.entry, "--time": _to_list(options.time)}
        self._arguments = {
            flag: expand_arguments(names, [self.pheno], flag) for flag, names in requested.items()
        }
        self._time_columns = {
            flag: [name for argument in arguments for name in argument]
            for flag, arguments in self._arguments.items()
        }
        for flag, names in self._time_columns.items():
            for name in names:
                find_table_with_column(name, [self.pheno], flag)
        traits = expand_names(options.trait, [self.pheno], "--trait")
        self.covariates = self._resolve_covariates(traits)
        self.categorical = self._resolve_categorical()  # in lower case
        # The traits' columns, each with whether only a pattern names it.
        self.by_pattern = self._resolve_traits(traits, primary_kind)
        self.sources = self._find_sources()  # by trait name
        self._source_tables = self._find_source_tables()

    def list_columns(self, table: Table) -> list[str]:
        """Return the names of the columns to load from `table`."""
        return [name for name, source_table in self._source_tables.items() if source_table is table]

    def _find_sources(self) -> dict[str, TraitSource]:
        """Return the columns of each trait, by trait name."""
        if self._options.event:
            return self._pair_follow_up_columns()
        effects: tuple[Effect | None, ...] = EFFECTS if self._options.time else (None,)
        return {
            f"{name}_{effect}" if effect else name: TraitSource(name, by_pattern, effect=effect)
            for name, by_pattern in self.by_pattern.items()
            for effect in effects
        }

    def _pair_follow_up_columns(self) -> dict[str, TraitSource]:
        """Return the time, event and entry columns of each time-to-event trait, by trait name."""
        times = [
            [name for name in argument if name in self.by_pattern]
            for argument in expand_arguments(self._options.trait, [self.pheno], "--trait")
        ]
        groups = (
            [ColumnGroup(list(argument), len(argument) > 1) for argument in arguments if argument]
            for arguments in (times, self._arguments["--event"], self._arguments["--entry"])
        )
        events = {
            name: is_from_pattern
            for group in self._arguments["--event"]
            for name, is_from_pattern in group.items()
        }
        return {
            name: TraitSource(
                time, self.by_pattern[time] or (name != time and events[other_roles[0]]), (*other_roles,)
            )
            for name, (time, *other_roles) in pair_columns(*groups).items()
        }

    def _open_tables(self) -> None:
        options = self._options
        self.pheno = open_table(options.pheno, options.id_column, "pheno")
        self.covar = None if options.covar is None else open_table(options.covar, options.id_column, "covar")
        self._is_one_file = self.covar is not None and self.covar.origin == self.pheno.origin
        if options.time and self._is_one_file:
            self.covar = self.pheno
        self._tables = [self.pheno] if self.covar is None else [self.covar, self.pheno]
        if options.id_column and not any(table.is_named(options.id_column) for table in self._tables):
            find_table_with_column(options.id_column, self._tables, "--id-column")

    def _resolve_covariates(self, traits: dict[str, bool]) -> list[str]:
        """Return the covariate names. A pattern, or --covar alone, skips the outcomes but not --entry."""
        options = self._options
        named = (name for name, by_pattern in traits.items() if not by_pattern)
        outcomes = _casefold_all(
            named, self._primary, self._time_columns["--event"], self._time_columns["--time"]
        )
        requested = expand_names(options.covariates, self._tables, "--covariates")
        if self.covar is not None and not requested:
            requested = dict.fromkeys(self.covar.data_names, True)
            outcomes |= _casefold_all(traits) if self._is_one_file else set()
        covariates = [name for name in requested if not (requested[name] and name.casefold() in outcomes)]
        if environment := options.interaction:
            find_table_with_column(environment, self._tables, "--interaction")
            canonical_name = {environment.casefold(): environment}
            covariates = [canonical_name.get(name.casefold(), name) for name in [*covariates, environment]]
        if _casefold_all(self._primary) & _casefold_all(covariates):
            raise InputError(
                f"--primary {options.primary} is in the model already. Take it out of --covariates."
            )
        return list(dict.fromkeys(covariates))

    def _resolve_categorical(self) -> set[str]:
        """Return the lower-case names of the covariates that --categorical gives."""
        names = expand_names(self._options.categorical, self._tables, "--categorical")
        for name in names:
            find_table_with_column(name, self._tables, "--categorical")
            if name.casefold() not in _casefold_all(self.covariates):
                raise InputError(f"--categorical {name} is not a covariate. Add it to --covariates.")
        return _casefold_all(names)

    def _resolve_traits(self, requested: dict[str, bool], primary_kind: Kind) -> dict[str, bool]:
        """Return the traits of `requested`, without the pattern matches that have another role.

        A binary --primary column remains, since it may be scanned too.
        """
        sampled_on = self._primary if primary_kind != "binary" else []
        other_roles = _casefold_all(
            self.covariates, *self._time_columns.values(), _to_list(self._options.sex_column), sampled_on
        )
        traits = {
            name: is_from_pattern
            for name, is_from_pattern in requested.items()
            if not (is_from_pattern and name.casefold() in other_roles)
        }
        if not traits:
            raise InputError("No trait was given. Name a column with --trait.")
        model_columns = _casefold_all(self.covariates, traits)
        for flag in "--event", "--time":
            for name in self._time_columns[flag]:
                if name.casefold() in model_columns:
                    raise InputError(f"{flag} {name} is in the model already. Make it no trait or covariate.")
        return traits

    def _find_source_tables(self) -> dict[str, Table]:
        """Return the table that supplies each column in use."""
        tables = self._tables
        covar = self.covar
        source_tables = {
            name: find_table_with_column(name, tables, "--sex-column")
            for name in _to_list(self._options.sex_column)
        }
        source_tables |= {
            name: find_table_with_column(name, tables, "--covariates") for name in self.covariates
        }
        source_tables |= {
            name: find_table_with_column(name, tables[::-1], "--primary") for name in self._primary
        }
        source_tables |= {
            name: find_table_with_column(name, [self.pheno], "--trait") for name in self.by_pattern
        }
        source_tables |= {name: self.pheno for names in self._time_columns.values() for name in names}
        if covar is not None and not any(table is covar for table in source_tables.values()):
            raise InputError(
                f"--covar {covar.origin} is not used: no covariate is among its columns "
                f"({', '.join(covar.data_names[:8]) or 'none'}). Name them in --covariates, or leave it out."
            )
        return source_tables
