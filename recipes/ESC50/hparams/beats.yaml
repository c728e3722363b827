# ESC-50 with BEATs.
# These are the paper's settings.
# "open" marks a value that the paper does not give.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

download: False
corpus: !name:speechbrain_protos.corpora.read_esc50
    download: !ref <download>
test_fold: 1  # 1 to 5
valid_fraction: 0  # train on all four other folds, and test the last epoch

encoder: beats
# Open: which AudioSet checkpoint. Download one, such as BEATs_iter3_plus_AS2M.pt, from
# https://github.com/microsoft/unilm/tree/master/beats and pass its path.
encoder_source: null
encoder_options:
    config:  # open; as in ESPnet's reproduction of BEATs on ESC-50
        layer_wise_gradient_decay_ratio: 0.2
        encoder_layerdrop: 0.1

objective: prototypes
codebook: orthogonal
scale: 1.0  # open; the paper read literally
weight: null  # 1/k

# Open; as for AST.
frequency_mask: 24
time_mask: 96

# All open. Most follow ESPnet's reproduction of BEATs on ESC-50.
number_of_epochs: 100
batch_size: 32  # for each GPU
grad_accumulation_factor: 4  # 128 clips an update, within 24 GB; 1 on four GPUs
lr: 0.0001
betas: [0.9, 0.98]
weight_decay: 0.01
schedule: cosine
warmup_steps: 300
label_smoothing: 0.1
keep_optimizer: False  # once the run is finished
