# Speech Commands v0.02 with AST.
# These are the paper's settings, which are those of AST's own code.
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
download: False
classes: 35  # or 12: ten commands, unknown and silence
out_n_neurons: 35  # the run sets it to the number of classes that it finds

total_batch_size: 128  # over all the GPUs
batch_size: !apply:speechbrain_protos.per_process [!ref <total_batch_size>]
num_workers: 2
dataloader_options:
    batch_size: !ref <batch_size>
    shuffle: True
    num_workers: !ref <num_workers>

# The model. AST's own recipe starts from ImageNet alone at this learning rate. The paper also names
# AudioSet, which is MIT/ast-finetuned-audioset-10-10-0.4593.
encoder_source: facebook/deit-base-distilled-patch16-384
tiny: False  # True is a small, random encoder, to try the recipe with no download
embedding_model: !new:speechbrain_protos.encoders.ASTEncoder
    source: !ref <encoder_source>
    tiny: !ref <tiny>
    frames: 128
    mean: -6.845978
    std: 5.5654526
    centre_crop: True
    mask_before_norm: True

# The layers after the encoder start alike, however many numbers the encoder has drawn.
__seed_the_rest: !apply:torch.manual_seed [!ref <seed> + 1]

classifier: !new:speechbrain_protos.NormedHead  # a LayerNorm and a linear layer
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>

# The loss. --objective writes another in its place.
codebook: orthogonal
scale: 1.0  # open; the paper read literally
prototypes: !new:speechbrain_protos.ClassPrototypes
    num_classes: !ref <out_n_neurons>
    dim: !ref <embedding_model.dim>
    codebook: !ref <codebook>
    scale: !ref <scale>
    seed: !ref <seed>

weight: 1/k
label_smoothing: 0.0
compute_cost: !new:speechbrain_protos.PrototypeLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>
    label_smoothing: !ref <label_smoothing>

modules:
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    compute_cost: !ref <compute_cost>

# Augmentation. As in AST's own code; the noise and the shift are open.
# Each of the two takes one of ours, or SpeechBrain's Augmenter.
mixup: 0.6
mixup_alpha: 10.0
mixup_augment: !new:speechbrain_protos.Mixup
    probability: !ref <mixup>
    alpha: !ref <mixup_alpha>
    num_classes: !ref <out_n_neurons>
wav_augment: !ref <mixup_augment>
frequency_mask: 48
time_mask: 48
time_shift: 10
noise: 0.1
fea_augment: !new:speechbrain_protos.SpecAugment
    frequency_mask: !ref <frequency_mask>
    time_mask: !ref <time_mask>
    time_shift: !ref <time_shift>
    noise: !ref <noise>
    mask_value: !ref <embedding_model.mask_value>

# Optimisation. The schedule is open; as on ESC-50.
number_of_epochs: 30
test_epoch: best  # open; by accuracy on the official validation list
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

# PrototypeBrain adds the optimiser, and any other of the modules that has a state.
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
    checkpoints_dir: !ref <output_folder>/save
    recoverables:
        embedding_model: !ref <embedding_model>
        classifier: !ref <classifier>
        counter: !ref <epoch_counter>
keep_optimizer: False  # once the run is finished
