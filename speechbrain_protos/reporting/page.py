"""One self-contained HTML page, in which all text is escaped."""

import base64
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import soundfile

from speechbrain_protos import __version__
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import write_text

PLAYED_SECONDS = 10
_COMMANDS = re.compile(r"`((?:speechbrain-protos|teach|detect)\b[^`]*)`")  # set as code
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
)


class Player(NamedTuple):
    """A table cell that plays audio."""

    source: str

    @classmethod
    def of(cls, clip: Clip) -> "Player":
        if clip.digest:  # a checked clip is short, and perhaps in the cache
            return cls.of_samples(clip.load())
        last = clip.start + PLAYED_SECONDS
        return cls.of_samples(load_audio(clip.path, clip.start, min(clip.end or last, last)))

    @classmethod
    def of_samples(cls, samples: np.ndarray) -> "Player":
        samples = samples[: PLAYED_SECONDS * SAMPLE_RATE]
        sound = io.BytesIO()
        soundfile.write(sound, samples.clip(-1, 1), SAMPLE_RATE, format="MP3")
        return cls(_data_url("audio/mpeg", sound.getvalue()))


class Page:
    """An HTML page that is built by appending blocks."""

    def __init__(self, title: str, subtitle: str):
        self.title, self.subtitle = title, subtitle
        self.lead = ""  # a warning that comes before all else
        self.blocks: list[dict[str, Any]] = []

    def section(self, heading: str, text: str = "") -> None:
        self.blocks.append({"kind": "heading", "text": heading})
        self.text(text)

    def subsection(self, heading: str, text: str = "") -> None:
        self.blocks.append({"kind": "subheading", "text": heading})
        self.text(text)

    @contextmanager
    def folded(self, summary: str) -> Iterator[None]:
        """Put the blocks that are added in this context into a collapsed section."""
        self.blocks.append({"kind": "fold", "text": summary})
        yield
        self.blocks.append({"kind": "unfold"})

    def text(self, text: str) -> None:
        if text:
            self.blocks.append({"kind": "text", "text": text})

    def warn(self, *texts: str) -> None:
        self.blocks += [{"kind": "warning", "text": text} for text in texts]

    def headline(self, figures: dict[str, str]) -> None:
        self.blocks.append({"kind": "headline", "figures": figures})

    def figure(self, svg: bytes, description: str, wide: bool = False) -> None:
        source = _data_url("image/svg+xml", svg)
        self.blocks.append({"kind": "figure", "source": source, "text": description, "wide": wide})

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.blocks.append({"kind": "table", "header": header, "rows": list(rows)})

    def bars(self, rows: Sequence[tuple[str, str, float]]) -> None:
        """Add rows of a statement, a note, and a value that is drawn as a signed bar."""
        values = [0.0, *(value for *_, value in rows)]
        low = min(values)
        unit = 100 / max(1, max(values) - min(values))
        bars = [(*row, (min(row[2], 0) - low) * unit, abs(row[2]) * unit) for row in rows]
        self.blocks.append({"kind": "bars", "rows": bars})

    def cards(self, cards: Iterable[tuple[str, str, Player, bool]]) -> None:
        """Add audio players side by side, each as (title, note, player, is highlighted)."""
        self.blocks.append({"kind": "cards", "cards": list(cards)})

    def write(self, path: Path) -> None:
        template = _TEMPLATES.get_template("page.html")
        write_text(path, template.render(page=self, commands=_COMMANDS, version=__version__))


def clip_name(clip: Clip) -> str:
    return clip.path.name + (f" at {clip.start:g} s" if clip.start else "")


def player(clip: Clip) -> Player | str:
    try:
        return Player.of(clip)
    except InputError:  # a swapped recipe's clips need not be files
        return "–"


def percent(fraction: float | None, decimals: int = 1) -> str:
    return "–" if fraction is None or math.isnan(fraction) else f"{fraction:.{decimals}%}"


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
