# IEMOCAP with ECAPA-TDNN and factor prototypes.
# These are the paper's settings.
# "open" marks a value that the paper does not give. Any key can be overridden as --name value.

seed: 0  # open
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER

# The recipe writes these manifests. Give your own, and they are used as they are.
train_annotation: !ref <output_folder>/manifests/train.json
valid_annotation: !ref <output_folder>/manifests/valid.json
test_annotation: !ref <output_folder>/manifests/test.json
skip_prep: False
women_only: True
test_fold: 1  # the session held out, 1 to 5
valid_fraction: 0  # train on all four other sessions
split_seed: 0
out_n_neurons: 4  # the run sets it to the number of classes that it finds

total_batch_size: 32  # over all the GPUs
batch_size: !apply:speechbrain_protos.per_process [!ref <total_batch_size>]
num_workers: 2
dataloader_options:
    batch_size: !ref <batch_size>
    shuffle: True
    num_workers: !ref <num_workers>

# The named factors, which fill the embedding's first dimensions
factors: [pitch_median, pitch_std, loudness]
factor_levels: 3
fit_pitch_range: False  # open; Praat's default range
prosody_branch: False
space: !new:speechbrain_protos.Space
    factors: !ref <factors>
    factor_levels: !ref <factor_levels>
    fit_pitch_range: !ref <fit_pitch_range>
    prosody_branch: !ref <prosody_branch>
    factor_dim: 9  # the run sets the widths

# The model
encoder_source: null  # open; from scratch
tiny: False  # True is a small, random encoder, to try the recipe with no download
encoder: !new:speechbrain_protos.encoders.ECAPAEncoder
    source: !ref <encoder_source>
    tiny: !ref <tiny>
    bands: 128  # with SpeechBrain's 512 channels, and AudioSet's mean and deviation

# The layers after the encoder start alike, however many numbers the encoder has drawn.
__seed_the_rest: !apply:torch.manual_seed [!ref <seed> + 1]

embedding_dim: 16  # k, by a linear projection: 9 for the factors, and 7 free
embedding_model: !new:speechbrain_protos.ProjectedEncoder
    encoder: !ref <encoder>
    dim: !ref <embedding_dim>
    space: !ref <space>

classifier: !new:speechbrain_protos.LinearHead
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>
    bias: False  # so that the relevances sum to the logits
    space: !ref <space>

# The loss. --objective writes another in its place.
prototypes: !new:speechbrain_protos.FactorPrototypes
    factor_dim: !ref <space.factor_dim>
    dim: !ref <embedding_model.dim>

weight: 1/k
factor_weight: null  # the same as weight
free_weight: null
compute_cost: !new:speechbrain_protos.PrototypeLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>
    factor_weight: !ref <factor_weight>
    free_weight: !ref <free_weight>

modules:
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    compute_cost: !ref <compute_cost>

# Augmentation. The paper names none. Each of the two takes one of ours, or SpeechBrain's Augmenter.
wav_augment: null
frequency_mask: 0
time_mask: 0
fea_augment: !new:speechbrain_protos.SpecAugment
    frequency_mask: !ref <frequency_mask>
    time_mask: !ref <time_mask>

# Optimisation. All open.
number_of_epochs: 30
test_epoch: last
lr: 0.001
betas: [0.9, 0.999]
weight_decay: 0.01
opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>
    betas: !ref <betas>
    weight_decay: !ref <weight_decay>
    fused: True
module_lrs: null  # the rates of any modules that do not train at lr

warmup_steps: 200
lr_annealing: !new:speechbrain_protos.CosineSchedule  # or one of SpeechBrain's schedulers
    warmup_steps: !ref <warmup_steps>

epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
    limit: !ref <number_of_epochs>

train_logger: !new:speechbrain.utils.train_logger.FileTrainLogger
    save_file: !ref <output_folder>/train_log.txt
    precision: 3

# PrototypeBrain adds the optimiser, and any other of the modules that has a state.
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
    checkpoints_dir: !ref <output_folder>/save
    recoverables:
        embedding_model: !ref <embedding_model>
        classifier: !ref <classifier>
        counter: !ref <epoch_counter>
keep_optimizer: False  # once the run is finished
