"""Decoding of recordings into the symbols of a pretrained CTC model."""

import re
from collections.abc import Iterable
from itertools import chain
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from .._base import register_public_class
from .._utils.atomic import StrPath
from .._utils.errors import FileError
from .._utils.extras import import_extra
from .._utils.tokens import SPACE_TOKEN
from .._utils.upstream import Interval, StrOptions
from ..lattice._ctc import DEFAULT_BEAM, expand_frames
from ..lattice._lattice import Lattice, _canonicalize_graph
from ._checkpoints import Checkpoint, PretrainedTransformer
from ._frames import remove_repeats
from ._windows import iter_windows, map_windows, merge_windows, select_device
lazy from ._wav2vec2 import load_ctc_network


@register_public_class()
class CTCRecognizer(PretrainedTransformer):
    """Decode speech into the letters or phones of a pretrained CTC model.

    CTC is connectionist temporal classification: the model scores each symbol and a
    blank in every frame. Requires the ``speech`` extra. A saved estimator holds the
    checkpoint's name, revision and digest, and not its weights.

    Parameters
    ----------
    checkpoint : str or path, default="facebook/wav2vec2-base-960h"
        A name on the Hugging Face hub, or a directory: a wav2vec2, XLS-R, MMS, HuBERT,
        WavLM or similar model with a CTC head and ``model.safetensors``. The default
        gives English letters, and is a download of 380 MB.
    output : {"string", "lattice"}, default="string"
        Whether to return the best symbol sequence, or a `Lattice` of alternatives.
    beam : float, default=3
        A lattice omits the symbols more than this many nats below their frame's best.
    revision : str, default=None
        A commit, tag or branch on the hub. None takes the cached or the latest one.
    channel : int, default=None
        Zero-based index of the channel to use. None averages all channels.
    window_seconds : float, default=20
        A longer recording is cut at quiet frames into windows of at most this length,
        which are decoded independently.
    int8 : bool, default=False
        Whether to multiply 8-bit integers on an x86 CPU. That is faster, and changes
        some symbols.
    device : str, default=None
        A PyTorch device. None selects a CUDA GPU if there is one, or else the CPU.
    batch_size : int, default=None
        The most windows to run at once. None is 1 on a CPU and 32 on a GPU. Windows
        of different lengths share a batch only if padding cannot change the result.
    n_jobs : int, default=-1
        Number of threads on a CPU. -1 uses all cores.

    Attributes
    ----------
    revision_ : str or None
        The checkpoint's commit on the hub, or None for a directory.
    digest_ : str
        The SHA-256 of the weights. After `fit`, other weights are refused.

    See Also
    --------
    PhoneRecognizer : A recognizer that needs no download.
    Lattice.from_ctc : A lattice from the output of any CTC model.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_phonotactic import CTCRecognizer, PhonotacticClassifier
    >>> model = make_pipeline(CTCRecognizer(output="lattice"), PhonotacticClassifier())
    >>> CTCRecognizer().transform(["hello.wav"])  # doctest: +SKIP
    ['H E L L O |']
    """

    _parameter_constraints: dict[str, Any] = {
        "checkpoint": [str, PathLike],
        "output": [StrOptions({"string", "lattice"})],
        "beam": [Interval(Real, 0, np.inf, closed="both")],
        "revision": [str, None],
        "channel": [Interval(Integral, 0, None, closed="left"), None],
        "window_seconds": [Interval(Real, 1, None, closed="left")],
        "int8": ["boolean"],
        "device": [str, None],
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        checkpoint: StrPath = "facebook/wav2vec2-base-960h",
        *,
        output: str = "string",
        beam: float = DEFAULT_BEAM,
        revision: str | None = None,
        channel: int | None = None,
        window_seconds: float = 20.0,
        int8: bool = False,
        device: str | None = None,
        batch_size: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.checkpoint = checkpoint
        self.output = output
        self.beam = beam
        self.revision = revision
        self.channel = channel
        self.window_seconds = window_seconds
        self.int8 = int8
        self.device = device
        self.batch_size = batch_size
        self.n_jobs = n_jobs

    def transform(self, X: Iterable[Any]) -> list[Any]:
        """Decode each recording independently.

        Parameters
        ----------
        X : iterable of n_utterances recordings
            Anything that `PhoneRecognizer.transform` takes, such as paths or
            (samples, sample_rate) pairs.

        Returns
        -------
        symbols : list of n_utterances str or Lattice
            Space-separated symbols of the checkpoint's vocabulary, including its word
            delimiter, such as ``|``. A recording that is constant or under 0.1 s gives
            an empty string or an empty lattice.
        """
        for module in "torch", "transformers":
            import_extra(module, "speech")
        checkpoint, device = self._locate_checkpoint(), select_device(self.device)
        network = load_ctc_network(checkpoint, device, bool(self.int8))
        tokens = read_vocabulary(checkpoint, network.config.vocab_size)
        blank = network.config.pad_token_id  # As in transformers' CTC loss.
        if blank not in range(len(tokens)):
            problem = f"pad_token_id must be the column of the blank. Got {blank}."
            raise FileError(checkpoint.directory / "config.json", None, problem)

        def decode_logits(logits: NDArray) -> Any:
            if self.output == "lattice":
                # from_ctc would reject the known blank in some windows of music.
                log_probs = log_softmax(logits.astype(float), axis=1)
                graph = expand_frames(log_probs, tokens, blank, self.beam)
                return Lattice._from_arcs(*_canonicalize_graph(graph))
            labels = remove_repeats(logits.argmax(axis=1))
            return [tokens[label] for label in labels if label != blank]

        pairs = map_windows(
            lambda windows: list(map(decode_logits, network.compute_logits(windows))),
            iter_windows(X, self.channel, self.window_seconds),
            device,
            self.batch_size,
            self.n_jobs,
        )
        if self.output == "string":
            return merge_windows(pairs, lambda parts: " ".join(chain(*parts)))
        return merge_windows(pairs, lambda parts: Lattice.join(parts or [Lattice([])]))


def read_vocabulary(checkpoint: Checkpoint, label_count: int) -> list[str]:
    """Return the token of each output column. An unnamed column 7 is ``<7>``."""
    settings = checkpoint.read_json("tokenizer_config.json")
    vocabulary = checkpoint.read_json("vocab.json")
    # MMS has a vocabulary for each language, and the head of one in its weights.
    if isinstance(nested := vocabulary.get(settings.get("target_lang") or ""), dict):
        vocabulary = nested
    if not vocabulary or not all(isinstance(i, int) for i in vocabulary.values()):
        raise FileError(
            checkpoint.directory / "vocab.json",
            None,
            "the file must exist, and map each token to its column. Save the "
            "checkpoint's tokenizer in the same directory.",
        )
    added_tokens = settings.get("added_tokens_decoder", {})
    names = {int(column): token["content"] for column, token in added_tokens.items()}
    names |= {column: token for token, column in vocabulary.items()}
    tokens = (names.get(column) or f"<{column}>" for column in range(label_count))
    return [re.sub(r"\s+", SPACE_TOKEN, token) for token in tokens]
