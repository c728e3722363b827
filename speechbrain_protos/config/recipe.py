"""`Request`, which is what a user asked for, and `Recipe`, the whole file that it stands for."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from speechbrain_protos.config import nodes, objectives, overrides, parts, presets
from speechbrain_protos.config.document import Document
from speechbrain_protos.config.fields import FREE, MACHINE
from speechbrain_protos.config.record import RunRecord, recipe_in
from speechbrain_protos.config.settings import FLAGS, Settings, Shortcuts, flags_that_are
from speechbrain_protos.config.targets import is_best_solved
from speechbrain_protos.config.values import bad_value, checked, parse_value
from speechbrain_protos.errors import InputError
from speechbrain_protos.files import digest
from speechbrain_protos.migrations import recipes as former

if TYPE_CHECKING:
    from speechbrain_protos.factors.space import Space

# These keys may differ between a run and its continuation.
_FREE_KEYS = {*flags_that_are(FREE), "checkpointer", "epoch_counter", "train_logger"}
_FREE_KEYS |= {"download", "skip_prep"}
_OBJECT_KEYS = {"encoder", "embedding_model", "classifier", "prototypes"}
_OBJECT_KEYS |= overrides.READ_BY_THE_RUN - FLAGS.keys()


@dataclass(frozen=True)
class Request:
    """A YAML file, or None for a preset, and the values that override its keys."""

    path: Path | None
    overrides: Mapping[str, Any]

    @classmethod
    def parse(cls, path: Path | None, flags: Mapping[str, str]) -> "Request":
        """From the text of each flag."""
        return cls(path, {name: parse_value(name, text) for name, text in flags.items()})

    def replace(self, **changes: Any) -> "Request":
        return Request(self.path, {**self.overrides, **changes})

    @cached_property
    def file(self) -> Document:
        if self.path is None:
            return Document()
        # So that !new: finds a user's own modules.
        for folder in (self.path.parent, Path.cwd(), recipe_in(self.path.parent)):
            if str(folder.resolve()) not in sys.path:
                sys.path.append(str(folder.resolve()))
        return Document.read(self.path)

    @cached_property
    def flags(self) -> dict[str, Any]:
        return {name: checked(name, value) for name, value in self.overrides.items()}

    @cached_property
    def stated(self) -> Document:
        """The file with the flags' values, and nothing rewritten."""
        stated = self.file.copy()
        for name, value in self.flags.items():
            overrides.set_flag(stated, name, value)
        return stated

    @property
    def output_folder(self) -> Path:
        if "output_folder" not in self.stated:
            raise InputError("Pass --output_folder: the recipe has no default for it.")
        return Path(str(self.stated.value("output_folder")))

    @property
    def identity(self) -> dict[str, Any]:
        """It is the same for two commands that differ only in what may change within a run."""
        lines = {key: self.file.line(key) for key in self.file}
        return {"file": digest(lines)} | {
            k: v for k, v in self.flags.items() if k not in _FREE_KEYS
        }

    @property
    def free_flags(self) -> dict[str, Any]:
        flags = {name: value for name, value in self.flags.items() if name in _FREE_KEYS}
        flags.pop("init_from", None)  # the run has a checkpoint
        return flags | ({"debug": True} if self.flags.get("debug") else {})

    def plain_values(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What the user chose: the values that a run must keep, and those that may change.

        The keys of a whole file are left out, but for its folders and its encoder's name.
        """
        stated = self.stated
        is_whole = presets.is_whole(self.file)
        keys = [
            k for k in stated if not is_whole or k in (*self.flags, "data_folder", "output_folder")
        ]
        fixed = {k: stated.plain_or_line(k) for k in keys if k not in _FREE_KEYS}
        fixed |= {k: checked(k, v) for k, v in fixed.items() if nodes.is_plain(stated.node(k))}
        if is_whole and "encoder" not in fixed:
            name = presets.encoder_name(stated, parts.encoder_key(stated))
            fixed |= {"encoder": name} if name else {}
        free = (k for k in keys if k in _FREE_KEYS and not stated.makes_object(k))
        return fixed, {key: stated.value(key) for key in free}


class Recipe:
    """A whole YAML file. `flags` are the keys that were given on the command line.

    `asked` has their values and a short file's, including the shortcuts that have left no key.
    """

    def __init__(self, document: Document, flags: Collection[str], asked: Mapping[str, Any]):
        self.document, self.flags, self.asked = document, flags, asked

    @property
    def space(self) -> "Space":
        from speechbrain_protos.factors.space import Space  # it imports torch

        return self.document.value("space") or Space()

    @property
    def is_solved(self) -> bool:
        """Whether the model is fitted in closed form, with no epochs."""
        return not self.document.is_null("solver")

    @cached_property
    def settings(self) -> Settings:
        names = [name for name in Settings.model_fields if name in self.document]
        loaded = self.document.load(names)
        try:
            return Settings.model_validate({name: loaded[name] for name in names})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            if name not in names:
                raise InputError(f"Pass --{name}: the recipe has no default for it.") from None
            raise bad_value(name, loaded[name], error) from None

    @property
    def unused(self) -> list[str]:
        """The keys that neither the run reads, nor any other key refers to."""
        from speechbrain.utils.run_opts import RunOptions

        document = self.document
        read = {*overrides.in_use(document), *document.referenced(), *RunOptions().as_dict()}
        if objectives.has_factors(document):
            read.add("free_dim")
        return [key for key in document if key not in read]

    @property
    def text(self) -> str:
        """The file that repeats the run, without what concerns only this launch."""
        document = self.document.copy()
        document.remove(*MACHINE - document.referenced())
        return str(document)

    @property
    def identity(self) -> dict[str, Any]:
        """What a run must keep when it is resumed, with each object as the YAML that makes it."""
        document = self.document
        helpers = set(document.needed_by(_FREE_KEYS)) - _FREE_KEYS
        # A key that only such keys need, such as the folder that holds the data, is as free.
        kept = document.needed_by(k for k in document if k not in _FREE_KEYS | helpers)
        fixed = Settings.model_fields.keys() - _FREE_KEYS
        lines = {key: document.line(key) for key in kept if key not in _FREE_KEYS | fixed}
        lines.pop("codebook", None)  # a file's values are compared, and not its path
        lines.pop("layout", None)
        return lines | self.settings.model_dump(mode="json", include=fixed)


def compose(request: Request) -> Recipe:
    """The whole file that a request stands for."""
    file = request.file
    flags = dict(request.flags)
    if request.path and request.path.name == "hyperparams.yaml":
        stored = former.stored_settings(request.path.parent, file)
        if stored is not None:
            return upgraded(file, stored, flags)
    is_preset = request.path and request.path.resolve().parent == presets.PRESETS.resolve()
    if is_preset and flags.keys() & {"encoder", "init_from"}:  # they choose another preset
        file = Document()
    if presets.is_whole(file):
        _refuse_shortcuts(file)
        return _with_overrides(file.copy(), file, {}, flags)

    presets.refuse_contradictions(file)
    if flags.get("init_from") and not list(file):
        flags = presets.like_model(flags["init_from"], set(flags)) | flags
    return _from_short(file, flags)


def upgraded(file: Document, stored: former.Stored, flags: Mapping[str, Any]) -> Recipe:
    """The whole file of a run or a recipe from before such files, which had defaults beside it."""
    recipe = _from_short(former.as_short_file(file, stored), flags)
    recipe.document.remove(*(key for key in recipe.unused if key in FLAGS and key not in flags))
    former.keep_full_strength(recipe.document)
    return recipe


def resumed(record: RunRecord, request: Request) -> Recipe:
    """A run's own file, with those of the request's flags that may change within a run."""
    document = Document(record.recipe, request.path)
    left_out = [key for key in record.free_flags if key in document and key not in request.flags]
    if left_out:  # they go back to the file's values
        today = compose(request).document
        document.remove(*(key for key in left_out if key not in today))
        document.take(today, [key for key in left_out if key in today])
    recipe = _with_overrides(document.copy(), document, {}, request.free_flags)
    if "init_from" in request.flags and "init_from" in document:
        recipe.document.set("init_from", request.flags["init_from"])
    return recipe


def _from_short(short: Document, flags: Mapping[str, Any]) -> Recipe:
    short = short.copy()
    if "encoder" in flags:
        short.remove("embedding_model", "compute_features", "mean_var_norm")
        short.set("encoder", flags["encoder"])
    for name, value in flags.items():  # the file's own objects may be built to choose a preset
        if name in short and name not in ("encoder", "objective"):
            overrides.set_flag(short, name, value)
    values = {
        key: checked(key, short.value(key))
        for key in short
        if key not in _OBJECT_KEYS and not short.makes_object(key)
        # A path may be built from other keys, and must follow them. A shortcut must be known now.
        if nodes.is_plain(short.node(key)) or key in (*Shortcuts.model_fields, "init_from")
    }
    # The file's own objects win over its shortcuts to them.
    for shortcut, key in (("schedule", "lr_annealing"), ("decoupled_decay", "opt_class")):
        if not short.is_null(key):
            values.pop(shortcut, None)
    flags = {name: value for name, value in flags.items() if name != "encoder"}
    if "objective" in flags and short.value("objective") == "ridge":  # its preset has no epochs
        short.set("objective", flags["objective"])
    recipe = presets.completed(short)
    if is_best_solved(recipe, [*short, *flags], values | flags):
        flags["objective"] = "ridge"
    return _with_overrides(recipe, short, values, flags)


def _with_overrides(
    recipe: Document, file: Document, values: Mapping[str, Any], flags: Mapping[str, Any]
) -> Recipe:
    """Apply a short file's `values` and the flags, and drop the keys that are left with no use."""
    given = {**values, **flags}
    if "encoder" in flags:
        overrides.set_encoder(recipe, given.pop("encoder"))
    if "objective" in flags:
        objectives.set_objective(recipe, flags["objective"])
    overrides.apply(recipe, given)
    if "objective" in given and "objective" not in recipe.referenced():
        recipe.remove("objective")

    own = set(file) - file.referenced() - ({"prototypes"} if "objective" in flags else set())
    kept = set(recipe.needed_by([*overrides.in_use(recipe), *own, *given]))
    recipe.remove(*(key for key in recipe if key not in kept))
    recipe.inline_includes()
    return Recipe(recipe, flags.keys(), given)


def _refuse_shortcuts(file: Document) -> None:
    """In a whole file only the objects count, so a shortcut there would be ignored."""
    for key in Shortcuts.model_fields.keys() - file.referenced():
        if key in file:
            raise InputError(
                f"{file.path} is a whole recipe, in which the key {key} does nothing. Edit its "
                f"objects, or pass --{key}: the run's hyperparams.yaml then shows those objects."
            )
