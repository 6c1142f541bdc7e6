"""Error messages with command-line options in place of Python names."""

from collections.abc import Mapping

from .._utils.errors import (
    Function,
    InputError,
    MemoryEstimateError,
    Parameter,
    PythonAdvice,
    render_message,
)
lazy from ..io._align import TableReference

type Substitutions = Mapping[object, str]

OPTIONS: Substitutions = {
    Parameter("allow_pickle"): "--allow-pickle",
    Parameter("analyzer"): "train's --analyzer",
    Parameter("cache_directory"): "--cache",
    Parameter("channel"): "--channel",
    Parameter("checkpoint"): "--checkpoint",
    Parameter("column"): "--column",
    Parameter("device"): "--device",
    Parameter("extra"): "--extra",
    Parameter("format"): "--format",
    Parameter("groups_column"): "--groups-column",
    Parameter("ignore"): "train's --ignore",
    Parameter("languages"): "--candidates",
    Parameter("lattice_scale"): "train's --lattice-scale",
    Parameter("min_known"): "--min-known",
    Parameter("missing"): "--missing",
    Parameter("symbols"): "--symbols",
    Parameter("tier"): "--tier",
    Parameter("token_map"): "train's --token-map",
    Parameter("tokens_column"): "--tokens-column",
    Function("NgramCountVectorizer"): "--format kaldi",
    Function("read_lattices"): "--format lattices, as an INPUT",
    Function("read_ngram_counts"): "--format counts",
    Function("read_transcripts"): "--format htk or ctm, as an INPUT",
}


def render_with_options(
    error: InputError, overrides: Substitutions | None = None
) -> str:
    """Render an error's fields from ``overrides``, or else from `OPTIONS`."""
    options = {**OPTIONS, **(overrides or {})}

    def render_field(field: object) -> object:
        match field:
            case PythonAdvice():
                return ""
            case Parameter(name, value) if option := options.get(Parameter(name)):
                if value is ... or value is True:
                    return option
                return f"--no-{option[2:]}" if value is False else f"{option} {value}"
            case Function() | TableReference():
                return options.get(field, field)
        return field

    return render_message(error.message, render_field)


def describe_error(error: Exception) -> str:
    """Return an error's message as one line."""
    match error:
        case InputError():
            return join_lines(render_with_options(error))
        case OSError() if error.strerror:
            prefix = "" if error.filename is None else f"{error.filename}: "
            return f"{prefix}{error.strerror}."
        case ValueError() | OSError() | ImportError() | MemoryEstimateError():
            return join_lines(str(error))
        case MemoryError():
            return "Out of memory. Pass fewer utterances at a time, or free memory."
    return f"{type(error).__name__}: {join_lines(str(error))} (--traceback shows where)"


def join_lines(text: str) -> str:
    """Replace each line break, and the white space around it, with one space."""
    return " ".join(filter(None, map(str.strip, text.split("\n"))))
