# Speech Commands v0.02 with BEATs.
# These are the paper's settings.
# "open" marks a value that the paper does not give. Any key can be overridden as --name value.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

download: False
classes: 35  # or 12: ten commands, unknown and silence
corpus: !name:speechbrain_protos.corpora.read_speech_commands
    classes: !ref <classes>
    download: !ref <download>
test_epoch: best  # open; by accuracy on the official validation list

# The paper trains on each clip as it is. These are on by default for your own data.
views: 0
find_sound: False
balance: False
min_batches: 1

# Another encoder may be one of ours, or one of SpeechBrain's with `compute_features`. A `classifier`
# of your own replaces the linear one.
# Open: which AudioSet checkpoint. Download one, such as BEATs_iter3_plus_AS2M.pt, from
# https://github.com/microsoft/unilm/tree/master/beats and pass its path.
encoder_source: null
embedding_model: !new:speechbrain_protos.encoders.BEATsEncoder
    source: !ref <encoder_source>
    config:  # open; as in ESPnet's reproduction of BEATs on ESC-50
        layer_wise_gradient_decay_ratio: 0.2
        encoder_layerdrop: 0.1

objective: prototypes
codebook: orthogonal
scale: 1.0  # open; the paper read literally
weight: null  # 1/k
label_smoothing: 0.1
prototypes: !new:speechbrain_protos.ClassPrototypes  # sized to the corpus and the embedding
    codebook: !ref <codebook>
    scale: !ref <scale>
    seed: !ref <seed>
compute_cost: !new:speechbrain_protos.PrototypeLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>
    label_smoothing: !ref <label_smoothing>

# Augmentation. Open, but for the use of mixup; as for AST.
# Each takes one of ours, or SpeechBrain's Augmenter.
mixup: 0.6
mixup_alpha: 10
frequency_mask: 48
time_mask: 48
time_shift: 10
noise: 0.1
wav_augment: null
fea_augment: !new:speechbrain_protos.Augmentations
    - !new:speechbrain_protos.Mixup
        probability: !ref <mixup>
        alpha: !ref <mixup_alpha>
    - !new:speechbrain_protos.SpecAugment
        frequency_mask: !ref <frequency_mask>
        time_mask: !ref <time_mask>
        time_shift: !ref <time_shift>
        noise: !ref <noise>

# Optimisation. All open. Most follow ESPnet's reproduction of BEATs on ESC-50.
number_of_epochs: 30
batch_size: 128  # for each GPU
lr: 0.0001
betas: [0.9, 0.98]
weight_decay: 0.01
opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>
    betas: !ref <betas>
    weight_decay: !ref <weight_decay>
    fused: True
warmup_steps: 300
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
