"""Reading labels, groups and token maps according to the options."""

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .._utils.errors import InputError, Parameter
from ..io._columns import TableColumns
from ..io._labels import index_labels, read_table, read_token_map
from ..io._table import ColumnKey, TableOptions
from .messages import Substitutions, render_with_options

LAYOUT_PARAMETERS = "id_column", "delimiter", "header", "encoding"


class ValuesById(NamedTuple):
    """One column of a table, and the file that messages name for it."""

    path: Path
    values: dict[str, str]


def get_table_options(args: Namespace, prefix: str = "") -> TableOptions:
    """Return the layout options whose names start with ``prefix``, and the columns."""
    id_column, delimiter, header, encoding = (
        getattr(args, prefix + name) for name in LAYOUT_PARAMETERS
    )
    return TableOptions(
        _parse_column(id_column),
        header=header,
        delimiter="\t" if delimiter == r"\t" else delimiter,
        encoding=encoding or "utf-8",
    )


def get_input_options(args: Namespace, has_labels: bool) -> TableOptions:
    """Return the options of INPUT. With ``has_labels``, it is the table of labels."""
    tokens_column = _parse_column(args.tokens_column)
    if has_labels:
        return replace(_get_label_options(args), tokens_column=tokens_column)
    options = replace(get_table_options(args, "input_"), tokens_column=tokens_column)
    if tokens_column is None:
        return options
    # The tokens and the labels are in two tables, which share a layout by default.
    shared = vars(get_table_options(args))
    return replace(
        options,
        **{
            k: shared[k]
            for k, v in vars(options).items()
            if v is None and shared[k] is not None
        },
    )


def _get_label_options(args: Namespace) -> TableOptions:
    return replace(
        get_table_options(args),
        label_column=_parse_column(args.column),
        group_column=None if args.groups else _parse_column(args.groups_column),
    )


def _parse_column(column: str | None) -> ColumnKey:
    return int(column) if column and re.fullmatch(r"-?[0-9]+", column) else column


@contextmanager
def render_layout_errors(prefix: str = "") -> Iterator[None]:
    """Make errors name the layout options that start with ``prefix``."""
    try:
        yield
    except InputError as error:
        options: Substitutions = {
            Parameter(name): f"--{prefix}{name}".replace("_", "-")
            for name in LAYOUT_PARAMETERS
        }
        raise ValueError(render_with_options(error, options)) from error


def read_label_columns(path: Path, args: Namespace) -> list[ValuesById]:
    """Read the labels of ``--labels`` or ``--dev-labels``, and then any groups."""
    with render_layout_errors():
        table = read_table(path, _get_label_options(args), needs_ids=True)
    return get_label_columns([table], args)


def get_label_columns(tables: list[TableColumns], args: Namespace) -> list[ValuesById]:
    """Return the labels in ``tables``, and then any groups."""
    path = Path(tables[0].path)
    with render_layout_errors():
        labels = (x for t in tables for x in t.iter_cells(t.find_labels()))
        columns = [ValuesById(path, index_labels(labels, path, args.missing))]
    if args.groups is None and args.groups_column is None:
        return columns
    return [*columns, read_group_column(tables, args)]


def read_group_column(tables: list[TableColumns], args: Namespace) -> ValuesById:
    """Return the groups in ``--groups``, or without that option in ``tables``."""
    path = args.groups or Path(tables[0].path)
    with render_layout_errors("groups_" if args.groups else ""):
        if args.groups:
            key = _parse_column(args.groups_column)
            options = replace(get_table_options(args, "groups_"), group_column=key)
            tables = [read_table(path, options, needs_ids=True)]
        groups = (x for t in tables for x in t.iter_cells(t.find_groups()))
        values = index_labels(groups, path, args.missing, is_class=False)
    return ValuesById(path, values)


def read_token_map_option(args: Namespace) -> dict[str, str] | None:
    """Read ``--token-map``, if it is given."""
    with render_layout_errors("token_map_"):
        return args.token_map and read_token_map(
            args.token_map, args.token_map_encoding
        )
