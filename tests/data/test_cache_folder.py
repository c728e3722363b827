"""The cache is private and bounded, and asks little of its file system."""

import mmap
import os
import resource
import stat
import time

import numpy as np
import pytest
from helpers import TINY, buzz, run_cli, write_audio

from speechbrain_protos.data.cache_folder import SIZE_VARIABLE, drop_least_recently_used
from speechbrain_protos.data.store import Store

MEGABYTE = np.zeros(1_000_000, np.uint8)


def test_more_shards_than_descriptors_with_no_mmap(tmp_path, monkeypatch):
    monkeypatch.delattr(mmap, "mmap")
    for number in range(300):
        Store(tmp_path, "kind").put(number, np.array([number]))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        reader = Store(tmp_path, "kind")
        found = [reader.get(number) for number in range(300)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert np.concatenate(found).tolist() == list(range(300))


@pytest.mark.parametrize("place", ["features", "clips/corpus/audio"])
def test_only_the_owner_can_read_it(tmp_path, place):
    root, section = tmp_path / "cache", tmp_path / "cache" / place.partition("/")[0]
    Store(root / place, "kind").put(0, MEGABYTE)
    assert not any(path.stat().st_mode & 0o077 for path in [root, section, *root.rglob("*.*")])

    (root / "notes.txt").touch()  # a folder that has other uses stays as it is
    for path in (root, section):
        path.chmod(0o755)
    Store(root / place, "kind")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (root, section)] == [0o755, 0o700]


def test_what_was_used_longest_ago_goes(tmp_path, monkeypatch):
    places = ["features", "clips/corpus/audio", "features", "factors"]
    for number, place in enumerate(places):
        (store := Store(tmp_path / place, number)).put(0, MEGABYTE)
        days_ago = time.time() - (9 - number) * 86_400
        os.utime(next(store.folder.glob("*.index")), (days_ago, days_ago))
    (users := tmp_path / "features/mine.npy").write_bytes(MEGABYTE)

    def kept():
        return [any(Store(tmp_path / p, n).folder.iterdir()) for n, p in enumerate(places)]

    Store(tmp_path / "features", 0).get(0)
    monkeypatch.setenv(SIZE_VARIABLE, "0.0025")
    drop_least_recently_used(tmp_path)
    assert kept() == [True, False, False, True]
    monkeypatch.setenv(SIZE_VARIABLE, "0")
    drop_least_recently_used(tmp_path)
    assert kept() == [True, False, False, False] and users.exists()  # the first is in use


def test_a_run_over_the_limit_keeps_its_own_old_entries(own, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    train = (
        "train",
        own,
        *TINY,
        "--objective",
        "ridge",
        "--cache_folder",
        cache,
        "--output_folder",
    )
    run_cli(*train, tmp_path / "first").succeeds()
    needed = list(cache.glob("features/*/*.index"))
    (other := Store(cache / "features", "another run's")).put(0, MEGABYTE)
    for index in cache.rglob("*.index"):
        os.utime(index, (0, 0))
    write_audio(own.parent / "class0/s0_0.wav", buzz(111))  # so that a new shard is written first
    monkeypatch.setenv(SIZE_VARIABLE, "0")
    run_cli(*train, tmp_path / "second").succeeds()
    assert all(index.exists() for index in needed) and not any(other.folder.iterdir())
