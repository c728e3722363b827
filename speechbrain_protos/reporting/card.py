"""The model card: the README that the Hugging Face Hub shows."""

from typing import Any

from huggingface_hub import EvalResult, ModelCardData
from tabulate import tabulate

from speechbrain_protos.files import markdown_text
from speechbrain_protos.model.description import Description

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


def model_card(description: Description, results: dict[str, Any], base_model: str | None) -> str:
    data, encoder = results["data"], description.architecture.encoder
    metadata = ModelCardData(
        library_name="speechbrain",
        pipeline_tag="audio-classification",
        tags=["speechbrain-protos", "audio-classification", "prototypes"],
        base_model=base_model,
        model_name=f"{data['name']} classifier",
        eval_results=[
            EvalResult(
                "audio-classification", "custom", data["name"], kind,
                round(results["test"][key], 4), dataset_split="test", metric_name=key,
            )
            for kind, key in (("accuracy", "accuracy"), ("recall", "uar"))
        ],
    )  # fmt: skip
    scores = [
        [name, row["count"], f"{row['accuracy']:.1%}", f"{row['uar']:.1%}"]
        for name, key in (("validation", "valid"), ("test", "test"))
        if (row := results.get(key))
    ]
    factors = [
        f"- {markdown_text(name)}: {figures['readout']:.0%}"
        for name, figures in results.get("factors", {}).items()
        if figures["readout"] is not None
    ]
    if factors:
        factors.insert(0, "\nHow often the model reads each factor's level rightly, on test:\n")
    return "\n".join(
        [
            f"---\n{metadata.to_yaml()}\n---\n",
            f"# {markdown_text(data['name'])} classifier\n",
            f"An audio classifier: a {'frozen' if encoder.frozen else 'trained'} "
            f"{markdown_text(encoder.name)} encoder and {description.architecture.dim} embedding "
            f"dimensions, trained with the objective `{description.objective}`.\n",
            "## Labels\n",
            *(f"- {markdown_text(label)}" for label in description.labels),
            "\n## Data and scores\n",
            f"Data: {markdown_text(data['name'])}, with {data['train']} training clips. The scores "
            "come from one run on one split, and say little about audio from other conditions.\n",
            tabulate(scores, ["split", "clips", "accuracy", "unweighted average recall"], "github"),
            *factors,
            f"\n## Usage\n\n{_USAGE}",
        ]
    )
