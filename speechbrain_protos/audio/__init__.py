"""Reading audio: any sound track that FFmpeg decodes, mixed down and resampled to 16 kHz."""

from speechbrain_protos.audio.discovery import find_audio, find_files, is_audio
from speechbrain_protos.audio.reading import (
    CUT_OFF,
    Source,
    duration,
    is_longer_than,
    load_audio,
    load_if_within,
    read_blocks,
    read_windows,
)
from speechbrain_protos.audio.recording import STANDARD_INPUT, AudioError, Recording
from speechbrain_protos.audio.resampling import SAMPLE_RATE, resample, resample_blocks
from speechbrain_protos.audio.samples import MAX_RATE, MAX_SAMPLE, MIN_RATE, Samples

__all__ = [
    "CUT_OFF",
    "MAX_RATE",
    "MAX_SAMPLE",
    "MIN_RATE",
    "SAMPLE_RATE",
    "STANDARD_INPUT",
    "AudioError",
    "Recording",
    "Samples",
    "Source",
    "duration",
    "find_audio",
    "find_files",
    "is_audio",
    "is_longer_than",
    "load_audio",
    "load_if_within",
    "read_blocks",
    "read_windows",
    "resample",
    "resample_blocks",
]
