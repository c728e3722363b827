"""Our LVQ estimators against sklvq on scikit-learn's digits, one thread each.

sklvq needs an old NumPy, so it gets an environment of its own:

    python3.11 -m venv sklvq-env
    sklvq-env/bin/pip install sklvq==0.1.2 "numpy<1.24" "scikit-learn<1.2" "scipy<1.12"
    python benchmarks/digits.py sklvq-env/bin/python
"""

import json
import os
import subprocess
import sys
import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

MODELS = ("GLVQ", "GMLVQ", "LGMLVQ")


def fit_all(library: str) -> dict[str, tuple[float, float]]:
    if library == "sklvq":
        import sklvq as package

        options = {"solver_type": "lbfgs", "activation_type": "identity"}
    else:
        from speechbrain_protos import lvq as package

        options = {}
    table, labels = load_digits(return_X_y=True)
    train, test, y, truth = train_test_split(table / 16, labels, test_size=0.3, random_state=0)
    figures = {}
    for name in MODELS:
        model = getattr(package, name)(random_state=0, **options)
        start = time.perf_counter()
        model.fit(train, y)
        figures[name] = time.perf_counter() - start, model.score(test, truth)
    return figures


if __name__ == "__main__":
    if sys.argv[1] == "--fit":
        print(json.dumps(fit_all(sys.argv[2])))
        sys.exit()
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    ours, theirs = (
        json.loads(subprocess.check_output([python, __file__, "--fit", library], env=one_thread))
        for python, library in ((sys.executable, "ours"), (sys.argv[1], "sklvq"))
    )
    for name in MODELS:
        (seconds, accuracy), (their_seconds, their_accuracy) = ours[name], theirs[name]
        print(
            f"{name}: ours {accuracy:.3f} in {seconds:.2f} s, sklvq {their_accuracy:.3f} in "
            f"{their_seconds:.1f} s; {seconds / their_seconds:.3f} x its time"
        )
