# IEMOCAP with BEATs.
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

batch_size: 2  # for each GPU, since the longest turns last half a minute
batches_per_update: 8  # over all the GPUs
grad_accumulation_factor: !apply:speechbrain_protos.per_process [!ref <batches_per_update>]
num_workers: 2
dataloader_options:
    batch_size: !ref <batch_size>
    shuffle: True
    num_workers: !ref <num_workers>

# The model. Open: which AudioSet checkpoint. Download one, such as BEATs_iter3_plus_AS2M.pt,
# from https://github.com/microsoft/unilm/tree/master/beats and pass its path.
encoder_source: null
tiny: False  # True is a small, random encoder, to try the recipe with no download
embedding_model: !new:speechbrain_protos.encoders.BEATsEncoder
    source: !ref <encoder_source>
    tiny: !ref <tiny>
    config:  # open; as in ESPnet's reproduction of BEATs on ESC-50
        layer_wise_gradient_decay_ratio: 0.2
        encoder_layerdrop: 0.1

# The layers after the encoder start alike, however many numbers the encoder has drawn.
__seed_the_rest: !apply:torch.manual_seed [!ref <seed> + 1]

classifier_bias: True
classifier: !new:torch.nn.Linear
    in_features: !ref <embedding_model.dim>
    out_features: !ref <out_n_neurons>
    bias: !ref <classifier_bias>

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
label_smoothing: 0.1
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

# Optimisation. All open. Most follow ESPnet's reproduction of BEATs on ESC-50.
number_of_epochs: 30
test_epoch: last
lr: 0.0001
betas: [0.9, 0.98]
weight_decay: 0.01
opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>
    betas: !ref <betas>
    weight_decay: !ref <weight_decay>
    fused: True
module_lrs: null  # the rates of any modules that do not train at lr

warmup_steps: 300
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
