"""Find confounds: columns that correlate with the class, which a model may learn instead."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from speechbrain_protos.corpora.attributes import FILE_PROPERTIES, Column, attributes
from speechbrain_protos.corpora.cells import is_number
from speechbrain_protos.corpora.columns import OTHER_LABELS, SPEAKERS
from speechbrain_protos.corpora.records import NO_CLASS, Clip, Corpus
from speechbrain_protos.errors import some

_FALSE_ALARMS = 0.02  # the chance of any false finding, if there is no confound
_MIN_STRENGTH = 0.25  # Cramér's V; in a large corpus, even a harmless link is significant
_NEARLY_ALL = 0.98
_CLIPS_A_VALUE = 4  # with fewer on average, a column is an ID and not a category
_MAX_CELLS = 5_000_000
# Words in a column's name that say it is about the recording, the speaker, or the sound itself.
_CONDITIONS = re.compile(
    r"\b(recorder|recording|recordist|device|mic|microphone|phone|sensor|channel|site|location"
    r"|place|room|city|country|hospital|session|batch|date|day|month|year|season|source|corpus"
    r"|dataset|snr|noise|gain|distance)s?\d*\b"
)
_TRAITS = re.compile(r"\b(speaker|sex|gender|age|accent|dialect|language|nationality)s?\b")
_LABELS = re.compile(
    r"\b((sub)?(label|class|category|type)|target|emotion|valence|arousal|activation|dominance"
    r"|rating|genus|family|text|transcript|transcription|word|wrd"
    r"|freq|frequency|duration|length|delta|selection|begin|end)s?\d*\b"
)


class Confound(NamedTuple):
    """A column that is associated with the class more than chance allows."""

    column: str
    strength: float  # Cramér's V, from 0 to 1
    inseparable: bool  # no clips separate the class from the column
    may_be_label: bool  # it behaves like a rating, or like a finer or coarser label
    example: str
    target: str = ""  # the number that it goes with, if not the class

    @property
    def subject(self) -> str:
        return repr(self.target) if self.target else "the class"

    @property
    def flag(self) -> str:
        return f"--nuisance {shlex.quote(self.column)}"

    def warning(self) -> str:
        flag, subject = self.flag, self.subject
        if self.inseparable:
            kind = f"level of {subject}" if self.target else "class"
            return (
                f"{subject} cannot be told apart from {self.column!r} ({self.example}), so a model "
                f"may learn only that, and a test with the same bias will not show it; {flag} "
                f"cannot mend this: record each {kind} with at least two values of "
                f"{self.column!r}, the same ones for every {kind}"
            )
        return (
            f"{self.column!r} goes with {subject} ({self.example}), so a model may learn it in "
            f"place of {subject}, and score too well; pass {flag}"
        )


def find_confounds(
    clips: Sequence[Clip],
    groups: Sequence[int],
    nuisance: Collection[str] = (),
    labelling: Collection[str] = (),
) -> list[Confound]:
    """Find confounds, the strongest first. `groups` are independent units, such as speakers.

    The `labelling` columns describe the class, and are passed over. So are a speaker's traits, if
    the classes are speakers. A `nuisance` column is listed only if it is inseparable.

    >>> clips = [Clip("1.wav", "ab"[n // 20], columns={"site": "xy"[n > 23]}) for n in range(40)]
    >>> find_confounds(clips, range(40))[0].example
    "'y' has 80% of the clips of 'b', and 0% of the others"
    """
    columns = attributes(clips)
    passed_over = {name for name in columns if name in labelling or _is_named_as_label(name)}
    if any(clip.columns.get(name) == clip.label for clip in clips[:1] for name in SPEAKERS):
        passed_over |= {name for name in columns if _has_word(_TRAITS, name)}
    columns = {n: column for n, column in columns.items() if n in nuisance or n not in passed_over}
    by_target = Corpus("", list(clips)).task.strata(clips)
    max_p_value = _FALSE_ALARMS / max(1, len(columns) * len(by_target))
    found = [
        confound._replace(target=target)
        for target, strata in by_target.items()
        for confound in _confounds_of(strata, clips, columns, groups, nuisance, max_p_value)
    ]
    found.sort(key=lambda confound: -confound.strength)
    strongest = {confound.column: confound for confound in reversed(found)}
    return [confound for confound in found if confound is strongest[confound.column]]


def _confounds_of(
    strata: Sequence[tuple[str, ...]],
    clips: Sequence[Clip],
    columns: Mapping[str, Column],
    groups: Sequence[int],
    nuisance: Collection[str],
    max_p_value: float,
) -> list[Confound]:
    # A clip counts once for each of its classes, and having none counts as one more class.
    rows = [row for row, names in enumerate(strata) for _ in names]
    labels = [name for names in strata for name in names]
    found = list[Confound]()
    for name, column in columns.items():
        table = _Table(labels, column, rows)
        if not table.can_be_tested:
            continue
        if name in nuisance:
            is_found = table.is_nested
        else:
            is_found = table.strength >= _MIN_STRENGTH
            is_found = is_found and table.p_value(groups) < max_p_value
        if name in FILE_PROPERTIES and name not in nuisance:  # one recorder may show in several
            named = [*nuisance, *(other.column for other in found if not other.may_be_label)]
            if any(_Table(column, columns[n]).is_implied for n in named if n in columns):
                continue
        if is_found:
            is_condition = name in (*nuisance, *FILE_PROPERTIES) or _is_named_as_condition(name)
            may_be_label = not is_condition and (table.is_nested or _is_quantity(clips, name))
            found.append(
                Confound(name, table.strength, table.is_nested, may_be_label, table.example())
            )
    return found


def confound_warnings(confounds: Sequence[Confound]) -> list[str]:
    """A warning for each confound, and a shared one for those that may be labels."""
    lines = [confound.warning() for confound in confounds if not confound.may_be_label]
    doubtful = [confound for confound in confounds if confound.may_be_label]
    if doubtful:
        first = doubtful[0]
        remedy = f"pass it as in {first.flag}"
        if all(confound.inseparable for confound in doubtful):
            remedy = (
                f"it cannot be told apart from the class, even by {first.flag}: record each class "
                "with at least two of its values"
            )
        lines.append(
            f"{first.subject} goes with {some(c.column for c in doubtful)}, which is right for a "
            f"rating or another label; if such a column is about the recording, {remedy}"
        )
    return lines


def _has_word(words: re.Pattern, name: str) -> bool:
    return bool(words.search(name.replace("_", " ")))


def _is_named_as_condition(name: str) -> bool:
    return _has_word(_CONDITIONS, name) or _has_word(_TRAITS, name)


def _is_named_as_label(name: str) -> bool:
    return name in OTHER_LABELS or (_has_word(_LABELS, name) and not _is_named_as_condition(name))


def _is_quantity(clips: Sequence[Clip], name: str) -> bool:
    cells = {clip.columns.get(name, "") for clip in clips}
    return sum(map(is_number, cells)) > max(2, len(cells) / 2)


class _Table:
    """The count of clips for each class and value, among the clips that have both."""

    def __init__(self, labels: Sequence[str | None], column: Column, rows: Sequence[int] = ()):
        """`rows` are the clips that the labels belong to, by default one each."""
        pairs = zip(labels, rows or range(len(labels)), strict=True)
        known = [(label, row) for label, row in pairs if None not in (label, column[row])]
        self.rows = [row for _, row in known]
        self.classes, self.class_of = _numbered([label for label, _ in known])
        self.values, self.value_of = _numbered([column[row] for row in self.rows])
        shape = len(self.classes), len(self.values)
        self.can_be_tested = (
            min(shape) > 1
            and _CLIPS_A_VALUE * shape[1] <= len(self.rows)
            and shape[0] * shape[1] <= _MAX_CELLS
        )
        if self.can_be_tested:
            self.counts = np.zeros(shape)
            np.add.at(self.counts, (self.class_of, self.value_of), 1)
            self.expected = np.outer(self.counts.sum(1), self.counts.sum(0)) / len(self.rows)
            self.chi_square = (np.square(self.counts - self.expected) / self.expected).sum()
            self.freedom = (shape[0] - 1) * (shape[1] - 1)

    @property
    def strength(self) -> float:
        """Cramér's V, corrected for its bias."""
        most = len(self.rows) * (min(self.counts.shape) - 1)
        overall = (self.chi_square - self.freedom) / (most - self.freedom)
        # Where clips hold other classes too, those hide one class's link with the column.
        rows, first = np.unique(self.rows, return_index=True)
        sizes = np.bincount(self.value_of[first])
        shares = self.counts.sum(axis=1, keepdims=True) / len(rows)
        variances = sizes * (shares * (1 - shares)).clip(min=1e-12)
        by_class = (np.square(self.counts - shares * sizes) / variances).sum(axis=1)
        alone = (by_class.max() - len(sizes) + 1) / (len(rows) - len(sizes) + 1)
        return float(np.sqrt(max(0, overall, alone if len(rows) < len(self.rows) else 0)))

    @property
    def is_implied(self) -> bool:
        """Whether the value nearly always determines the class."""
        return self.can_be_tested and _is_pure(self.counts.T)

    @property
    def is_nested(self) -> bool:
        """Whether each class has one value, or each value has one class."""
        return _is_pure(self.counts) or _is_pure(self.counts.T)

    def p_value(self, groups: Sequence[int]) -> float:
        """The chi-square test's p-value, with Moulton's correction for clips in one group."""
        from scipy.stats import chi2  # the workers that read a corpus need no SciPy

        seen = self.counts > 0
        ratios = self.counts[seen] / self.expected[seen]
        # Where cells are nearly empty, either of the two usual statistics may be too large.
        statistic = min(self.chi_square, 2 * (self.counts[seen] * np.log(ratios)).sum())
        group_of = np.asarray(groups)[self.rows]
        mates = _pairs_alike(group_of) / len(group_of)  # a typical clip's group size
        alike = _icc(self.class_of, group_of) * _icc(self.value_of, group_of)
        return float(chi2.sf(statistic / (1 + mates * alike), self.freedom))

    def example(self) -> str:
        """The pairing that is furthest above chance."""
        excess = (self.counts - self.expected) / np.sqrt(self.expected)
        excess[[name == NO_CLASS for name in self.classes]] = -np.inf
        label, value = np.unravel_index(excess.argmax(), excess.shape)
        count = self.counts[label, value]
        size = self.counts[label].sum()
        with_value = len(np.unique(np.array(self.rows)[self.value_of == value]))
        others = (with_value - count) / max(1, len(set(self.rows)) - size)
        return (
            f"{self.values[value]!r} has {count / size:.0%} of the clips of "
            f"{self.classes[label]!r}, and {others:.0%} of the others"
        )


def _numbered(values: Sequence[str | None]) -> tuple[list[str | None], np.ndarray]:
    number_of = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return list(number_of), np.array([number_of[value] for value in values], int)


def _is_pure(counts: np.ndarray) -> bool:
    """Whether nearly all of each row lies in one column, and not in the same one for every row."""
    is_varied = len(set(counts.argmax(axis=1))) > 1
    return is_varied and bool((counts.max(axis=1) >= _NEARLY_ALL * counts.sum(axis=1)).all())


def _pairs_alike(*keys: np.ndarray) -> int:
    """How many ordered pairs of clips agree in all the keys."""
    sizes = np.unique(np.stack(keys), axis=1, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum())


def _icc(values: np.ndarray, groups: np.ndarray) -> float:
    """The intraclass correlation: 1 if a group's clips share their value, 0 if only by chance."""
    within = _pairs_alike(groups)
    between = len(groups) * (len(groups) - 1) - within
    if not (within and between):
        return 0.0
    agreeing = _pairs_alike(groups, values)
    chance = (_pairs_alike(values) - agreeing) / between
    return max(0.0, (agreeing / within - chance) / (1 - chance))
