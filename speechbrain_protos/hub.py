"""Tell a name on the Hugging Face Hub from a mistyped path."""

import logging
from functools import cache
from pathlib import Path

from speechbrain_protos.errors import InputError

logger = logging.getLogger(__name__)

PREFIX = "hf://"
# Those of the default weights. SpeechBrain's checkout has a folder called speechbrain.
_PUBLISHERS = ("speechbrain", "openai", "facebook", "MIT")


def path_or_hub_name(source: str | Path) -> str:
    """What to load. `runs/model` is a path if the folder `runs` exists, and else a Hub name.

    >>> path_or_hub_name("hf://someone/birds")
    'someone/birds'
    """
    text, path = str(source), Path(source)
    if text.startswith(PREFIX):
        return text.removeprefix(PREFIX)
    if path.exists() or (len(path.parts) == 2 and path.parts[0] in _PUBLISHERS):
        return text
    if len(path.parts) != 2 or text.startswith((".", "~")) or Path(path.parts[0]).exists():
        hint = f" For the Hub's, write {PREFIX}{text}." if text.count("/") == 1 else ""
        raise InputError(f"{path.absolute()} does not exist.{hint}")
    _say_once(text)
    return text


@cache
def _say_once(name: str) -> None:
    logger.warning("There is no folder %s here, so it is taken from the Hugging Face Hub.", name)
