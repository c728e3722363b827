"""Recordings with their label files beside them: `NAME.txt` or `NAME.selections.txt`, for one."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from speechbrain_protos.audio import is_audio
from speechbrain_protos.corpora.audacity import is_audacity, read_audacity
from speechbrain_protos.corpora.cells import folded
from speechbrain_protos.corpora.columns import OTHER_PATHS, PATHS, names_in
from speechbrain_protos.corpora.manifest import manifest_corpus, read_table
from speechbrain_protos.corpora.provenance import has_provenance, read_provenance, recording_of
from speechbrain_protos.corpora.raven import BEGIN, read_raven
from speechbrain_protos.corpora.records import Clip, Corpus, Detections, join
from speechbrain_protos.corpora.table import NoHeader, NoRows, Row, read_text
from speechbrain_protos.errors import InputError, some

_SUFFIXES = (".txt", ".csv", ".tsv")


def read_file(
    path: Path, label_column: str, data_root: Path | None, named_after: Sequence[Path] = ()
) -> Corpus:
    """Read a manifest or a label file. This is the one place that tells their formats apart.

    `named_after` are the recordings of its name, if the caller has already looked for them.
    """
    corpus = _read_file(path, label_column, data_root, named_after)
    record = read_provenance(path)
    recordings = {clip.path for clip in corpus.clips}.union(corpus.reviewed)
    if record and len(recordings) == 1:
        corpus.corrected = dict.fromkeys(recordings, Detections(record.spans, record.channel))
        if record.channel:
            corpus.clips = [replace(clip, channel=record.channel) for clip in corpus.clips]
    return corpus


def _read_file(
    path: Path, label_column: str, data_root: Path | None, named_after: Sequence[Path]
) -> Corpus:
    detected_in = None if data_root else recording_of(path)

    def recording() -> Path:
        return detected_in or _the_recording(path, named_after, data_root or path.parent)

    try:
        rows = read_table(path, label_column)
    except NoHeader:
        rows = None
    if rows == [] or (rows is None and not read_text(path).strip()):
        try:
            return Corpus(path.stem, [], reviewed=[recording()])  # it has no events
        except InputError as error:
            raise NoRows(f"{path} lists no clips. If it is a label file: {error}") from None

    names = set(names_in(rows or []))
    path_columns = names & {*PATHS, *OTHER_PATHS}
    if not path_columns and BEGIN not in names and is_audacity(path):
        return read_audacity(path, recording())
    if rows is None:
        raise NoHeader(
            f"{path} has no header row. It needs one that names the columns path and label, "
            "unless every line is Audacity's start, end and label, with tabs between them."
        )
    if BEGIN in names and not names & set(PATHS):
        corpus = read_raven(path, rows, label_column, data_root, recording)
    elif not path_columns and (named_after or detected_in):
        corpus = manifest_corpus(path, _with_path(rows, recording()), label_column, data_root)
    else:
        rows = _with_own_path(rows, detected_in) if detected_in else rows
        corpus = manifest_corpus(path, rows, label_column, data_root)
    # `detect` wrote the path as it was typed, perhaps in another working directory.
    if detected_in and len({clip.path for clip in corpus.clips}) == 1:
        corpus.clips = [replace(clip, path=detected_in) for clip in corpus.clips]
    return corpus


def _with_path(rows: Sequence[Row], recording: Path) -> list[Row]:
    return [(row, cells | {"path": str(recording)}) for row, cells in rows]


def _with_own_path(rows: Sequence[Row], recording: Path) -> list[Row]:
    """A row that was added to `detect`'s may give no path, or only the recording's name."""
    paths = {Path(cells.get("path", "").replace("\\", "/")).name for _, cells in rows}
    return _with_path(rows, recording) if paths <= {"", recording.name} else list(rows)


def pair_up(files: Sequence[Path], recordings: Sequence[Path]) -> dict[Path, list[Path]]:
    """Each text file that is named after recordings in its folder, with those recordings.

    >>> pairs = pair_up([Path("a.Table.1.selections.txt"), Path("b.txt")], [Path("a.wav")])
    >>> [(text.name, recording.name) for text, (recording,) in pairs.items()]
    [('a.Table.1.selections.txt', 'a.wav')]
    """
    texts = [file for file in files if file.name.lower().endswith(_SUFFIXES)]
    folders = {text.parent for text in texts}
    by_name = defaultdict(list)
    for recording in recordings:
        if recording.parent in folders:
            for name in {recording.name, recording.stem}:
                by_name[recording.parent, folded(name)].append(recording)
    pairs = {}
    for text in texts:
        name = folded(text.stem).removesuffix("_labels")
        while name and (text.parent, name) not in by_name:
            name = name.rpartition(".")[0]
        if name:
            pairs[text] = by_name[text.parent, name]
    return pairs


def holds_times(path: Path) -> bool:
    """Whether a text file looks like timed labels, and not like a transcript or notes."""
    if has_provenance(path):
        return True
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = unicodedata.normalize("NFKC", file.read(1_000)).casefold()
    is_table = all(word in start.partition("\n")[0] for word in ("start", "end", "label"))
    return is_table or "begin time (s)" in start or is_audacity(path, "\t")


def holds_detections(path: Path) -> bool:
    """Whether a table has the columns that `detect` writes, with a file for each recording."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return "probability" in file.readline(1_000).casefold() and holds_times(path)


def read_label_files(
    folder: Path,
    label_files: dict[Path, list[Path]],
    recordings: Sequence[Path],
    label_column: str,
    data_root: Path | None,
) -> Corpus:
    """Read a folder's `label_files`, each given with the recordings that it is named after."""
    parts = []
    versions = defaultdict[Path, dict[frozenset, str]](dict)  # the versions of each file's labels
    for path, named_after in label_files.items():
        root = data_root
        if data_root and _named_after(path, data_root / path.parent.relative_to(folder)):
            root = data_root / path.parent.relative_to(folder)  # it has the same tree of folders
        try:
            part = read_file(path, label_column, root, named_after)
        except NoRows as error:
            part = Corpus(folder.name, [], ambiguities=[str(error).removesuffix(".")])
        except InputError as error:
            part = Corpus(folder.name, [], bad_rows=[str(error).removesuffix(".")])
        events = defaultdict[Path, set](set, {recording: set() for recording in part.reviewed})
        for clip in part.clips:
            events[clip.path].add(_event(clip))
        # The same labels may have been saved in two formats.
        known = {
            (recording, event)
            for recording in events
            for version in versions[recording]
            for event in version
        }
        part.clips = [clip for clip in part.clips if (clip.path, _event(clip)) not in known]
        for recording, found in events.items():
            versions[recording].setdefault(frozenset(found), path.name)
        parts.append(part)

    corpus = join(folder.name, parts)
    idle = [path.name for path in recordings if path not in versions]
    if idle:
        corpus.warnings.append(f"these recordings have no labels, and are not used: {some(idle)}")
    corpus.ambiguities += [
        f"{recording}: its labels come from several files, {some(files.values())}, which differ; "
        "remove any that is stale, or join them"
        for recording, files in versions.items()
        if len(files) > 1
    ]
    return corpus


def _event(clip: Clip) -> tuple:
    return clip.start, clip.end, clip.label


def _named_after(path: Path, folder: Path) -> list[Path]:
    """The recordings in `folder` that have a label file's name."""
    folder = folder.absolute()
    start = folded(path.name.partition(".")[0]).removesuffix("_labels")
    alike = [file for file in sorted(folder.glob("[!.]*")) if folded(file.name).startswith(start)]
    return pair_up([folder / path.name], list(filter(is_audio, alike))).get(folder / path.name, [])


def _the_recording(path: Path, known: Sequence[Path], folder: Path) -> Path:
    known = known or _named_after(path, folder)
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
