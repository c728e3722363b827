"""Reading audio: any sound track that FFmpeg decodes, mixed down and resampled to 16 kHz."""

from speechbrain_protos.audio.finding import find_audio, find_files, is_audio
from speechbrain_protos.audio.reading import (
    CUT_OFF,
    duration,
    is_longer_than,
    load_audio,
    read_blocks,
    read_windows,
)
from speechbrain_protos.audio.recording import MAX_RATE, MIN_RATE, AudioError, Recording
from speechbrain_protos.audio.samples import MAX_SAMPLE, SAMPLE_RATE, resample

__all__ = [
    "CUT_OFF",
    "MAX_RATE",
    "MAX_SAMPLE",
    "MIN_RATE",
    "SAMPLE_RATE",
    "AudioError",
    "Recording",
    "duration",
    "find_audio",
    "find_files",
    "is_audio",
    "is_longer_than",
    "load_audio",
    "read_blocks",
    "read_windows",
    "resample",
]
