"""The ``tokenize`` command."""

from argparse import Namespace

from ... import io
from ...io._saved_counts import check_row_ids
from ..decoding import FrontEnd
from ..front_ends import (
    CLASSIFIER_STEP,
    apply_assignments,
    apply_options,
    check_front_end,
    create_steps,
)
from ..inputs import AUDIO, InputReader, check_audio_files
from ..model import FinalInput, LoadedModel
from ..options import PRETRAINED, UNTRAINED_FRONT_ENDS
from ..outputs import check_outputs
from ..terminal import logger

OTHER_FORMAT_SUFFIXES = ".json", ".jsonl", ".npy", ".npz", ".xlsx"


def run_tokenize(args: Namespace) -> None:
    """Write each recording's tokens, with its language and speaker if known."""
    if args.output.suffix.lower() in OTHER_FORMAT_SUFFIXES:
        raise ValueError(f"tokenize writes a table. Name {args.output} *.tsv or *.csv.")
    if args.min_known is not None:
        raise ValueError("--min-known does not apply to tokenize. Remove it.")
    front_end = _create_front_end(args) if args.front_end else _load_front_end(args)
    if getattr(front_end.first_step, "output", None) == "lattice":
        raise ValueError("The front end makes lattices, and tokenize writes strings.")
    reader = InputReader(args.inputs, args.segments, args, expects_audio=True)
    if reader.kind != AUDIO:
        raise ValueError(f"{reader.paths[0]} holds {reader.kind}. Pass audio.")
    utterances = reader.read_utterances()
    check_audio_files(utterances, args, allow_missing=True)
    check_row_ids(utterances.ids, len(utterances.ids))

    errors: dict[int, str] = {}
    tokens = list(front_end.iter_outputs(utterances.samples, errors))
    result = FinalInput.from_errors(utterances, tokens, errors)
    result.print_skipped()
    if tokens:
        columns = (column.tolist() for column in result.utterances.columns)
        labels = dict(zip(["labels", "groups"], columns, strict=False))
        io.write_transcripts(args.output, result.utterances.ids, tokens, **labels)
        logger.info(f"Saved {args.output}")
    result.raise_on_errors()


def _create_front_end(args: Namespace) -> FrontEnd:
    if args.front_end not in UNTRAINED_FRONT_ENDS:
        raise ValueError(
            f"--front-end {args.front_end} learns its tokens. Train a model with it, "
            "and run: tokenize MODEL INPUT -o FILE"
        )
    check_outputs(args)
    check_front_end(args.front_end, args, UNTRAINED_FRONT_ENDS)
    steps = create_steps(args.front_end)
    del steps[CLASSIFIER_STEP]
    apply_options(list(steps.values()), vars(args), f"--front-end {args.front_end}")
    apply_assignments(steps, args)
    return FrontEnd.from_transformers(list(steps.values()))


def _load_front_end(args: Namespace) -> FrontEnd:
    if len(args.inputs) < 2:
        choices = " or ".join(UNTRAINED_FRONT_ENDS)
        raise ValueError(f"Pass a MODEL before INPUT, or --front-end {choices}.")
    if args.set:
        raise ValueError("--set needs --front-end, since a MODEL is already fitted.")
    args.model = args.inputs.pop(0)
    if str(args.model) == PRETRAINED and not args.model.is_file():
        raise ValueError(
            f"The {PRETRAINED} model has no tokens. Pass a MODEL from train, or "
            "--front-end phones."
        )
    check_outputs(args)
    return LoadedModel(args).get_tokenizer()
