"""The commands, their specific options and their help."""

from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from textwrap import fill
from typing import Any, NoReturn

from .. import __version__
from . import options
from .terminal import PROGRAM, print_diagnostic

EXIT_USAGE = 2


class _CommandParser(ArgumentParser):
    """A parser whose help ends in examples, and whose errors are one line."""

    def __init__(self, *, description: str, examples: list[str], **kwargs: Any) -> None:
        lines = [f"  {PROGRAM} {example}" for example in examples]
        super().__init__(
            description=fill(description, 78),
            epilog="\n".join(["examples:", *lines]),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,  # A new option must not break a script.
            **kwargs,
        )

    def error(self, message: str) -> NoReturn:
        print_diagnostic(f"error: {message}. See '{self.prog} --help'.")
        self.exit(EXIT_USAGE)


def build_parser() -> ArgumentParser:
    """Return the parser of the whole command line."""
    parser = _CommandParser(
        prog=PROGRAM,
        description="Identify a language or dialect from audio, phone strings, text, "
        "lattices or n-gram counts. Each command has its own --help.",
        examples=[
            "demo",
            "predict pretrained call.wav",
            "train corpus/ -o model.joblib",
            "train train/text --labels train/utt2lang -o model.joblib",
            "predict model.joblib test/text",
            "evaluate model.joblib test/text --labels test/utt2lang",
        ],
    )
    parser.add_argument("--version", action="version", version=__version__)
    # Shared code reads these options, although only some commands have them.
    parser.set_defaults(
        **dict.fromkeys(["output", "report", "ignore", "token_map", "lattice_scale"]),
        **dict.fromkeys(["labels", "column", "groups", "groups_column"]),
        **dict.fromkeys(["front_end", "analyzer"]),
    )
    commands = parser.add_subparsers(
        dest="command", required=True, title="commands", metavar="COMMAND"
    )
    for add_command in (
        _add_demo,
        _add_train,
        _add_predict,
        _add_evaluate,
        _add_extract,
        _add_tokenize,
    ):
        options.add_general(add_command(commands))
    return parser


def _add_demo(commands: Any) -> ArgumentParser:
    parser = commands.add_parser(
        "demo",
        help="train and evaluate on bundled speech",
        usage="%(prog)s [options]",
        description="Train and evaluate a model on bundled phone strings in five "
        "languages. It needs no network. Each language has one speaker, so the metrics "
        "do not predict the accuracy on new speakers.",
        examples=["demo", "demo --keep demo --report demo.html"],
    )
    parser.add_argument(
        "--keep",
        type=options.parse_path,
        metavar="DIRECTORY",
        help="leave the data and the model in this new or empty directory",
    )
    options.add_report(parser)
    return parser


def _add_train(commands: Any) -> ArgumentParser:
    parser = commands.add_parser(
        "train",
        help="train a model on labelled utterances",
        usage="%(prog)s INPUT... [--labels FILE] -o MODEL [options]",
        description="Train a classifier and save it. A directory of recordings needs "
        "no --labels if it has a subdirectory for each language, which may have one "
        "for each speaker. A model of audio keeps its front end.",
        examples=[
            "train corpus/ -o model.joblib",
            "train corpus/ --front-end gmm -o model.joblib",
            "train sentences.tsv --analyzer char -o model.joblib",
            "train data.tsv -o model.joblib",
            "train text -l utt2lang --groups utt2spk -o model.joblib",
            "train lat.txt.gz --symbols phones.txt -l utt2lang -o model.skops",
            "train wav.scp --segments segments -l utt2lang -o model.joblib",
            "train clips/ -l clips.csv --groups-column voice -o model.joblib",
        ],
    )
    parser.add_argument(
        "-o",
        "--output",
        type=options.parse_path,
        required=True,
        metavar="MODEL",
        help="a joblib file, or a skops file if it ends in .skops (required)",
    )
    options.add_inputs(parser)
    options.add_labels(parser)
    options.add_table_layout(parser)
    options.add_front_end(
        parser,
        "for audio: encoder (the default; a pretrained network), gmm (no download), "
        "phones (pocketsphinx) or ctc (a wav2vec2 checkpoint's symbols)",
    )
    _add_calibration(parser)
    _add_parameters(parser)
    return parser


def _add_calibration(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("calibration").add_argument
    add(
        "--groups",
        type=options.parse_input_path,
        metavar="FILE",
        help="each id's speaker, as in utt2spk, so that calibration does not learn "
        "speakers",
    )
    add(
        "--groups-column",
        metavar="COLUMN",
        help="the speakers' column in --groups, or without that beside the labels",
    )
    options.add_table_layout(parser, "groups-")
    add(
        "--dev",
        type=options.parse_input_path,
        nargs="+",
        metavar="INPUT",
        help="a development set to calibrate on, read as INPUT is",
    )
    add(
        "--dev-labels",
        type=options.parse_input_path,
        metavar="FILE",
        help="its languages, unless it is a table; a wav.scp also takes --dev-segments",
    )
    add("--dev-segments", type=options.parse_input_path, help=SUPPRESS)


def _add_parameters(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    add = group.add_argument
    add(
        "--analyzer",
        choices=["token", "char"],
        help="count n-grams of space-separated tokens (the default) or of characters",
    )
    add(
        "--ignore",
        action="extend",
        type=str.split,
        metavar="TOKENS",
        help="tokens to remove, between spaces, such as 'SIL <unk>'",
    )
    add(
        "--token-map",
        type=options.parse_input_path,
        metavar="FILE",
        help="on each line a token and its replacement",
    )
    add("--token-map-encoding", default="utf-8", help=SUPPRESS)
    add(
        "--lattice-scale",
        type=options.parse_scale,
        metavar="X",
        help="multiplies a lattice's path scores (default: 0.25)",
    )
    add(
        "--seed",
        type=options.parse_seed,
        metavar="N",
        help="the random seed (default: 0)",
    )
    options.add_assignments(
        group,
        "any parameter of the classifier, or of a step of the front end with mfcc__, "
        "gmm__, phones__ or ctc__ before its name",
    )


def _add_predict(commands: Any) -> ArgumentParser:
    parser = commands.add_parser(
        "predict",
        help="predict each utterance's language",
        usage="%(prog)s MODEL INPUT... [options]",
        description="Print each utterance's likeliest language and its probability. "
        "The table is aligned on a terminal, and tab-separated elsewhere.",
        examples=[
            "predict pretrained call.wav --candidates Spanish,Italian",
            "predict model.joblib recordings/ -o results.csv",
            "predict model.joblib text",
            "predict model.joblib call.wav --candidates es,it --explain 5",
            "predict model.skops lattices/ --scores llr --json",
        ],
    )
    options.add_model(parser)
    _add_destination(
        parser, "write .csv, .tsv or .jsonl, with each recording's path and duration"
    )
    options.add_candidates(parser)
    parser.add_argument(
        "--scores",
        choices=["probabilities", "llr"],
        help="add each language's probability, or its detection log-likelihood ratio",
    )
    parser.add_argument(
        "--explain",
        type=options.parse_count,
        default=0,
        metavar="N",
        help="add the N n-grams that most support the decision",
    )
    options.add_inputs(parser)
    options.add_front_end(parser)
    options.add_table_layout(parser)
    return parser


def _add_evaluate(commands: Any) -> ArgumentParser:
    parser = commands.add_parser(
        "evaluate",
        help="measure a model on labelled utterances",
        usage="%(prog)s MODEL INPUT... [--labels FILE] [options]",
        description="Print accuracy, Cavg and Cllr, and each language's errors. Use "
        "speakers that the model did not train on.",
        examples=[
            "evaluate model.joblib corpus/",
            "evaluate pretrained corpus/ --candidates es,it,pt",
            "evaluate model.joblib data.tsv",
            "evaluate model.joblib text -l utt2lang --report report.html",
            "evaluate model.joblib text -l utt2lang --p-oos 0.2 --json",
        ],
    )
    options.add_model(parser)
    options.add_json(parser)
    options.add_report(parser)
    options.add_candidates(parser)
    out_of_set = parser.add_mutually_exclusive_group()
    out_of_set.add_argument(
        "--drop-others",
        action="store_true",
        help="leave out utterances in languages that are not candidates",
    )
    out_of_set.add_argument(
        "--p-oos",
        type=options.parse_prior,
        default=0.0,
        metavar="PRIOR",
        help="score those as out-of-set in Cavg, with this prior, such as 0.2",
    )
    options.add_inputs(parser)
    options.add_front_end(parser)
    options.add_labels(parser)
    options.add_table_layout(parser)
    return parser


def _add_extract(commands: Any) -> ArgumentParser:
    parser = commands.add_parser(
        "extract",
        help="compute each utterance's iVector",
        usage="%(prog)s MODEL INPUT... [options]",
        description="Print each utterance's id and iVector, or write them to a file.",
        examples=[
            "extract model.joblib text -o ivectors.ark",
            "extract model.joblib text --json",
        ],
    )
    options.add_model(parser, allows_pretrained=False)
    _add_destination(
        parser, "write an .npz file, or under another name Kaldi text vectors"
    )
    options.add_inputs(parser)
    options.add_front_end(parser)
    options.add_table_layout(parser)
    return parser


def _add_destination(parser: ArgumentParser, output_help: str) -> None:
    destination = parser.add_mutually_exclusive_group()
    options.add_json(destination)
    destination.add_argument(
        "-o", "--output", type=options.parse_path, metavar="FILE", help=output_help
    )


def _add_tokenize(commands: Any) -> ArgumentParser:
    parser = commands.add_parser(
        "tokenize",
        help="save each recording's tokens",
        usage="%(prog)s {MODEL | --front-end NAME} INPUT... -o FILE [options]",
        description="Save the tokens of a MODEL's front end, or of one that needs no "
        "training, as a table that train, predict and evaluate read. It has each "
        "recording's language if --labels or subdirectories give one.",
        examples=[
            "tokenize model.joblib corpus/ -o tokens.tsv",
            "tokenize --front-end phones wav.scp -l utt2lang -o phones.tsv.gz",
        ],
    )
    parser.add_argument(
        "-o",
        "--output",
        type=options.parse_path,
        required=True,
        metavar="FILE",
        help="a TSV file, or CSV if it ends in .csv; .gz compresses it (required)",
    )
    options.add_allow_pickle(parser)
    options.add_assignments(parser, "a parameter, such as phones__sample_rate=16000")
    options.add_inputs(parser)
    options.add_front_end(parser, "phones or ctc, in place of a MODEL")
    options.add_labels(parser)
    options.add_table_layout(parser)
    return parser
