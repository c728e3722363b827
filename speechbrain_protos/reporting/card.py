"""The model card: the README that the Hugging Face Hub shows."""

from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from tabulate import tabulate

from speechbrain_protos.files import markdown_text
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.measured import MEASURES
from speechbrain_protos.reporting.cautions import cautions_to_share, pairing_in_words
from speechbrain_protos.reporting.factor_sections import describe_named_accuracy
from speechbrain_protos.reporting.sections import interval, layout_in_words
from speechbrain_protos.runtime.factor_coding import layout_of

_USAGE = """\
With speechbrain-protos installed, give this folder or its Hub name as MODEL:

```sh
speechbrain-protos predict MODEL recording.wav
speechbrain-protos explain MODEL recording.wav
```

```python
from speechbrain_protos import Classifier

prediction = Classifier("MODEL").predict("recording.wav")
print(prediction.label, prediction.probability)
```

SpeechBrain's `EncoderClassifier.from_hparams(source="MODEL")` loads it too. Unlike the above,
that runs `hyperparams.yaml` as code.
"""
_PRIVACY = """\
No model hides its training data wholly. This folder holds no audio and no file names, but someone
who has a recording may be able to guess from the model's scores whether it was trained on.
"""
_SUMS = """\
The files that end in `sums.ckpt` let `speechbrain-protos teach` add to this model, and they reveal
much more. Anyone who has a recording can tell for certain whether it was trained on, and a class
of one clip shows that clip's encoder vector. Delete them to share the model without them.
"""


def model_card(
    description: Description,
    results: dict[str, Any],
    base_model: str | None,
    keep_sums: bool = False,
) -> str:
    name, kinds = results["data"]["name"], {"accuracy": "accuracy", "recall": "uar"}
    splits = {"validation": results.get("valid"), "test": results["test"]}
    splits = {split: row for split, row in splits.items() if row}
    if description.multi_label:
        kinds, header = {"map": "map", "f1": "f1"}, ["split", "clips", "mAP", "micro F1"]
        rows = [[s, r["count"], f"{r['map']:.1%}", f"{r['f1']:.1%}"] for s, r in splits.items()]
    else:
        header = ["split", "clips", "accuracy", "95% interval", "unweighted average recall"]
        rows = [
            [split, row["count"], f"{row['accuracy']:.1%}", interval(row), f"{row['uar']:.1%}"]
            for split, row in splits.items()
        ]
    metadata = {
        "base_model": base_model,
        "model_name": f"{name} classifier",
        "eval_results": [
            EvalResult(
                "audio-classification", "custom", name, kind, round(results["test"][key], 4),
                dataset_split="test", metric_name=key,
            )
            for kind, key in kinds.items()
        ],
    }  # fmt: skip
    factors = [
        f"- {markdown_text(factor)}: {figures['readout']:.0%}"
        for factor, figures in results.get("factors", {}).items()
        if figures.get("readout") is not None and "r" not in figures
    ]
    if factors:
        factors.insert(0, "\nHow often the model reads each factor's level rightly, on test:\n")
    if "explanation" in results:
        factors.insert(0, f"\n{describe_named_accuracy(results)}")
    scores = [
        f"Data: {markdown_text(name)}, with {results['data']['train']} training clips. The scores "
        "come from one run on one split, and say little about audio from other conditions.\n",
        tabulate(rows, header, "github"),
        *(
            f"\n{markdown_text(line)}"
            for line in (*pairing_in_words(results), *cautions_to_share(results))
        ),
        *factors,
        *(f"\n{markdown_text(line)}" for line in layout_in_words(results)),
    ]
    return _card(description, f"{name} classifier", metadata, scores, keep_sums)


def taught_card(description: Description, lessons: list[str], keep_sums: bool) -> str:
    intro = "It was taught from another model, and has no test score. On the clips it was taught:\n"
    lines = [intro, *(f"- {markdown_text(lesson)}" for lesson in lessons)]
    return _card(description, "Taught classifier", {}, lines, keep_sums)


def _labels(description: Description) -> str:
    """List the labels, with their places in the layout if there is one."""
    labels = description.labels
    layout = layout_of(description.factors)
    if not layout:
        return "\n".join(f"- {markdown_text(label)}" for label in labels)
    columns = [["label", *labels], *([f.name, *f.values_for(labels)] for f in layout)]
    rows = [
        [f"{c:g}" if isinstance(c, float) else markdown_text(c or "") for c in row]
        for row in zip(*columns, strict=True)
    ]
    return tabulate(rows, "firstrow", "github", disable_numparse=True)


def _card(
    description: Description,
    title: str,
    metadata: dict[str, Any],
    scores: list[str],
    keep_sums: bool,
) -> str:
    encoder = description.architecture.encoder
    source = f"a {'frozen' if encoder.frozen else 'trained'} {markdown_text(encoder.name)} encoder"
    if encoder.name == MEASURES:
        source = "measured factors, no encoder"
    front = ModelCardData(
        library_name="speechbrain",
        pipeline_tag="audio-classification",
        tags=["speechbrain-protos", "audio-classification", "prototypes"],
        **metadata,
    )
    lines = [
        f"---\n{front.to_yaml()}\n---\n",
        f"# {markdown_text(title)}\n",
        f"An audio classifier: {source} and {description.architecture.dim} embedding "
        f"dimensions, trained with the objective `{description.objective}`.\n",
        "## Labels\n",
        _labels(description),
        "\n## Data and scores\n",
        *scores,
        f"\n## Usage\n\n{_USAGE}",
        f"## What this model reveals\n\n{_PRIVACY}",
    ]
    if description.multi_label:
        lines.insert(3, "A clip may have any number of the labels, so `explain` does not apply.\n")
    if keep_sums and (description.ridge or description.architecture.detector):
        lines.append(f"## What the stored sums reveal\n\n{_SUMS}")
    return "\n".join(lines)
