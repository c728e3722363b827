import shutil

import numpy as np
import pytest
from helpers import TINY, buzz, results, run_cli, write_audio
from media import encode


@pytest.fixture
def messy(manifest, tmp_path):
    folder = shutil.copytree(manifest.parent, tmp_path / "data")
    (folder / "zero.wav").touch()
    (folder / "text.wav").write_text("not audio")
    write_audio(folder / "hollow.wav", np.zeros(0))
    write_audio(folder / "nan.wav", np.array([0.0, np.nan]), subtype="FLOAT")
    write_audio(folder / "long.flac", np.zeros(601_000), 1_000)
    names = ["gone.wav", "zero.wav", "text.wav", "hollow.wav", "nan.wav", "long.flac"]
    text = manifest.read_text().replace("size", "size,start,end")
    text += "".join(f"{name},low,s1,2\n" for name in names) + "class0/s1_0.wav,low,s1,2,,3,4\n"
    (folder / "buzzes.csv").write_text(text)
    return folder / "buzzes.csv"


def test_every_problem_is_listed_at_once(messy, tmp_path):
    checked = run_cli("check", messy).fails()
    trained = run_cli("train", messy, "--output_folder", tmp_path / "run", *TINY)
    trained.fails("7 problems", "--skip_bad_files")
    reasons = ["missing", "empty", "cannot be decoded", "no samples", "NaN", "600 s", "not inside"]
    for text in (checked.out, trained.err):
        for row, reason in enumerate(reasons, start=50):
            assert any(f"row {row}" in line and reason in line for line in text.splitlines())
    assert "48 usable clips in 3 classes" in checked.out
    assert "16000 Hz (48 clips)" in checked.out
    assert "0.40 to 0.70 s" in checked.out


def test_skipped_files_are_listed(messy, tmp_path):
    run = run_cli("train", messy, "--output_folder", tmp_path / "run", "--skip_bad_files", *TINY)
    assert "nan.wav" in run.succeeds().err
    assert len(results(tmp_path / "run")["data"]["skipped"]) == 7


def test_a_class_missing_from_training_and_leaks(manifest, tmp_path):
    rows = [
        "0/s0_0.wav,a,x,train",
        "1/s0_0.wav,b,x,train",
        "0/s0_0.wav,a,x,test",
        "2/s0_0.wav,c,y,test",
    ]
    text = "path,label,speaker,split\n" + "".join(f"class{row}\n" for row in rows)
    (tmp_path / "m.csv").write_text(text + "class1/s1_0.wav,b,z,\n")
    out = run_cli("check", tmp_path / "m.csv", "--data_root", manifest.parent).fails().out
    assert "the class 'c' has no clips in the training split" in out
    assert "its split is empty" in out
    assert "warning: m.csv, row 4" in out and "same recording" in out
    assert "in both training and test: 'x'" in out


def test_a_folder_with_a_class_too_small_and_a_loose_file(manifest, tmp_path):
    folder = shutil.copytree(manifest.parent, tmp_path / "data")
    assert "No problems" in run_cli("check", folder).succeeds().out
    write_audio(folder / "rare/only.wav")
    write_audio(folder / "loose.wav")
    out = run_cli("check", folder).fails().out
    assert "'rare' is too small to split" in out
    assert "loose.wav: it has no class" in out


@pytest.mark.parametrize("suffix", ["wav", "ogg", "mp3", "flac"])
def test_a_cut_off_file_is_named(manifest, tmp_path, suffix):
    folder = shutil.copytree(manifest.parent, tmp_path / "data")
    path = write_audio(folder / f"class0/cut.{suffix}", buzz(110, 9))
    assert "cut." not in run_cli("check", folder).out
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert f"cut.{suffix}" in run_cli("check", folder).out


def test_a_long_file_with_no_length_in_its_header_is_refused(tmp_path):
    write_audio(tmp_path / "a/1.wav")
    encode(tmp_path / "b/long.flac", np.zeros(601_000), 1_000, "flac", "flac", piped=True)
    assert "long.flac: it lasts over 600 s" in run_cli("check", tmp_path).fails().out


def test_wrong_folders(tmp_path):
    run_cli("check", tmp_path / "nowhere").fails("does not exist")
    run_cli("check", tmp_path).fails("sub-folder")
