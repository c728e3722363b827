# ESC-50 with AST.
# These are the paper's settings, which are those of AST's own code.
# "open" marks a value that the paper does not give.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

download: False
corpus: !name:speechbrain_protos.corpora.read_esc50
    download: !ref <download>
test_fold: 1  # 1 to 5
valid_fraction: 0  # train on all four other folds, and test the last epoch

encoder: ast
encoder_source: MIT/ast-finetuned-audioset-10-10-0.4593
encoder_options:
    frames: 512
    mean: -6.6268077
    std: 5.358466
centre_crop: True
classifier_norm: True

objective: prototypes
codebook: orthogonal
scale: 1.0  # open; the paper read literally
weight: null  # 1/k

frequency_mask: 24
time_mask: 96
mask_before_norm: True

number_of_epochs: 25
batch_size: 48  # for each GPU
lr: 0.00001  # 0.0001 without AudioSet weights
betas: [0.95, 0.999]
weight_decay: 0.0000005
decoupled_decay: False
schedule: step
lr_decay: 0.85
lr_decay_from: 5
keep_optimizer: False  # once the run is finished
