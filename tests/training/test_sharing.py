"""A recipe goes from its author's run to a colleague."""

import os
import runpy
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_same_weights, composed, run_cli
from training.test_own_code import ENCODER, LOSS

from speechbrain_protos.config.document import Document
from speechbrain_protos.config.portable import portable
from speechbrain_protos.config.recipe import Request, compose

FILES = {
    "fit.py": """\
from speechbrain_protos import PrototypeBrain, run_recipe

class Sparse(PrototypeBrain):
    def compute_objectives(self, predictions, batch, stage):
        penalty = self.hparams.sparsity * predictions.embeddings.abs().mean()
        return super().compute_objectives(predictions, batch, stage) + penalty

run_recipe(brain_class=Sparse)
""",
    "their_corpus.py": """\
from speechbrain_protos.corpora import Clip, Corpus

def read(folder, notes):
    paths = sorted(folder.glob("*/*.wav"))
    return Corpus("Theirs", [Clip(p, p.parent.name, group=p.stem[:2]) for p in paths])
""",
    "their_encoder.py": ENCODER.replace("scales.gain", "levels.gain"),
    "their_loss.py": LOSS,
    "levels/gain.py": "GAIN = 2.0\n",
    "unused.py": "",
    "hparams/mine.yaml": """\
corpus: !name:their_corpus.read {notes: HOME/notes.txt}
encoder: !new:their_encoder.Spectrum
compute_cost: !new:their_loss.Learnt
cache_folder: HOME/cache
embedding_dim: 8
number_of_epochs: 2
sparsity: 0.5
""",
}


@pytest.fixture
def python(monkeypatch, capsys):
    """Runs a script as a new process would: with none of an earlier one's modules or paths."""

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", list(map(str, arguments)))
            patch.setattr(sys, "path", [os.path.dirname(sys.argv[0]), *sys.path])
            runpy.run_path(sys.argv[0], run_name="__main__")
        for name in [name for name in sys.modules if name.startswith(("their_", "levels"))]:
            del sys.modules[name]
        return capsys.readouterr().err

    return run


def test_a_recipe_goes_through_git_and_gives_the_same_weights(manifest, tmp_path, python):
    home, copy = tmp_path / "author", tmp_path / "copy"
    shutil.copytree(manifest.parent, home / "data")
    for name, text in FILES.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text.replace("HOME", str(home)))
    places = ("--data_folder", home / "data", "--output_folder", home / "run")
    python(home / "fit.py", home / "hparams/mine.yaml", *places, "--sparsity", 0.1)
    run = shutil.move(home / "run", tmp_path / "published")
    shutil.rmtree(home)
    git = ["git", "-C", run, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "A run"]):
        subprocess.run([*git, *step], check=True)
    for private in (str(home), "data:audio"):
        assert subprocess.run([*git, "grep", "-qF", private]).returncode == 1

    out = run_cli("copy", run.as_uri(), copy).succeeds().out
    assert "Training will run" in out and not (copy / "unused.py").exists()
    mine = {"DATA": manifest.parent, "RUN": tmp_path / "again", "CORPUS_NOTES": tmp_path / "n"}
    command = [mine.get(word, word) for word in shlex.split(out.splitlines()[-1])[1:]]
    said = python(*command)
    assert_same_weights(run, tmp_path / "again")
    assert said.count(": the same") == 5 and "so are the weights" in said

    fewer = shutil.copytree(manifest.parent, tmp_path / "fewer")
    (fewer / "class0/s0_0.wav").unlink()
    record = copy / "recipe.json"
    record.write_text(record.read_text().replace(f'"numpy": "{np.__version__}"', '"numpy": "1.0"'))
    (copy / "levels/gain.py").write_text("GAIN = 30.0\n")
    said = python(*command, "--data_folder", fewer, "--output_folder", fewer / ".run", "--lr", 0.1)
    for change in ("class0: was 16, is now 15", "numpy: was 1.0,", "lr: was 0.003, is now 0.1"):
        assert change in said
    assert "levels/gain.py: was" in said and "weights: was" in said


def test_local_paths_become_placeholders(tmp_path):
    np.save(tmp_path / "codes.npy", np.eye(3))
    (tmp_path / "a.yaml").write_text(f"""\
root: {tmp_path}
name: first
data_folder: !ref <root>/data
output_folder: !ref <root>/<name>
codebook: !ref <root>/codes.npy
encoder_source: openai/whisper-tiny
notes: {{lists: [{tmp_path}/data/a.txt, 'C:\\lists\\b.txt'], separator: /}}
device: cpu  # as in {tmp_path}/notes.txt
# See {tmp_path}/notes.txt
seed: 1
""")
    text = str(portable(Document(compose(Request(tmp_path / "a.yaml", {})).text)))
    assert str(tmp_path) not in text and "# The loss." in text
    (tmp_path / "b.yaml").write_text(text)
    lists = {"notes_lists_0": "d/a.txt", "notes_lists_1": "b.txt"}
    document = composed(tmp_path / "b.yaml", codebook="c.npy", **lists).document
    assert not {"root", "name", "device"} & set(document) and "PLACEHOLDER" not in str(document)
    assert document.value("notes") == {"lists": ["d/a.txt", "b.txt"], "separator": "/"}
    assert document.value("encoder_source") == "openai/whisper-tiny"


def test_copying_a_folder_runs_nothing_and_takes_only_the_recipe(tmp_path):
    source, mark = tmp_path / "source", tmp_path / "mark"
    (source / "results").mkdir(parents=True)
    (source / "results/run.json").write_text("{}")
    (source / "train.py").write_text(f"open({str(mark)!r}, 'w')")
    (source / "a.yaml").write_text(f"x: !apply:os.mkdir ['{mark}']\nsize: !PLACEHOLDER")
    (source / "speakers.csv").touch()
    (tmp_path / "outside.txt").touch()
    (source / "link.txt").symlink_to(tmp_path / "outside.txt")
    copied = run_cli("copy", source, tmp_path / "copy").succeeds()
    assert sorted(os.listdir(tmp_path / "copy")) == ["a.yaml", "train.py"] and not mark.exists()
    assert "--size SIZE" in copied.out and "link.txt" in copied.err and "speakers.csv" in copied.err
    run_cli("copy", source / "results", tmp_path / "none").fails("holds no recipe")
    run_cli("copy", source.as_uri(), tmp_path / "none").fails("Cannot clone")
    assert not (tmp_path / "none").exists()


def test_copying_from_the_hub(trained, tmp_path, monkeypatch):
    def download(name, local_dir, **options):
        shutil.copytree(trained() / "model", local_dir, dirs_exist_ok=True)
        return shutil.copytree(trained() / "recipe", local_dir / "recipe").parent

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    run_cli("copy", "someone/buzzes", tmp_path).succeeds()
    assert sorted(os.listdir(tmp_path)) == ["hyperparams.yaml", "recipe.json", "train.py"]


def test_our_plain_recipe_is_copied_with_its_own_command(tmp_path):
    out = run_cli("copy", "PlainSpeechBrain", tmp_path).succeeds().out
    assert f"{tmp_path}/train.py {tmp_path}/hparams/xvector.yaml" in out
