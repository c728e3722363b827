# Speech Commands v0.02 with AST.
# These are the paper's settings, which are those of AST's own code.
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
# AST's own recipe starts from ImageNet alone at this learning rate. The paper also names AudioSet,
# which is MIT/ast-finetuned-audioset-10-10-0.4593.
encoder_source: facebook/deit-base-distilled-patch16-384
embedding_model: !new:speechbrain_protos.encoders.ASTEncoder
    source: !ref <encoder_source>
    frames: 128
    mean: -6.845978
    std: 5.5654526
    centre_crop: True
    mask_before_norm: True
classifier_norm: True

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

# Augmentation. As in AST's own code; the noise and the shift are open.
# Each takes one of ours, or SpeechBrain's Augmenter.
mixup: 0.6
mixup_alpha: 10
frequency_mask: 48
time_mask: 48
time_shift: 10
noise: 0.1
wav_augment: !new:speechbrain_protos.Mixup
    probability: !ref <mixup>
    alpha: !ref <mixup_alpha>
fea_augment: !new:speechbrain_protos.SpecAugment
    frequency_mask: !ref <frequency_mask>
    time_mask: !ref <time_mask>
    time_shift: !ref <time_shift>
    noise: !ref <noise>

# Optimisation. The schedule is open; as on ESC-50.
number_of_epochs: 30
batch_size: 128  # for each GPU
lr: 0.00025
betas: [0.95, 0.999]
weight_decay: 0.0000005
opt_class: !name:torch.optim.Adam
    lr: !ref <lr>
    betas: !ref <betas>
    weight_decay: !ref <weight_decay>
    fused: True
lr_decay: 0.85
lr_decay_from: 5
warmup_steps: 0
lr_annealing: !new:speechbrain_protos.StepSchedule  # or one of SpeechBrain's schedulers
    factor: !ref <lr_decay>
    first_epoch: !ref <lr_decay_from>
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
