#!/usr/bin/env python3
"""Train a prototype classifier on IEMOCAP. README.md describes the recipe.

    python train.py hparams/ecapa.yaml --data_folder DATA --output_folder RUN --test_fold 1
    torchrun --nproc_per_node=4 train.py hparams/ecapa.yaml ...

Any hyperparameter can be overridden as --name value, and --help lists them all.
"""

from speechbrain_protos import run_recipe

if __name__ == "__main__":
    run_recipe()
