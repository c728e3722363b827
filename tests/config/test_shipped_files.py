"""Each recipe's file is whole, and each of its keys does something."""

import functools
import re
import shutil

import pytest
import torch
from helpers import ROOT, buzz, placed, read_csv, results, room, run_cli, write_audio
from hyperpyyaml import load_hyperpyyaml
from speechbrain.utils.run_opts import RunOptions
from training.test_recipes import lay_out_esc50, lay_out_iemocap, lay_out_speech_commands

from speechbrain_protos import InputError
from speechbrain_protos.config.document import Document
from speechbrain_protos.corpora import esc50, speech_commands
from speechbrain_protos.training.saving import Saving

FILES = [p for p in sorted(ROOT.glob("recipes/*/hparams/*.yaml")) if "Plain" not in p.parts[-3]]
FILES.sort(key=lambda path: path.stem != "ecapa")  # the quickest to train come first
each_file = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parts[-3]}-{p.stem}")

LOGGER = "speechbrain.utils.train_logger.FileTrainLogger"
# Other values, where the rule in `changed` would not give one that makes sense.
OTHER = {
    "codebook": "simplex",
    "fea_augment": "!new:speechbrain_protos.SpecAugment {time_mask: 9, noise: 0.5}",
    "labels": "[b, a]",
    "weight": "0.3",
    "scale": "3.0",
    "test_fold": "2",
    "classes": "12",
    "valid_fraction": "0.5",
    "test_fraction": "0.5",
    "label_column": "size",
    "views": "1",
    "batch_size": "3",
    "total_batch_size": "3",
    "batches_per_update": "1",
    "grad_accumulation_factor": "1",
    "wav_augment": "!new:speechbrain_protos.Mixup [1.0, 10.0, !ref <out_n_neurons>]",
    "train_logger": f"!new:{LOGGER} [!ref <output_folder>/other_log.txt]",
    "dataloader_options": "{batch_size: 3}",
    "module_lrs": "{embedding_model: 0.5}",
    "__set_seed": "!apply:torch.manual_seed [7]",
    "__seed_the_rest": "!apply:torch.manual_seed [7]",
}
# A key that only matters beside another one, or on other data.
NEEDS = {
    "split_seed": ("--valid_fraction", 0.3),
    "lr_annealing": ("--number_of_epochs", 2, "--warmup_steps", 5),
    "batches_per_update": ("--batch_size", 2),
    "grad_accumulation_factor": ("--batch_size", 2),
    "download": ("--data_folder", "empty"),
    "test_fraction": ("--data_folder", "folders"),
    "find_sound": ("--data_folder", "uneven"),
    "balance": ("--data_folder", "uneven"),
}


def changed(document, key):
    other, value = document.copy(), document.plain_or_line(key)
    if key in OTHER:
        other.put(f"{key}: {OTHER[key]}")
    elif key == "encoder_source":
        other.put("encoder_source: /nowhere\ntiny: False")
        assert "/nowhere" in loaded(other, entries_made_with(other, key)[:1])
    elif key == "test_epoch":
        other.set(key, "best" if value == "last" else "last")
    elif isinstance(value, bool):
        other.set(key, not value)
    elif isinstance(value, int):
        other.set(key, value + 1)
    elif isinstance(value, float):
        other.set(key, value / 2 or 0.1)
    elif isinstance(value, list):
        other.set(key, value[::-1])
    else:
        other.set(key, 0.5 if value is None else None)
    return other


def state(value, depth=8):
    """All that an object holds, in a form that can be compared."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.nan_to_num().sum().item()
    if isinstance(value, functools.partial):
        return value.func, state(value.keywords)
    if isinstance(value, dict):
        return {key: state(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [state(item, depth) for item in value]
    if hasattr(value, "__dict__") and not isinstance(value, type):
        return type(value), depth and state(vars(value), depth - 1)
    return value if isinstance(value, str | float | int | None) else type(value)


def entries_made_with(document, key):
    if key.startswith("__"):
        return [key, "classifier"]
    return [other for other in document if key in document.references(other)]


def loaded(document, keys):
    torch.manual_seed(0)
    try:
        hparams = document.load(keys)
    except InputError as error:
        return str(error)
    return state([hparams[key] for key in keys if not key.startswith("__")])


@each_file
def test_it_loads_with_hyperpyyaml_alone(path, tmp_path):
    overrides = {"data_folder": "data", "output_folder": str(tmp_path), "tiny": True}
    hparams = load_hyperpyyaml(path.read_text(), overrides)
    modules, wavs = hparams["modules"], torch.randn(2, 8_000)
    assert all(modules[key] is hparams[key] for key in ("embedding_model", "classifier"))
    optimizer = hparams["opt_class"](torch.nn.ModuleDict(modules).parameters())
    assert optimizer.defaults["lr"] == hparams["lr"]
    encoder = hparams.get("encoder", modules["embedding_model"])
    assert encoder(wavs).shape == (2, encoder.dim)
    embeddings = torch.randn(2, modules["embedding_model"].dim)
    assert modules["classifier"](embeddings).shape == (2, hparams["out_n_neurons"])


@pytest.fixture(scope="module")
def outcome(manifest, tmp_path_factory):
    """Gives what a short run of a document leaves, or its refusal."""
    root = tmp_path_factory.mktemp("corpora")
    lay_out_esc50(root / "ESC50")
    lay_out_speech_commands(root / "SpeechCommands")
    lay_out_iemocap(root / "IEMOCAP", ratings_vary=True)
    data = shutil.copytree(
        manifest.parent, root / "folders", ignore=shutil.ignore_patterns("*.csv")
    )
    for path in sorted(shutil.copytree(data, root / "uneven").glob("class0/*"))[5:]:
        path.unlink()
    for number, path in enumerate(root.glob("uneven/class1/*")):
        write_audio(path, placed(room(4, seed=number), (2, buzz(200 + number))))

    @functools.cache
    def run(recipe, text, *flags):
        copy = shutil.copytree(recipe, tmp_path_factory.mktemp("copy") / "recipe")
        (copy / "hparams/changed.yaml").write_text(text)
        folder, data = (
            copy.parent / "run",
            manifest if recipe.name == "AudioFolder" else recipe.name,
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(root)
            load, asked = Saving.load_for_test, []  # the best epoch may well be the last
            patch.setattr(Saving, "load_for_test", lambda *how: asked.append(how[1:]) or load(*how))
            for corpus in (esc50, speech_commands):
                patch.setattr(corpus, "URL", (root / "no_archive.zip").as_uri())
            done = run_cli(
                *("train", copy / "hparams/changed.yaml", "--data_folder", data),
                *("--output_folder", folder, "--scores_only", "--noprogressbar", *flags),
            )
        if done.status:
            return done.err.splitlines()[-1].replace(str(folder), "")
        scores = results(folder)
        files = sorted(path.name for path in folder.rglob("*") if path.is_file())
        moments = [bool(torch.load(path)["state"]) for path in folder.rglob("optimizer.ckpt")]
        losses = [epoch["train"]["loss"] for epoch in scores["history"]]
        return losses, asked, read_csv(folder / "predictions.csv"), files, moments

    return run


def small(path):
    document = Document.read(path)
    values = {"tiny": True, "number_of_epochs": 1, "num_workers": 0}
    values |= {"views": 0, "min_batches": 1} if "views" in document else {}
    values |= {"women_only": False} if "women_only" in document else {}
    for key, value in values.items():
        document.set(key, value)
    return document


HAVE_RUN = set()


@each_file
def test_each_key_changes_the_objects_or_the_run(path, outcome):
    document, recipe, idle = small(path), path.parents[1], []
    loadable = document.copy()
    loadable.put("data_folder: data\noutput_folder: /dev/null/run\ncheckpointer: null")
    unchanged = functools.cache(lambda *objects: loaded(loadable, objects))
    for key in document:
        if key in ("data_folder", "output_folder"):  # the file has no value for them
            continue
        objects = entries_made_with(loadable, key)
        if objects and unchanged(*objects) != loaded(changed(loadable, key), objects):
            continue
        if (recipe, key) in HAVE_RUN:  # the same script has read it from another file
            continue
        texts, flags = (str(document), str(changed(document, key))), NEEDS.get(key, ())
        before, after = (outcome(recipe, text, *flags) for text in texts)
        assert key == "download" or not isinstance(before, str), before
        if before == after:
            idle.append(key)
        HAVE_RUN.add((recipe, key))
    assert not idle, idle


@pytest.mark.parametrize("path", [p for p in FILES if p.parts[-3] != "AudioFolder"], ids=str)
def test_a_papers_script_names_each_key_that_its_file_does_not_refer_to(path):
    """SpeechBrain asks this of the recipes in its own repository."""
    document, script = Document.read(path), (path.parents[1] / "train.py").read_text()
    named = {*re.findall(r"""hparams(?:\.|\[")(\w+)""", script), *RunOptions().as_dict()}
    keys = {key for key in document if not key.startswith("__")}
    assert keys - document.referenced() - named == set()
