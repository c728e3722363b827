"""Keep a nuisance's values beside a model, and not in it: they may be the names of people.

A model that was shared without them reads its nuisance as "value 1", "value 2" and so on.
"""

from pathlib import Path
from typing import Any

from speechbrain_protos.files import digest, read_versioned, write_json, write_text
from speechbrain_protos.migrations.models import VALUES_FORMAT

_FILE = "nuisance_values.json"


def without_values(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Move the values out of a model's description, to beside the model's `folder`."""
    values = {}
    factors = []
    for factor in content["factors"]:
        if factor["is_nuisance"] and factor["cuts"] is None:
            values[factor["name"]] = factor["levels"]
            numbers = range(1, len(factor["levels"]) + 1)
            factor = factor | {"levels": [f"value {number}" for number in numbers]}
        factors.append(factor)
    content = content | {"factors": factors}
    if values:
        path = _path(folder)
        write_text(path.with_name(".gitignore"), "*\n")
        write_json(path, {"format": VALUES_FORMAT, "model": digest(content), "values": values})
    return content


def with_values(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Put the values back, if those beside the `folder` are this model's."""
    path = _path(folder)
    stored: dict = read_versioned(path, dict, VALUES_FORMAT, "Delete it.") if path.is_file() else {}
    if stored.get("model") != digest(content):
        return content
    factors = [
        factor | {"levels": stored["values"].get(factor["name"], factor["levels"])}
        for factor in content["factors"]
    ]
    return content | {"factors": factors}


def _path(folder: Path) -> Path:
    return Path(f"{folder.resolve()}.private", _FILE)
