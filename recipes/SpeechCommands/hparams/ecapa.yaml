# Speech Commands v0.02 with ECAPA-TDNN.
# The paper did not run this pairing.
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

encoder: ecapa
encoder_source: null  # open; from scratch
encoder_options:  # open: SpeechBrain's 512 channels, and AudioSet's mean and deviation
    bands: 128

objective: prototypes
codebook: orthogonal
scale: 1.0  # open; the paper read literally
weight: null  # 1/k

# All open.
mixup: 0.6
mixup_alpha: 10
frequency_mask: 24
time_mask: 20
time_shift: 10

# All open.
number_of_epochs: 30
batch_size: 128  # for each GPU
lr: 0.001
weight_decay: 0.01
schedule: cosine
warmup_steps: 200
keep_optimizer: False  # once the run is finished
