"""Compare objectives over folds and seeds, and say whether they really differ.

For a recipe of your own, end the line with `-- SCRIPT [ITS ARGUMENTS...]` and give no DATA. The
options of `swap` then go before the `--`.
"""

import argparse
import os
import re
import shlex
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from speechbrain_protos.cli.overrides import (
    add_data_argument,
    add_overrides,
    file_and_flags,
    parse_arguments,
)
from speechbrain_protos.cli.slips import refuse_slips
from speechbrain_protos.errors import InputError
from speechbrain_protos.swap.options import FLAGS, SwapOptions

if TYPE_CHECKING:
    from speechbrain_protos.compare.grid import RunGrid


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument(
        "--objectives",
        help="the first is the reference; `logistic` is logistic regression on a frozen encoder, "
        "and `none` the recipe as it is (default: ce,prototypes; for a script: none,prototypes; "
        "for numbers: ridge,prototypes)",
    )
    parser.add_argument(
        "--metric",
        choices=["accuracy", "pair_eer", "map", "ccc", "trials_eer"],
        default="",
        help="what the verdict and --vary go by; pair_eer scores the embeddings (default: "
        "trials_eer with --trials, and else the main score, accuracy, map or ccc)",
    )
    parser.add_argument(
        "--trials",
        type=Path,
        metavar="FILE",
        help="score each run's model on these pairs too, as evaluate does",
    )
    parser.add_argument(
        "--trials_root",
        type=Path,
        metavar="FOLDER",
        help="where the trials' paths start (default: beside their file)",
    )
    parser.add_argument("--seeds", type=int, default=3, help="how many (default: %(default)s)")
    parser.add_argument("--folds", metavar="1,2,...", help="by default all of them")
    parser.add_argument(
        "--vary", metavar="NAME=A,B,...", help="try these values, and choose on validation data"
    )
    parser.add_argument(
        "--shard", metavar="I/N", default="0/1", help="do share I of N, counting from 0"
    )
    parser.add_argument(
        "--nproc_per_node", metavar="N", type=int, default=1, help="run a script under torchrun"
    )
    parser.add_argument("--script_arguments", type=shlex.split, help=argparse.SUPPRESS)
    add_overrides(parser, shown=["output_folder", "data_folder", "encoder", "num_folds"])


def with_script_as_data(arguments: list[str]) -> list[str]:
    """Keep a script's arguments from being read as ours. Other command lines stay as they are."""
    if "--" not in arguments[:-1]:
        return arguments
    cut = arguments.index("--")
    ours = arguments[1:cut]
    (script, *rest) = arguments[cut + 1 :]
    if not rest and not script.endswith(".py"):
        return arguments
    return ["compare", script, *ours, f"--script_arguments={shlex.join(rest)}"]


def run(options: argparse.Namespace) -> None:
    share, is_shard = _share(options.shard)
    varied, _, values = (options.vary or "").partition("=")
    if varied and not _items(values):
        raise InputError("--vary takes a name and its values, such as scale=1,8.")
    is_script = options.script_arguments is not None or options.data.suffix == ".py"
    options.usual_objectives = ["none" if is_script else "ce", "prototypes"]
    if options.objectives is not None:
        options.objectives = _items(options.objectives)
    if options.objectives == [] or options.seeds < 1:
        raise InputError("A comparison needs at least one objective and one seed.")
    if options.metric == "trials_eer" and not options.trials:
        raise InputError("--metric trials_eer needs --trials.")
    comparison = (_of_script if is_script else _of_data)(options, varied, _items(values))
    if options.trials:
        from speechbrain_protos.compare.trials import TrialList

        comparison.trials = TrialList(options.trials, options.trials_root)
    comparison.train(share)
    print(comparison.conclude(is_shard, options.metric))


def _share(text: str) -> tuple[slice, bool]:
    """Return the runs to do, and whether other processes may be doing the rest."""
    shard = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if shard:
        index, count = map(int, shard.groups())
        if index < count:
            return slice(index, None, count), count > 1
        # Slurm counts only the tasks that were resubmitted, so the original N is unknown.
        if count == 1 or "SLURM_ARRAY_TASK_ID" in os.environ:
            return slice(None), True
    raise InputError(f"--shard takes I/N, with I from 0 to N - 1, not {text!r}.")


def _of_data(options: argparse.Namespace, varied: str, values: list[str]) -> "RunGrid":
    from speechbrain_protos.config.script import script_of

    path, flags = file_and_flags(options)
    return _of_recipe(options, path, flags, script_of(path), _folds(options), varied, values)


def _of_our_script(options: argparse.Namespace, varied: str, values: list[str]) -> "RunGrid":
    """A recipe of ours takes --objective itself, so it needs no swap."""
    parser = argparse.ArgumentParser(prog=str(options.data), allow_abbrev=False)
    add_data_argument(parser)
    add_overrides(parser, shown=[])
    path, flags = file_and_flags(parse_arguments(parser, options.script_arguments))
    if path is None:
        raise InputError(f"Give {options.data} its YAML file.")
    flags |= options.overrides
    return _of_recipe(options, path, flags, options.data, _folds(options) or None, varied, values)


def _of_recipe(
    options: argparse.Namespace,
    path: Path | None,
    flags: dict[str, str],
    script: Path | None,
    folds: list[int] | None,
    varied: str,
    values: list[str],
) -> "RunGrid":
    if options.nproc_per_node != 1:
        raise InputError(
            "--nproc_per_node is for a stock recipe. Start this comparison with torchrun."
        )
    from speechbrain_protos.config.recipe import Request

    request = Request.parse(path, flags)
    refuse_slips(request, has_own_code=bool(script))

    from speechbrain_protos.compare.runner import Comparison

    has_targets = request.stated.value("targets")
    usual = ["ridge", "prototypes"] if has_targets else options.usual_objectives
    objectives = options.objectives or usual
    return Comparison(path, flags, script, objectives, options.seeds, folds, varied, values)


def _folds(options: argparse.Namespace) -> list[int]:
    folds = _items(options.folds or "")
    if not all(re.fullmatch(r"-?\d+", fold) for fold in folds):
        raise InputError(f"--folds takes numbers, such as 1,2,3, not {options.folds!r}.")
    return list(map(int, folds))


def _of_script(options: argparse.Namespace, varied: str, values: list[str]) -> "RunGrid":
    from speechbrain_protos.config.script import opens_experiment

    if options.script_arguments is not None and opens_experiment(options.data):
        return _of_our_script(options, varied, values)
    given = dict(options.overrides)
    folder = given.pop("output_folder", None)
    first_seed = SwapOptions.of(seed=given.pop("seed", 0)).seed
    quiet = given.pop("noprogressbar", "False").lower() == "true"
    _check_script_request(options, given, folder, varied)
    from speechbrain_protos.compare.recipe import RecipeComparison
    from speechbrain_protos.swap.objective import checked, has_effect

    swaps: dict[tuple[str, Any], SwapOptions] = {}
    for value, name in product(values or [""], options.objectives or options.usual_objectives):
        changed = {varied: value} if varied in FLAGS else {}
        swap = checked(SwapOptions.of(**given | changed, objective=name))
        if not changed or has_effect(varied, swap) or value == values[0]:
            swaps[name, value] = swap
    recipe = [str(options.data), *options.script_arguments]
    seeds = range(first_seed, first_seed + options.seeds)
    ranks = options.nproc_per_node
    return RecipeComparison(recipe, Path(folder), swaps, seeds, varied, ranks, quiet)


def _check_script_request(
    options: argparse.Namespace, given: dict[str, str], folder: str | None, varied: str
) -> None:
    if options.script_arguments is None:
        raise InputError(f"A script goes last, after two dashes: compare ... -- {options.data} ...")
    if not options.data.is_file():
        raise InputError(f"The script {options.data} does not exist.")
    flags = {word.partition("=")[0] for word in options.script_arguments} | {f"--{varied}"}
    if (
        folder is None
        or flags & {"--output_folder", "--seed", "--objective"}
        or "objective" in given
    ):
        raise InputError(
            "compare gives each run its objective, seed and output folder. Put --objectives, "
            "--seeds and --output_folder before the `--`, and none of them after it."
        )
    names = [*given, "folds"] if options.folds else given
    unknown = [name for name in names if name not in FLAGS]
    if unknown:
        raise InputError(
            f"--{unknown[0]} is no option of swap. The recipe's own arguments go after its script."
        )
    if "LOCAL_RANK" in os.environ:
        raise InputError("To compare a script on several GPUs, drop torchrun for --nproc_per_node.")


def _items(text: str) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in text.split(",") if item.strip()))
