"""Keep a swapped recipe's files, so that its run can be repeated and shared."""

import sys
from pathlib import Path

import speechbrain as sb
import yaml

from speechbrain_protos.config.document import Document
from speechbrain_protos.distributed import world_size
from speechbrain_protos.errors import first_line
from speechbrain_protos.factors.layout import Layout
from speechbrain_protos.files import write_text
from speechbrain_protos.pipeline.kept_recipe import KeptRecipe, Sources
from speechbrain_protos.prototypes.classes import is_built_in
from speechbrain_protos.swap.discover import results_folder, run_folder, say
from speechbrain_protos.swap.options import SwapOptions
from speechbrain_protos.swap.splits import RecipeSplit

# The run options that change what is learnt. A Brain also reads them from its YAML file.
_RUN_OPTIONS = (
    "precision",
    "eval_precision",
    "grad_accumulation_factor",
    "max_grad_norm",
    "optimizer_step_limit",
)


def keep_recipe(brain: sb.Brain, options: SwapOptions, train: RecipeSplit) -> KeptRecipe | None:
    """Write `protos/recipe`, if the process was started as `SCRIPT HPARAMS.yaml ...`."""
    script, *arguments = sys.argv
    if not (script.endswith(".py") and any(a.endswith((".yaml", ".yml")) for a in arguments)):
        return None
    try:
        path, run_options, overrides = sb.parse_arguments(arguments)
        document = Document.read(Path(path))
        document.override_all(Document(overrides))
        for name in run_options.overridden_args.intersection(_RUN_OPTIONS):
            document.set(name, getattr(run_options, name))
        document.inline_includes()
        document.put(_swap_entry(str(document), options))
        return KeptRecipe(
            results_folder(brain) / "recipe",
            Sources(document, Path(path), type(brain), Path(script).absolute()),
            str(brain.device),
            world_size(),
            data={"train clips": len(train.rows)},
            settings={},
            codebook=None,
        )
    except Exception as error:  # this must not cost the recipe its run
        say(brain, f"no copy of the recipe is kept: {first_line(error)}")
        return None


def note_in_hyperparams(brain: sb.Brain, options: SwapOptions) -> None:
    """Add the swap to SpeechBrain's copy of the hyperparameters, so that it repeats the run."""
    path = run_folder(brain) / "hyperparams.yaml"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    if text.startswith("# Generated"):
        write_text(path, text + _swap_entry(text, options))


def _swap_entry(text: str, options: SwapOptions) -> str:
    """The lines that a YAML file needs to run with this swap, unless it has them."""
    if "PrototypeSwap" in text or not options.flags():
        return ""
    given = options.given()
    if "layout" in given:
        given["layout"] = Layout(options.layout).as_mapping()
    if not is_built_in(options.codebook):
        given["codebook"] = str(Path(options.codebook).absolute())
    arguments = yaml.safe_dump(given, default_flow_style=True, sort_keys=False)
    entry = f"prototype_swap: !new:speechbrain_protos.PrototypeSwap {arguments}"
    return f"\n# Added by speechbrain-protos swap\n{entry}"
