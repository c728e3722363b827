# IEMOCAP with ECAPA-TDNN, set up so that the named dimensions really hold their factors.
# The changes from ecapa.yaml are ours. They were measured on EmoDB, not on IEMOCAP.
# "open" marks a value that the paper does not give.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

women_only: True
corpus: !name:speechbrain_protos.corpora.read_iemocap
    women_only: !ref <women_only>
test_fold: 1  # the session held out, 1 to 5
valid_fraction: 0.15  # so that `explain` knows which factors to trust

encoder: ecapa
encoder_source: null  # open; from scratch
encoder_options:  # open: SpeechBrain's 512 channels, and AudioSet's mean and deviation
    bands: 128

objective: factors
embedding_dim: 16  # 9 for the factors, 7 free
classifier_bias: False
weight: null  # 1/k
factors: [pitch_median, pitch_std, loudness]
factor_levels: 3

fit_pitch_range: True  # removes most of Praat's octave errors from the targets
prosody_branch: True  # a small network of their own reads pitch and loudness
factor_weight: 1.0  # on the factors' dimensions, in place of 1/k
free_weight: 0.005  # a stronger pull to zero costs accuracy

# All open.
number_of_epochs: 30
batch_size: 32  # for each GPU
lr: 0.001
weight_decay: 0.01
schedule: cosine
warmup_steps: 200
keep_optimizer: False  # once the run is finished
