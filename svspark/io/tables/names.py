"""Expansion of the column names, patterns and ranges that options give."""

import re
from collections.abc import Iterable, Iterator, Sequence

from svspark.errors import InputError, suggest_names
from svspark.io.tables.table import Table


def find_table_with_column(name: str, tables: Sequence[Table], flag: str) -> Table:
    """Return the first of `tables` that has the column `name`, or raise InputError that cites `flag`."""
    for table in tables:
        if table.find(name) is not None:
            return table
    known_names = dict.fromkeys(known_names for table in tables for known_names in table.data_names)
    origins = " or ".join(dict.fromkeys(table.origin for table in tables))
    raise InputError(
        f"{flag} {name}: there is no such column in {origins}. {suggest_names(name, known_names)}"
    )


def _rejoin_split_names(parts: list[str], tables: Sequence[Table]) -> Iterator[str]:
    """Yield `parts`, rejoining consecutive ones that are a column name of `tables` split at its commas."""
    known_names = {
        tuple(part.strip() for part in name.casefold().split(",") if part.strip()): name
        for table in tables
        for name in table.names
    }
    max_part_count = max(map(len, known_names))
    while parts:
        prefixes = (
            tuple(map(str.casefold, parts[:size])) for size in range(min(max_part_count, len(parts)), 1, -1)
        )
        prefix = next(
            (
                prefix
                for prefix in prefixes
                if prefix in known_names and any((part,) not in known_names for part in prefix)
            ),
            None,
        )
        yield known_names[prefix] if prefix else parts[0]
        parts = parts[len(prefix) if prefix else 1 :]


def match_pattern(pattern: str, names: Iterable[str]) -> list[str]:
    """Return the `names` that match `pattern` in any case, where * is any text and ? is one character."""
    regex = re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.IGNORECASE)
    return [name for name in names if regex.fullmatch(name)]


def expand_arguments(names: Sequence[str], tables: Sequence[Table], flag: str) -> list[dict[str, bool]]:
    """Return the columns of each name, pattern or range in `names`, each with whether a pattern found it.

    PC1..PC10 counts, and any other FIRST..LAST takes the table's columns between the two.
    """
    arguments = []
    for name in _rejoin_split_names(list(map(str, names)), tables) if names else ():
        is_column = any(table.find(name) is not None for table in tables)
        if not is_column and {"*", "?"} & set(name):
            known_names = [column for table in tables for column in table.data_names]
            if not (columns := match_pattern(name, known_names)):
                raise InputError(f"{flag} {name} matches no column. {suggest_names(name, known_names)}")
            arguments.append(dict.fromkeys(columns, True))
            continue
        first, dots, last = name.partition("..")
        if is_column or not dots:
            columns = [name]
        elif numbered_range := re.fullmatch(r"(.*?)(\d{1,5})\.\.(?:\1)?(\d{1,5})", name):
            stem, start, stop = numbered_range.groups()
            columns = [stem + str(number).zfill(len(start)) for number in range(int(start), int(stop) + 1)]
        else:
            table = find_table_with_column(last, [find_table_with_column(first, tables, flag)], flag)
            columns = list(table.names[table.find(first) : (table.find(last) or 0) + 1])
        if not columns:
            raise InputError(f"{flag} {name}: the range runs backwards. Write {last}..{first}.")
        arguments.append(dict.fromkeys(columns, False))
    return arguments


def expand_names(names: Sequence[str], tables: Sequence[Table], flag: str) -> dict[str, bool]:
    """Return the distinct columns of `names`, each with whether only a pattern names it."""
    expanded: dict[str, bool] = {}
    for argument in expand_arguments(names, tables, flag):
        expanded |= {
            name: is_from_pattern and expanded.get(name, True) for name, is_from_pattern in argument.items()
        }
    named = {name.casefold() for name, by_pattern in expanded.items() if not by_pattern}
    return {
        name: is_from_pattern
        for name, is_from_pattern in expanded.items()
        if not (is_from_pattern and name.casefold() in named)
    }
