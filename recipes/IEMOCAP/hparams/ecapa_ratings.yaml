# IEMOCAP with ECAPA-TDNN, whose first dimensions learn each utterance's ratings, from 1 to 5.
# This is ours, and not in the paper.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0

women_only: True
corpus: !name:speechbrain_protos.corpora.read_iemocap
    women_only: !ref <women_only>
test_fold: 1  # the session held out, 1 to 5

encoder: ecapa
embedding_dim: 64
objective: prototypes
scale: sqrt_k
layout:  # rough places, which set each axis's scale; an utterance's own ratings are its targets
    neutral: {valence: 3, activation: 2.5, dominance: 3}
    happy: {valence: 4, activation: 3.5, dominance: 3}
    angry: {valence: 2, activation: 4, dominance: 4}
    sad: {valence: 2, activation: 2, dominance: 2}

number_of_epochs: 30
batch_size: 32  # for each GPU
lr: 0.001
weight_decay: 0.01
warmup_steps: 200
keep_optimizer: False  # once the run is finished
