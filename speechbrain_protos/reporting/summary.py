"""The few lines that end a run: what was learnt, and what to try next."""

import shlex
from pathlib import Path
from typing import Any

from speechbrain_protos.errors import some
from speechbrain_protos.reporting.factor_sections import what_is_named
from speechbrain_protos.reporting.sections import in_words, layout_in_words

_WORTH_SAYING = 0.1  # below the overall accuracy


def summary(folder: Path, results: dict[str, Any]) -> str:
    lines, accuracy = [in_words(results["test"])], results["test"]["accuracy"]
    recalls = {name: row["recall"] for name, row in results["classes"].items() if row["count"]}
    if untested := results["classes"].keys() - recalls.keys():
        lines.append(f"Untested, since no test clip has them: {some(sorted(untested))}.")
    if recalls[worst := min(recalls, key=recalls.__getitem__)] < accuracy - _WORTH_SAYING:
        lines.append(f"The weakest class is {worst}, with a recall of {recalls[worst]:.0%}.")
    lines += layout_in_words(results)
    if "explanation" in results:
        lines.append(what_is_named(results))
    changed = results["robustness"]["accuracy"]
    if changed[worst := min(changed, key=changed.get)] < changed["unchanged"] - _WORTH_SAYING:
        lines.append(
            f"The hardest change is {worst}: a sample of the test clips falls from "
            f"{changed['unchanged']:.0%} to {changed[worst]:.0%}."
        )
    model = shlex.quote(str(folder / "model"))
    lines += [
        f"Report: {folder / 'report.html'}",
        f"Next:   speechbrain-protos predict {model} RECORDING    (or explain, or detect)",
    ]
    return "\n".join(lines)
