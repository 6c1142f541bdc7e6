"""The estimators of each ``--front-end``, and the options that configure them."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from .. import (
    CTCRecognizer,
    GMMTokenizer,
    MFCCExtractor,
    PhoneRecognizer,
    PhonotacticClassifier,
    SpokenLanguageClassifier,
)
from .._utils.extras import import_extra

CLASSIFIER_STEP = "classifier"
EXTRAS = {"encoder": "speech", "gmm": "audio", "phones": "phones", "ctc": "speech"}
EXTRA_MODULES = {
    "audio": ["av"],
    "phones": ["av", "pocketsphinx"],
    "speech": ["torch", "transformers", "huggingface_hub", "langcodes", "av"],
}
STEP_FRONT_ENDS = {"mfcc": "gmm", "gmm": "gmm", "phones": "phones", "ctc": "ctc"}
# The parameter of each option that may differ between training and prediction.
RUNTIME_PARAMETERS = {
    "jobs": "n_jobs",
    "min_known": "min_known",
    "channel": "channel",
    "checkpoint": "checkpoint",
    "cache": "cache_directory",
    "device": "device",
}
TRAINING_PARAMETERS = {
    "analyzer": "analyzer",
    "ignore": "ignore",
    "token_map": "token_map",
    "lattice_scale": "lattice_scale",
    "seed": "random_state",
}
# These describe named tokens or lattices, which the learned tokens are not.
PHONE_OPTIONS = "ignore", "token_map", "lattice_scale"


def create_steps(front_end: str | None) -> dict[str, Any]:
    """Return the unfitted estimators by name. None is for input other than audio."""
    steps: dict[str, Any] = {}
    classifier = PhonotacticClassifier()
    match front_end:
        case "encoder":
            return {CLASSIFIER_STEP: SpokenLanguageClassifier()}
        case "gmm":
            steps["mfcc"] = MFCCExtractor(
                7,
                band=(250, 3400),
                shifted_deltas=(1, 2, 5),
                remove_silence=True,
                normalize="mean_variance",
            )
            steps["gmm"] = GMMTokenizer(512, merge_repeats=True)
            # 512 tokens have 134 million possible trigrams, too many to estimate.
            classifier.set_params(ngram_range=(1, 2))
        case "phones":
            steps["phones"] = PhoneRecognizer()
        case "ctc":
            steps["ctc"] = CTCRecognizer()
    return steps | {CLASSIFIER_STEP: classifier}


def check_extra(extra: str) -> None:
    """Raise ``ImportError`` if a module of ``extra`` is absent, without loading any."""
    for module in EXTRA_MODULES[extra]:
        if not find_spec(module):
            import_extra(module, extra)


def check_front_end(front_end: str, args: Namespace, choices: list[str]) -> None:
    """Raise if an option does not apply to ``front_end``, or its extra is missing."""
    options = {"encoder": [*PHONE_OPTIONS, "min_known"], "gmm": PHONE_OPTIONS}
    for option in options.get(front_end, []):
        if getattr(args, option) is not None:
            raise ValueError(
                f"{_format_option(option)} does not apply to --front-end {front_end}. "
                "Remove it, or pass --front-end phones."
            )
    try:
        check_extra(extra := EXTRAS[front_end])
    except ImportError as error:
        others = " or ".join(
            f"--front-end {name} (the {EXTRAS[name]} extra)"
            for name in choices
            if EXTRAS[name] != extra
        )
        raise ImportError(
            f"--front-end {front_end} needs the {extra} extra: {error}; or pass "
            f"{others}."
        ) from error


def apply_options(
    steps: list[Any],
    values: Mapping[str, Any],
    model_name: str,
    parameters: Mapping[str, str] = RUNTIME_PARAMETERS,
) -> None:
    """Set each given option's parameter. Raise if the option would have no effect."""
    for option, name in parameters.items():
        if (value := values[option]) is None:
            continue
        if option == "checkpoint" and Path(value).is_dir():
            value = str(Path(value).absolute())  # A model is used in other directories.
        # Every model accepts --jobs and --min-known, so that one script serves all.
        is_set = set_nested_parameter(steps, name, value)
        if not is_set and option not in ("jobs", "min_known"):
            raise ValueError(
                f"{_format_option(option)} does not apply to {model_name}, which has "
                f"no parameter {name!r}. Remove the option."
            )


def apply_assignments(steps: dict[str, Any], args: Namespace) -> None:
    """Apply ``--set``, and validate the parameters."""
    parameters = {
        name if step_name == CLASSIFIER_STEP else f"{step_name}__{name}": (step, name)
        for step_name, step in steps.items()
        for name in step.get_params()
    }
    for key, value in args.set:
        if key not in parameters:
            step_name = key.partition("__")[0]
            if step_name in STEP_FRONT_ENDS and step_name not in steps:
                remedy = f"It needs audio and --front-end {STEP_FRONT_ENDS[step_name]}"
            else:
                similar = get_close_matches(key, parameters, 5) or sorted(parameters)
                remedy = f"Try {', '.join(similar)}"
            raise ValueError(f"--set: no parameter {key!r}. {remedy}.")
        step, name = parameters[key]
        step.set_params(**{name: value})
    for step in steps.values():
        step._validate_params()


def set_nested_parameter(steps: list[Any], name: str, value: object) -> bool:
    """Set a parameter in all (fitted) sub-estimators. Return whether any has it."""
    is_set = False
    for estimator in _iter_estimators(steps):
        keys = [key for key in estimator.get_params() if key.split("__")[-1] == name]
        estimator.set_params(**dict.fromkeys(keys, value))
        is_set |= bool(keys)
    return is_set


def reset_runtime_parameters(steps: list[Any]) -> None:
    """Restore the default of each parameter that describes this run or machine."""
    for estimator in _iter_estimators(steps):
        parameters = signature(type(estimator)).parameters
        names = parameters.keys() & {"n_jobs", "verbose", "device", "cache_directory"}
        estimator.set_params(**{name: parameters[name].default for name in names})


def _iter_estimators(items: list[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, BaseEstimator):
            yield item
            for value in vars(item).values():
                children = value.values() if isinstance(value, dict) else [value]
                yield from _iter_estimators(list(children))


def _format_option(name: str) -> str:
    return f"--{name.replace('_', '-')}"
