"""The ``evaluate`` command."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from textwrap import fill
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._utils.extras import import_extra
from ..._utils.labels import explain_spellings, find_spelling_variants
from ..._utils.unicode import normalize_text
from ..evaluation import EvaluationResult, format_records
from ..inputs import add_ids_to_errors
from ..model import Candidates, LoadedModel
from ..outputs import check_outputs
from ..terminal import (
    escape_unprintable,
    format_count,
    logger,
    print_aligned,
    print_json,
)
lazy from ..report import write_report

MAX_LANGUAGES_SHOWN = 20


@runtime_checkable
class _SupportsLogLikelihood(Protocol):
    def predict_log_likelihood(self, X: Any) -> NDArray: ...


def run_evaluate(args: Namespace, notes: Sequence[str] = ()) -> None:
    """Print a model's metrics followed by ``notes``, and write any report."""
    check_outputs(args)
    if args.report:
        import_extra("matplotlib", "plot")
    model = LoadedModel(args)
    candidates = model.parse_candidates()
    utterances = model.read_utterances()
    y = _match_spellings(utterances.columns[0], model)
    utterances = replace(utterances, columns=[y])
    notes = [*notes, *_check_out_of_set(utterances.columns[0], candidates, args)]
    if args.drop_others:
        is_in_set = np.isin(utterances.columns[0], candidates.languages)
        utterances = utterances.select_rows(np.flatnonzero(is_in_set).tolist())
    step_inputs = model.apply_transformers(utterances)

    with add_ids_to_errors(utterances.ids):
        y = utterances.columns[0]
        result = _compute_metrics(model, step_inputs[-1], y, candidates)
    result.notes[:0] = notes
    if args.report:  # Before printing, since a closed pipe ends the command.
        logger.info(f"Writing {args.report}")
        extractor = model.find_extractor()
        ivectors = extractor and extractor.extract(step_inputs[extractor.step_index])
        write_report(args, result, utterances.ids, ivectors)
    if args.json:
        details = {"languages": result.language_records, "notes": result.notes}
        print_json([result.summary | details])
        return
    print_aligned(format_records([result.summary]))
    print()
    print_aligned(format_records(result.language_records))
    for note in result.notes:
        print(f"\n{fill(escape_unprintable(note), 80)}")


def _match_spellings(y: NDArray, model: LoadedModel) -> NDArray:
    """Return ``y`` as the model spells it, or raise for a probable misspelling."""
    languages, args = model.languages, model.args
    spellings = {normalize_text(language): language for language in languages}
    spellings |= model.find_synonyms(np.unique(y).tolist())
    labels = [spellings.get(label, label) for label in y.tolist()]
    for label in sorted(set(labels) - set(languages)):
        if label in (variants := find_spelling_variants([label, *languages])):
            source = f"{args.labels or args.inputs[0]} and {args.model}"
            raise ValueError(f"In {source}, {explain_spellings(variants)}")
    return np.array(labels)


def _check_out_of_set(y: NDArray, candidates: Candidates, args: Namespace) -> list[str]:
    """Return a note if ``y`` has non-candidates, or raise if no option allows them."""
    others = y[~np.isin(y, candidates.languages)]
    if not len(others):
        if args.p_oos:
            raise ValueError("--p-oos needs utterances in other languages. Remove it.")
        return []
    source = args.labels or args.inputs[0]
    actual = f"{format_count(len(others), 'utterance')} in {_format_languages(others)}"
    expected = _format_languages(candidates.languages)
    if len(others) == len(y):
        raise ValueError(
            f"{source} has {actual}, and none in {expected}. Use the same labels "
            "as in training."
        )
    if args.drop_others:
        return [f"Left out: {actual}."]
    if args.p_oos:
        return [
            f"Out of set, with a prior of {args.p_oos:g}: {actual}. They count in Cavg "
            "and the table's false alarms, and in no other metric."
        ]
    raise ValueError(
        f"{source} has {actual}, and the candidates are {expected}. Correct the "
        "labels, pass --drop-others, or score those as out-of-set with --p-oos 0.2."
    )


def _format_languages(languages: ArrayLike) -> str:
    names = np.unique(languages).tolist()
    is_truncated = len(names) > MAX_LANGUAGES_SHOWN
    return ", ".join(names[:MAX_LANGUAGES_SHOWN] + ["..."] * is_truncated)


def _compute_metrics(
    model: LoadedModel, X: Any, y: NDArray, candidates: Candidates
) -> EvaluationResult:
    classifier = model.final_step
    y_pred = np.array(list(map(str, classifier.predict(X, **candidates.kwargs))))
    result = EvaluationResult.from_predictions(y, y_pred, candidates.languages)
    if absent := sorted(set(candidates.languages) - set(result.present_languages)):
        result.notes.append(
            f"No utterance is in {_format_languages(absent)}. Those languages remain "
            "candidates in the accuracies, and are excluded from Cavg and Cllr."
        )
    if len(result.present_languages) < 2:
        result.notes.append("Cavg and Cllr need utterances in two or more languages.")
    elif isinstance(classifier, _SupportsLogLikelihood):
        is_present = np.isin(model.languages, result.present_languages)
        scores = np.asarray(classifier.predict_log_likelihood(X))[:, is_present]
        result.add_costs(y, scores, model.args.p_oos)
    else:
        result.notes.append(
            f"Cavg and Cllr need log-likelihoods, and {type(classifier).__name__} has "
            "none. End the model with a ScoreCalibrator."
        )
    return result
