"""Write the output files of `evaluate --trials`."""

from pathlib import Path

import numpy as np

from speechbrain_protos.files import write_csv
from speechbrain_protos.reporting import plots
from speechbrain_protos.reporting.page import Page, percent
from speechbrain_protos.reporting.results import write_results
from speechbrain_protos.scoring.metrics import TARGET_PRIOR, error_rates
from speechbrain_protos.scoring.trials import TRAINED_ON_TRIALS, Verification


def write_verification(folder: Path, model: str, verification: Verification) -> str:
    """Write the files, and return the scores in words."""
    results, trials, scores = verification
    figures = results["trials"]
    same = np.array([trial.same for trial in trials])
    page = Page(
        "Verification", f"{len(trials)} trials of {figures['files']} files, by the model {model}"
    )
    cost = f"{figures['min_dcf_normalised']:.3f}"
    page.headline({"equal error rate": percent(figures["eer"], 2), "minDCF, normalised": cost})
    if figures["trained_on"]:
        page.warn(TRAINED_ON_TRIALS)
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
    return (
        f"EER {figures['eer']:.2%} and normalised minDCF {cost}, on {len(trials)} trials. The two "
        f"errors are equal at a threshold of {figures['threshold']:.4f} on the cosine."
    )
