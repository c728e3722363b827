"""A slip on the command line is named without importing torch."""

import subprocess
import sys

from helpers import ROOT, TINY, results, run_cli

SCRIPT = """
import shlex, sys
from speechbrain_protos.cli import main
for line in sys.argv[1:]:
    try:
        main(shlex.split(line))
    except SystemExit:
        assert "torch" not in sys.modules, line
"""


def test_each_is_named_at_once(manifest, trained, tmp_path):
    model, recipe = trained() / "model", ROOT / "recipes/ESC50/hparams/ast.yaml"
    slips = {
        "train nope.csv --output_folder run": "nope.csv does not exist",
        f"train {manifest} more --output_folder run": "more does not exist",
        f"train {manifest}": "Pass --output_folder",
        f"train {manifest} --output_folder run --objectve ce": "Did you mean 'objective'",
        f"train {recipe} --output_folder run --batch_sise 2": "Did you mean 'batch_size'",
        f"check {manifest} --encoder wisper": "Did you mean 'whisper'",
        f"compare {manifest} --output_folder run --lr fast": "lr cannot be 'fast'",
        f"predict {model}s a.wav": "has no model called 'models'",
        f"detect {model} a.wav": "a.wav: the file is missing",
        f"evaluate {model} --events day.txt --output_folder run": "day.txt does not exist",
    }
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *slips], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for line, message in zip(done.stderr.splitlines(), slips.values(), strict=True):
        assert message in line
    assert not list(tmp_path.iterdir())


def test_an_encoders_option_and_a_run_option_are_no_slips(manifest, tmp_path):
    flags = (
        "--encoder",
        "ecapa",
        "--bands",
        24,
        "--optimizer_step_limit",
        2,
        "--output_folder",
        tmp_path,
    )
    run_cli("train", manifest, *TINY, *flags).succeeds()
    assert results(tmp_path)["epoch"] == 1
