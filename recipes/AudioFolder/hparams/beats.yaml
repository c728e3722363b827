# Your own recordings, on a frozen BEATs.
# `speechbrain-protos train --help` lists every hyperparameter.

data_folder: !PLACEHOLDER  # class sub-folders, or a CSV manifest
output_folder: !PLACEHOLDER
seed: 0

find_sound: True
views: 3  # changed copies of each training clip; 0 for none
balance: True

encoder: beats
encoder_source: null  # a checkpoint file from https://github.com/microsoft/unilm/tree/master/beats
freeze: True

embedding_dim: auto
hidden_dim: 128
dropout: 0.3

objective: prototypes
codebook: auto
scale: sqrt_k  # at scale 1, distances to the prototypes mean little
weight: null  # 1/k

# For the objectives `named`, `factors` and `joint`
fit_pitch_range: True
prosody_branch: True
factor_weight: 1.0
free_weight: 0.005

number_of_epochs: 20
batch_size: 32
min_batches: 20
lr: 0.001
encoder_lr: 0.00001  # with --freeze False
weight_decay: 0.01
warmup_steps: 40
