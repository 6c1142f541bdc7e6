"""The options that several commands share, and the parsers of their values."""

import ast
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from contextlib import suppress
from math import isfinite
from pathlib import Path
from textwrap import fill
from typing import Any

FORMATS = [
    *("kaldi", "table", "htk", "ctm", "textgrid", "plain"),
    *("lattices", "counts", "npz", "audio", "scp"),
]
FRONT_ENDS = ["encoder", "gmm", "phones", "ctc"]  # The first is the default.
UNTRAINED_FRONT_ENDS = ["phones", "ctc"]
PRETRAINED = "pretrained"


def make_number_parser(
    number_type: type, is_valid: Callable[[Any], bool], expected: str
) -> Callable[[str], Any]:
    """Return an argparse type for the finite numbers that satisfy ``is_valid``."""

    def parse_number(text: str) -> Any:
        with suppress(ValueError, OverflowError):
            if isfinite(value := number_type(text)) and is_valid(value):
                return value
        raise ArgumentTypeError(f"expected {expected}, not {text!r}")

    return parse_number


parse_real = make_number_parser(float, lambda x: True, "a number")
parse_scale = make_number_parser(float, lambda x: x >= 0, "a non-negative number")
parse_count = make_number_parser(int, lambda n: n >= 0, "a non-negative integer")
parse_fraction = make_number_parser(float, lambda x: 0 <= x <= 1, "a number in [0, 1]")
parse_prior = make_number_parser(float, lambda p: 0 < p < 0.5, "a prior in (0, 0.5)")
parse_seed = make_number_parser(int, lambda n: 0 <= n < 2**32, "a seed in [0, 2^32)")
parse_jobs = make_number_parser(int, lambda n: n != 0, "a core count, or -1 for all")


def parse_input_path(text: str) -> Path:
    """Return a path, where ``-`` is standard input."""
    return Path("/dev/stdin") if text == "-" else parse_path(text)


def parse_path(text: str) -> Path:
    """Return a path that is not empty or ``-``."""
    if text in ("", "-"):
        raise ArgumentTypeError(f"expected the name of a file, not {text!r}")
    return Path(text)


def parse_model(text: str) -> Path | str:
    """Return `PRETRAINED` or a path. ``./pretrained`` is a path."""
    return text if text == PRETRAINED else parse_path(text)


def parse_name(text: str) -> str:
    """Return the name of something other than an input file, if it is not empty."""
    if not text:
        raise ArgumentTypeError("expected a name, not ''")
    return text


def parse_assignment(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE. A value that is no Python literal is one or more strings."""
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except ValueError, SyntaxError, TypeError:
        return name, tuple(filter(None, value.split(","))) if "," in value else value


def add_model(parser: ArgumentParser, *, allows_pretrained: bool = True) -> None:
    """Add the saved model that a command applies."""
    alternative = f", or the word {PRETRAINED} for a Whisper checkpoint's own languages"
    parser.add_argument(
        "model",
        type=parse_model if allows_pretrained else parse_path,
        metavar="MODEL",
        help="a joblib or .skops file of this package's and scikit-learn's estimators"
        + alternative * allows_pretrained,
    )
    add_allow_pickle(parser)


def add_allow_pickle(parser: ArgumentParser) -> None:
    """Add the option that disables the allow-list."""
    parser.add_argument(
        "--allow-pickle",
        action="store_true",
        help="load a MODEL that holds other types too; this can run any code",
    )


def add_front_end(parser: ArgumentParser, choice_help: str | None = None) -> None:
    """Add a front end's options, and with ``choice_help`` the choice of one."""
    add = parser.add_argument_group("the front end").add_argument
    if choice_help:
        add("--front-end", choices=FRONT_ENDS, metavar="NAME", help=choice_help)
    add(
        "--checkpoint",
        type=parse_name,
        metavar="NAME",
        help="a model on the Hugging Face hub, such as openai/whisper-tiny, or a "
        "directory; with a saved MODEL, another copy of its weights",
    )
    add(
        "--cache",
        type=parse_name,
        metavar="DIRECTORY",
        help="keep the encoder's output here, so that a later command reuses it",
    )
    add("--device", type=parse_name, help="a PyTorch device, such as cpu or cuda")


def add_assignments(parser: Any, description: str) -> None:
    """Add ``--set`` to a parser or a group."""
    parser.add_argument(
        "--set",
        action="append",
        type=parse_assignment,
        default=[],
        metavar="NAME=VALUE",
        help=f"{description}; may be repeated",
    )


def add_inputs(parser: ArgumentParser) -> None:
    """Add the utterances, and how to read them."""
    parser.add_argument(
        "inputs",
        nargs="+",
        type=parse_input_path,
        metavar="INPUT",
        help="files or directories of transcripts, lattices, n-gram counts or audio, "
        "or a wav.scp; - is standard input",
    )
    add = parser.add_argument_group("reading the input").add_argument
    add(
        "--format",
        choices=FORMATS,
        metavar="NAME",
        help=f"one of {', '.join(FORMATS)} (default: detected)",
    )
    add(
        "--tokens-column",
        metavar="COLUMN",
        help="the tokens' column in a table, by name or by index from 0",
    )
    add("--tier", metavar="NAME", help="the tokens' tier in a TextGrid")
    add(
        "--symbols",
        type=parse_input_path,
        metavar="FILE",
        help="the names of integer labels in lattices or transcripts, as in phones.txt",
    )
    add(
        "--acoustic-scale",
        type=parse_scale,
        metavar="X",
        help="a lattice's acoustic weight",
    )
    add("--lm-scale", type=parse_scale, metavar="X", help="a lattice's LM weight")
    add(
        "--insertion-penalty",
        type=parse_real,
        metavar="X",
        help="a lattice's score for each token",
    )
    add("--segments", type=parse_input_path, metavar="FILE", help="Kaldi segments")
    add(
        "--channel",
        type=parse_count,
        metavar="N",
        help="the audio channel, from 0 (default: as in training, or the mean of all)",
    )
    add(
        "--min-known",
        type=parse_fraction,
        metavar="FRACTION",
        help="reject input with a smaller fraction of known tokens; 0 accepts any",
    )


def add_labels(parser: ArgumentParser) -> None:
    """Add the true languages, and how to join them to the utterances."""
    add = parser.add_argument_group("labels").add_argument
    add(
        "-l",
        "--labels",
        type=parse_input_path,
        metavar="FILE",
        help="each id's language: utt2lang, CSV or TSV (default: a column of INPUT, "
        "or the subdirectory of each recording)",
    )
    add("--column", help="the languages' column, by name or by index from 0")
    for name, condition in (
        ("--missing", "an utterance without a label"),
        ("--extra", "a label without an utterance"),
    ):
        add(
            name,
            choices=["raise", "drop"],
            default="raise",
            help=f"what to do with {condition} (default: raise an error)",
        )
    add_table_layout(parser, "input-")


def add_table_layout(parser: ArgumentParser, prefix: str = "") -> None:
    """Add the options for a table's layout. With a ``prefix``, help omits them."""
    description = (
        "These describe --labels, or without that INPUT. An error names the option "
        "for any other file, such as --input-encoding or --groups-delimiter."
    )
    group = (
        parser if prefix else parser.add_argument_group("tables", fill(description, 76))
    )
    options: dict[str, dict[str, Any]] = {
        "id-column": {"metavar": "COLUMN", "help": "the ids' column"},
        "delimiter": {"metavar": "CHAR", "help": r"the delimiter; \t is a tab"},
        "header": {
            "action": BooleanOptionalAction,
            "help": "whether the first row names the columns",
        },
        "encoding": {"metavar": "NAME", "help": "such as cp1252 (default: utf-8)"},
    }
    for name, kwargs in options.items():
        kwargs["help"] = SUPPRESS if prefix else kwargs["help"]
        group.add_argument(f"--{prefix}{name}", **kwargs)


def add_json(parser: Any) -> None:
    """Add the choice of JSON, to a parser or a group."""
    parser.add_argument("--json", action="store_true", help="print JSON lines")


def add_report(parser: ArgumentParser) -> None:
    """Add the HTML report."""
    parser.add_argument(
        "--report",
        type=parse_path,
        metavar="FILE",
        help="also write an HTML report with plots (needs the plot extra)",
    )


def add_candidates(parser: ArgumentParser) -> None:
    """Add the choice of some of a model's languages."""
    parser.add_argument(
        "--candidates",
        action="append",
        metavar="A,B",
        help="choose only among these languages",
    )


def add_general(parser: ArgumentParser) -> None:
    """Add the options of every command."""
    add = parser.add_argument_group("general").add_argument
    add(
        "-j",
        "--jobs",
        type=parse_jobs,
        metavar="N",
        help="the number of cores to use (default: all)",
    )
    add("-q", "--quiet", action="store_true", help="show no progress")
    add("--traceback", action="store_true", help="show where an error was raised")
