# ESC-50 with ECAPA-TDNN.
# The paper did not run this pairing.
# "open" marks a value that the paper does not give. Any key can be overridden as --name value.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

download: False
corpus: !name:speechbrain_protos.corpora.read_esc50
    download: !ref <download>
test_fold: 1  # 1 to 5
valid_fraction: 0  # train on all four other folds, and test the last epoch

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

objective: prototypes
codebook: orthogonal
scale: 1.0  # open; the paper read literally
weight: null  # 1/k
label_smoothing: 0
prototypes: !new:speechbrain_protos.ClassPrototypes  # sized to the corpus and the embedding
    codebook: !ref <codebook>
    scale: !ref <scale>
    seed: !ref <seed>
compute_cost: !new:speechbrain_protos.PrototypeLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>
    label_smoothing: !ref <label_smoothing>

# Augmentation. Open; as for AST.
# Each takes one of ours, or SpeechBrain's Augmenter.
frequency_mask: 24
time_mask: 96
wav_augment: null
fea_augment: !new:speechbrain_protos.SpecAugment
    frequency_mask: !ref <frequency_mask>
    time_mask: !ref <time_mask>

# Optimisation. All open.
number_of_epochs: 100
batch_size: 48  # for each GPU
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
