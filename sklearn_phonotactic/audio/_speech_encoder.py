"""The transformer from recordings to the frames of a pretrained encoder."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._base import register_public_class
from .._utils.atomic import StrPath
from .._utils.devices import find_available_device
from .._utils.extras import import_extra
from .._utils.upstream import Interval
from ._checkpoints import PretrainedTransformer
from ._windows import Window, iter_windows, map_windows, merge_windows, select_device
lazy from ._networks import WindowEncoder

DEFAULT_CHECKPOINT = "openai/whisper-base"
REQUIRED_MODULES = (
    "torch",
    "transformers",
    "huggingface_hub",
    "safetensors",
    "langcodes",
)

type EncodedWindow = tuple[Window, dict[str, NDArray] | None]


@register_public_class()
class SpeechEncoder(PretrainedTransformer):
    """Convert recordings to the frames of a pretrained encoder, 50 per second.

    The frames are input for `KMeansTokenizer`. Requires the ``speech`` extra. Read more
    in ``docs/speech.md``.

    Parameters
    ----------
    checkpoint : str or path-like, default="openai/whisper-base"
        A directory, or a name on the Hugging Face hub, of a model in the Whisper or
        wav2vec2 family with safetensors weights. It is downloaded on first use.
    revision : str, default=None
        A branch, tag or commit on the hub. None is the main branch, as first cached.
    layers : int or sequence of int, default=None
        The layers, counted from 1, whose outputs are concatenated. None selects one:
        at 5/6 of the depth for Whisper, and at 2/3 for wav2vec2.
    window_seconds : float, default=10
        The longest part of a recording that the encoder sees at once, up to 30.
    channel : int, default=None
        Zero-based index of the channel to use. None averages all channels.
    int8 : bool, default=True
        Whether an x86 processor multiplies 8-bit integers, which is faster.
    cache_directory : str or path-like, default=None
        A directory in which the output is saved and looked up, by the audio's content.
    batch_size : int, default=None
        The number of windows per pass. None is 1 on a CPU and 32 on a GPU.
    n_jobs : int, default=None
        The number of threads on a CPU. None uses the thread count of BLAS.
    device : str, default=None
        A PyTorch device. None uses a CUDA GPU if there is one, as does a fitted model
        on a machine that lacks the device.

    Attributes
    ----------
    revision_ : str or None
        The commit that `fit` used, which `transform` also uses. None for a directory.
    digest_ : str
        The SHA-256 of the weights. `transform` raises ``ValueError`` for other weights.

    See Also
    --------
    SpokenLanguageClassifier : Identifies languages with this encoder.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_phonotactic import SpeechEncoder
    >>> samples = np.random.default_rng(0).normal(0, 0.1, 32_000)
    >>> (frames,) = SpeechEncoder("openai/whisper-tiny").transform([(samples, 16_000)])
    >>> frames.shape
    (100, 384)
    """

    _parameter_constraints: dict[str, Any] = {
        "checkpoint": [str, PathLike],
        "revision": [str, None],
        "layers": [Integral, "array-like", None],
        "window_seconds": [Interval(Real, 1, 30, closed="both")],
        "channel": [Interval(Integral, 0, None, closed="left"), None],
        "int8": ["boolean"],
        "cache_directory": [str, PathLike, None],
        "batch_size": [Interval(Integral, 1, None, closed="left"), None],
        "n_jobs": [Integral, None],
        "device": [str, None],
    }

    def __init__(
        self,
        checkpoint: StrPath = DEFAULT_CHECKPOINT,
        *,
        revision: str | None = None,
        layers: int | Sequence[int] | None = None,
        window_seconds: float = 10.0,
        channel: int | None = None,
        int8: bool = True,
        cache_directory: StrPath | None = None,
        batch_size: int | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self.revision = revision
        self.layers = layers
        self.window_seconds = window_seconds
        self.channel = channel
        self.int8 = int8
        self.cache_directory = cache_directory
        self.batch_size = batch_size
        self.n_jobs = n_jobs
        self.device = device

    def fit(self, X: Iterable[Any] = (), y: object = None) -> Self:
        """Fetch the checkpoint and record its identity. `X` and `y` are ignored."""
        self._validate_params()
        select_device(self.device)
        return super().fit()

    def transform(self, X: Iterable[Any]) -> list[NDArray]:
        """Encode each recording.

        Parameters
        ----------
        X : iterable of n_utterances recordings
            Paths, `io.AudioSegment` objects, bytes of audio files, binary file objects
            or (samples, sample_rate) pairs. Samples are integers or floats in [-1, 1],
            of shape (n_samples[, n_channels]).

        Returns
        -------
        frames : list of n_utterances float16 ndarrays of shape (n_frames, n_features)
            Each layer's part of a frame has mean 0 and variance 1. A window that is
            digital silence, or shorter than 0.1 s, has no frames.
        """
        encoder = self._make_window_encoder(with_statistics=False)
        empty = np.empty((0, len(encoder.layers) * encoder.network.width), np.float16)
        return merge_windows(
            self._encode_windows(self._iter_windows(X), encoder),
            lambda entries: np.concatenate([empty, *(x["frames"] for x in entries)]),
        )

    def __getstate__(self) -> dict[str, Any]:
        return convert_paths(super().__getstate__())

    def _iter_windows(
        self, X: Iterable[Any], ranks: NDArray | None = None
    ) -> Iterator[Window]:
        return iter_windows(X, self.channel, self.window_seconds, ranks)

    def _make_window_encoder(self, *, with_statistics: bool) -> WindowEncoder:
        checkpoint = self._locate_checkpoint()
        return WindowEncoder(
            checkpoint,
            self._select_device(),
            self.int8,
            None if self.layers is None else np.ravel(self.layers).tolist(),
            with_statistics=with_statistics,
            cache_directory=self.cache_directory,
        )

    def _encode_windows(
        self, windows: Iterable[Window], encoder: WindowEncoder
    ) -> Iterator[EncodedWindow]:
        device = self._select_device()
        return map_windows(encoder, windows, device, self.batch_size, self.n_jobs)

    def _select_device(self) -> str:
        if hasattr(self, "digest_"):  # It may have been fitted on another machine.
            return select_device(find_available_device(self.device))
        return select_device(self.device)

    def _validate_params(self) -> None:
        super()._validate_params()
        for module in REQUIRED_MODULES:
            if not find_spec(module):  # Importing transformers takes seconds.
                import_extra(module, "speech")
        layers = np.array(1 if self.layers is None else self.layers)
        if layers.dtype.kind not in "iu" or layers.ndim > 1 or layers.min() < 1:
            raise ValueError(
                f"layers must be one or more integers from 1 up. Got {self.layers!r}."
            )


def convert_paths(state: dict[str, Any]) -> dict[str, Any]:
    """Replace path objects, which `io.load_model` does not accept, with strings."""
    return {k: fspath(v) if isinstance(v, PathLike) else v for k, v in state.items()}
