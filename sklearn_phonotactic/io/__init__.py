"""Reading and writing the files of speech tools."""

lazy from ._align import align
lazy from ._arpa import write_arpa
lazy from ._audio import AudioSegment
lazy from ._audio_directory import read_audio_directory
lazy from ._audio_list import read_audio_list
lazy from ._ivectors import write_ivectors
lazy from ._labels import read_labels
lazy from ._lattices import read_lattices
lazy from ._models import load_model
lazy from ._ngram_counts import read_ngram_counts
lazy from ._saved_counts import load_counts, save_counts
lazy from ._sharded import ShardedCounts
lazy from ._stacking import stack_counts
lazy from ._symbols import read_symbols
lazy from ._token_table import write_transcripts
lazy from ._transcripts import read_transcripts

__all__ = [
    "AudioSegment",
    "ShardedCounts",
    "align",
    "load_counts",
    "load_model",
    "read_audio_directory",
    "read_audio_list",
    "read_labels",
    "read_lattices",
    "read_ngram_counts",
    "read_symbols",
    "read_transcripts",
    "save_counts",
    "stack_counts",
    "write_arpa",
    "write_ivectors",
    "write_transcripts",
]
