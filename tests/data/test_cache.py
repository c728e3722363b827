"""The store, the table of clips and the feature cache."""

import functools
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    TINY,
    buzz,
    run_cli,
    run_ranks,
    write_audio,
    write_corpus,
)

from speechbrain_protos import InputError
from speechbrain_protos.audio import Recording, load_audio
from speechbrain_protos.config.settings import Settings
from speechbrain_protos.corpora import check_file
from speechbrain_protos.data import table
from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.segments import Segment
from speechbrain_protos.data.store import Store
from speechbrain_protos.encoders import ECAPAEncoder, encoder_class
from speechbrain_protos.own_code import measure_digest

SHORT = (*TINY, "--number_of_epochs", 2, "--min_batches", 1)
TRAINING_CLIP, TEST_CLIP = "class0/s2_0.wav", "class0/s0_0.wav"


@pytest.fixture
def decodes(monkeypatch):
    """How often each file's samples are decoded."""
    counts, blocks = Counter(), Recording.blocks

    def counting(self, *arguments, **options):
        counts[self.path] += 1
        return blocks(self, *arguments, **options)

    monkeypatch.setattr(Recording, "blocks", counting)
    return counts


def command(data, folder, *options, name="run"):
    places = ("--output_folder", folder / name, "--cache_folder", folder / "cache")
    return ["train", data, *places, *SHORT, *options]


def checked(data, folder):
    places = {"data_folder": data, "output_folder": folder, "cache_folder": folder / "cache"}
    return Data(Settings(**places), progress=False)


def test_writers_share_a_store_in_numpys_format(tmp_path):
    first, second = Store(tmp_path, "kind"), Store(tmp_path, "kind")
    for number in range(200):
        (first, second)[number % 2].put(number, np.full((number, 2), number, np.float32).T)
    reader = pickle.loads(pickle.dumps(first))
    assert all(np.array_equal(reader.get(n), np.full((2, n), n)) for n in range(200))
    assert reader.sizes([5, 200]) == [168, 0] and Store(tmp_path, "other").get(5) is None
    assert len(list(first.folder.iterdir())) == 4
    with min(first.folder.glob("*.npy")).open("rb") as shard:
        assert [np.load(shard).shape for _ in range(3)] == [(2, 0), (2, 2), (2, 4)]


@pytest.mark.parametrize("suffix", ["npy", "index"])
@pytest.mark.parametrize("damage", ["cut", "emptied", "scrambled", "deleted"])
def test_a_damaged_entry_is_missing_until_it_is_stored_again(tmp_path, suffix, damage):
    Store(tmp_path, 0).put_all((n, np.arange(100) + n) for n in range(9))
    (path,) = tmp_path.glob(f"*/*.{suffix}")
    content, half = path.read_bytes(), path.stat().st_size // 2 + 1
    noise = np.random.default_rng(0).bytes(half // 2)
    changed = {"cut": content[:half], "scrambled": noise + content[len(noise) :]}
    path.unlink() if damage == "deleted" else path.write_bytes(changed.get(damage, b""))
    store = Store(tmp_path, 0)
    lost = [n for n in range(9) if store.get(n) is None]
    assert lost and (len(lost) < 9) == (damage in changed)
    store.put_all((n, np.arange(100) + n) for n in lost)
    assert all(np.array_equal(Store(tmp_path, 0).get(n), np.arange(100) + n) for n in range(9))


def test_a_clip_is_decoded_once_and_again_only_when_it_changes(own, tmp_path, decodes):
    options = ("--views", 1, "--objective", "joint")
    run_cli(*command(own, tmp_path, *options)).succeeds()
    assert set(decodes.values()) == {1}
    assert len(decodes) == 48 and len(list(tmp_path.glob("cache/**/*.*"))) == 10
    decodes.clear()
    write_audio(edited := own.parent / TRAINING_CLIP, buzz(111))
    checked(own, tmp_path)
    assert decodes == {edited: 1}
    edited.write_text("no longer audio")
    assert "cannot be decoded" in checked(own, tmp_path).findings.bad_clips[0]


def test_the_table_gives_what_the_check_and_the_reader_give(tmp_path):
    write_audio(tmp_path / "a.flac", buzz(200, 3, 44_100), 44_100)
    write_audio(tmp_path / "b.wav", buzz(300, 1))
    (tmp_path / "m.csv").write_text("path,label,start,end\na.flac,x,,\na.flac,y,1,2.5\nb.wav,x,,\n")
    first, again = (checked(tmp_path / "m.csv", tmp_path) for _ in range(2))
    assert first.clips == again.clips and first.table.rows.tobytes() == again.table.rows.tobytes()
    assert [clip.seconds for clip in again.clips] == [3, 1.5, 1]
    for clip, kept in zip(again.clips, ["float32", "float32", "int16"], strict=True):
        assert clip.kept(clip.audio_id).dtype == kept
        found, expected = clip.load(), load_audio(clip.path, clip.start, clip.end)
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_killed_pass_goes_on_where_it_was(manifest, tmp_path, decodes, monkeypatch):
    def interrupted(*clip):
        if len(decodes) == 35:
            raise KeyboardInterrupt
        return sound(*clip)

    sound = check_file._sound
    monkeypatch.setattr(table, "_CLIPS_A_TASK", 10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(check_file, "_sound", interrupted)
        checked(manifest, tmp_path)
    decodes.clear()
    assert len(checked(manifest, tmp_path).clips) == 48 and len(decodes) == 18


def test_workers_read_what_the_trainer_would(manifest, tmp_path, monkeypatch, decodes):
    monkeypatch.setattr(table, "workers", lambda: 2)
    alone = checked(manifest, tmp_path / "alone")
    monkeypatch.setattr(table, "_WORTH_WORKERS", 1)
    helped = checked(manifest, tmp_path / "helped")
    assert helped.table.rows.tobytes() == alone.table.rows.tobytes()
    np.testing.assert_array_equal(helped.clips[-1].load(), alone.clips[-1].load())
    assert decodes.total() == 48  # all of them for the first table


def note_checks(folder):
    check = check_file._check

    def noting(clip, keep_samples):
        with (folder / os.environ["RANK"]).open("a") as file:
            print(clip.path, file=file)
        return check(clip, keep_samples)

    check_file._check = noting


def test_ranks_share_the_pass(manifest, tmp_path):
    prepare = functools.partial(note_checks, tmp_path)
    assert run_ranks(command(manifest, tmp_path), 2, prepare) == [0, 0]
    first, second = ((tmp_path / rank).read_text().splitlines() for rank in "01")
    assert len(first) == len(second) == 24 and len({*first, *second}) == 48


def test_a_file_that_is_replaced_is_never_stored_under_its_old_digest(own, tmp_path, monkeypatch):
    path, digest = own.parent / TRAINING_CLIP, check_file.file_digest

    def replacing(file):
        if file == path:
            write_audio(path, buzz(999, 0.9))
        return digest(file)

    with monkeypatch.context() as patch:
        patch.setattr(check_file, "file_digest", replacing)
        assert "changed while it was being read" in checked(own, tmp_path).findings.bad_clips[0]
    (clip,) = (clip for clip in checked(own, tmp_path).clips if clip.path == path)
    write_audio(path, buzz(111))
    assert len(clip.load()) == 14_400
    with pytest.raises(InputError, match="has changed since it was checked"):
        replace(clip, kept=None).load()


@pytest.mark.parametrize("name", ["whisper", "beats", "ast", "ecapa", "wav2vec2"])
def test_uneven_clips_share_a_batch_and_keep_their_features(tmp_path, monkeypatch, name):
    data = write_corpus(tmp_path, speakers=2, durations=np.linspace(0.3, 1.5, 99))
    kind, sizes = encoder_class(name), []
    encoder = kind(**kind.tiny_arguments, **({"frames": 64} if name == "ast" else {}))
    for parameter in encoder.freeze().parameters():  # biases of zero would hide a leak
        parameter += 0.05 * torch.randn(parameter.shape, generator=torch.Generator())
    heard, encode = list(map(Segment, checked(data, tmp_path).clips)), encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda x, n: (sizes.append(len(x)), encode(x, n))[1])
    (cache := FeatureCache(tmp_path, encoder)).fill(heard, encoder, "cpu", progress=False)
    assert (max(sizes) > 5) == (name in ("whisper", "beats", "ast"))
    for segment in heard:
        alone = encoder(torch.from_numpy(segment.load())[None])
        torch.testing.assert_close(cache[segment], alone, atol=1e-4, rtol=1e-4)


def test_a_frozen_encoder_runs_in_the_precision_that_was_asked_for(manifest, tmp_path):
    encoder, kinds = ECAPAEncoder(**ECAPAEncoder.tiny_arguments).freeze(), []
    for part in (encoder.filter_bank, encoder.model.fc):
        part.register_forward_hook(lambda module, inputs, output: kinds.append(output.dtype))
    segment = Segment(checked(manifest, tmp_path).clips[0])
    caches = [FeatureCache(tmp_path, encoder, precision) for precision in ("bf16", "fp32")]
    for cache in caches:
        cache.fill([segment], encoder, "cpu", progress=False)
    half, full = (cache[segment] for cache in caches)
    assert kinds == [torch.float32, torch.bfloat16, torch.float32, torch.float32]
    assert 0 < (half - full).abs().max() < 0.05 * full.abs().max()


def test_one_long_clip_does_not_swell_its_batch(own, tmp_path, monkeypatch):
    for clip in (TRAINING_CLIP, TEST_CLIP):
        write_audio(own.parent / clip, buzz(110, 45 + (clip == TRAINING_CLIP)))
    sizes, encode = [], ECAPAEncoder.encode

    def noting(self, frames, counts):
        sizes.append((self.training, *frames.shape[:2]))
        return encode(self, frames, counts)

    monkeypatch.setattr(ECAPAEncoder, "encode", noting)
    options = ("--encoder", "ecapa", "--valid_fraction", 0, "--find_sound", False, "--debug")
    trained = run_cli(*command(own, tmp_path, *options, "--batch_size", 18)).succeeds()
    for text in (trained.err, run_cli("check", own).out):
        assert f"{TRAINING_CLIP}: it lasts 46 s" in text and "--sentence_len" in text
    assert max(frames for training, _, frames in sizes if training) == 1_000
    assert max(clips * frames for _, clips, frames in sizes) == 18 * 1_000


def test_a_change_to_any_of_an_encoders_code_changes_its_key(tmp_path):
    package = shutil.copytree(ROOT / "speechbrain_protos", tmp_path / "speechbrain_protos")
    script = "from speechbrain_protos.own_code import *; print(package_digest('encoders'))"

    def key():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    before = key()
    front_end = package / "encoders/kaldi.py"
    front_end.write_text(front_end.read_text().replace("0.97", "0.9"))
    assert key() != before


def test_a_change_to_a_measures_helper_changes_its_key(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (helper := tmp_path / "peak_helper.py").write_text("def peak(x): return x.max()")
    (own := tmp_path / "peak_measure.py").write_text(
        "from peak_helper import peak\ndef gain(): return 2\n"
        "def level(x, rate): return gain() * peak(x)\n"
    )
    level, keys = __import__("peak_measure").level, set()
    for path, old, new in [(own, "", ""), (own, "2", "3"), (helper, "max", "min")]:
        path.write_text(path.read_text().replace(old, new))
        keys.add(measure_digest(functools.partial(level)))
    assert len(keys) == 3
