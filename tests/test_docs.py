"""Runs each page's `sh` and `python` blocks in order, with tiny models on the buzzes."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, TINY, buzz, placed, results, room, run_cli, run_ranks, write_audio
from swapping import launch_here
from training.test_recipes import lay_out_esc50, lay_out_iemocap, lay_out_speech_commands

from speechbrain_protos.cli import demo
from speechbrain_protos.config.settings import FLAGS

PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("recipes/*/*.md")),
]
BLOCK = re.compile(r"^(?:<!-- file: (\S+) -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
BRIEF = (*TINY, "--number_of_epochs", 1, "--min_batches", 1)


def steps(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(file, kind, text) for file, kind, text in blocks if file or kind in ("sh", "python")]


@pytest.fixture(scope="module")
def workspace(manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(manifest.parent, folder / "recordings")
    shutil.copy(folder / "recordings/class0/s0_0.wav", folder / "clip.wav")
    for name in ("clips", "esc10", "emodb", "commands10"):
        (folder / f"{name}.csv").write_text(
            manifest.read_text().replace("class", "recordings/class")
        )
    write_audio(folder / "other_sounds/hum.wav", placed(room(6), (1, buzz(70, 3))))
    write_audio(folder / "field/day.wav", placed(room(5), (1, buzz(110)), (3, buzz(150))))
    (folder / "field/day.txt").write_text("1\t1.5\tclass0\n")
    (folder / "field/false_alarms.csv").write_text("path,start,end\nday.wav,3,3.5\n")
    lay_out_esc50(folder / "ESC-50")
    lay_out_speech_commands(folder / "speech_commands")
    lay_out_iemocap(folder / "IEMOCAP_full_release")
    for name in (
        "recipes",
        "benchmarks",
        "tests/stock_recipe/train.py",
        "tests/stock_recipe/hparams.yaml",
    ):
        (folder / name.rpartition("/")[2]).symlink_to(ROOT / name)
    return folder


def run_line(program, *arguments):
    if program == "python":
        sys.argv = [*arguments, *map(str, BRIEF if arguments[0].endswith("train.py") else ())]
        sys.path.insert(0, arguments[0].rpartition("/")[0])
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        assert program == "speechbrain-protos"
        folds = () if "speech_commands" in arguments else ("--folds", 1)
        smaller = {"train": TINY, "compare": (*BRIEF, "--seeds", 1, *folds)}
        more = ("--epochs", 1) if "--" in arguments else smaller.get(arguments[0], ())
        run_cli(*arguments, *more).succeeds()


@pytest.mark.parametrize(
    "page", [*filter(steps, PAGES)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_the_examples_run(page, workspace, tmp_path, monkeypatch):
    for entry in workspace.iterdir():
        (tmp_path / entry.name).symlink_to(entry)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("speechbrain_protos.compare.recipe.launch", launch_here)
    monkeypatch.setattr(sys, "path", sys.path[:])
    for file, kind, text in steps(page):
        if file:
            (tmp_path / file).write_text(text)
        elif kind == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                if words := shlex.split(line, comments=True):
                    run_line(*words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_listed_messages_are_the_real_ones():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("speechbrain_protos/**/*.py"))
    source = re.sub(r'"\s+f?"', "", source)  # join the pieces of long strings
    rows = re.findall(
        r"^\| (`.*?) \|", (ROOT / "docs/messages.md").read_text("utf-8"), re.MULTILINE
    )
    phrases = [phrase for row in rows for phrase in re.findall(r"`(.*?)`", row)]
    assert len(phrases) > 40
    assert [phrase for phrase in phrases if phrase not in source] == []


def test_help_lists_every_hyperparameter():
    text = run_cli("train", "--help").succeeds().out
    assert all(f"--{name}" in text and f.description for name, f in FLAGS.items())


def test_the_reference_is_up_to_date():
    written = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert written == (ROOT / "docs/reference.md").read_text("utf-8"), "run docs/make_reference.py"


def test_imports_are_lazy():
    script = """
import sys
import contextlib, speechbrain_protos.cli
with contextlib.suppress(SystemExit):
    speechbrain_protos.cli.main(["--version"])
assert "torch" not in sys.modules
from speechbrain_protos import ClassPrototypes, PrototypeLoss, losses, lvq, relevance
assert not {"transformers", "parselmouth", "sklearn", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_demo(tmp_path, monkeypatch):
    """Its figures need its full length. This runs every step of it briefly."""
    in_a_new_process = demo._command

    def with_imports_done(*words):
        if words[0] != "swap":
            return in_a_new_process(*words)
        assert run_ranks(words) == [0]

    monkeypatch.setattr(demo, "_command", with_imports_done)
    out = (
        run_cli("demo", "--output_folder", tmp_path, "--debug", "--tiny", "--views", 0)
        .succeeds()
        .out
    )
    assert len(re.findall(r"times its usual pitch: \w+, pitch -?\d", out)) == 4
    for objective in ("none", "prototypes"):
        assert (
            f"pair EER {results(tmp_path / f'swapped/{objective}/protos')['test']['pair_eer']:.1%}"
            in out
        )
    assert f"detect {tmp_path / 'exported'}" in out and (tmp_path / "explanations.html").exists()
