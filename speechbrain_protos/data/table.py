"""Check each clip by decoding it once, split between the ranks, and cache the results."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from speechbrain_protos.audio import CUT_OFF
from speechbrain_protos.corpora import Clip, Corpus, check
from speechbrain_protos.corpora.attributes import FILE_PROPERTIES
from speechbrain_protos.corpora.check import Findings
from speechbrain_protos.corpora.check_file import ROW, Checked, Sound, check_clips
from speechbrain_protos.corpora.records import Stamp, stamp_of
from speechbrain_protos.data.store import Store, name_of
from speechbrain_protos.distributed import gather, progress_bar, rank_share, workers, world_size
from speechbrain_protos.own_code import package_digest
from speechbrain_protos.parallel import map_ahead, processes

logger = logging.getLogger(__name__)

_CLIPS_A_TASK = 32
_BYTES_A_TASK = 2 << 20
_WORTH_WORKERS = 16  # tasks; fewer are done before a worker has started
_SHARE_OF_DISK = 0.25  # the share of free disk space that cached samples may take


class ClipTable:
    """`corpus` has the usable clips, and `rows` a `ROW` for each.

    With a `folder`, the rows and the decoded samples are kept there, and a file is read again
    only if its size or its times have changed.
    """

    def __init__(self, corpus: Corpus, folder: Path | None = None, progress: bool = False):
        self._saved = self._samples = None
        if folder:
            code = package_digest("audio", "corpora/check_file.py", "runtime/vad.py")
            self._saved = Store(folder / "table", code)
            self._samples = Store(folder / "audio", package_digest("audio"))
        listed = corpus.clips
        rows = np.zeros(len(listed), ROW)
        outcomes: list[Stamp | str] = [()] * len(listed)
        for rank, part in enumerate(gather(self._look_up(listed[rank_share()], progress))):
            rows[rank :: world_size()], outcomes[rank :: world_size()] = part

        if self._samples:  # or they would be dropped while their rows, which are read, stay
            self._samples.mark_used()

        good = [index for index, outcome in enumerate(outcomes) if not isinstance(outcome, str)]
        self.rows = rows[good]
        clips = self._filled_in([listed[i] for i in good], [outcomes[i] for i in good])
        self.corpus = replace(corpus, clips=clips, bad_rows=[], warnings=[], ambiguities=[])
        bad = [f"{c.where}: {o}" for c, o in zip(listed, outcomes, strict=True) if type(o) is str]
        self.findings = Findings(corpus.bad_rows + bad, [], self._warnings(corpus))

    def sounds(self, clips: Sequence[Clip]) -> list[Sound]:
        ids = (clip.audio_id for clip in self.corpus.clips)
        by_id = dict(zip(ids, self.rows["sound"].tolist(), strict=True))
        return [Sound(*by_id[clip.audio_id]) for clip in clips]

    def _look_up(self, clips: list[Clip], progress: bool) -> tuple[np.ndarray, list[Stamp | str]]:
        """Each clip's row, and its file's stamp or what is wrong with it."""
        saved = np.concatenate([np.zeros(0, ROW), *(self._saved.values() if self._saved else ())])
        place_of = {listing: place for place, listing in enumerate(saved["listing"].tolist())}
        stamps = [stamp_of(clip.path) for clip in clips]
        places = np.array([place_of.get(n, -1) for n in map(_listing, clips, stamps)], int)
        rows = np.zeros(len(clips), ROW)
        outcomes = list[Stamp | str](stamps)
        rows[places >= 0] = saved[places[places >= 0]]
        missing = sorted(np.flatnonzero(places < 0).tolist(), key=lambda i: str(clips[i].path))

        tasks = list(_tasks(missing, clips, stamps))
        work = partial(check_clips, keep_samples=self._samples is not None)
        helpers = workers() if len(tasks) >= _WORTH_WORKERS else 0
        results = map_ahead(work, ([clips[i] for i in task] for task in tasks), helpers, processes)
        self._left = len(missing)
        self._done = 0
        self._bytes = 0
        self._has_room = True
        with progress_bar("Reading audio", len(missing), progress) as bar:
            for task, found in zip(tasks, results, strict=True):
                good = {}
                for index, outcome in zip(task, found, strict=True):
                    outcomes[index] = outcome if isinstance(outcome, str) else outcome.stamp
                    if isinstance(outcome, Checked):
                        rows[index] = _listing(clips[index], outcome.stamp), *outcome.row
                        good[index] = outcome
                self._save(rows[list(good)], [outcome.samples for outcome in good.values()])
                bar.update(len(task))
        return rows, outcomes

    def _save(self, rows: np.ndarray, samples: list) -> None:
        if not (self._saved and self._samples and len(rows)):
            return
        self._left = self._left - len(rows)
        self._done = self._done + len(rows)
        self._bytes += sum(wav.nbytes for wav in samples)
        to_come = self._bytes / self._done * (self._left + len(rows)) * world_size()
        if self._has_room and to_come > _SHARE_OF_DISK * self._samples.free_bytes():
            self._has_room = False
            logger.warning(
                "%s has no room for the decoded audio, about %.3g GB. Clips will be decoded each "
                "time that they are needed; a larger --cache_folder would be quicker.",
                *(self._samples.folder.parent, to_come / 1e9),
            )
        if self._has_room:
            self._samples.put_all(zip(_audio_ids(rows), samples, strict=True))
        self._saved.put(rows["listing"].tobytes(), rows)

    def _filled_in(self, clips: list[Clip], stamps: list) -> list[Clip]:
        kept = self._samples.get if self._samples else None
        sizes = self.rows[["seconds", "sample_rate"]].tolist()
        files = map(_file_columns, self.rows[list(FILE_PROPERTIES)].tolist())
        return [
            replace(
                clip,
                start=start,
                end=end,
                in_samples=False,
                columns={
                    **clip.columns,
                    **file,
                    **clip.columns,
                },  # the manifest's columns take precedence
                seconds=seconds,
                sample_rate=rate,
                digest=digest,
                stamp=stamp,
                kept=kept,
            )
            for clip, stamp, (digest, start, end, *_), (seconds, rate), file in zip(
                clips, stamps, _audio_ids(self.rows), sizes, files, strict=True
            )
        ]

    def _warnings(self, listed: Corpus) -> list[str]:
        clips = self.corpus.clips
        unheard, cut_off = (
            [clips[index] for index in np.flatnonzero(self.rows[column])]
            for column in ("unheard", "cut_off")
        )
        return [
            *listed.warnings,
            *listed.ambiguities,
            *check.doubtful_labels(listed.clips),
            *check.lookalike_labels(listed.labels),
            *check.ultrasonic_classes(clips, unheard),
            *check.conflicting_labels(clips),
            *{clip.path: f"{clip.where}: {CUT_OFF}" for clip in cut_off[::-1]}.values(),
        ]


@cache
def _file_columns(values: tuple) -> dict[str, str]:
    cells = (value.decode() if isinstance(value, bytes) else str(value) for value in values)
    return dict(zip(FILE_PROPERTIES, cells, strict=True))


def _listing(clip: Clip, stamp: Stamp) -> bytes:
    times = clip.start, clip.end, clip.in_samples, clip.stated_seconds, clip.overshoot
    return name_of((str(clip.path), times, clip.channel, stamp))


def _audio_ids(rows: np.ndarray) -> Iterator[tuple]:
    for digest, start, end, channel in rows[["digest", "start", "end", "channel"]].tolist():
        span = digest.decode(), start, None if math.isnan(end) else end
        yield (*span, channel) if channel else span


def _tasks(indices: list[int], clips: list[Clip], stamps: list[Stamp]) -> Iterator[list[int]]:
    """Group the clips into small tasks, with fewer for large files to bound the memory."""
    task = list[int]()
    size = 0
    for index in indices:
        task.append(index)
        whole = sum(stamps[index][:1])
        size += whole if clips[index].end is None else min(whole, _BYTES_A_TASK // 8)
        if len(task) == _CLIPS_A_TASK or size >= _BYTES_A_TASK:
            yield task
            task = []
            size = 0
    if task:
        yield task
