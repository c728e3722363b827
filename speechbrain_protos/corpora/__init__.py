"""Corpus readers: `folder -> Corpus`."""

from speechbrain_protos.corpora.audio_folder import read_audio_folder
from speechbrain_protos.corpora.esc50 import read_esc50
from speechbrain_protos.corpora.iemocap import read_iemocap
from speechbrain_protos.corpora.prepared import has_own_manifests, write_manifests
from speechbrain_protos.corpora.records import Clip, Corpus
from speechbrain_protos.corpora.speech_commands import read_speech_commands

__all__ = [
    "Clip",
    "Corpus",
    "has_own_manifests",
    "read_audio_folder",
    "read_esc50",
    "read_iemocap",
    "read_speech_commands",
    "write_manifests",
]
