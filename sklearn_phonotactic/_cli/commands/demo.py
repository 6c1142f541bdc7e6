"""The ``demo`` command: ``train`` and ``evaluate`` on the bundled prompts."""

import shlex
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..._utils.atomic import open_atomic
from ..._utils.extras import import_extra
from ...datasets import load_prompts
from ..outputs import check_writable
from ..parser import build_parser
from ..terminal import PROGRAM, escape_unprintable, logger
from .evaluate import run_evaluate
from .train import run_train

MIN_SECONDS = 1.5  # Shorter prompts are mostly one word.
SPEAKER_NOTE = (
    "The bundled prompts have one speaker per language, and the test set has the same "
    "speakers. So these metrics partly measure speaker recognition, and do not predict "
    "the accuracy on new speakers."
)


def run_demo(args: Namespace) -> None:
    """Write the prompts to files, and run the real commands on them."""
    if args.report:
        import_extra("matplotlib", "plot")
    if args.keep:
        args.keep.mkdir(parents=True, exist_ok=True)
        if any(args.keep.iterdir()):
            raise ValueError(f"{args.keep} is not empty. Pass a new directory.")
    if args.report:
        check_writable(args.report)
    with TemporaryDirectory() as temporary_directory:
        _run_commands(args.keep or Path(temporary_directory), args)
    print("\nNext, try:")
    if args.keep:
        paths = shlex.join(str(args.keep / x) for x in ("model.joblib", "test.txt"))
        print(escape_unprintable(f"  {PROGRAM} predict {paths} --explain 3"))
    else:
        print(f"  {PROGRAM} demo --keep demo  # leaves the files to try commands on")
    print(f"  {PROGRAM} train --help")


def _run_commands(directory: Path, args: Namespace) -> None:
    def parse_command(command: str) -> Namespace:
        logger.info(f"$ {PROGRAM} {command}")
        argv = [  # An argument with a dot is a file in the directory.
            str((directory / word).absolute()) if "." in word else word
            for word in command.split()
        ]
        parsed = build_parser().parse_args(argv)
        parsed.jobs, parsed.quiet = args.jobs, args.quiet
        return parsed

    _write_corpus(directory)
    run_train(parse_command("train train.txt --labels train.labels -o model.joblib"))
    evaluate_args = parse_command("evaluate model.joblib test.txt --labels test.labels")
    evaluate_args.report = args.report
    run_evaluate(evaluate_args, [SPEAKER_NOTE])


def _write_corpus(directory: Path) -> None:
    prompts: Any = load_prompts(min_seconds=MIN_SECONDS)
    # A prompt and its translations are in the same subset.
    is_test = np.isin(prompts.prompt, np.unique(prompts.prompt)[::4])
    for subset, mask in ("train", ~is_test), ("test", is_test):
        for suffix, values in ("txt", prompts.data), ("labels", prompts.target):
            lines = (
                f"{prompts.target[i]}-{prompts.prompt[i]} {values[i]}\n"
                for i in np.flatnonzero(mask)
            )
            with open_atomic(directory / f"{subset}.{suffix}") as file:
                file.write("".join(lines).encode())
