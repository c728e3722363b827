"""Any level and any length gets an answer or a message, and silence gets no class."""

import json
import shutil

import numpy as np
import pytest
from helpers import PITCHES, TINY, buzz, placed, room, run_cli, write_audio
from hypothesis import example, given, settings
from hypothesis import strategies as st
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier
from speechbrain_protos.audio import Recording

SHAPES = {
    "noise": lambda count: np.random.default_rng(0).uniform(-1, 1, count),
    "buzz": lambda count: buzz(200, count / 16_000, level=0.5),
    "offset": np.ones,
    "click": lambda count: np.arange(count) == count // 2,
}


@pytest.fixture(scope="module")
def model(trained):
    return trained("--views", 3) / "model"


@settings(max_examples=25)
@given(
    shape=st.sampled_from(list(SHAPES)),
    level=st.sampled_from([0, 1e-40, 1e-12, 1e-6, 1e-5, 1e-4, 1e-2, 1, 99, 2**15, 2**31]),
    count=st.sampled_from([1, 2, 159, 320, 401, 1_600, 16_000, 80_000]),
    rate=st.sampled_from([8_000, 16_000, 44_100]),
)
@example(shape="noise", level=1e-6, count=80_000, rate=16_000)
@example(shape="noise", level=1e-6, count=500_000, rate=16_000)
def test_no_file_ends_a_batch(model, tmp_path_factory, shape, level, count, rate):
    folder = tmp_path_factory.mktemp("batch")
    odd = write_audio(
        folder / "odd.wav", float(level) * SHAPES[shape](count), rate, subtype="FLOAT"
    )
    good = write_audio(folder / "good.wav", placed(room(2), (1, buzz(110))))
    for command in ("predict", "detect"):
        result = run_cli(command, model, odd, good)
        assert (result.rows[-1]["path"], result.rows[-1]["label"]) == (str(good), "low")
        assert all(np.isfinite(float(row["probability"])) for row in result.rows)
        if level > 100:
            result.fails("odd.wav", "integer scale")
        elif level <= 1:
            result.succeeds()
        if command == "predict" and level <= 1e-5:
            assert result.rows[0]["label"] == "unknown"
    run_cli("embed", model, odd, good, "--output", folder / "e.npz")
    with np.load(folder / "e.npz") as stored:
        assert stored["paths"][-1] == str(good) and np.isfinite(stored["embeddings"]).all()


def test_a_silent_window_is_unknown(model, tmp_path):
    path = write_audio(tmp_path / "a.wav", np.concatenate([buzz(110), np.zeros(8_000)]))
    assert [answer.label for answer in Classifier(model).timeline(path, 0.5)] == ["low", "unknown"]


def test_silence_may_be_a_class(manifest, model, tmp_path):
    renamed = shutil.copytree(model, tmp_path / "model")
    description = json.loads((renamed / "model.json").read_text())
    likeliest = Classifier(model).predict(np.zeros(8_000)).likeliest
    description["labels"][description["labels"].index(likeliest)] = "_silence_"
    (renamed / "model.json").write_text(json.dumps(description))
    assert Classifier(renamed).predict(np.zeros(8_000)).label == "_silence_"

    shutil.copytree(manifest.parent / "class0", tmp_path / "data/low")
    for n in range(16):
        write_audio(tmp_path / f"data/off/{n}.wav", np.zeros(8_000 + n))
    options = ("--output_folder", tmp_path / "run", *TINY, "--objective", "ridge")
    run_cli("train", tmp_path / "data", *options).succeeds()
    assert Classifier(tmp_path / "run/model").predict(np.zeros(8_000)).label == "off"


def test_speechbrains_loader_finds_the_sound_as_predict_does(model, tmp_path):
    ours, theirs = Classifier(model), EncoderClassifier.from_hparams(source=str(model))
    for label, pitch in PITCHES.items():
        path = write_audio(tmp_path / "a.wav", placed(room(7), (3, buzz(pitch))))
        scores, _, _, answer = theirs.classify_file(str(path))
        expected = list(ours.predict(path).probabilities.values())
        assert answer == [label] and scores[0].exp().tolist() == pytest.approx(expected, abs=1e-4)


def test_a_wav_file_is_read_past_a_recorders_2_gib(tmp_path):
    header = bytearray(write_audio(tmp_path / "a.wav").read_bytes()[:44])
    header[4:8] = (0x7FFF_F024).to_bytes(4, "little")
    header[40:44] = (0x7FFF_F000).to_bytes(4, "little")
    samples = 0x7FFF_F000 // 2 + 16_000
    with (tmp_path / "a.wav").open("wb") as file:  # sparse, so it takes no room
        file.write(header)
        file.seek(44 + 0x7FFF_F000)
        file.write(b"\x11" * 32_000)
    with Recording(tmp_path / "a.wav") as recording:
        assert recording.seconds is None and recording.count(samples - 8_000) == 8_000
