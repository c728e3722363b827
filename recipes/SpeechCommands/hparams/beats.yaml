# Speech Commands v0.02 with BEATs.
# These are the paper's settings.
# "open" marks a value that the paper does not give.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

download: False
classes: 35  # or 12: ten commands, unknown and silence
corpus: !name:speechbrain_protos.corpora.read_speech_commands
    classes: !ref <classes>
    download: !ref <download>
test_epoch: best  # open; by accuracy on the official validation list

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

# Open, but for the use of mixup; as for AST.
mixup: 0.6
mixup_alpha: 10
frequency_mask: 48
time_mask: 48
noise: 0.1
time_shift: 10

# All open. Most follow ESPnet's reproduction of BEATs on ESC-50.
number_of_epochs: 30
batch_size: 128  # for each GPU
lr: 0.0001
betas: [0.9, 0.98]
weight_decay: 0.01
schedule: cosine
warmup_steps: 300
label_smoothing: 0.1
keep_optimizer: False  # once the run is finished
