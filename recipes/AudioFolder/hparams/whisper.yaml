# Your own recordings, on a frozen Whisper encoder: the default.
# This is the preset of `speechbrain-protos train DATA --encoder whisper`.
# Any key can be overridden as --name value, and `train --help` says what each means.

seed: 0
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]

data_folder: !PLACEHOLDER  # class sub-folders, or a manifest
output_folder: !PLACEHOLDER

# The splits, where the data has none of its own
label_column: label
test_fold: null  # the first, if the data has folds
test_fraction: 0.2
valid_fraction: 0.15
split_seed: 0

# The run sets these three from the data.
out_n_neurons: 2
labels: []
multi_label: False

# What is done to the training clips
find_sound: True  # cut the silence from around a clip's sound
views: auto  # cached copies with other gain, noise, room and band
balance: True  # repeat the clips of small classes
min_batches: 20  # an epoch repeats a small corpus until it has this many

batch_size: 32  # for each process
num_workers: 2
dataloader_options:
    batch_size: !ref <batch_size>
    shuffle: True
    num_workers: !ref <num_workers>

# Augmentation of each batch
wav_augment: null
mixup: null  # none, or half of the clips if a clip may have several labels
mixup_alpha: 10.0
mixup_augment: !new:speechbrain_protos.Mixup
    probability: !ref <mixup>
    alpha: !ref <mixup_alpha>
    num_classes: !ref <out_n_neurons>
    multi_label: !ref <multi_label>
fea_augment: !ref <mixup_augment>

# The model
encoder_source: openai/whisper-tiny
tiny: False  # True is a small, random encoder, to try the recipe with no download
encoder: !new:speechbrain_protos.encoders.WhisperEncoder
    source: !ref <encoder_source>
    tiny: !ref <tiny>

# The layers after the encoder start alike, however many numbers the encoder has drawn.
__seed_the_rest: !apply:torch.manual_seed [!ref <seed> + 1]

freeze: True
embedding_dim: auto  # auto is 64, or fitted to any factors
hidden_dim: 128
dropout: 0.3
embedding_model: !new:speechbrain_protos.ProjectedEncoder
    encoder: !ref <encoder>
    freeze: !ref <freeze>
    dim: !ref <embedding_dim>
    hidden_dim: !ref <hidden_dim>
    dropout: !ref <dropout>

classifier_bias: True
classifier: !new:speechbrain_protos.LinearHead
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>
    bias: !ref <classifier_bias>

# The loss. --objective writes another in its place.
codebook: auto
scale: null  # the prototypes' length; null is the square root of the embedding's size
prototypes: !new:speechbrain_protos.ClassPrototypes
    num_classes: !ref <out_n_neurons>
    dim: !ref <embedding_model.dim>
    codebook: !ref <codebook>
    scale: !ref <scale>
    seed: !ref <seed>
    labels: !ref <labels>

weight: null  # null is the default pull, and a number or 1/k the paper's
label_smoothing: 0.0
compute_cost: !new:speechbrain_protos.PrototypeLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>
    label_smoothing: !ref <label_smoothing>
    multi_label: !ref <multi_label>

modules:
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    compute_cost: !ref <compute_cost>

# Optimisation
number_of_epochs: 20
test_epoch: last
keep_optimizer: True
lr: 0.001
betas: [0.9, 0.999]
weight_decay: 0.01
opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>
    betas: !ref <betas>
    weight_decay: !ref <weight_decay>
    fused: True

encoder_lr: 0.00001  # once freeze is False
module_lrs:  # the parts that do not train at lr
    embedding_model.encoder: !ref <encoder_lr>

warmup_steps: 40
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
