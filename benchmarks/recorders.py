"""Simulated recorders, and corpora in which the recorder goes with the class."""

import os
import random
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from common import SCRATCH, data, rows

from speechbrain_protos.audio import load_audio
from speechbrain_protos.data import perturbations

FOLDER = Path(os.environ.get("PROTOS_RUNS", SCRATCH.name), "recorders")
# Seconds of echo, the band in Hz, the noise's SNR in dB, and the hum in Hz. Site 0 changes nothing.
SITES = {
    1: (0.4, (300, 4_500), 20, 50),
    2: (0.15, (100, 3_400), 30, 60),
    3: (0.7, (0, 7_000), 25, 0),
    4: (0.25, (500, 6_000), 12, 120),
}


def recorded(wav: np.ndarray, site: int, seed: int) -> np.ndarray:
    echo, band, snr_db, hum = SITES[site]
    draw = np.random.default_rng([site, seed])
    wav = perturbations.reverberant(wav, echo, np.random.default_rng(site))  # one room a site
    wav = perturbations.filtered(wav, *band)
    wav = perturbations.mixed(wav, perturbations.noise(len(wav), 1, draw), snr_db)
    if hum:
        wav = perturbations.mixed(wav, np.sin(2 * np.pi * hum * np.arange(len(wav)) / 16_000), 20)
    return wav / max(1, np.abs(wav).max())


@cache
def path_at(corpus: str, number: int, site: int, source: str | None = None) -> Path:
    """That row of the corpus, or a `source` that was made from it, as the site records it."""
    path = FOLDER / corpus / f"{number}_{site}.wav"
    if not path.exists():
        wav = load_audio(source or data(table(corpus)[number]["path"]))
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, recorded(wav, site, number) if site else wav.clip(-1, 1), 16_000)
    return path


@cache
def table(corpus: str) -> list[dict[str, str]]:
    return rows(data(f"{corpus}.csv"))


def confounded(corpus: str, fold: int, share: float, sites: int = 2) -> list[dict]:
    """A training clip comes from its class's usual site with the probability `share`.

    Each test clip is there twice: from its class's usual site, and from another.
    """
    labels, clips = sorted({row["label"] for row in table(corpus)}), []
    for number, row in enumerate(table(corpus)):
        draw, usual = random.Random(number), (labels.index(row["label"]) + 1) % sites
        is_usual, other = draw.random() < share, (usual + draw.randrange(1, sites)) % sites
        is_test = int(row["fold"]) == fold
        for site in (usual, other) if is_test else (usual if is_usual else other,):
            clips.append(
                {
                    "path": path_at(corpus, number, site),
                    "label": row["label"],
                    "group": row.get("speaker") or row["group"],
                    "split": "test" if is_test else "train",
                    "site": f"site {site}",
                    "pairing": "usual" if site == usual else "swapped",
                }
            )
    return clips
