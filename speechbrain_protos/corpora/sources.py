"""Pass a corpus's clips to a predictor, without first checking the whole corpus."""

from collections.abc import Iterable, Iterator

from speechbrain_protos.audio import SAMPLE_RATE, Samples, Source
from speechbrain_protos.audio.recording import AudioError
from speechbrain_protos.corpora.manifest import in_seconds
from speechbrain_protos.corpora.records import Clip


def sources_of(clips: Iterable[Clip]) -> Iterator[Source | AudioError]:
    """Give a whole file as its path, and a segment as its samples."""
    for clip in clips:
        try:
            clip = in_seconds(clip)
            if clip.start or clip.end is not None or clip.channel:
                yield Samples(clip.load(), SAMPLE_RATE)
            else:
                yield clip.path
        except AudioError as error:
            yield error
