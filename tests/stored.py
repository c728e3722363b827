"""Rebuilding what a release stored, from the fixtures in `formats`, and asking it again.

A fixture holds the real text files, and the names and shapes of the tensors. Large tensors are
seeded from their names, as they were when the release gave its answers; `values` holds the rest.
Where a release wrote an absolute path, a fixture has `WORK` for the folder that its command ran in.
"""

import copy
import json
import zlib

import numpy as np
import torch
from helpers import ROOT, buzz, run_cli, write_audio, write_corpus

from speechbrain_protos.files import file_digest

WORK = "<work>"


def stored(name):
    return json.loads((ROOT / f"tests/formats/{name}.json").read_text())


def seeded_tensor(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith(("running_var", "std", "spacings", "temperature", "tracked")):
        values = values + 2
    scale = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 1
    return torch.tensor(scale * values, dtype=torch.float32)


def typed_tensor(values, dtype):
    return torch.tensor(values, dtype=getattr(torch, dtype))


def tensors_of(fixture):
    tensors = {name: seeded_tensor(name, shape) for name, shape in fixture["tensors"].items()}
    return tensors | {name: torch.tensor(rows) for name, rows in fixture.get("values", {}).items()}


def write_model(folder, fixture):
    folder.mkdir(exist_ok=True)
    torch.save(tensors_of(fixture), folder / "weights.ckpt")
    description = fixture["model.json"] | {"weights_sha256": file_digest(folder / "weights.ckpt")}
    if "sums" in fixture:
        torch.save({k: torch.tensor(v) for k, v in fixture["sums"].items()}, folder / "sums.ckpt")
        digest = {"sums_sha256": file_digest(folder / "sums.ckpt")}
        description["ridge"] = description["ridge"] | digest
    if "detector_sums" in fixture:
        halves = {k: torch.tensor(v).half() for k, v in fixture["detector_sums"].items()}
        torch.save(halves, folder / "detector_sums.ckpt")
        description["equations_sha256"] = file_digest(folder / "detector_sums.ckpt")
    for name, parts in fixture.get("model.sums", {}).items():  # beside the model, since format 4
        path = folder.with_name(f"{folder.name}.sums") / name
        path.parent.mkdir(exist_ok=True)
        torch.save({key: typed_tensor(**part) for key, part in parts.items()}, path)
        description[f"{path.stem}_sha256"] = file_digest(path)
    for name in ("model.json", "description.ckpt"):
        (folder / name).write_text(json.dumps(description))
    (folder / "hyperparams.yaml").write_text(fixture["hyperparams.yaml"])
    return folder


def write_export(folder, fixture, model_fixture):
    """The graphs are stored as protobuf's JSON. Their large weights come from the model's."""
    import onnx
    from google.protobuf.json_format import ParseDict

    folder.mkdir()
    weights, spec = tensors_of(model_fixture), copy.deepcopy(fixture["export.json"])
    for graph in [*spec["hear" if spec["format"] == 1 else "encode"], spec["decide"]]:
        content = fixture[graph["file"]]
        model = ParseDict(content["model"], onnx.ModelProto())
        for name, source in content["initializers"].items():
            if "weight" in source:
                values = weights[source["weight"]].numpy()
                values = values.T if source["transposed"] else values
            elif "fourier" in source:
                values = fourier_filters(source["fourier"])
            else:
                values = np.zeros(source["shape"], np.float32)
                values.flat[source["indices"]] = source["values"]
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        onnx.save(model, folder / graph["file"])
        graph["sha256"] = file_digest(folder / graph["file"])
    (folder / "export.json").write_text(json.dumps(spec))
    return folder


def fourier_filters(size):
    """The Hann-windowed cosine and sine of each frequency, as a convolution's weights."""
    angles = 2 * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(size)) / size
    waves = np.stack([np.cos(angles), -np.sin(angles)], axis=1) * np.hanning(size + 1)[:-1]
    return waves.reshape(-1, 1, size).astype(np.float32)


def write_texts(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace(WORK, folder.parent.as_posix()), encoding="utf-8")


def write_run(folder, fixture):
    """A run that was stopped in its second epoch. An earlier checkpoint gets the same tensors."""
    write_texts(folder, fixture["files"])
    state = {
        int(index): {
            "step": torch.tensor(float(fixture["updates"])),
            "exp_avg": 0.01 * seeded_tensor(index, shape),
            "exp_avg_sq": torch.full(shape, 1e-4),
        }
        for index, shape in fixture["moments"].items()
    }
    # A head's real moments, since seeded ones would move the weights that training leaves at zero.
    for index, moments in fixture.get("moment_values", {}).items():
        state[int(index)] |= {name: torch.tensor(rows) for name, rows in moments.items()}
    optimizer = {"state": state, "param_groups": fixture["param_groups"]}
    for checkpoint in folder.glob("save/CKPT*"):
        torch.save(tensors_of(fixture), checkpoint / "learner.ckpt")
        torch.save(optimizer, checkpoint / "optimizer.ckpt")


def write_swap(folder, fixture):
    """A swapped run of the stock recipe, after its first epoch. All its tensors are real."""

    def restored(saved):
        if not isinstance(saved, dict):
            return saved
        if "dtype" in saved:
            return typed_tensor(**saved)
        return {int(key) if key.isdigit() else key: restored(part) for key, part in saved.items()}

    write_texts(folder, fixture["files"])
    for name, saved in fixture["checkpoints"].items():
        torch.save(restored(saved), folder / name)


def write_data(folder):
    """What the stored runs were trained on. They hold its fingerprints, so it must never change."""
    header, *lines = write_corpus(folder / "buzzes").read_text().splitlines()
    rows = [line.split(",") for line in lines]

    def write_table(name, header, rows):
        (folder / name).write_text("\n".join([header, *map(",".join, rows)]) + "\n")

    # Three in four of the low clips, and one in four of the others, are from the forest.
    in_forest = [(row[1] == "low") != (n % 16 in (1, 2, 7, 12)) for n, row in enumerate(rows)]
    sites = [[*row, "forest" if one else "marsh"] for row, one in zip(rows, in_forest, strict=True)]
    write_table("buzzes/sites.csv", f"{header},site", sites)
    voices = [["low", "1", "chest"], ["middle", "3", "chest"], ["high", "5", "head"]]
    write_table("voices.csv", "label,height,register", voices)

    pitches, mixtures = {"low": 110, "middle": 200, "high": 360}, []
    for n, cell in enumerate(["low", "middle", "high", "low;high", "middle;high", ""] * 8):
        sounds = [buzz(pitches[name] + n / 4, seed=n) for name in cell.split(";") if name]
        hiss = 0.01 * np.random.RandomState(n).normal(size=8_000)
        write_audio(folder / f"mixtures/{n}.wav", sum(sounds) + hiss)
        mixtures.append([f"{n}.wav", cell, f"s{n // 6}"])
    write_table("mixtures/mixtures.csv", "path,label,speaker", mixtures)

    for n in range(16):
        write_audio(folder / f"hum/{n}.wav", buzz(192 + n, seed=n))
    for n in range(10):
        hiss = 0.01 * (1 + n) * np.random.RandomState(n).normal(size=24_000)
        write_audio(folder / f"others/{n}.wav", hiss + n % 2 * buzz(500 + 40 * n, 1.5, seed=n))

    clips = []
    for n in range(20):
        target, category = [("0", "dog"), ("41", "chainsaw")][n // 10]
        write_audio(folder / f"ESC50/audio/{n}.wav", buzz(100 + 9 * n, rate=44_100), 44_100)
        clips.append([f"{n}.wav", str(n % 5 + 1), target, category, "True", str(n), "A"])
    (folder / "ESC50/meta").mkdir()
    write_table("ESC50/meta/esc50.csv", "filename,fold,target,category,esc10,src_file,take", clips)

    for session in range(1, 6):
        root, dialog = folder / f"IEMOCAP/Session{session}", f"Ses0{session}M_script01_1b"
        turns = ["% [START_TIME - END_TIME] TURN_NAME"]
        for n, code in enumerate(["neu", "hap", "exc", "ang", "sad", "xxx", "fru"] * 2):
            turn = f"{dialog}_{'FM'[n // 7]}{n:03d}"
            samples = buzz(100 + 15 * n + session, 0.4 + n / 50, level=0.02 + n / 50)
            write_audio(root / f"sentences/wav/{dialog}/{turn}.wav", samples)
            turns += [f"[6.2901 - 8.2357]\t{turn}\t{code}\t[2.5, 2.5, 2.5]", "C-E2:\tNeutral;\t()"]
        (root / "dialog/EmoEvaluation").mkdir(parents=True)
        (root / f"dialog/EmoEvaluation/{dialog}.txt").write_text("\r\n".join(turns))
    return folder


def write_recordings(folder):
    """`clips` to classify, `scene.wav` to find events in, and `lesson`, a class to teach."""
    draw, time = np.random.RandomState(0), np.arange(12_000) / 16_000

    def in_room(seconds, *sounds):
        room = 3e-4 * draw.normal(size=seconds * 16_000)
        for start, sound in sounds:
            room[round(start * 16_000) :][: len(sound)] += sound
        return room

    clips = {
        "clean": buzz(115),
        "padded": in_room(4, (2.2, buzz(205))),
        "two": in_room(9, (1, buzz(350)), (6, 0.1 * np.sin(9e3 * time**2))),
        "unknown": 0.2 * np.sin(2e4 * time**2),
        "noise": 0.05 * draw.normal(size=16_000),
        "silent": np.zeros(32_000),
        "far": in_room(40, (33, buzz(360))),
        "long": buzz(200, 33),
    }
    for name, samples in clips.items():
        write_audio(folder / f"clips/{name}.wav", samples)
    write_audio(folder / "clips/resampled.wav", buzz(370, rate=44_100), 44_100)
    sounds = ((1 + 2.5 * n, buzz(pitch, seed=n)) for n, pitch in enumerate([110, 200, 360] * 3))
    write_audio(folder / "scene.wav", in_room(25, *sounds))
    for n in range(6):
        write_audio(folder / f"lesson/shrill/{n}.wav", buzz(600 + 10 * n, seed=n))
    return folder


def answers_of(model, recordings):
    """What each command says, without the paths."""

    def rows(*arguments):
        table = run_cli(*arguments).succeeds().rows
        return [with_numbers({k: v for k, v in row.items() if k != "path"}) for row in table]

    clips, rate = recordings / "clips", ("--false_rejection_rate", 0.1)
    run_cli("embed", model, clips, "--output", model.parent / "embeddings.npz").succeeds()
    return {
        "predict": rows("predict", model, clips, "--span"),
        "reject": rows("predict", model, clips, "--reject", *rate),
        "detect": rows("detect", model, recordings / "scene.wav", *rate),
        "embed": np.load(model.parent / "embeddings.npz")["embeddings"].tolist(),
    }


def with_numbers(row):
    """Numbers are compared within a tolerance, since their last digit depends on the CPU."""
    return {k: float(v) if str(v).lstrip("-")[:1].isdigit() else v for k, v in row.items()}
