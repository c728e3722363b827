"""An output folder on a cluster's disks."""

import errno
import fcntl
import functools
import os
import shutil
import sys

import pytest
from helpers import TINY, assert_same_weights, run_cli, run_ranks

from speechbrain_protos.data import dataset
from speechbrain_protos.training import stored_clips


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_run_resumes_where_there_are_no_locks(trained, manifest, tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    run = shutil.copytree(trained(), tmp_path / "run")
    (run / ".lock").write_text("1\nanother-node\n")
    monkeypatch.setattr(fcntl, "flock", refuse)
    assert "Resuming" in run_cli("train", manifest, "--output_folder", run, *TINY).succeeds().err


def on_a_disk_of_its_own(root):
    folder = root / os.environ["RANK"]
    folder.mkdir()
    os.chdir(folder)
    sys.stderr = (folder / "errors").open("w", buffering=1)


def test_nodes_that_do_not_share_it_are_refused_at_the_start(manifest, tmp_path):
    arguments = ["train", manifest, "--output_folder", "run", *TINY]
    assert run_ranks(arguments, 2, functools.partial(on_a_disk_of_its_own, tmp_path)) == [1, 1]
    assert "a disk that all the nodes share" in (tmp_path / "0/errors").read_text()


def test_a_run_keeps_its_clips_when_a_later_version_reads_otherwise(
    trained, own, tmp_path, monkeypatch
):
    run = shutil.copytree(trained(), tmp_path / "run")
    monkeypatch.setattr(stored_clips, "package_digest", lambda *_: "a later version")
    monkeypatch.delattr(dataset, "read_audio_folder")
    run_cli("train", own, "--output_folder", run, *TINY).succeeds()  # and the data has moved
    assert_same_weights(run, trained())
