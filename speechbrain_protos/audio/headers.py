"""Read facts from a file's header where FFmpeg would guess them or leave them out."""

import os
from typing import BinaryIO

import av
from av.container import InputContainer

# For other formats, FFmpeg may estimate the length from the first frames' bit rate.
_STATING_LENGTH = {"wav", "w64", "aiff", "caf", "flac", "ogg", "mov", "matroska"}
_UNKNOWN_WAV_SIZE = 0x7FFF_0000  # recorders that can't seek write 0, or at least this
_LARGEST_OGG_PAGE = 65_307
_OPUS_RATES = (8_000, 12_000, 16_000, 24_000, 48_000)


def promised_seconds(container: InputContainer, track: av.AudioStream) -> float | None:
    """The length that the header states, if it states one."""
    name = container.format.name.partition(",")[0]
    # Only an MP3 with a Xing header, which counts its frames, starts later than 0.
    if name not in _STATING_LENGTH and not (name == "mp3" and track.start_time):
        return None
    if name == "matroska" and len(container.streams) > 1:  # it states only the longest track's end
        return None
    tick = track.time_base
    if track.duration and tick:
        return track.duration * tick.numerator / tick.denominator
    if container.duration and len(container.streams) == 1:
        return container.duration / av.time_base
    return None


def ends_early(file: BinaryIO, format_name: str) -> bool:
    """Whether a WAV or Ogg file was cut off. FFmpeg takes their length from what is left."""
    size = file.seek(0, os.SEEK_END)
    if format_name == "wav":
        file.seek(0)
        head = file.read(8)
        stated = int.from_bytes(head[4:], "little" if head.startswith(b"RIFF") else "big")
        return size < stated < _UNKNOWN_WAV_SIZE
    if format_name == "ogg":
        file.seek(max(0, size - _LARGEST_OGG_PAGE))
        tail = file.read()
        page = tail[tail.rfind(b"OggS\0") :]  # RFC 3533, section 6
        if len(page) < 27 or not page[5] & 0x04:  # the flag of a stream's last page
            return True
        return len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False


def outgrew_its_header(file: BinaryIO) -> bool:
    """Whether a WAV file is longer than the placeholder length that its recorder wrote."""
    size = file.seek(0, os.SEEK_END)
    if size < _UNKNOWN_WAV_SIZE:
        return False
    file.seek(0)
    head = file.read(8)
    stated = int.from_bytes(head[4:], "little")
    return head.startswith(b"RIFF") and _UNKNOWN_WAV_SIZE <= stated < size - 8


def opus_rate(track: av.AudioStream) -> int:
    """The rate that was encoded (RFC 7845, section 5.1). FFmpeg decodes all Opus at 48 kHz."""
    original = int.from_bytes((track.codec_context.extradata or b"")[12:16], "little")
    return next((rate for rate in _OPUS_RATES if 0 < original <= rate), 48_000)
