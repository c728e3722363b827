"""Score each run of a comparison on verification trials, such as those of unseen speakers."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from speechbrain_protos.corpora.records import stamp_of
from speechbrain_protos.corpora.trials import as_arrays, clips_named, read_trials
from speechbrain_protos.files import digest, file_digest, read_versioned, write_json
from speechbrain_protos.inference.classifier import load_predictor
from speechbrain_protos.migrations.results import COMPARISON_FORMAT
from speechbrain_protos.model.folder import DESCRIPTION
from speechbrain_protos.scoring.metrics import trial_errors
from speechbrain_protos.scoring.trials import score_trials

_SCORES = "trials.json"


class TrialList:
    """Its paths start at `root`, or else beside it."""

    def __init__(self, path: Path, root: Path | None):
        self.path = path
        self.root = root
        trials = read_trials(path)
        names, self.first, self.second, self.same = as_arrays(trials)
        files = clips_named(names, root or path.parent)  # a missing one is refused before any run
        self.identity = digest(trials, [(clip.start, stamp_of(clip.path)[:2]) for clip in files])
        # The files that target trials connect are taken to be one speaker's.
        pairs = self.first[self.same], self.second[self.same]
        links = coo_matrix((np.ones(self.same.sum()), pairs), (len(names), len(names)))
        self.speakers = connected_components(links, directed=False)[1]

    def scores_of(self, model: Path) -> dict[str, Any]:
        """The `eer` of a run's model, and each file's part in it. They are kept beside it."""
        path = model.with_name(_SCORES)
        identity = digest(self.identity, file_digest(model / DESCRIPTION))
        stored: dict = (
            read_versioned(path, dict, COMPARISON_FORMAT, "Delete it.") if path.exists() else {}
        )
        if stored.get("identity") != identity:
            predictor, _ = load_predictor(model, None, None, trust=True)  # it is the user's own run
            results, _, cosines = score_trials(predictor, self.path, self.root)
            errors = trial_errors(self.first, self.second, self.same, cosines, len(self.speakers))
            stored = {"format": COMPARISON_FORMAT, "identity": identity, **results["trials"]}
            stored["errors"] = errors.tolist()
            write_json(path, stored)
        return stored
