"""The entry point: run a command, and turn its exception into an exit status."""

import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from .messages import describe_error
from .parser import build_parser
from .terminal import configure_output, print_diagnostic
lazy from .commands.demo import run_demo
lazy from .commands.evaluate import run_evaluate
lazy from .commands.extract import run_extract
lazy from .commands.predict import run_predict
lazy from .commands.tokenize import run_tokenize
lazy from .commands.train import run_train

EXIT_FAILURE, EXIT_SIGINT, EXIT_SIGPIPE = 1, 130, 141  # As a shell reports them.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    args = build_parser().parse_args(argv)
    try:
        with configure_output(args.quiet):
            _run_command(args)
        sys.stdout.flush()
        return 0
    except KeyboardInterrupt:
        print_diagnostic("interrupted")
        return EXIT_SIGINT
    except BrokenPipeError:
        return EXIT_SIGPIPE
    except Exception as error:
        if args.traceback:
            traceback.print_exc()
        print_diagnostic(f"error: {describe_error(error)}")
        return EXIT_FAILURE
    finally:
        _discard_unwritable_output()


def _run_command(args: Namespace) -> None:
    match args.command:  # A dict would resolve the lazy imports of every command.
        case "demo":
            run_demo(args)
        case "train":
            run_train(args)
        case "predict":
            run_predict(args)
        case "evaluate":
            run_evaluate(args)
        case "extract":
            run_extract(args)
        case "tokenize":
            run_tokenize(args)


def _discard_unwritable_output() -> None:
    """Prevent a second error when the interpreter flushes the streams at exit."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
