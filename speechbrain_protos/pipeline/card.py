"""The model card: the README that the Hugging Face Hub shows."""

from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from tabulate import tabulate

from speechbrain_protos.audit.cautions import guessing_in_words, pairing_in_words
from speechbrain_protos.explain.factor_sections import describe_named_accuracy
from speechbrain_protos.files import markdown_text
from speechbrain_protos.hub import PREFIX
from speechbrain_protos.model.description import Description
from speechbrain_protos.model.measured import MEASURES
from speechbrain_protos.reporting.layout_sections import layout_in_words
from speechbrain_protos.reporting.sections import interval
from speechbrain_protos.reporting.target_sections import targets_in_words
from speechbrain_protos.runtime.factor_coding import layout_of
from speechbrain_protos.training.fit import Fit

_HUB_METRICS = {"uar": "recall"}
_USAGE = """\
With speechbrain-protos installed, give this folder or its Hub name as MODEL:

```sh
speechbrain-protos predict MODEL recording.wav
```

```python
from speechbrain_protos import Classifier

prediction = Classifier("MODEL").predict("recording.wav")
print({answer})
```

SpeechBrain's `EncoderClassifier.from_hparams(source="MODEL")` loads it too. Unlike the above,
that runs `hyperparams.yaml` as code.
"""
_PRIVACY = """\
No model hides its training data wholly. This folder has no audio, and of the data's table only the
names of classes, factors and columns, and the mean, spread and rough range of any target.
But someone who has a recording may be able to guess from its scores
whether it was trained on, and someone who has much of the data can confirm that.
"""
_SUMS = """\
The files that end in `sums.ckpt` let `speechbrain-protos teach` add to this model, and they reveal
much more. Anyone who has a recording can tell for certain whether it was trained on, and a class
of one clip shows that clip's encoder vector. Delete them to share the model without them.
"""


def model_card(fit: Fit, results: dict[str, Any], keep_sums: bool) -> str:
    """`results` are those that may be shared."""
    assert fit.model
    description, task = fit.model.description, fit.model.task
    if not fit.test:
        lines = [f"- {markdown_text(line)}" for notes in fit.notes.values() for line in notes]
        return _card(description, fit.title, {}, [f"{fit.subtitle}\n", *lines], keep_sums)

    main, second, *_ = task.words
    splits = {"validation": results["valid"], "test": results["test"]}
    header = ["split", "clips", task.words[main], "95% interval", task.words[second]]
    rows = [
        [
            split,
            row["count"],
            task.shown(main, row.get(main)),
            interval(task, row),
            task.shown(second, row.get(second)),
        ]
        for split, row in splits.items()
        if row
    ]
    kinds = {_HUB_METRICS.get(key, key): key for key in (main, second)}
    # Keep a local path to the encoder's weights out of a model that may be shared.
    source = (
        fit.run and fit.model.network.encoder.pretrained and fit.run.hparams.get("encoder_source")
    )
    base_model = source.removeprefix(PREFIX) if source and not Path(source).exists() else None
    metadata = {
        "base_model": base_model,
        "model_name": task.model_title,
        "eval_results": [
            EvalResult(
                task_type="audio-classification",
                dataset_type="custom",
                dataset_name="The author's own",
                dataset_split="test",
                metric_type=kind,
                metric_name=key,
                metric_value=round(results["test"][key], 4),
            )
            for kind, key in kinds.items()
        ],
    }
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
        f"It was trained on {results['data']['train']} clips. The scores "
        "come from one run on one split, and say little about audio from other conditions.\n",
        tabulate(rows, header, "github"),
        *(
            f"\n{markdown_text(line)}"
            for line in (
                *guessing_in_words(results),
                *targets_in_words(results),
                *pairing_in_words(results),
                *results["cautions"],
            )
        ),
        *factors,
        *(f"\n{markdown_text(line)}" for line in layout_in_words(results)),
    ]
    return _card(description, task.model_title, metadata, scores, keep_sums)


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
        source = "measured factors in place of an encoder,"
    front = ModelCardData(
        library_name="speechbrain",
        pipeline_tag="audio-classification",
        tags=["speechbrain-protos", "audio-classification", "prototypes"],
        **metadata,
    )
    lines = [
        f"---\n{front.to_yaml()}\n---\n",
        f"# {markdown_text(title)}\n",
        f"It has {source} and {description.architecture.dim} embedding "
        f"dimensions, and was trained with the objective `{description.objective}`.\n",
        f"## Labels\n\nEach clip gets {description.task_name}.\n",
        _labels(description),
        "\n## Data and scores\n",
        *scores,
        f"\n## Usage\n\n{_USAGE.format(answer=description.task.answer_example)}",
        f"## What this model reveals\n\n{_PRIVACY}",
    ]
    if keep_sums and (description.ridge or description.architecture.detector):
        lines.append(f"## What the stored sums reveal\n\n{_SUMS}")
    return "\n".join(lines)
