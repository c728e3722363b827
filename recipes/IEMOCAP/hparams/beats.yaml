# IEMOCAP with BEATs.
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

# Open; as on ESC-50.
frequency_mask: 24
time_mask: 96

# All open. Most follow ESPnet's reproduction of BEATs on ESC-50.
number_of_epochs: 30
batch_size: 2  # for each GPU
grad_accumulation_factor: 8  # since the longest turns last half a minute
lr: 0.0001
betas: [0.9, 0.98]
weight_decay: 0.01
schedule: cosine
warmup_steps: 300
label_smoothing: 0.1
keep_optimizer: False  # once the run is finished
