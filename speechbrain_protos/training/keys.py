"""Find the keys of a YAML file that do nothing, by noting which ones are read."""

import difflib
import logging
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from speechbrain_protos.config.recipe import Recipe
from speechbrain_protos.config.settings import FLAGS
from speechbrain_protos.errors import unknown_name

logger = logging.getLogger(__name__)


class UnreadKeys:
    """The keys that nothing in the file refers to, until a recipe's own code reads them."""

    def __init__(self, recipe: Recipe, file_keys: set[str]):
        self.keys = set(recipe.unused)
        self._new_flags = set(recipe.flags) - file_keys
        self._known = list(dict.fromkeys([*FLAGS, *recipe.document]))
        self._objects = set(filter(recipe.document.makes_object, self.keys))

    def check(self, may_be_read_later: bool) -> None:
        """Refuse a key that must be a slip, and warn of a setting that has no effect."""
        known = [key for key in self._known if key in FLAGS or key not in self.keys]
        for key in sorted(self.keys - FLAGS.keys() - self._objects):
            is_misspelt = difflib.get_close_matches(key.lower(), known, cutoff=0.85)
            if is_misspelt or key in self._new_flags or not may_be_read_later:
                raise unknown_name("hyperparameter", key, known)
        self.warn(self.keys & FLAGS.keys() if may_be_read_later else self.keys)

    def warn(self, keys: set[str]) -> None:
        if keys:
            listed = ", ".join(sorted(keys))
            logger.warning("Nothing in this recipe uses these, so they have no effect: %s.", listed)
        self.keys -= keys


class Hparams(dict[str, Any]):
    """A loaded YAML file. Reading a key takes it out of `unread`."""

    def __init__(self, values: Mapping[str, Any], unread: UnreadKeys):
        super().__init__(values)
        self.unread = unread

    def __getitem__(self, key: str) -> Any:
        self.unread.keys.discard(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def as_namespace(self) -> SimpleNamespace:
        """A Brain's `self.hparams`."""
        unread = self.unread

        class Namespace(SimpleNamespace):
            def __getattribute__(self, name: str) -> Any:
                unread.keys.discard(name)
                return super().__getattribute__(name)

        return Namespace(**self)
