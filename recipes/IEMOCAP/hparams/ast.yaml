# IEMOCAP with AST.
# The paper did not run this pairing.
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

batch_size: 6  # for each GPU, since the longest turns last half a minute
batches_per_update: 4  # over all the GPUs
grad_accumulation_factor: !apply:speechbrain_protos.per_process [!ref <batches_per_update>]
num_workers: 2
dataloader_options:
    batch_size: !ref <batch_size>
    shuffle: True
    num_workers: !ref <num_workers>

# The model
encoder_source: MIT/ast-finetuned-audioset-10-10-0.4593
tiny: False  # True is a small, random encoder, to try the recipe with no download
embedding_model: !new:speechbrain_protos.encoders.ASTEncoder
    source: !ref <encoder_source>
    tiny: !ref <tiny>
    frames: 1024  # open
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

# Augmentation. Open; as on ESC-50. Each of the two takes one of ours, or SpeechBrain's Augmenter.
wav_augment: null
frequency_mask: 24
time_mask: 96
fea_augment: !new:speechbrain_protos.SpecAugment
    frequency_mask: !ref <frequency_mask>
    time_mask: !ref <time_mask>
    mask_value: !ref <embedding_model.mask_value>

# Optimisation. All open; as on ESC-50.
number_of_epochs: 25
test_epoch: last
lr: 0.00001
betas: [0.95, 0.999]
weight_decay: 0.0000005
opt_class: !name:torch.optim.Adam
    lr: !ref <lr>
    betas: !ref <betas>
    weight_decay: !ref <weight_decay>
    fused: True
module_lrs: null  # the rates of any modules that do not train at lr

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
