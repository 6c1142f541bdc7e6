"""Passing recordings through a front end in batches, with progress."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import joblib

from .. import MFCCExtractor, SpokenLanguageClassifier
from .._utils.errors import FileError
from .._utils.progress import open_progress
from ..io._audio import AudioSegment, check_recording, get_source, load_recording
from .messages import describe_error
from .terminal import format_count, logger

RECORDINGS_PER_CORE = 25  # Per batch. Each batch restarts the decoders.
CHECK_SAMPLE_RATE = 8000


class FrontEnd(NamedTuple):
    """The functions that convert a list of recordings, and the first one's owner."""

    first_step: Any
    functions: list[Callable[[Any], Any]]

    @classmethod
    def from_transformers(cls, steps: list[Any]) -> Self:
        """Return the front end that applies ``steps`` in order."""
        return cls(steps[0], [step.transform for step in steps])

    def iter_outputs(
        self, recordings: list[Any], errors: dict[int, str] | None = None
    ) -> Iterator[Any]:
        """Yield each recording's output. Only one batch of frames is in memory.

        If ``errors`` is given, it receives the index and the message of each unreadable
        recording, which then has no output.
        """
        logger.info(f"Decoding {format_count(len(recordings), 'recording')}")
        batch_size = RECORDINGS_PER_CORE * joblib.cpu_count()
        if errors is not None and any(map(_is_pipe, recordings)):
            batch_size = 1  # A pipe cannot be read again after another file's error.
        is_enabled = logger.isEnabledFor(logging.INFO)
        if isinstance(self.first_step, SpokenLanguageClassifier):
            # Its own display counts single recordings, but restarts with each batch.
            self.first_step.verbose = int(is_enabled and len(recordings) <= batch_size)
            is_enabled &= not self.first_step.verbose
        progress = open_progress("Decoding", len(recordings), is_enabled=is_enabled)
        with progress as set_progress:
            for start in range(0, len(recordings), batch_size):
                batch = recordings[start : start + batch_size]
                if errors is None:
                    yield from self._transform_batch(batch)
                else:
                    indexed = dict(enumerate(batch, start))
                    yield from self._transform_readable(indexed, errors)
                set_progress(start + len(batch))

    def _transform_batch(self, batch: list[Any]) -> list[Any]:
        for function in self.functions if batch else []:
            batch = function(batch)
        return batch

    def _transform_readable(
        self, batch: dict[int, Any], errors: dict[int, str]
    ) -> list[Any]:
        """Transform the readable recordings, and add the others to ``errors``."""
        channel = self.first_step.channel

        def select_readable(check: Callable[[Any], object]) -> list[Any]:
            for index in [index for index in batch if index not in errors]:
                try:
                    check(batch[index])
                except (FileError, OSError) as error:
                    errors[index] = describe_error(error)
            return [item for index, item in batch.items() if index not in errors]

        def read_samples(recording: Any) -> None:
            load_recording(recording, 0, CHECK_SAMPLE_RATE, channel)

        # An error discards the results of a whole batch, so headers are checked first.
        readable = select_readable(partial(check_recording, channel=channel))
        # Once a file has failed, more are likely to, and recognition or encoding costs
        # far more than reading the others twice.
        is_slow = not isinstance(self.first_step, MFCCExtractor)
        if errors and len(readable) > 1 and is_slow:
            return self._transform_batch(select_readable(read_samples))
        try:
            return self._transform_batch(readable)
        except (FileError, OSError) as error:
            if len(readable) > 1:
                return self._transform_batch(select_readable(read_samples))
            errors |= {i: describe_error(error) for i in batch if i not in errors}
            return []


def check_recordings(recordings: list[Any], channel: int | None) -> None:
    """Raise one error for all the files whose headers show them to be unreadable."""
    logger.info(f"Checking {format_count(len(recordings), 'recording')}")
    # The segments of one channel of a file share its header.
    distinct = {
        (x.path, x.channel) if isinstance(x, AudioSegment) else x: x for x in recordings
    }
    problems = []
    is_enabled = logger.isEnabledFor(logging.INFO)
    with open_progress(
        "Checking", len(distinct), is_enabled=is_enabled
    ) as set_progress:
        for count, recording in enumerate(distinct.values(), 1):
            try:
                check_recording(recording, channel)
            except (ValueError, OSError) as error:
                problems.append(describe_error(error))
            set_progress(count)
    if problems:
        total = format_count(len(problems), "recording")
        raise ValueError(
            f"{total} cannot be read, so none was decoded. {' '.join(problems)}"
        )


def _is_pipe(recording: Any) -> bool:
    return isinstance(path := get_source(recording), str) and Path(path).is_fifo()
