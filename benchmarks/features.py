"""Each feature through each way to call it, as a ratio to the plain way of doing its job.

python benchmarks/features.py [small] [usual] [tenfold]

The clips are random quarter seconds of EmoDB, which no default was tuned to, and their labels are
their speakers. With clips so short, whatever is done once a clip weighs much. Each figure is CPU
time on one thread, and a command's includes starting Python.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import torch
from common import cost_of, data, rows, run_named, scratch
from sklearn.linear_model import LogisticRegression

from speechbrain_protos import Classifier
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.encoders import WhisperEncoder
from speechbrain_protos.files import write_csv
from speechbrain_protos.lvq import GMLVQ
from speechbrain_protos.runtime.exported import session

SAMPLES, BATCH = SAMPLE_RATE // 4, 64
PASS = "a pass of the encoder"
RECIPE = Path(__file__).parents[1] / "recipes/AudioFolder"


def write_corpus(folder: Path, count: int) -> list[Path]:
    """The clips, a table with each kind of target, and all the clips as one recording."""
    draw, sources = np.random.default_rng(count), rows(data("emodb.csv"))
    sentences, listed, wavs = [load_audio(data(row["path"])) for row in sources], [], []
    (folder / "clips").mkdir()
    for number in range(count):
        source = draw.integers(len(sources))
        row, sentence = sources[source], sentences[source]
        wavs.append(sentence[draw.integers(len(sentence) - SAMPLES) :][:SAMPLES])
        soundfile.write(path := folder / f"clips/{number}.wav", wavs[-1], SAMPLE_RATE)
        targets = {"label": f"voice {row['speaker']}"}
        targets |= {"tags": f"{row['speaker']};{row['label']}", "level": np.log(wavs[-1].std())}
        listed.append({"path": path, "group": number // 2, **targets})
    write_csv(folder / "clips.csv", listed)
    soundfile.write(folder / "long.wav", np.concatenate(wavs), SAMPLE_RATE)
    return [row["path"] for row in listed]


def in_process(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def batches(paths: list[Path]) -> list[np.ndarray]:
    wavs = np.array([soundfile.read(path, dtype="float32")[0] for path in paths])
    return np.split(wavs, range(BATCH, len(wavs), BATCH))


def at_size(count: int) -> None:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"
    folder, encoder, vectors = scratch(), WhisperEncoder().freeze(), []
    paths, table, model = write_corpus(folder, count), folder / "clips.csv", folder / "run/model"
    plain = {
        PASS: in_process(lambda: vectors.extend(encoder(torch.tensor(b)) for b in batches(paths)))
    }
    print(f"{count:,} clips; {PASS} takes {plain[PASS]:.1f} s", flush=True)

    def show(name: str, seconds: float, peer: str = PASS, memory: str = "") -> None:
        print(
            f"  {name}: {seconds / plain[peer]:.2f} x {peer} ({seconds:.1f} s{memory})", flush=True
        )

    def script(name: str, *arguments: object, peer: str = PASS) -> None:
        cost = cost_of(*arguments)
        show(name, cost.cpu_seconds, peer, f", {cost.megabytes:.0f} MB")

    def command(name: str, *arguments: object, peer: str = PASS) -> None:
        script(name, "-m", "speechbrain_protos", *arguments, peer=peer)

    def into(name: str) -> list[object]:
        return ["--cache_folder", folder / "cache", "--output_folder", folder / name]

    command("check", "check", table)
    command("train", "train", table, *into("run"))
    print("  with the features cached:")
    preset = RECIPE / "hparams/whisper.yaml"
    script("a recipe", RECIPE / "train.py", preset, "--data_folder", table, *into("recipe"))
    command("ridge", "train", table, "--objective", "ridge", *into("ridge"))
    command("several labels", "train", table, "--label_column", "tags", *into("tags"))
    command("numbers", "train", table, "--targets", "level", *into("numbers"))
    command("compare, two runs", "compare", table, "--seeds", 1, "--folds", 1, *into("compared"))
    command("teach", "teach", folder / "ridge/model", table, *into("taught"))

    print("  with a model:")
    command("evaluate", "evaluate", model, table, "--output_folder", folder / "scores")
    command("embed", "embed", model, table, "--output", folder / "embeddings.npz")
    command("explain, 20 clips", "explain", model, *paths[:20], "--html", folder / "page.html")
    command("export", "export", model, "--output_folder", exported := folder / "exported")
    graph, onnx = session(exported / "encode.onnx"), "onnxruntime alone"
    plain[onnx] = in_process(lambda: [graph.run(None, {"waveform": b}) for b in batches(paths)])
    for name, source, peer in (("", model, PASS), (", exported", exported, onnx)):
        command(f"predict{name}", "predict", source, folder / "clips", peer=peer)
        command(
            f"detect{name}", "detect", source, folder / "long.wav", "--threshold", 0.5, peer=peer
        )
    classifier = Classifier(model)
    show("predict, in Python", in_process(lambda: list(classifier.predict_files(paths))))
    show(
        "detect, in Python",
        in_process(lambda: list(classifier.detect(folder / "long.wav", threshold=0.5))),
    )

    inputs, labels = torch.cat(vectors).numpy()[:, :64], [row["label"] for row in rows(table)]
    inputs, logistic = (
        (inputs - inputs.mean(0)) / inputs.std(0),
        "scikit-learn's logistic regression",
    )
    plain[logistic] = in_process(lambda: LogisticRegression(max_iter=1_000).fit(inputs, labels))
    show("GMLVQ", in_process(lambda: GMLVQ().fit(inputs, labels)), logistic)


def small() -> None:
    at_size(120)


def usual() -> None:
    at_size(1_200)


def tenfold() -> None:
    at_size(12_000)


if __name__ == "__main__":
    run_named([small, usual, tenfold])
