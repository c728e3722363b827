# ESC-50 with ECAPA-TDNN.
# The paper did not run this pairing.
# "open" marks a value that the paper does not give.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

download: False
corpus: !name:speechbrain_protos.corpora.read_esc50
    download: !ref <download>
test_fold: 1  # 1 to 5
valid_fraction: 0  # train on all four other folds, and test the last epoch

encoder: ecapa
encoder_source: null  # open; from scratch
encoder_options:  # open: SpeechBrain's 512 channels, and AudioSet's mean and deviation
    bands: 128

objective: prototypes
codebook: orthogonal
scale: 1.0  # open; the paper read literally
weight: null  # 1/k

# Open; as for AST.
frequency_mask: 24
time_mask: 96

# All open.
number_of_epochs: 100
batch_size: 48  # for each GPU
lr: 0.001
weight_decay: 0.01
schedule: cosine
warmup_steps: 200
keep_optimizer: False  # once the run is finished
