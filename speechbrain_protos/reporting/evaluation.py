"""What `evaluate` leaves: the three files of a run, for labelled clips or for trials."""

from pathlib import Path

import numpy as np

from speechbrain_protos.errors import some
from speechbrain_protos.files import write_csv
from speechbrain_protos.inference.evaluation import Evaluation, Verification
from speechbrain_protos.reporting import plots, sections
from speechbrain_protos.reporting.page import Page, percent
from speechbrain_protos.reporting.results import write_predictions, write_results
from speechbrain_protos.scoring.metrics import TARGET_PRIOR, error_rates


def write_evaluation(folder: Path, model: str, evaluation: Evaluation) -> str:
    """Write the files, and return the scores in words."""
    results, known, everything, rejected = evaluation
    lines = [sections.in_words(results["test"]), *sections.layout_in_words(results)]
    page = Page(results["data"]["name"], f"{len(everything.clips)} clips, by the model {model}")
    sections.scores(page, results)
    if unknown := results.get("unknown"):
        lines.append(
            f"The model lacks {some(unknown['labels'])}. It rejects {unknown['rejected']:.0%} of "
            f"those {unknown['count']} clips as unknown, and {unknown['known_rejected']:.0%} of "
            "the known ones. The other scores are of the known clips, with none rejected."
        )
        page.section("Unknown sounds", lines[-1])
    sections.classes(page, known)
    sections.confusion(page, known)
    sections.layout(page, known, results.get("axes"))
    sections.robustness(page, results["robustness"])
    sections.mistakes(page, known)
    page.write(folder / "report.html")
    write_predictions(folder, everything, rejected=rejected.tolist())
    write_results(folder, results)
    return "\n".join(lines)


def write_verification(folder: Path, model: str, verification: Verification) -> str:
    """Write the files, and return the scores in words."""
    results, trials, scores = verification
    figures, same = results["trials"], np.array([trial.same for trial in trials])
    page = Page(
        "Verification", f"{len(trials)} trials of {figures['files']} files, by the model {model}"
    )
    cost = f"{figures['min_dcf_normalised']:.3f}"
    page.headline({"equal error rate": percent(figures["eer"], 2), "minDCF, normalised": cost})
    page.section(
        "Detection error trade-off",
        f"{same.sum()} trials have the same speaker. Each is scored by the cosine between its "
        f"embeddings, and the two errors are equal at {figures['threshold']:.3f}. minDCF has equal "
        f"costs and a prior of {TARGET_PRIOR}.",
    )
    page.figure(plots.det_curve(*error_rates(same, scores)[:2], figures["eer"]), "The DET curve")
    page.write(folder / "report.html")
    rows = zip(trials, scores.tolist(), strict=True)
    write_csv(
        folder / "predictions.csv",
        ({**t._asdict(), "same": int(t.same), "score": s} for t, s in rows),
    )
    write_results(folder, results)
    return f"EER {figures['eer']:.2%} and normalised minDCF {cost}, on {len(trials)} trials."
