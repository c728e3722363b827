"""Compare objectives over folds and seeds, and say whether they really differ."""

import argparse
import re

from speechbrain_protos.cli.overrides import add_overrides
from speechbrain_protos.cli.train import add_data_argument, hparams_and_overrides
from speechbrain_protos.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_argument(parser)
    parser.add_argument(
        "--objectives",
        default="ce,prototypes",
        help="the first is the reference; `logistic` is logistic regression on a frozen encoder "
        "(default: %(default)s)",
    )
    parser.add_argument("--seeds", type=int, default=3, help="how many (default: %(default)s)")
    parser.add_argument("--folds", metavar="1,2,...", help="by default all of them")
    parser.add_argument(
        "--vary", metavar="NAME=A,B,...", help="try these values, and choose on validation data"
    )
    parser.add_argument(
        "--shard", metavar="I/N", default="0/1", help="do share I of N, counting from 0"
    )
    add_overrides(parser, shown=["output_folder", "data_folder", "encoder", "num_folds"])


def run(options: argparse.Namespace) -> None:
    from speechbrain_protos.compare.runner import Comparison
    from speechbrain_protos.config.hparams import parse_value

    shard = re.fullmatch(r"(\d+)/(\d+)", options.shard)
    if not shard or int(shard[1]) >= int(shard[2]):
        raise InputError(f"--shard takes I/N, with I from 0 to N - 1, not {options.shard!r}.")
    folds = _items(options.folds or "")
    if not all(re.fullmatch(r"-?\d+", fold) for fold in folds):
        raise InputError(f"--folds takes numbers, such as 1,2,3, not {options.folds!r}.")
    varied, _, values = (options.vary or "").partition("=")
    if varied and not _items(values):
        raise InputError("--vary takes a name and its values, such as scale=1,8.")

    comparison = Comparison(
        *hparams_and_overrides(options),
        objectives=_items(options.objectives),
        seeds=options.seeds,
        folds=list(map(int, folds)),
        varied=varied,
        values=[parse_value(varied, value) for value in _items(values)],
    )
    comparison.train(int(shard[1]), int(shard[2]))
    print(comparison.conclude(is_shard=int(shard[2]) > 1))


def _items(text: str) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in text.split(",") if item.strip()))
