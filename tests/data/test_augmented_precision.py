"""Augmented copies are encoded in bf16 only on a CPU that has it, and clips never are."""

import pytest
import torch

from speechbrain_protos.corpora import read_audio_folder
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.segments import Segment
from speechbrain_protos.data.table import ClipTable
from speechbrain_protos.encoders import WhisperEncoder


@pytest.mark.parametrize("has_bf16", [False, True])
def test_only_views_lose_precision(manifest, tmp_path, monkeypatch, has_bf16):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    torch.manual_seed(0)
    encoder = WhisperEncoder(**WhisperEncoder.tiny_arguments).freeze()
    encoder.pretrained = True
    clip = Segment(ClipTable(read_audio_folder(manifest)).corpus.clips[0])
    segments, cache = [clip, *clip.views(1, 0, None)], FeatureCache(tmp_path, encoder)
    cache.fill(segments, encoder, "cpu", progress=False)
    exact = [encoder(torch.from_numpy(segment.load())[None]) for segment in segments]
    clip_error, view_error = (
        (cache[segment] - vector).norm() / vector.norm()
        for segment, vector in zip(segments, exact, strict=True)
    )
    assert clip_error < 1e-6 and view_error < 0.02
    assert (view_error > 1e-6) == has_bf16
