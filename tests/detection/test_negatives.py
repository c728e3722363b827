"""Learning what is none of the classes: in `train`, and in `teach`."""

import json

import numpy as np
import pytest
import torch
from helpers import PITCHES, TINY, buzz, composed, placed, room, run_cli, write_audio
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier, InputError
from speechbrain_protos.corpora.splits import sample_by_class
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.negatives import negatives_for
from speechbrain_protos.detection import fitting
from speechbrain_protos.detection.pieces import load_pieces
from speechbrain_protos.detection.rows import Rows
from speechbrain_protos.detection.windows import CLIP, PLACED, Audio, WindowSynthesiser
from speechbrain_protos.model.ridge import Ridge, SufficientStatistics
from speechbrain_protos.pipeline.teach import teach

VIEWS = ("--views", 3)
LURE = 235  # Hz: near the middle class, and not of it


def lures(seconds=12, seed=0):
    draw = np.random.default_rng(seed)
    starts = np.arange(0.5, seconds - 1, 1.5)
    sounds = ((t, buzz(LURE * draw.uniform(0.99, 1.01), seed=seed)) for t in starts)
    return placed(room(seconds, seed=seed), *sounds)


def negatives_of(data, negatives, **overrides):
    places = {"data_folder": data, "output_folder": "unused", "negatives": negatives}
    settings = composed(**places | overrides).settings
    checked = Data(settings, progress=False)
    splits = checked.splits()
    return negatives_for(checked, splits).stretches, checked, splits


@pytest.mark.parametrize("objective", ["prototypes", "ridge"])
def test_negatives_end_the_false_alarms_and_are_no_class(manifest, trained, tmp_path, objective):
    assert len(list(Classifier(trained(*VIEWS) / "model").detect(lures(seed=9)))) > 3
    write_audio(tmp_path / "lures/long.flac", lures(40))
    options = ("--negatives", tmp_path / "lures", "--objective", objective, *TINY, *VIEWS)
    command = ("train", manifest, "--output_folder", tmp_path / "run", *options)
    assert "no effect: negatives" not in (said := run_cli(*command).succeeds().err)
    assert "negatives," not in said and "Negatives: 0.7 min" in said
    assert not any("lures" in path.read_text() for path in (tmp_path / "run/recipe").iterdir())
    classifier = Classifier(tmp_path / "run/model")
    assert sorted(classifier.labels) == sorted(PITCHES)
    assert not list(classifier.detect(lures(seed=9)))
    assert [e.label for e in classifier.detect(placed(room(3), (1, buzz(200))))] == ["middle"]
    rejecting = Classifier(tmp_path / "run/model", false_rejection_rate=0.3)
    assert rejecting.predict(buzz(LURE)).rejected and not rejecting.predict(buzz(200)).rejected
    write_audio(tmp_path / "lures/more.flac")
    run_cli(*command).fails("negative recordings")


def test_false_alarms_are_fed_back_and_a_taught_class_is_detected(manifest, trained, tmp_path):
    model, day = trained(*VIEWS) / "model", write_audio(tmp_path / "day.wav", lures())
    (tmp_path / "alarms.csv").write_text(run_cli("detect", model, day).succeeds().out)
    options = ("--negatives", tmp_path / "alarms.csv", "--output_folder")
    assert "and 0 do now" in run_cli("teach", model, *options, tmp_path / "new").succeeds().err
    old, new = Classifier(model), Classifier(tmp_path / "new")
    assert not list(new.detect(lures(seed=9)))
    assert new.predict(buzz(200)).probabilities == old.predict(buzz(200)).probabilities
    assert [e.label for e in new.detect(placed(room(3), (1, buzz(200))))] == ["middle"]
    wrong = ("--negatives", manifest.parent / "class0", "--output_folder", tmp_path / "worse")
    assert "scores of 'low' fell" in run_cli("teach", model, *wrong).succeeds().err
    run_cli("teach", trained() / "model", *options, tmp_path / "b").fails("has no detector")
    run_cli("teach", model, "--output_folder", tmp_path / "b").fails(
        "clips to teach, negatives, or"
    )

    for n in range(8):
        write_audio(tmp_path / f"shrill/{n}.wav", buzz(600 + 5 * n, seed=n))
    ridge = trained(*VIEWS, "--objective", "ridge") / "model"
    teach(ridge, None, tmp_path / "c", negatives=day)
    teach(tmp_path / "c", tmp_path / "shrill", tmp_path / "d")
    scene = placed(room(5), (1, buzz(612)), (2.5, buzz(LURE)), (4, buzz(110)))
    assert [event.label for event in Classifier(tmp_path / "d").detect(scene)] == ["shrill", "low"]
    taught = Classifier(tmp_path / "d", false_rejection_rate=0.1)
    assert not any(a.rejected for a in taught.predict_files((tmp_path / "shrill").iterdir()))


@pytest.mark.parametrize(
    "text",
    [
        "path\na.wav\nb.wav\n",
        "My hums\n\nPath;Note\r\na.wav;x\r\n;\r\nb.wav;y\r\n",
        "path,label\na.wav,\nb.wav,low",
    ],
)
def test_a_manifest_of_negatives_needs_only_paths(manifest, tmp_path, text):
    paths = {write_audio(tmp_path / name) for name in ("a.wav", "b.wav")}
    (tmp_path / "none.csv").write_text(text)
    assert {clip.path for clip in negatives_of(manifest, tmp_path / "none.csv")[0]} == paths


def test_negatives_of_the_test_side_are_left_out_and_bad_ones_named(manifest, tmp_path):
    rows = ["a.wav,s0,", "b.wav,s1,", "c.wav,other,1", "d.wav,other,2"]  # s0 speaks in fold 1
    for row in rows:
        write_audio(tmp_path / row[:5])
    (table := tmp_path / "none.csv").write_text("\n".join(["path,speaker,fold", *rows]))
    assert sorted(clip.path.name for clip in negatives_of(manifest, table)[0]) == ["b.wav", "d.wav"]
    (tmp_path / "d.wav").write_bytes(b"no audio")
    with pytest.raises(InputError, match=r"d\.wav.*skip_bad_files"):
        negatives_of(manifest, table)
    assert len(negatives_of(manifest, table, skip_bad_files=True)[0]) == 1
    with pytest.raises(InputError, match="No negatives are left"):
        negatives_of(manifest, manifest.parent)


def test_the_stretches_between_labels_are_offered_and_hold_no_label(tmp_path):
    events = [(1 + 3 * n, ["low", "high"][n % 2]) for n in range(6)]
    for n in range(5):
        sounds = ((start, buzz(PITCHES[label], seed=n)) for start, label in events)
        write_audio(tmp_path / f"field/{n}.wav", placed(room(19, seed=n), *sounds))
        lines = (f"{start}\t{start + 0.5}\t{label}\n" for start, label in events)
        (tmp_path / f"field/{n}.txt").write_text("".join(lines))
    write_audio(tmp_path / "field/unread.wav")
    options = ("--output_folder", tmp_path / "run", *TINY, "--objective", "ridge")
    assert f"--negatives {tmp_path}/field" in run_cli("train", tmp_path / "field", *options).err
    stretches, data, splits = negatives_of(tmp_path / "field", tmp_path / "field")
    assert {c.path for c in stretches} == {data.clips[i].path for i in splits.train + splits.valid}
    pieces = load_pieces(stretches, window=0.5)
    assert len(pieces) > 15 and max(np.abs(piece.wav).max() for piece in pieces) < 0.01


def test_reversed_noise_is_no_negative_but_a_reversed_glide_is():
    """With the sound's first and second half as the encoder's vector, in a few bands."""
    draw, time = np.random.default_rng(0), np.arange(8_000) / 16_000
    glides = [
        0.1 * np.sin(2 * np.pi * (f + 3_000 * time) * time) for f in draw.uniform(300, 400, 16)
    ]
    wavs = [*glides, *(room(0.5, 0.05, seed) for seed in range(16))]
    clips = [Audio(wav, fold=n % 4, label=n // 16) for n, wav in enumerate(wavs)]
    synthesiser = WindowSynthesiser(clips, [], 0.5, views=False)
    heard = [*clips, *synthesiser.single_sounds(150), *synthesiser.synthetic_negatives(150)]
    spectra = np.abs(np.fft.rfft(np.array([w.wav for w in heard]).reshape(-1, 2, 4_000)))[..., 1:]
    bands = np.log(spectra.reshape(len(heard), 2, 16, -1).mean(axis=3) + 1e-4).reshape(-1, 32)
    vectors = np.float32(bands - bands.mean(axis=1, keepdims=True))
    rows = Rows.of(w._replace(wav=v) for w, v in zip(heard, vectors, strict=True))
    inputs = fitting.new_detector(rows, 2).rows(rows.vectors)
    targets = torch.eye(2)[rows.labels] * rows.are(CLIP, PLACED)[:, None]
    ridge = Ridge(
        SufficientStatistics.empty(32).with_rows(inputs, targets), torch.eye(2), balance=False
    )
    dropped = fitting._like_their_class(rows, inputs @ ridge.weights(32.0), "ab")
    assert dropped[rows.are("reversed") & (rows.labels == 1)].all()
    assert dropped[rows.are("reversed") & (rows.labels == 0)].float().mean() < 0.2


def test_rejection_is_calibrated_on_every_class():
    labels = np.repeat(range(35), 280)
    assert set(np.bincount(labels[sample_by_class(labels.tolist(), 1_000)])) == {28, 29}


def test_a_model_with_a_detector_is_a_start_and_loads_in_speechbrain(manifest, trained, tmp_path):
    model, clip = trained(*VIEWS) / "model", manifest.parent / "class0/s0_0.wav"
    options = ("--init_from", model, "--output_folder", tmp_path, *TINY, "--number_of_epochs", 1)
    run_cli("train", manifest, *options).succeeds()
    assert json.loads((tmp_path / "model/model.json").read_text())["detection"] is None
    assert EncoderClassifier.from_hparams(source=str(model)).classify_file(str(clip))[3] == ["low"]
