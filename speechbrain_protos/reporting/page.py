"""One self-contained HTML page, in which all text is escaped."""

import base64
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import soundfile

from speechbrain_protos import __version__
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.corpora import Clip
from speechbrain_protos.files import write_text

PLAYED_SECONDS = 10


class Player(NamedTuple):
    """A table cell that plays audio."""

    source: str

    @classmethod
    def of(cls, clip: Clip) -> "Player":
        last = clip.start + PLAYED_SECONDS
        samples = load_audio(clip.path, clip.start, min(clip.end or last, last))
        sound = io.BytesIO()
        soundfile.write(sound, samples.clamp(-1, 1).numpy(), SAMPLE_RATE, format="MP3")
        return cls(_data_url("audio/mpeg", sound.getvalue()))


class Page:
    """Blocks from top to bottom."""

    def __init__(self, title: str, subtitle: str):
        self.title, self.subtitle = title, subtitle
        self.blocks: list[dict[str, Any]] = []

    def section(self, heading: str, text: str = "") -> None:
        self.blocks.append({"kind": "heading", "text": heading})
        self.text(text)

    def text(self, text: str) -> None:
        if text:
            self.blocks.append({"kind": "text", "text": text})

    def warn(self, text: str) -> None:
        self.blocks.append({"kind": "warning", "text": text})

    def headline(self, figures: dict[str, str]) -> None:
        self.blocks.append({"kind": "headline", "figures": figures})

    def figure(self, svg: bytes, description: str) -> None:
        source = _data_url("image/svg+xml", svg)
        self.blocks.append({"kind": "figure", "source": source, "text": description})

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.blocks.append({"kind": "table", "header": header, "rows": list(rows)})

    def write(self, path: Path) -> None:
        template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        render = jinja2.Template(template, autoescape=True, trim_blocks=True).render
        write_text(path, render(page=self, version=__version__))


def percent(fraction: float | None, decimals: int = 1) -> str:
    return "–" if fraction is None else f"{fraction:.{decimals}%}"


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
