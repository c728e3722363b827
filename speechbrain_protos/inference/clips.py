"""Pass a corpus's clips to a predictor, without first checking the whole corpus."""

from collections.abc import Iterable, Iterator

from speechbrain_protos.audio import SAMPLE_RATE, AudioError, Samples, Source
from speechbrain_protos.corpora import Clip
from speechbrain_protos.corpora.manifest import in_seconds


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
