"""What the swap does for SpeechBrain's own recipes, unedited and made small by their own flags.

    export SPEECHBRAIN=CHECKOUT
    python benchmarks/stock_recipes.py [gains remedies archive picture models plain base_class]

SpeechBrain's Speech Commands recipe needs pandas. Fold 1 is tested, fold 2 validates, and the rest
are trained on. Each seed shuffles the manifest, so its label encoder numbers the classes in another
order.
"""

import os
import random
import runpy
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from common import SCRATCH, data, rows, run_named
from torch.nn.functional import normalize

from speechbrain_protos import Classifier, PrototypeSwap
from speechbrain_protos.audio import load_audio
from speechbrain_protos.cli import main
from speechbrain_protos.files import read_json, write_csv, write_json
from speechbrain_protos.scoring.metrics import class_means, pair_eer

RUNS = Path(os.environ.get("PROTOS_RUNS", SCRATCH.name), "stock")
SEEDS = (1, 2, 3)
# Each clip's seconds, the hop between frames in ms, the epochs and the batch size.
CORPORA = {"commands10": (1, 20, 14, 32), "emodb": (2.5, 40, 24, 16), "esc10": (5, 64, 24, 16)}
UNAUGMENTED = {
    "prepare_noise_data": "!name:int",  # these would download
    "prepare_rir_data": "!name:int",
    "wav_augment": "{augment_prob: 0}",
    "num_workers": 0,
}
RECIPES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "xvector": (
        "Google-speech-commands/train.py",
        "xvect.yaml",
        {"embedding_model": "{tdnn_channels: [48, 48, 48, 48, 128]}", **UNAUGMENTED},
    ),
    "ecapa": (
        "IEMOCAP/emotion_recognition/train.py",
        "train.yaml",
        {
            "embedding_model": "{channels: [32, 32, 32, 32, 96], res2net_scale: 2, "
            "se_channels: 16, attention_channels: 16}",
            "dataloader_options": "{num_workers: 0}",
            "grad_accumulation_factor": 1,
        },
    ),
    "resnet": (
        "VoxCeleb/SpeakerRec/train_speaker_embeddings.py",
        "train_resnet.yaml",
        {
            "embedding_model": "{channels: [8, 8, 16, 16], block_sizes: [1, 1, 1, 1]}",
            "random_chunk": False,
            "verification_file": __file__,  # it is only copied
            **UNAUGMENTED,
        },
    ),
    "voxceleb_xvector": (
        "VoxCeleb/SpeakerRec/train_speaker_embeddings.py",
        "train_x_vectors.yaml",
        {
            "embedding_model": "{tdnn_channels: [48, 48, 48, 48, 128]}",
            "random_chunk": False,
            "verification_file": __file__,
            **UNAUGMENTED,
        },
    ),
    "language": (
        "CommonLanguage/lang_id/train.py",
        "train_ecapa_tdnn.yaml",
        {
            "embedding_model": "{channels: [32, 32, 32, 32, 96], attention_channels: 16}",
            "pretrainer": "{conditions: {embedding_model: False}}",  # it would download
            "lr": 0.002,
            **UNAUGMENTED,
        },
    ),
}
SMOOTHED = {"compute_cost": "!new:speechbrain_protos.losses.CrossEntropyLoss [0.1]"}


def fitted(path: Path, corpus: str) -> np.ndarray:
    """Cut or repeated to the corpus's one length, since some recipes don't mask padding."""
    wav, length = load_audio(path), int(16_000 * CORPORA[corpus][0])
    return np.resize(wav, length) if corpus == "emodb" else np.pad(wav, (0, length))[:length]


@cache
def clips(corpus: str) -> list[dict[str, Any]]:
    """With the columns of all the recipes."""
    entries = []
    for number, row in enumerate(rows(data(f"{corpus}.csv"))):
        if not (path := RUNS / corpus / f"{number}.wav").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, fitted(data(row["path"]), corpus).clip(-1, 1), 16_000)
        seconds, fold = CORPORA[corpus][0], int(row["fold"])
        entry = {"ID": number, "duration": seconds, "wav": str(path), "start": 0}
        entry |= {
            "stop": int(16_000 * seconds),
            "split": {1: "test", 2: "valid"}.get(fold, "train"),
        }
        entries.append(
            entry | dict.fromkeys(("command", "emo", "spk_id", "language"), row["label"])
        )
    return entries


def arguments(recipe: str, corpus: str, seed: int, folder: Path, without: tuple) -> dict[str, Any]:
    used = [clip for clip in clips(corpus) if clip["emo"] not in without]
    used = random.Random(seed).sample(used, len(used))
    _, hop, epochs, batch = CORPORA[corpus]
    given = {"seed": seed, "output_folder": folder, "data_folder": folder, "skip_prep": True}
    for split in ("train", "valid", "test"):
        part = [clip for clip in used if clip["split"] == split]
        if split == "train":  # a last batch of one would stop batch normalisation
            part = part[: len(part) - (len(part) % batch == 1)]
        given[f"{split}_annotation"] = path = folder / f"{split}.txt"
        if recipe == "ecapa":
            write_json(path, {str(clip["ID"]): clip for clip in part})
        else:
            write_csv(path, part)
    if RECIPES[recipe][0].startswith("VoxCeleb"):
        # It has no test stage, and its last validation chooses nothing.
        given["valid_annotation"] = given.pop("test_annotation")
    if recipe in ("ecapa", "resnet"):  # one cycle of their learning rate
        steps = epochs * sum(clip["split"] == "train" for clip in used) // batch
        given |= {"lr": 0.002, "step_size": steps // 2}
    frames = f"{{hop_length: {hop}, win_length: {max(25, hop)}, n_fft: {16 * max(25, hop)}}}"
    sizes = {"number_of_epochs": epochs, "batch_size": batch, "n_mels": 24}
    given["out_n_neurons"] = len({clip["emo"] for clip in used})
    if recipe == "language":  # it has other names for these
        names = {"train_annotation": "train_csv", "valid_annotation": "dev_csv"}
        names |= {"test_annotation": "test_csv", "out_n_neurons": "n_languages"}
        given = {names.get(name, name): value for name, value in given.items()}
    return given | sizes | {"compute_features": frames} | RECIPES[recipe][2]


def run(
    name: str,
    recipe: str,
    corpus: str,
    seed: int,
    flags: Any = (),
    without: tuple = (),
    **swap: Any,
) -> Path:
    """The run's folder, with the embeddings of every clip, and of the words that it never heard."""
    folder = RUNS / f"{recipe}_{corpus}_{name}_{seed}".replace(" ", "_")
    if (folder / "embeddings.pt").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)  # a resumed run would draw other batches
    script = Path(os.environ["SPEECHBRAIN"], "recipes", RECIPES[recipe][0])
    given = arguments(recipe, corpus, seed, folder, without) | dict(flags)
    torch.set_flush_denormal(True)
    sys.argv = [str(script), str(script.with_name("hparams") / RECIPES[recipe][1])]
    sys.argv += ["--noprogressbar", *(str(w) for k, v in given.items() for w in (f"--{k}", v))]
    sys.path.insert(0, str(script.parent))
    hook = PrototypeSwap(**swap)
    with (folder / "output.txt").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        hparams = runpy.run_path(str(script), run_name="__main__")["hparams"]
    hook.remove()
    torch.set_flush_denormal(False)

    @torch.no_grad()
    def embed(wavs: list[np.ndarray]) -> torch.Tensor:
        features = hparams["compute_features"](torch.tensor(np.stack(wavs)))
        norm = hparams.get("mean_var_norm") or hparams["mean_var_norm_input"]
        features = norm(features, torch.ones(len(wavs)))
        return normalize(hparams["embedding_model"].eval()(features).flatten(1))

    stored = {"clips": embed([soundfile.read(c["wav"], dtype="f4")[0] for c in clips(corpus)])}
    if corpus == "commands10":
        stored["unseen"] = embed(unseen_words()[0])
    torch.save(stored, folder / "embeddings.pt")
    return folder


@cache
def unseen_words() -> tuple[list[np.ndarray], torch.Tensor]:
    known = {clip["emo"] for clip in clips("commands10")}
    paths = sorted(data("speech_commands").glob("[a-z]*/*.flac"))
    paths = [path for path in paths if path.parent.name not in known]
    labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
    return [fitted(path, "commands10") for path in paths], torch.tensor(labels)


def embedded(
    folder: Path, corpus: str, split: str, without: tuple = ()
) -> tuple[torch.Tensor, ...]:
    labels = np.unique([clip["emo"] for clip in clips(corpus)], return_inverse=True)[1]
    kept = torch.tensor([c["split"] == split and c["emo"] not in without for c in clips(corpus)])
    return torch.load(folder / "embeddings.pt")["clips"][kept], torch.tensor(labels)[kept]


def named_by(enrolled: Path, asked: Path, corpus: str, without: tuple = ()) -> float:
    """The accuracy of one run's test clips, by the nearest of another run's class means."""
    points, labels = embedded(asked, corpus, "test", without)
    means = class_means(*embedded(enrolled, corpus, "train", without), int(labels.max()) + 1)
    return ((points @ normalize(means).T).argmax(dim=1) == labels).double().mean().item()


def centred_eer(folder: Path, corpus: str) -> float | None:
    """With the training clips' mean taken out, as verification recipes do before they score."""
    points, labels = embedded(folder, corpus, "test")
    return pair_eer(points - embedded(folder, corpus, "train")[0].mean(dim=0), labels)


def report(name: str, recipe: str, corpus: str, flags: Any = (), **swap: Any) -> list[Path]:
    folders = [run(name, recipe, corpus, seed, flags, **swap) for seed in SEEDS]
    tests = [read_json(folder / "protos/results.json")["test"] for folder in folders]
    figures = {key: [test[key] for test in tests] for key in ("accuracy", "pair_eer")}
    figures["centred"] = [centred_eer(folder, corpus) for folder in folders]
    figures["by another run"] = [named_by(folders[n - 1], f, corpus) for n, f in enumerate(folders)]
    if corpus == "commands10":
        unseen = [torch.load(folder / "embeddings.pt")["unseen"] for folder in folders]
        figures["unseen words"] = [pair_eer(points, unseen_words()[1]) for points in unseen]
    cells = (
        f"{k} {100 * np.mean(v):.1f} ± {100 * np.std(v, ddof=1):.1f}" for k, v in figures.items()
    )
    print(f"{recipe}, {corpus}, {name}: {', '.join(cells)}", flush=True)
    return folders


def gains() -> None:
    """No ResNet took part in choosing the default pull."""
    for recipe in ("xvector", "ecapa", "resnet"):
        for corpus in CORPORA:
            for objective in ("none", "prototypes"):
                report(objective, recipe, corpus, objective=objective)


def remedies() -> None:
    report("center", "xvector", "commands10", objective="center")
    report("smoothing", "xvector", "commands10", SMOOTHED, objective="none")
    report("paper", "xvector", "commands10", scale=1)


def archive() -> None:
    """A model of eight words enrols the archive, and its successor with ten words searches it."""
    new, scores = ("down", "go"), []
    for seed in SEEDS:
        old = run("eight words", "xvector", "commands10", seed + 10, without=new)
        apart = run("prototypes", "xvector", "commands10", seed)
        heir = run("heir", "xvector", "commands10", seed, codebook=old)
        scores.append([named_by(old, asked, "commands10", new) for asked in (old, apart, heir)])
    print(
        "old model, new model, new model with --codebook:", 100 * np.mean(scores, axis=0).round(3)
    )


def models() -> None:
    """How many test clips the swap's model, and its export, label as the recipe itself did."""
    for recipe in RECIPES:
        folder = run("brief", recipe, "commands10", 1, {"number_of_epochs": 3}) / "protos"
        main(["export", str(folder / "model"), "--output_folder", str(folder / "exported")])
        tested = rows(folder / "predictions.csv")
        for name in ("model", "exported"):
            classifier = Classifier(folder / name)
            same = sum(classifier.predict(r["path"]).label == r["predicted"] for r in tested)
            print(f"{recipe}, {name}: {same} of {len(tested)}", flush=True)


def plain() -> None:
    """`recipes/PlainSpeechBrain` as it is, against cross-entropy. The swap only scores them."""
    recipe, data_folder = Path(__file__).parents[1] / "recipes/PlainSpeechBrain", RUNS / "plain"
    for split in ("train", "valid", "test"):
        part = [clip for clip in clips("commands10") if clip["split"] == split]
        listed = [{"ID": c["ID"], "wav": c["wav"], "label": c["command"]} for c in part]
        write_csv(data_folder / f"{split}.csv", listed)
    for name, flags in (("cross-entropy", ["--weight", "0"]), ("the default loss", [])):
        scores = []
        for seed in SEEDS:
            folder = data_folder / f"{name} {seed}"
            command = [sys.executable, "-m", "speechbrain_protos", "swap", "--objective", "none"]
            command += [recipe / "train.py", recipe / "hparams/xvector.yaml", "--seed", str(seed)]
            command += ["--data_folder", data_folder, "--output_folder", folder, *flags]
            subprocess.run(command, check=True, capture_output=True)
            test = read_json(folder / "protos/results.json")["test"]
            scores.append([100 * test["accuracy"], 100 * test["pair_eer"]])
        print(f"{name}: accuracy and pair EER {np.mean(scores, axis=0).round(1)}", flush=True)


def base_class() -> None:
    """The Speech Commands recipe as a `PrototypeBrain`: killed within an epoch, and unbroken."""
    source, hparams_name, _ = RECIPES["xvector"]
    copy = RUNS / "base_class"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(Path(os.environ["SPEECHBRAIN"], "recipes", source).parent, copy)
    script = (copy / "train.py").read_text()
    ours = "from speechbrain_protos import PrototypeBrain\nclass SpeakerBrain(PrototypeBrain)"
    (copy / "train.py").write_text(script.replace("class SpeakerBrain(sb.core.Brain)", ours))

    def start(folder: Path) -> subprocess.Popen:
        given = arguments("xvector", "commands10", 1, folder, ())
        given |= {"number_of_epochs": 2, "ckpt_interval_minutes": 0, "ckpt_interval_steps": 5}
        command = [sys.executable, copy / "train.py", copy / "hparams" / hparams_name]
        command += [str(word) for name, value in given.items() for word in (f"--{name}", value)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    unbroken, killed = copy / "unbroken", copy / "killed"
    assert start(unbroken).wait() == 0
    process = start(killed)
    while process.poll() is None and not any(killed.glob("save/CKPT*/CKPT.yaml")):
        time.sleep(0.05)
    process.kill()
    print("Killed within its first epoch:", not (killed / "train_log.txt").exists())
    assert process.wait() != 0 and start(killed).wait() == 0
    first, second = (
        torch.load(max(folder.glob("save/CKPT*/embedding_model.ckpt")))
        for folder in (unbroken, killed)
    )
    print("The same weights:", all(torch.equal(first[name], second[name]) for name in first))


def picture() -> None:
    from matplotlib.figure import Figure
    from sklearn.manifold import MDS

    figure = Figure(figsize=(8, 5.4), layout="constrained", dpi=110)
    panels = figure.subplots(2, 2, height_ratios=[3, 1], sharey=False).T
    titles = {"none": "The recipe as it is", "prototypes": "With swap"}
    for (scatter, histogram), (name, title) in zip(panels, titles.items(), strict=True):
        folder = run(name, "xvector", "commands10", SEEDS[0], objective=name)
        points, labels = embedded(folder, "commands10", "test")
        x, y = MDS(n_init=4, init="random", random_state=0).fit_transform(points.numpy()).T
        scatter.scatter(x, y, s=16, c=labels, cmap="tab10", linewidths=0)
        scatter.set(title=f"{title}: pair EER {pair_eer(points, labels):.1%}", aspect="equal")
        scatter.set_axis_off()
        first, second = np.triu_indices(len(labels), 1)
        cosines, same = (points @ points.T)[first, second], labels[first] == labels[second]
        bins = np.linspace(cosines.min(), 1, 40)
        for kind, words in ((~same, "two words"), (same, "one word")):
            histogram.hist(cosines[kind], bins, density=True, alpha=0.7, label=words)
        histogram.set(xlabel="cosine between two test clips", yticks=[])
        histogram.spines[["left", "right", "top"]].set_visible(False)
    panels[0, 1].legend(frameon=False, loc="upper left")
    figure.savefig(Path(__file__).parents[1] / "docs/images/swap.png")


if __name__ == "__main__":
    run_named([gains, remedies, archive, picture, models, plain, base_class])
