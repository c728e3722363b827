# IEMOCAP with AST.
# The paper did not run this pairing.
# "open" marks a value that the paper does not give.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

women_only: True
corpus: !name:speechbrain_protos.corpora.read_iemocap
    women_only: !ref <women_only>
test_fold: 1  # the session held out, 1 to 5
valid_fraction: 0  # train on all four other sessions, and test the last epoch

encoder: ast
encoder_source: MIT/ast-finetuned-audioset-10-10-0.4593
encoder_options:
    frames: 1024  # open
centre_crop: True
classifier_norm: True

objective: prototypes
codebook: orthogonal
scale: 1.0  # open; the paper read literally
weight: null  # 1/k

# Open; as on ESC-50.
frequency_mask: 24
time_mask: 96
mask_before_norm: True

# All open; as on ESC-50.
number_of_epochs: 25
batch_size: 6  # for each GPU
grad_accumulation_factor: 4  # since the longest turns last half a minute
lr: 0.00001
betas: [0.95, 0.999]
weight_decay: 0.0000005
decoupled_decay: False
schedule: step
lr_decay: 0.85
lr_decay_from: 5
keep_optimizer: False  # once the run is finished
