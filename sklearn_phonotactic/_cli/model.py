"""Saving, loading and applying models: estimators, Pipelines and fitted searches."""

from argparse import Namespace
from collections.abc import Callable
from inspect import signature
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .. import (
    GMMTokenizer,
    KMeansTokenizer,
    MFCCExtractor,
    PhonotacticClassifier,
    SMMTransformer,
    SnGMTransformer,
    SpeechEncoder,
    SpokenLanguageClassifier,
)
from .._utils.atomic import open_atomic
from .._utils.devices import check_device
from .._utils.protocols import FittedSearch
from ..audio._base import AudioTransformer
from ..audio._languages import match_languages
from ..io._models import CorruptModelError, import_serializer, load_model
from .decoding import FrontEnd
from .front_ends import (
    RUNTIME_PARAMETERS,
    apply_options,
    check_extra,
)
from .inputs import (
    AUDIO,
    TRANSCRIPTS,
    InputReader,
    Utterances,
    add_ids_to_errors,
    check_audio_files,
)
from .options import PRETRAINED
from .outputs import check_input_files
from .terminal import format_count, format_first_item, logger, print_diagnostic


@runtime_checkable
class _FittedClassifier(Protocol):
    classes_: NDArray


class IVectorExtractor(NamedTuple):
    """The index of the step that computes iVectors, and its method for that."""

    step_index: int
    extract: Callable[[Any], NDArray]


class Candidates(NamedTuple):
    """The languages to choose among, and the arguments that tell ``predict`` so."""

    languages: list[str]
    kwargs: dict[str, Any]


class FinalInput(NamedTuple):
    """The last step's input for the readable utterances, and the others' errors."""

    utterances: Utterances
    X: Any
    errors: dict[str, str]

    @classmethod
    def from_errors(
        cls, utterances: Utterances, X: Any, errors: dict[int, str]
    ) -> Self:
        """Return the result ``X`` of the utterances whose index has no error."""
        ids = utterances.ids
        if errors:
            indices = [index for index in range(len(ids)) if index not in errors]
            utterances = utterances.select_rows(indices)
        return cls(utterances, X, {ids[i]: errors[i] for i in sorted(errors)})

    def print_skipped(self) -> None:
        """Name each unreadable recording, for an output that has no row for it."""
        for key, error in self.errors.items():
            print_diagnostic(f"skipped {key}: {error}")

    def raise_on_errors(self) -> None:
        """Fail the command, after its output, if a recording was unreadable."""
        if self.errors:
            count = len(self.utterances.ids) + len(self.errors)
            total = format_count(count, "recording")
            first = format_first_item(next(iter(self.errors)), len(self.errors))
            raise ValueError(f"{len(self.errors):,} of {total} had an error: {first}.")


class LoadedModel:
    """The model that the MODEL argument names, flattened to a list of steps.

    The steps from recordings to tokens are in ``front_end``, and not in ``steps``.
    """

    def __init__(self, args: Namespace) -> None:
        self.args, self.path = args, Path(args.model)
        self.is_pretrained = args.model == PRETRAINED and not self.path.is_file()
        if args.model == PRETRAINED and not self.is_pretrained:
            check_input_files([self.path], args)
            logger.warning(
                f"Using the file ./{PRETRAINED}. Pass that path to hide this message, "
                "or rename the file to use the checkpoint's own languages."
            )
        estimator = (
            self._create_pretrained() if self.is_pretrained else self._load_file()
        )
        self.steps = _flatten_steps(estimator)
        try:
            check_is_fitted(self.final_step)
        except NotFittedError:
            raise ValueError(f"{self.path} was saved before it was fitted.") from None
        apply_options(self.steps, vars(args), str(self.path))
        check_device(args.device)  # A fitted step would fall back to the CPU.
        self.front_end: FrontEnd | None = None
        self._makes_tokens = False
        self._extract_front_end()

    def _load_file(self) -> BaseEstimator:
        try:
            estimator = load_model(self.path, allow_pickle=self.args.allow_pickle)
        except CorruptModelError as error:
            raise ValueError(f"{error} MODEL comes before INPUT.") from error
        if not isinstance(estimator, BaseEstimator):
            type_name = type(estimator).__name__
            raise ValueError(f"{self.path} holds a {type_name}, which is not a model.")
        return estimator

    def _create_pretrained(self) -> BaseEstimator:
        check_extra("speech")
        options = vars(self.args)
        parameters = {
            name: options[option]
            for option, name in RUNTIME_PARAMETERS.items()
            if options[option] is not None and option != "min_known"
        }
        languages = None
        if self.args.candidates:
            languages = sorted(_split_candidates(self.args.candidates, []))
        logger.info("Loading the checkpoint, which is downloaded on first use")
        return SpokenLanguageClassifier.from_pretrained(languages, **parameters)

    def _extract_front_end(self) -> None:
        first, *others = self.steps
        if isinstance(first, SpokenLanguageClassifier):
            if self.args.min_known is not None:
                raise ValueError(
                    f"--min-known does not apply to {self.path}'s encoder."
                )
            self.front_end = FrontEnd(first, [first.encode])
        elif isinstance(first, AudioTransformer) and others:
            steps = [first, *takewhile(_is_frame_tokenizer, others[:-1])]
            self._makes_tokens = not isinstance(
                steps[-1], MFCCExtractor | SpeechEncoder
            )
            self.front_end = FrontEnd.from_transformers(steps)
            del self.steps[: len(steps)]

    def get_tokenizer(self) -> FrontEnd:
        """Return the front end whose outputs are tokens, or raise if there is none."""
        if (
            isinstance(first := self.steps[0], SpokenLanguageClassifier)
            and self.has_ngrams
        ):
            return FrontEnd(first, [first.tokenize])
        if not (self.front_end and self._makes_tokens):
            raise ValueError(
                f"{self.path} has no front end that converts audio to tokens. Use a "
                "model that train made from audio, or --front-end phones."
            )
        return self.front_end

    @property
    def has_ngrams(self) -> bool:
        """False for a classifier of recordings that has no system on units."""
        step = self.final_step
        return not isinstance(step, SpokenLanguageClassifier) or bool(step.tokenizer_)

    def find_synonyms(self, labels: list[str]) -> dict[str, str]:
        """Map each code or name of a pretrained model's language to its class."""
        if not self.is_pretrained:
            return {}
        codes = list(
            self.final_step.encoder_._locate_checkpoint().read_language_tokens()
        )
        classes = dict(
            zip(match_languages(self.languages, codes), self.languages, strict=True)
        )
        pairs = zip(labels, match_languages(labels, codes), strict=True)
        return {label: classes[index] for label, index in pairs if index in classes}

    @property
    def final_step(self) -> Any:
        """The step that computes the result."""
        return self.steps[-1]

    @property
    def languages(self) -> list[str]:
        """The classes as strings, as they are in a table of labels."""
        if not isinstance(self.final_step, _FittedClassifier):
            raise self.make_unsupported_error("is not a classifier")
        return list(map(str, self.final_step.classes_))

    @property
    def has_probabilities(self) -> bool:
        """Whether the final step implements ``predict_proba``."""
        # A Protocol would ignore scikit-learn's available_if, as in SGDClassifier.
        return hasattr(self.final_step, "predict_proba")

    def make_unsupported_error(self, limitation: str) -> ValueError:
        """Return the error for a final step that cannot do what the options ask."""
        return ValueError(
            f"{self.path} ends in {type(self.final_step).__name__}, which "
            f"{limitation}. Use a model from the train command."
        )

    def parse_candidates(self) -> Candidates:
        """Validate ``--candidates``. Without it, every language is a candidate."""
        languages = self.languages
        if not self.args.candidates or self.is_pretrained:
            return Candidates(languages, {})
        names = _split_candidates(self.args.candidates, languages)
        if len(names) < 2 or names - set(languages):
            raise ValueError(
                f"--candidates must list two or more of {languages}. Got "
                f"{sorted(names)}."
            )
        if not (
            self.has_probabilities
            and "candidates" in signature(self.final_step.predict_proba).parameters
        ):
            raise self.make_unsupported_error("takes no --candidates")
        classes = self.final_step.classes_[[x in names for x in languages]].tolist()
        return Candidates(list(map(str, classes)), {"candidates": classes})

    def find_extractor(self) -> IVectorExtractor | None:
        """Return the first step that computes iVectors, if there is one."""
        for index, step in enumerate(self.steps):
            if isinstance(step, PhonotacticClassifier) and "ivector" in step.systems_:
                return IVectorExtractor(index, step.extract_ivectors)
            if isinstance(step, SnGMTransformer | SMMTransformer):
                return IVectorExtractor(index, step.transform)
        return None

    def read_utterances(self, *, allow_missing: bool = False) -> Utterances:
        """Read the INPUT arguments, if their kind is one that the model accepts."""
        args, is_audio = self.args, self.front_end is not None
        reader = InputReader(args.inputs, args.segments, args, expects_audio=is_audio)
        actual = f"{reader.paths[0]} holds {reader.kind}"
        if reader.kind == AUDIO and not is_audio:
            raise ValueError(
                f"{self.path} was trained on tokens, and {actual}. Run tokenize with "
                "the front end that made those tokens, or train on audio."
            )
        if reader.kind == TRANSCRIPTS and self._makes_tokens:
            utterances = reader.read_utterances()
            if reader.has_token_tables:
                return utterances
        if reader.kind != AUDIO and is_audio:
            alternative = ", or the output of tokenize" * self._makes_tokens
            raise ValueError(
                f"{self.path} was trained on audio, and {actual}. Pass "
                f"audio{alternative}."
            )
        utterances = reader.read_utterances()
        check_audio_files(utterances, args, allow_missing=allow_missing)
        return utterances

    def apply_transformers(
        self, utterances: Utterances, errors: dict[int, str] | None = None
    ) -> list[Any]:
        """Apply the front end and every step but the last. Return each step's input.

        `FrontEnd.iter_outputs` describes ``errors``.
        """
        step_inputs = [utterances.samples]
        if self.front_end and utterances.kind == AUDIO:
            step_inputs = [list(self.front_end.iter_outputs(step_inputs[0], errors))]
        ids = [key for i, key in enumerate(utterances.ids) if i not in (errors or ())]
        if ids:
            logger.info(f"Applying the model to {format_count(len(ids), 'utterance')}")
            with add_ids_to_errors(ids):
                for step in self.steps[:-1]:
                    step_inputs.append(step.transform(step_inputs[-1]))
        return step_inputs

    def transform_readable(self, utterances: Utterances) -> FinalInput:
        """Apply every step but the last, skipping the unreadable recordings."""
        errors: dict[int, str] = {}
        X = self.apply_transformers(utterances, errors)[-1]
        return FinalInput.from_errors(utterances, X, errors)


def _split_candidates(texts: list[str], languages: list[str]) -> set[str]:
    return {
        name.strip()
        for text in texts
        for name in ([text] if text in languages else text.split(","))
    }


def _is_frame_tokenizer(step: Any) -> bool:
    return isinstance(step, GMMTokenizer | KMeansTokenizer)


def _flatten_steps(estimator: Any) -> list[Any]:
    if isinstance(estimator, FittedSearch):
        estimator = estimator.best_estimator_
    if isinstance(estimator, Pipeline):
        return [step for _, part in estimator.steps for step in _flatten_steps(part)]
    return [] if estimator is None or estimator == "passthrough" else [estimator]


def save_model(model: Any, path: Path) -> None:
    """Write a model atomically."""
    with open_atomic(path) as file:
        import_serializer(path).dump(model, file)
