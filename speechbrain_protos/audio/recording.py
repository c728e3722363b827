"""One pass through a file's sound track, decoded by FFmpeg."""

import os
import stat
import statistics
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from speechbrain_protos.audio import headers, timeline
from speechbrain_protos.audio.samples import (
    BLOCK_SAMPLES,
    MAX_RATE,
    MIN_RATE,
    level_problem,
    to_mono,
)
from speechbrain_protos.audio.timeline import Frames, Mark
from speechbrain_protos.errors import InputError, counted

STANDARD_INPUT = Path("<standard input>")

_LOCAL_ONLY = {"protocol_whitelist": "none"}  # a playlist can open no other file, and no URL
# By default, FFmpeg takes many times longer to probe a short WAV than to decode it.
_HEADER_ONLY = {**_LOCAL_ONLY, "max_probe_packets": "1", "analyzeduration": "1"}
# Before version 19, which dropped this option, PyAV fails on a tag that is not UTF-8.
_ANY_TAGS: dict = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_RUN_UP_SECONDS = 1  # after a seek, a lossy decoder needs some audio to settle
_PLAIN = ("wav", "aiff", "w64", "au")
_COUNTING = ("flac", "ogg", "mp3")  # formats whose timestamps count samples


class AudioError(InputError):
    """A file that holds no usable audio."""

    def __init__(self, path: Path, reason: str):
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class Recording:
    """An open file, to be read once. Positions count samples at `rate` on the file's own clock."""

    def __init__(self, path: Path, channel: int | None = None, may_be_pipe: bool = False):
        is_stdin = path == STANDARD_INPUT
        self._live = is_stdin or _is_pipe(path)  # a stream can't seek, and is read as it arrives
        if self._live and not (is_stdin or may_be_pipe):
            raise AudioError(path, "it is a pipe, which only detect reads; save it as a file")
        if not (self._live or os.path.isfile(path)):
            raise AudioError(path, "the file is missing")
        self.path = path
        self._channel = channel
        self._damaged = False
        self._end: int | None = None  # known once the last frame has been decoded
        try:
            # FFmpeg gets the open file, since it would take some names for URLs or patterns.
            self._file = open(os.dup(0) if is_stdin else path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise AudioError(path, f"it cannot be opened ({error.strerror})") from None
        try:
            self._start()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()
        self._file.close()

    def _start(self) -> None:
        """Decode the first frame, which knows the sample rate better than some headers do."""
        if not (self._live or self._file.seek(0, os.SEEK_END)):
            raise AudioError(self.path, "the file is empty")
        # A WAV header that was written before the audio states a length of 2 GiB or so.
        self._endless = self._live or headers.outgrew_its_header(self._file)
        self._container = self._open(_HEADER_ONLY)
        streams = self._container.streams
        start = None
        announced = bool(streams.audio)  # FLV and MPEG announce their tracks late
        shared = len(streams) > 1 and self._container.format.name not in _COUNTING
        if not self._live and (shared or not announced):
            self._container.close()
            with self._open(_LOCAL_ONLY) as probed:  # only this finds when the first track starts
                start = None if probed.start_time is None else probed.start_time / av.time_base
            self._container = self._open(_HEADER_ONLY if announced else _LOCAL_ONLY)
        tracks = [track for track in self._container.streams.audio if track.codec_context]
        if not tracks:
            raise self._undecodable("it has no audio track in a known codec")
        self._track = tracks[0]
        self._format, self._codec = self._container.format.name, self._track.codec_context.name
        if self._codec == "flac":  # so that its checksums reveal damage
            self._track.codec_context.options = {"err_detect": "crccheck+explode"}

        rest = self._decode()
        vorbis = (self._format, self._codec) == ("ogg", "vorbis")
        if vorbis:
            # FFmpeg trims short files wrongly, so we drop the priming frame and the padding.
            self._track.codec_context.options = {"flags2": "+skip_manual"}
            next(rest, None)
        self._padded = vorbis or "mp4" in self._format  # only the header gives their true end
        first = next(rest, None)
        if not first:
            raise AudioError(self.path, "the file is empty: it has no samples")
        self._lead = lead = timeline.lead(first[1], start)
        self._frames: Frames = chain(
            timeline.silence(lead, first[1]), timeline.without_gaps(chain([first], rest))
        )
        self._origin, self.rate = first[1].pts, first[1].sample_rate
        if not MIN_RATE <= self.rate <= MAX_RATE:
            limits = f"{MIN_RATE} to {MAX_RATE} Hz"
            raise AudioError(self.path, f"its sample rate, {self.rate} Hz, is not {limits}")
        self.channels = first[1].layout.nb_channels
        if self.channels < (self._channel or 0):
            reason = f"it has {counted(self.channels, 'channel')}, so no channel {self._channel}"
            raise AudioError(self.path, reason)
        self._integers = first[1].format.name[0] in "su"
        promised = headers.promised_seconds(self._container, self._track)
        if self._endless:
            promised = None
        self._promised = promised and promised + lead / self.rate

    def _open(self, options: dict[str, str]) -> InputContainer:
        if self._endless:
            options = options | {"ignore_length": "1"}
        if not self._live:
            self._file.seek(0)
        try:
            return av.open(self._file, "r", container_options=options, **_ANY_TAGS)
        except (av.FFmpegError, OSError) as error:
            raise self._undecodable(error.strerror) from None

    @property
    def seconds(self) -> float | None:
        """The length, if the header can be trusted to give it."""
        return None if self._format == "mp3" else self._promised  # joined MP3s keep one header

    @property
    def stated_rate(self) -> int:
        """The rate at which other programs count this file's samples."""
        return headers.opus_rate(self._track) if self._codec == "opus" else self.rate

    def seems_cut_off(self) -> bool:
        """Whether a part of the file is missing. Call it after reading."""
        if self._live:  # its header was written before its length was known
            return self._damaged
        short = self._end is not None and self._end / self.rate < (self._promised or 0) - 0.1
        return self._damaged or short or headers.ends_early(self._file, self._format)

    def blocks(self, first: int = 0, last: int | None = None) -> Iterator[np.ndarray]:
        """The mono samples from `first` up to `last`, a few seconds at a time."""
        for frames, skip, count in self._batches(first, last):
            samples = to_mono(frames, self._channel)[skip : skip + count]
            problem = None if self._integers else level_problem(samples)
            if problem:
                raise AudioError(self.path, problem)
            yield samples

    def count(self, first: int = 0, last: int | None = None) -> int:
        """How many samples `blocks` would give."""
        return sum(count for _, _, count in self._batches(first, last))

    def _batches(
        self, first: int, last: int | None
    ) -> Iterator[tuple[list[av.AudioFrame], int, int]]:
        """Runs of frames, with how many of their samples to skip and how many then to take."""
        position = start = self._seek(first)
        size = self.rate // 10 if self._live else BLOCK_SAMPLES
        frames: list[av.AudioFrame] = []
        for mark, frame in self._frames:
            self._damaged |= mark is timeline.SILENCE and position >= self._lead
            if frame.sample_rate != self.rate:
                raise AudioError(self.path, "its sample rate changes partway")
            if position <= first or position - start >= size:
                if position > first:
                    yield frames, max(0, first - start), position - max(first, start)
                frames = []
                start = position
            frames.append(frame)
            position += frame.samples
            if last is not None and position >= last:
                break
        else:
            self._end = position
        if self._padded and self._promised and frames:
            padding = position - round(self._promised * self.rate)
            position -= padding if 0 < padding <= frames[-1].samples else 0
        position = position if last is None else min(position, last)
        if position > max(first, start):
            yield frames, max(0, first - start), position - max(first, start)

    def _decode(self) -> Frames:
        try:
            for packet in self._container.demux(self._track):
                try:
                    for frame in packet.decode():
                        yield (packet.pts, packet.pos), frame
                except av.InvalidDataError:
                    self._damaged = True  # continue, as players do: it may be just a stray tag
        except (av.FFmpegError, OSError) as error:
            raise self._undecodable(error.strerror) from None

    def _undecodable(self, cause: str | None) -> AudioError:
        advice = "; send audio with a header, as `ffmpeg -f wav` does" if self._live else ""
        return AudioError(self.path, f"it cannot be decoded ({cause}){advice}")

    def _seek(self, first: int) -> int:
        """Skip to somewhere before `first`, and return exactly where."""
        target = first - _RUN_UP_SECONDS * self.rate
        if target < _RUN_UP_SECONDS * self.rate:
            return 0
        plain = self._codec.startswith("pcm_") and self._format in _PLAIN
        exact = plain or self._format in _COUNTING
        damaged = self._damaged
        try:
            position = self._seek_by_time(target) if exact else self._seek_by_landmark(target)
        except (av.FFmpegError, AudioError):
            position = None
        self._damaged = damaged  # the first packets after a seek may lack what came before
        if position is not None and 0 <= position <= first:
            return position
        self._container.close()
        self._start()
        return 0

    def _seek_by_time(self, target: int) -> int | None:
        """Seek by timestamp, in formats whose timestamps count samples."""
        if self._origin is None or not self._track.time_base:
            return None
        tick = self._track.time_base * self.rate
        self._container.seek(self._origin + int(target / tick), stream=self._track)
        rest = timeline.without_gaps(self._decode())
        run_up = []
        starts = []
        count = 0
        for mark, frame in rest:
            run_up.append((mark, frame))
            if frame.pts is not None:
                starts.append(round((frame.pts - self._origin) * tick) - count)
            count += frame.samples
            if count >= _RUN_UP_SECONDS * self.rate:
                break
        self._frames = chain(run_up, rest)
        # Vorbis gives some frames a wrong timestamp, so take the position that most frames agree
        # on.
        return statistics.mode(starts) if starts else None

    def _seek_by_landmark(self, target: int) -> int | None:
        """Seek by an index of packets, in formats whose timestamps are rounded or have gaps."""
        status = os.fstat(self._file.fileno())
        landmarks = _landmarks(self.path, status.st_size, status.st_mtime_ns)
        index = bisect_right(landmarks, target, key=lambda landmark: landmark[0]) - 1
        position, wanted = landmarks[max(0, index)]
        earlier, _ = landmarks[max(0, index - 1)][1]
        if earlier is None or wanted[0] is None:
            return None
        self._container.seek(earlier, stream=self._track)
        rest = self._decode()
        for mark, frame in rest:
            if mark == wanted:
                self._frames = timeline.without_gaps(chain([(mark, frame)], rest))
                return position
            if mark[0] is None or mark[0] > wanted[0]:
                break
        return None


def _is_pipe(path: Path) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


@lru_cache(maxsize=64)
def _landmarks(path: Path, *version: int) -> list[tuple[int, Mark]]:
    """The position of a packet about every second, from decoding the whole file once."""
    landmarks: list[tuple[int, Mark]] = []
    position = 0
    previous = None
    with Recording(path) as recording:
        for mark, frame in recording._frames:
            if (
                mark not in (previous, timeline.SILENCE)
                and position >= len(landmarks) * recording.rate
            ):
                landmarks.append((position, mark))
            position = position + frame.samples
            previous = mark
    return landmarks
