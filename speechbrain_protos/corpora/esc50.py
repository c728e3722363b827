"""ESC-50 (Piczak, 2015): 2,000 environmental sounds in 50 classes and five folds."""

from pathlib import Path

from speechbrain_protos.corpora.download import download_corpus
from speechbrain_protos.corpora.records import Clip, Corpus, compare_counts, require
from speechbrain_protos.corpora.table import read_rows
from speechbrain_protos.errors import InputError

URL = "https://github.com/karolpiczak/ESC-50/archive/master.zip"  # published with no checksum


def read_esc50(folder: str | Path, download: bool = False) -> Corpus:
    """Read the release, with its official folds. `download` fetches it into an empty folder."""
    folder = Path(folder).absolute()
    if download:
        download_corpus(URL, folder)
    require(folder, ["meta/esc50.csv", "audio"], "ESC-50", "--download True fetches it (0.6 GB).")

    clips = []
    targets = {}
    for row, cells in read_rows(folder / "meta/esc50.csv", ["filename"]):
        try:
            label = cells["category"]
            fold = int(cells["fold"])
            source = cells["src_file"]
            targets[label] = int(cells["target"])
        except (KeyError, ValueError) as error:
            raise InputError(f"{row} is not as in ESC-50's release: check {error}.") from None
        path = folder / "audio" / cells["filename"]
        clips.append(Clip(path, label, group=source, fold=fold, row=row))
    found = {"clips": len(clips), "classes": len(targets)}
    compare_counts("ESC-50", found, {"clips": 2_000, "classes": 50})
    return Corpus("ESC-50", clips, sorted(targets, key=targets.__getitem__), official_splits=True)
