"""Recordings with their label files beside them: `NAME.txt` or `NAME.selections.txt`, for one."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from speechbrain_protos.audio import is_audio
from speechbrain_protos.corpora.audacity import is_audacity, read_audacity
from speechbrain_protos.corpora.columns import OTHER_PATHS, PATHS, names_in
from speechbrain_protos.corpora.manifest import manifest_corpus, read_table
from speechbrain_protos.corpora.raven import BEGIN, read_raven
from speechbrain_protos.corpora.records import Corpus, join
from speechbrain_protos.corpora.table import NoHeader, read_text
from speechbrain_protos.errors import InputError, some

_SUFFIXES = (".txt", ".csv", ".tsv")


def read_file(
    path: Path, label_column: str, data_root: Path | None, recordings: Sequence[Path] | None = None
) -> Corpus:
    """Read a manifest or a label file. One of a folder's many gets the `recordings` of its name."""

    def recording() -> Path:
        return _the_recording(path, recordings or [], data_root or path.parent)

    try:
        rows = read_table(path, label_column)
    except NoHeader:
        rows = None
    if recordings is not None and not rows and (rows == [] or not read_text(path).strip()):
        return Corpus(path.stem, [])  # nothing was found in this recording
    names = names_in(rows or [])
    if not {*PATHS, *OTHER_PATHS, BEGIN} & set(names) and is_audacity(path):
        return read_audacity(path, recording())
    if rows is None:
        raise NoHeader(
            f"{path} has no header row. It needs one that names the columns path and label, "
            "unless every line is Audacity's start, end and label, with tabs between them."
        )
    if BEGIN in names and not set(PATHS) & set(names):
        return read_raven(path, rows, label_column, data_root, recording)
    if recordings and not {*PATHS, *OTHER_PATHS} & set(names):
        rows = [(row, {**cells, "path": str(recording())}) for row, cells in rows]
    return manifest_corpus(path, rows, label_column, data_root)


def pair_up(files: Sequence[Path], recordings: Sequence[Path]) -> dict[Path, list[Path]]:
    """Each text file that is named after recordings in its folder, with those recordings.

    >>> pairs = pair_up([Path("a.Table.1.selections.txt"), Path("b.txt")], [Path("a.wav")])
    >>> [(text.name, recording.name) for text, (recording,) in pairs.items()]
    [('a.Table.1.selections.txt', 'a.wav')]
    """
    if not (texts := [file for file in files if file.name.lower().endswith(_SUFFIXES)]):
        return {}
    folders = {text.parent for text in texts}
    by_name = defaultdict(list)
    for recording in recordings:
        if recording.parent in folders:
            for name in {recording.name, recording.stem}:
                by_name[recording.parent, name.casefold()].append(recording)
    pairs = {}
    for text in texts:
        name = text.stem.casefold().removesuffix("_labels")
        while name and (text.parent, name) not in by_name:
            name = name.rpartition(".")[0]
        if name:
            pairs[text] = by_name[text.parent, name]
    return pairs


def holds_times(path: Path) -> bool:
    """Whether a text file looks like timed labels, and not like a transcript or notes."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = unicodedata.normalize("NFKC", file.read(1_000)).casefold()
    is_table = all(word in start.partition("\n")[0] for word in ("start", "end", "label"))
    return is_table or "begin time (s)" in start or is_audacity(path, "\t")


def holds_detections(path: Path) -> bool:
    """Whether a table has the columns that `detect` writes, with a file for each recording."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return "probability" in file.readline(1_000).casefold() and holds_times(path)


def read_label_files(
    name: str,
    label_files: dict[Path, list[Path]],
    recordings: Sequence[Path],
    label_column: str,
    data_root: Path | None,
) -> Corpus:
    parts = []
    for path, owners in label_files.items():
        try:
            parts.append(read_file(path, label_column, data_root, owners))
        except InputError as error:
            parts.append(Corpus(name, [], bad_rows=[str(error).removesuffix(".")]))
    corpus = join(name, parts)
    # The same labels may have been saved in two formats.
    corpus.clips = list({(c.path, c.start, c.end, c.label): c for c in corpus.clips}.values())
    labelled = {clip.path for clip in corpus.clips}
    if idle := [path.name for path in recordings if path not in labelled]:
        corpus.warnings.append(f"these recordings have no labels, and are not used: {some(idle)}")
    sources = defaultdict(list)
    for path, part in zip(label_files, parts, strict=True):
        for recording in {clip.path for clip in part.clips}:
            sources[recording].append(path.name)
    corpus.warnings += [
        f"{recording}: its labels come from several files, {some(names)}; remove any that is stale"
        for recording, names in sources.items()
        if len(names) > 1
    ]
    return corpus


def _the_recording(path: Path, known: Sequence[Path], folder: Path) -> Path:
    if not known:
        folder = folder.absolute()
        beside = [file for file in sorted(folder.glob("[!.]*")) if is_audio(file)]
        known = pair_up([folder / path.name], beside).get(folder / path.name, [])
    if len(known) == 1:
        return known[0]
    if known:
        raise InputError(
            f"{path} could label any of {some(file.name for file in known)}. Give it the whole "
            f"name of one, as in {known[0].name}.txt."
        )
    raise InputError(
        f"{path} has no recording of its name in {folder}. NAME.txt and NAME.selections.txt "
        "belong to NAME.wav, or to NAME in any other audio format."
    )
