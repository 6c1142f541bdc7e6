"""Decoding of recordings into phone strings or lattices with pocketsphinx."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from math import ceil
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from numpy.typing import NDArray

from .._base import register_public_class
from .._utils.extras import import_extra
from .._utils.upstream import Interval, StrOptions
from ..io._audio import RecordingGroup, iter_recording_batches, iter_signals
from ..io._audio_mixing import FULL_SCALE, resample_blocks
from ..io._line_table import Block
from ..io._slf import parse_slf_batch
from ..lattice._lattice import Lattice
from ._base import AudioTransformer

DECODER_SAMPLE_RATE = 16_000
RECORDINGS_PER_TASK = 100  # Smaller tasks balance the load, but each starts a decoder.
MAX_TASK_BYTES = 1 << 24  # Nine minutes of audio. Queued tasks are held in memory.
MIN_SAMPLES = 1600  # The decoder needs several frames.
PHONE_MODEL = "en-us/en-us-phone.lm.bin"
SEARCH_OPTIONS = {"lw": 2.0, "beam": 1e-20, "pbeam": 1e-20, "loglevel": "FATAL"}

# The phone search builds no lattice, so lattices use a word search over these words.
PHONES = (
    "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH "
    "SIL T TH UH UW V W Y Z ZH"
)
# The default beams and the second pass take ten times as long.
WORD_SEARCH_OPTIONS = SEARCH_OPTIONS | {
    "bestpathlw": 2.0,
    "fwdflat": False,
    "lpbeam": 1e-20,
    "lponlybeam": 1e-10,
    "wbeam": 1e-10,
}
# Fillers and sentence markers match pauses, also in the middle of a recording.
PAUSE_PATTERN = re.compile(rb"W=!(?:NULL|SENT_START|SENT_END)")
MIN_POSTERIOR = 0.01  # Prunes 75% of the arcs with no loss of accuracy.

type PcmByIndex = dict[int, bytes]


@register_public_class()
class PhoneRecognizer(AudioTransformer):
    """Decode speech in any language into US English phones, with pocketsphinx.

    The phone error rate is high, but the errors depend on the language, which is
    sufficient for a phonotactic system. Requires the ``phones`` extra.

    Parameters
    ----------
    output : {"string", "lattice"}, default="string"
        Whether to return the best phone sequence, or a `Lattice` of alternatives.
    sample_rate : int, default=8000
        Rate in Hz to which every recording is first resampled, so that all have the
        same bandwidth. Use 16000 if none of them is telephone speech.
    channel : int, default=None
        Zero-based index of the channel to use. None averages all channels.
    n_jobs : int, default=-1
        Number of processes. -1 uses all cores.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_phonotactic import PhoneRecognizer
    >>> PhoneRecognizer().transform([(np.zeros(8000), 8000)])
    ['']
    >>> (lattice,) = PhoneRecognizer(output="lattice").transform([(np.zeros(80), 8000)])
    >>> lattice.best_path()
    []
    """

    _parameter_constraints: dict[str, Any] = {
        "output": [StrOptions({"string", "lattice"})],
        "sample_rate": [Interval(Integral, 4000, DECODER_SAMPLE_RATE, closed="both")],
        "channel": [Interval(Integral, 0, None, closed="left"), None],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        *,
        output: str = "string",
        sample_rate: int = 8000,
        channel: int | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.output = output
        self.sample_rate = sample_rate
        self.channel = channel
        self.n_jobs = n_jobs

    def transform(self, X: Iterable[Any]) -> list[Any]:
        """Decode each recording independently.

        Parameters
        ----------
        X : iterable of n_utterances recordings
            Paths, `io.AudioSegment` objects, bytes of audio files, binary file objects
            or (samples, sample_rate) pairs. Samples are integers or floats in [-1, 1],
            of shape (n_samples[, n_channels]).

        Returns
        -------
        phones : list of n_utterances str or Lattice
            Space-separated ARPAbet phones, with ``SIL`` for pauses. A recording that
            is all zeros or under 0.1 s gives an empty string or an empty lattice.
        """
        self._validate_params()
        import_extra("pocketsphinx", "phones")
        decode = _decode_lattices if self.output == "lattice" else _decode_strings
        n_jobs = effective_n_jobs(self.n_jobs)
        outputs: dict[int, Any] = {}
        for groups in iter_recording_batches(X):
            recording_count = sum(map(len, groups))
            task_count = n_jobs * (1 + recording_count // RECORDINGS_PER_TASK)
            tasks = self._iter_tasks(groups, ceil(recording_count / task_count))
            parallel = Parallel(min(n_jobs, recording_count), batch_size=1)
            for outputs_by_index in parallel(delayed(decode)(x) for x in tasks):
                outputs |= outputs_by_index
        return [outputs[index] for index in range(len(outputs))]

    def _iter_tasks(
        self, groups: list[RecordingGroup], task_size: int
    ) -> Iterator[PcmByIndex]:
        """Read the recordings in this process, and yield their samples in batches.

        A worker has neither this process's working directory nor its file objects.
        """
        task: PcmByIndex = {}
        for group in groups:
            signals = iter_signals(group, self.sample_rate, self.channel)
            with closing(signals):
                for index, blocks in signals:
                    task[index] = _convert_to_pcm(blocks, self.sample_rate)
                    byte_count = sum(map(len, task.values()))
                    if len(task) == task_size or byte_count > MAX_TASK_BYTES:
                        yield task
                        task = {}
        if task:
            yield task


def _convert_to_pcm(blocks: Iterable[NDArray], sample_rate: int) -> bytes:
    """Return the decoder's 16-bit input, or no bytes if there is no signal."""
    blocks = list(resample_blocks(blocks, sample_rate, DECODER_SAMPLE_RATE))
    max_value = FULL_SCALE - 1
    peak = max([max_value, *(np.abs(block).max(initial=0) for block in blocks)])
    blocks = [np.rint(block * max_value / peak).astype(np.int16) for block in blocks]
    has_signal = sum(map(len, blocks)) >= MIN_SAMPLES and any(map(np.any, blocks))
    return b"".join(blocks) if has_signal else b""


def _decode_strings(task: PcmByIndex) -> dict[int, str]:
    decoder = _create_decoder("allphone", lm=None, dict=None, **SEARCH_OPTIONS)
    strings = dict.fromkeys(task, "")
    for index in _run_decoder(decoder, task):
        strings[index] = " ".join(phone.word for phone in decoder.seg() or ())
    return strings


def _decode_lattices(task: PcmByIndex) -> dict[int, Lattice]:
    # It has the weights of decoded lattices, so Lattice.join keeps their scores.
    empty_lattice = Lattice([]).reweight(acoustic_scale=0)
    lattices = dict.fromkeys(task, empty_lattice)
    with TemporaryDirectory() as directory:
        lexicon = Path(directory, "phones.dict")
        lexicon.write_text("".join(f"{p} {p}\n" for p in PHONES.split()))
        decoder = _create_decoder("lm", dict=str(lexicon), **WORD_SEARCH_OPTIONS)
        for index in _run_decoder(decoder, task):
            lattices[index] = _read_lattice(decoder, directory) or empty_lattice
            decoder.reinit()  # The word search keeps state between recordings.
    return lattices


def _run_decoder(decoder: Any, task: PcmByIndex) -> Iterator[int]:
    """Decode each recording that has a signal, and then yield its index."""
    for index, pcm in task.items():
        if pcm:
            decoder.reinit_feat()  # Resets the previous recording's noise estimate.
            decoder.start_utt()
            decoder.process_raw(pcm, full_utt=True)
            decoder.end_utt()
            yield index


def _create_decoder(search: str, **options: Any) -> Any:
    """Create a decoder whose ``search`` ("allphone" or "lm") uses the phone model."""
    pocketsphinx = import_extra("pocketsphinx", "phones")
    options[search] = pocketsphinx.get_model_path(PHONE_MODEL)
    return pocketsphinx.Decoder(**options)


def _read_lattice(decoder: Any, directory: str) -> Lattice | None:
    """Return the last recording's lattice, which pocketsphinx exports only as SLF."""
    decoder.hyp()  # Computes the posteriors.
    if (decoder_lattice := decoder.get_lattice()) is None:
        return None
    path = Path(directory, "lattice.slf")
    decoder_lattice.write_htk(str(path))
    text = PAUSE_PATTERN.sub(b"W=SIL", path.read_bytes())
    (entry,) = parse_slf_batch([Block(text, path, 1)], None)
    return entry.value.prune(MIN_POSTERIOR)
