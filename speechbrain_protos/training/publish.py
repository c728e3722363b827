"""Writing what a finished run leaves: the model, the report and the scores."""

import logging
import statistics
from pathlib import Path
from typing import Any

import torch

from speechbrain_protos.analysis.rejection import Rejection
from speechbrain_protos.files import write_csv, write_json
from speechbrain_protos.inference.card import model_card
from speechbrain_protos.inference.description import Description
from speechbrain_protos.inference.folder import save_model
from speechbrain_protos.lvq import LVQHead
from speechbrain_protos.training.report import write_report
from speechbrain_protos.training.trained import Trained, prediction_rows

logger = logging.getLogger(__name__)

_WHOLE_SECONDS = 30.0


@torch.no_grad()
def publish(trained: Trained, scores_only: bool = False) -> dict[str, Any]:
    """`results.json` is written last: where it exists, the run is finished."""
    folder, results = trained.settings.output_folder, trained.results()
    rows = prediction_rows(trained.data, trained.splits.test, trained.test.logits.softmax(dim=1))
    write_csv(folder / "predictions.csv", rows)
    if not scores_only:
        description = _describe(trained)
        card = model_card(description, results, _base_model(trained))
        save_model(folder / "model", trained.network, description, card)
        write_report(trained, results, description, folder / "report.html")
    write_json(folder / "results.json", results)
    test = results["test"]
    logger.info(
        "Test accuracy %.1f%% and UAR %.1f%%, on %d clips.",
        *(100 * test["accuracy"], 100 * test["uar"], test["count"]),
    )
    if not scores_only:
        logger.info("Model:  %s\nReport: %s", folder / "model", folder / "report.html")
    return results


def _describe(trained: Trained) -> Description:
    network, clips = trained.network, trained.data.clips
    rejection = Rejection(problem="it has no fixed class prototypes; use --objective prototypes")
    kind = "learnt" if isinstance(network.head, LVQHead) else "means"
    if trained.has_fixed_prototypes:
        held_out = trained.valid.embeddings if trained.valid else trained.test.embeddings[:0]
        distances = network.distances(held_out.to(network.prototypes.device))
        kind, rejection = "fixed", Rejection.fit(distances, network.class_part(network.prototypes))
    typical = statistics.median(clips[index].seconds for index in trained.splits.train)
    return Description(
        labels=trained.data.names,
        objective=trained.settings.objective,
        architecture=network.architecture,
        prototypes=kind,
        # `predict` hears every clip of the corpus whole, as the run did.
        whole_seconds=max(_WHOLE_SECONDS, max(clip.seconds for clip in clips) + 0.1),
        window_seconds=max(0.5, round(typical, 1)),
        rejection=rejection,
        factors=trained.factors,
        measured_factors=trained.measured_factors,
        fit_pitch_range=trained.settings.fit_pitch_range,
        validation_readout=trained.readouts(trained.valid, trained.splits.valid)
        if trained.valid
        else {},
    )


def _base_model(trained: Trained) -> str | None:
    """The Hub name of the pretrained encoder. A local path is nobody else's business."""
    source = trained.settings.encoder_source
    return (
        source
        if source and trained.network.encoder.pretrained and not Path(source).exists()
        else None
    )
