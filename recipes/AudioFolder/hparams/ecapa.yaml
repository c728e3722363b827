# Your own recordings, on a small ECAPA-TDNN trained from scratch.
# `speechbrain-protos train --help` lists every hyperparameter.

data_folder: !PLACEHOLDER  # class sub-folders, or a CSV manifest
output_folder: !PLACEHOLDER
seed: 0

find_sound: True
views: 3  # changed copies of each training clip; 0 for none
balance: True

encoder: ecapa
encoder_source: null  # or speechbrain/spkrec-ecapa-voxceleb, best with --freeze True
encoder_options:  # ignored with pretrained weights
    bands: 64
    config:
        channels: [64, 64, 64, 64, 192]
        attention_channels: 64
        se_channels: 32
        res2net_scale: 4
freeze: False

embedding_dim: auto

objective: prototypes
codebook: auto
scale: sqrt_k  # at scale 1, distances to the prototypes mean little
weight: null  # 1/k

# For the objectives `named`, `factors` and `joint`
fit_pitch_range: True
prosody_branch: True
factor_weight: 1.0
free_weight: 0.005

frequency_mask: 8
time_mask: 20
time_shift: 20

number_of_epochs: 30
batch_size: 32
min_batches: 10
lr: 0.003
weight_decay: 0.01
warmup_steps: 30
