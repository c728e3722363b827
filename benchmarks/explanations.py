"""Whether the moments matter, what measuring and explaining cost, and what the branch has learnt.

python benchmarks/explanations.py [moments] [measuring] [untrained_branch]
"""

import time

import numpy as np
from common import data, model, rows, run_named

from speechbrain_protos import Classifier
from speechbrain_protos.audio import SAMPLE_RATE, load_audio
from speechbrain_protos.encoders.prosody import READINGS, ProsodyEncoder
from speechbrain_protos.factors.measures import measure
from speechbrain_protos.factors.vocabulary import SETS
from speechbrain_protos.runtime.factor_coding import Factor


def moments() -> None:
    """Zeros go into the whole recording, and `predict` hears it afresh. Every other test clip."""
    for corpus, settings in [
        ("emodb", {"objective": "named", "factors": "speech"}),
        ("esc10", {"objective": "named", "factors": "sound"}),
        ("commands10", {}),
    ]:
        folder = model(corpus, **settings)
        classifier, hurts, changed, times = Classifier(folder), [], [], []
        for row in rows(folder.parent / "predictions.csv")[::2]:
            start = time.process_time()
            explanation = classifier.explain(row["path"])
            times.append(time.process_time() - start)
            label, left = explanation["label"], []
            for pick in (max, min):
                span = pick(explanation["moments"], key=lambda moment: moment["support"])
                wav = load_audio(data(row["path"]))
                wav[round(span["start"] * SAMPLE_RATE) : round(span["end"] * SAMPLE_RATE)] = 0
                left.append(classifier.predict(wav).probabilities[label])
            hurts.append(left[0] < left[1])
            changed.append(any(edit["label"] != label for edit in explanation["edits"]))
        print(
            f"{corpus}: the best span hurts more than the worst in {sum(hurts)} of {len(hurts)} "
            f"clips; an edit changes {sum(changed)} answers; {np.median(times):.1f} s a clip",
            flush=True,
        )


def measuring() -> None:
    for corpus, name in (("emodb", "speech"), ("esc10", "sound")):
        wavs = [load_audio(data(row["path"])) for row in rows(data(f"{corpus}.csv"))[::8]]
        measure("loudness", wavs[-1], SAMPLE_RATE)  # imports
        start = time.process_time()
        for wav in wavs:
            for member in SETS[name]:
                measure(member, wav, SAMPLE_RATE)
        cost = (time.process_time() - start) / sum(map(len, wavs)) * SAMPLE_RATE
        print(f"{name}: {cost:.3f} s for each second of {corpus}")


def untrained_branch() -> None:
    """The prosody branch as it starts, with each reading cut at its own terciles."""
    wavs, branch = [load_audio(data(r["path"])) for r in rows(data("emodb.csv"))], ProsodyEncoder()
    readings = np.concatenate([branch(wav[None]).numpy(force=True) for wav in wavs])
    truth = np.array([[measure(n, wav.numpy(), SAMPLE_RATE) for n in READINGS] for wav in wavs])
    for name, *pair in zip(READINGS, readings.T.tolist(), truth.T.tolist(), strict=True):
        read, measured = (Factor.fit(name, values, 3).level_of(values) for values in pair)
        print(f"{name}: {np.mean(read == measured):.1%}")


if __name__ == "__main__":
    run_named([moments, measuring, untrained_branch])
