"""The ``train`` command."""

from argparse import Namespace
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import GMMTokenizer, LikelihoodPipeline
from ..._utils.devices import check_device
from ..._utils.priors import check_priors
from ..decoding import FrontEnd, check_recordings
from ..front_ends import (
    RUNTIME_PARAMETERS,
    TRAINING_PARAMETERS,
    apply_assignments,
    apply_options,
    check_front_end,
    create_steps,
    reset_runtime_parameters,
)
from ..inputs import AUDIO, InputReader, check_audio_files
from ..model import import_serializer, save_model
from ..options import FRONT_ENDS
from ..outputs import check_outputs
from ..tables import read_token_map_option
from ..terminal import format_count, logger


def run_train(args: Namespace) -> None:
    """Validate the options and the inputs, then train a model and save it."""
    start_time = monotonic()
    check_outputs(args)
    import_serializer(args.output)
    reader, dev_reader = _create_readers(args)
    steps = _create_configured_steps(reader, args)
    *transformers, classifier = estimators = list(steps.values())
    train = reader.read_utterances()
    dev = dev_reader.read_utterances() if dev_reader else None
    for utterances in filter(None, [train, dev]):
        # A missing recording is reported below, with the unreadable ones.
        check_audio_files(utterances, args, allow_missing=True)
    X, (y, *groups) = train.samples, train.columns
    X_dev, y_dev = (dev.samples, dev.columns[0]) if dev else (None, None)
    languages = _check_languages(y, y_dev, args)
    check_priors(classifier.priors, languages)

    if reader.kind == AUDIO:
        check_recordings([*X, *(X_dev or [])], estimators[0].channel)
    if transformers:
        front_end = _fit_front_end(transformers, X)
        X = list(front_end.iter_outputs(X))
        X_dev = X_dev and list(front_end.iter_outputs(X_dev))
    count = format_count(len(y), "utterance")
    logger.info(f"Training on {count} in {len(languages)} languages")
    classifier.fit(X, y, *groups, X_dev=X_dev, y_dev=y_dev)
    reset_runtime_parameters(estimators)
    model = LikelihoodPipeline(list(steps.items())) if transformers else classifier
    save_model(model, args.output)
    logger.info(f"Saved {args.output} after {monotonic() - start_time:.0f} s")


def _create_readers(args: Namespace) -> tuple[InputReader, InputReader | None]:
    """Return the readers of the training set and of any development set."""
    if (args.dev_labels or args.dev_segments) and not args.dev:
        raise ValueError("--dev-labels and --dev-segments need --dev.")
    is_audio = args.front_end is not None
    reader = InputReader(args.inputs, args.segments, args, expects_audio=is_audio)
    if not args.dev:
        return reader, None
    if args.groups or args.groups_column is not None:
        raise ValueError(
            "--dev disables cross-validation, so it excludes --groups and "
            "--groups-column."
        )
    dev_reader = InputReader(args.dev, args.dev_segments, args, expects_audio=is_audio)
    if dev_reader.kind != reader.kind:
        raise ValueError(
            f"--dev holds {dev_reader.kind}, and the input holds {reader.kind}. Pass "
            "the same kind in both."
        )
    return reader, dev_reader


def _create_configured_steps(reader: InputReader, args: Namespace) -> dict[str, Any]:
    front_end, model_name = None, f"a model of {reader.kind}"
    if reader.kind == AUDIO:
        front_end = args.front_end or FRONT_ENDS[0]
        model_name = f"--front-end {front_end}"
        check_front_end(front_end, args, FRONT_ENDS)
    steps = create_steps(front_end)
    estimators = list(steps.values())
    estimators[-1].set_params(verbose=int(not args.quiet))
    values = vars(args) | {"token_map": read_token_map_option(args)}
    apply_options(
        estimators, values, model_name, RUNTIME_PARAMETERS | TRAINING_PARAMETERS
    )
    apply_assignments(steps, args)
    if len(steps) > 1:  # Otherwise it would fail only after decoding.
        check_device(estimators[-1].device)
    return steps


def _fit_front_end(transformers: list[Any], recordings: list[Any]) -> FrontEnd:
    first, last = transformers[0].fit(recordings), transformers[-1]
    if isinstance(last, GMMTokenizer):
        # Decoding twice keeps only a sample of the frames in memory.
        logger.info(f"Training a mixture of {last.n_components:,} Gaussians")
        last.fit(FrontEnd.from_transformers([first]).iter_outputs(recordings))
    return FrontEnd.from_transformers(transformers)


def _check_languages(y: NDArray, y_dev: NDArray | None, args: Namespace) -> NDArray:
    """Return the languages. ``fit`` would reject bad ones only after decoding."""
    languages, source = np.unique(y), args.labels or args.inputs[0]
    if not 1 < len(languages) < len(y):
        raise ValueError(
            f"{source} gives {format_count(len(y), 'utterance')} "
            f"{format_count(len(languages), 'label')}, such as "
            f"{languages[:3].tolist()}. Training needs two or more languages, with "
            "several utterances each."
        )
    if y_dev is not None and set(y_dev) != set(languages):
        raise ValueError(
            f"{args.dev_labels or args.dev[0]} has the languages "
            f"{np.unique(y_dev).tolist()}, and {source} has {languages.tolist()}. Give "
            "both the same ones."
        )
    return languages
