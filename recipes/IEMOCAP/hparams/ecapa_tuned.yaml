# IEMOCAP with ECAPA-TDNN, set up so that the named dimensions really hold their factors.
# The changes from ecapa.yaml are ours. They were measured on EmoDB, not on IEMOCAP.
# "open" marks a value that the paper does not give. Any key can be overridden as --name value.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

women_only: True
corpus: !name:speechbrain_protos.corpora.read_iemocap
    women_only: !ref <women_only>
test_fold: 1  # the session held out, 1 to 5
valid_fraction: 0.15  # so that `explain` knows which factors to trust

# The paper trains on each clip as it is. These are on by default for your own data.
views: 0
find_sound: False
balance: False
min_batches: 1

# Another encoder may be one of ours, or one of SpeechBrain's with `compute_features`. A `classifier`
# of your own replaces the linear one.
encoder_source: null  # open; from scratch
embedding_model: !new:speechbrain_protos.encoders.ECAPAEncoder
    source: !ref <encoder_source>
    bands: 128  # with SpeechBrain's 512 channels, and AudioSet's mean and deviation

objective: factors
embedding_dim: 16  # k, by a linear projection: 9 for the factors, and 7 free
classifier_bias: False
factors: [pitch_median, pitch_std, loudness]
factor_levels: 3
fit_pitch_range: True  # removes most of Praat's octave errors from the targets
prosody_branch: True  # a small network of their own reads pitch and loudness
weight: null
factor_weight: 1.0  # on the factors' dimensions, in place of 1/k
free_weight: 0.005  # a stronger pull to zero costs accuracy
prototypes: !new:speechbrain_protos.FactorPrototypes  # sized to the factors and the embedding
compute_cost: !new:speechbrain_protos.PrototypeLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>
    factor_weight: !ref <factor_weight>
    free_weight: !ref <free_weight>

# Augmentation. The paper names none.
# Each takes one of ours, or SpeechBrain's Augmenter.
frequency_mask: 0
time_mask: 0
wav_augment: null
fea_augment: !new:speechbrain_protos.SpecAugment
    frequency_mask: !ref <frequency_mask>
    time_mask: !ref <time_mask>

# Optimisation. All open.
number_of_epochs: 30
batch_size: 32  # for each GPU
lr: 0.001
betas: [0.9, 0.999]
weight_decay: 0.01
opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>
    betas: !ref <betas>
    weight_decay: !ref <weight_decay>
    fused: True
warmup_steps: 200
lr_annealing: !new:speechbrain_protos.CosineSchedule  # or one of SpeechBrain's schedulers
    warmup_steps: !ref <warmup_steps>

epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
    limit: !ref <number_of_epochs>
train_logger: !new:speechbrain.utils.train_logger.FileTrainLogger
    save_file: !ref <output_folder>/train_log.txt
    precision: 3
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
    checkpoints_dir: !ref <output_folder>/save
    recoverables:  # the run adds the model, the loss and the optimiser
        counter: !ref <epoch_counter>
keep_optimizer: False  # once the run is finished
