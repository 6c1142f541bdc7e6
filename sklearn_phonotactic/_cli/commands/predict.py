"""The ``predict`` command."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ... import ScoreCalibrator, SpokenLanguageClassifier
from ...io._audio import get_source, measure_duration
from ...io._files import get_suffix, open_text_output
from ..inputs import AUDIO, add_ids_to_errors
from ..model import Candidates, FinalInput, LoadedModel
from ..outputs import check_outputs
from ..terminal import FormattedNumber, logger, print_json, print_table, write_table

# None is JSON Lines.
DELIMITER_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".jsonl": None, ".ndjson": None}


@runtime_checkable
class _SupportsLLR(Protocol):
    def predict_llr(self, X: Any) -> NDArray: ...


@runtime_checkable
class _SupportsExplain(Protocol):
    def explain(self, X: Any, n: int) -> list[list[tuple[str, float]]]: ...


def run_predict(args: Namespace) -> None:
    """Print or write each utterance's language, with any scores and n-grams."""
    if args.output and get_suffix(args.output) not in DELIMITER_BY_SUFFIX:
        raise ValueError(
            f"The suffix of {args.output} selects no format. Use one of "
            f"{', '.join(DELIMITER_BY_SUFFIX)}."
        )
    check_outputs(args)
    model = LoadedModel(args)
    candidates, classifier = model.parse_candidates(), model.final_step
    if args.scores == "probabilities" and not model.has_probabilities:
        raise model.make_unsupported_error("has no predict_proba for --scores")
    if args.scores == "llr" and not isinstance(classifier, _SupportsLLR):
        raise model.make_unsupported_error("has no predict_llr for --scores llr")
    if args.explain and not isinstance(classifier, _SupportsExplain):
        raise model.make_unsupported_error("has no explain method for --explain")
    if args.explain and not model.has_ngrams:
        raise model.make_unsupported_error("has no n-gram system for --explain")
    if args.explain and args.candidates:
        raise ValueError(
            "--explain and --candidates are mutually exclusive: --explain describes "
            "the decision among all the model's languages."
        )
    utterances = model.read_utterances(allow_missing=True)
    final_input = model.transform_readable(utterances)

    # An unreadable recording has the fields of the others, with None for each value.
    empty_record = _build_empty_record(model, candidates)
    records: dict[str, dict[str, Any]] = {key: {"id": key} for key in utterances.ids}
    readable_ids = final_input.utterances.ids
    columns: dict[str, list[Any]] = {}
    if args.output and utterances.kind == AUDIO:
        for record, recording in zip(records.values(), utterances.samples, strict=True):
            record["path"] = get_source(recording)
        empty_record = {"duration": None} | empty_record
        columns["duration"] = _list_durations(model, final_input)
    for record in records.values():
        record |= empty_record
    if readable_ids:
        with add_ids_to_errors(readable_ids):
            columns |= _predict_columns(model, final_input.X, candidates)
    for field, values in columns.items():
        for key, value in zip(readable_ids, values, strict=True):
            records[key][field] = value
    for key, error in final_input.errors.items():
        records[key]["error"] = error
    _write_records(list(records.values()), args)
    final_input.raise_on_errors()


def _list_durations(model: LoadedModel, final_input: FinalInput) -> list[float | None]:
    if isinstance(model.final_step, SpokenLanguageClassifier):
        return [float(recording.duration) for recording in final_input.X]
    return list(map(measure_duration, final_input.utterances.samples))


def _write_records(records: list[dict[str, Any]], args: Namespace) -> None:
    if args.json:
        print_json(records)
    elif not args.output:
        print_table(_iter_rows(records))
    else:
        with open_text_output(args.output) as file:
            if delimiter := DELIMITER_BY_SUFFIX[get_suffix(args.output)]:
                write_table(_iter_rows(records), file, delimiter)
            else:
                print_json(records, file)
        logger.info(f"Saved {args.output}")


def _iter_rows(records: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Yield the header and the rows, which all have an error cell if any has."""
    has_errors = any("error" in record for record in records)
    for index, record in enumerate(records):
        padding = {"error": record.get("error")} if has_errors else {}
        cells = list(_iter_cells(record | padding))
        if not index:
            yield [heading for heading, _ in cells]
        yield [text for _, text in cells]


def _build_empty_record(model: LoadedModel, candidates: Candidates) -> dict[str, Any]:
    record: dict[str, Any] = {"language": None}
    if model.has_probabilities:
        record["probability"] = None
        if model.args.scores:
            record[model.args.scores] = dict.fromkeys(
                _list_scored_languages(model, candidates)
            )
    return record | ({"ngrams": None} if model.args.explain else {})


def _list_scored_languages(model: LoadedModel, candidates: Candidates) -> list[str]:
    """Return the languages that have a column of ``--scores``."""
    if model.args.scores == "llr" and isinstance(model.final_step, ScoreCalibrator):
        targets = set(map(str, model.final_step.targets_))  # Not the out-of-set class.
        return [name for name in candidates.languages if name in targets]
    return candidates.languages


def _predict_columns(
    model: LoadedModel, X: Any, candidates: Candidates
) -> dict[str, list[Any]]:
    classifier, (languages, kwargs) = model.final_step, candidates
    columns: dict[str, list[Any]] = {}
    if model.args.explain:
        columns["ngrams"] = [
            [[ngram, float(weight)] for ngram, weight in ngrams]
            for ngrams in classifier.explain(X, n=model.args.explain)
        ]
    if not model.has_probabilities:
        return columns | {"language": list(map(str, classifier.predict(X, **kwargs)))}
    is_candidate = np.isin(model.languages, languages)
    scores = classifier.predict_proba(X, **kwargs)[:, is_candidate]
    columns["language"] = [languages[index] for index in scores.argmax(axis=1)]
    columns["probability"] = scores.max(axis=1).tolist()
    if model.args.scores == "llr":
        scores = classifier.predict_llr(X, **kwargs)
    if model.args.scores:
        names = _list_scored_languages(model, candidates)
        columns[model.args.scores] = [
            dict(zip(names, row, strict=True)) for row in scores.tolist()
        ]
    return columns


def _iter_cells(record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each table cell of a record."""
    for key, value in record.items():
        match value:
            case dict():
                prefix = "p" if key == "probabilities" else key
                yield from _iter_cells({f"{prefix}({k})": x for k, x in value.items()})
            case list():
                yield key, " | ".join(ngram for ngram, _ in value)
            case float():
                yield key, FormattedNumber(f"{value:.4f}")
            case _:
                yield key, value or ""
