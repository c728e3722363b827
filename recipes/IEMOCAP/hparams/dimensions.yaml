# IEMOCAP's valence, activation and dominance, from 1 to 5, for all of its 10,039 utterances.
# This is ours, and not in the paper. Any key can be overridden as --name value.

seed: 0
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER

# The recipe writes these manifests. Give your own, and they are used as they are.
train_annotation: !ref <output_folder>/manifests/train.json
valid_annotation: !ref <output_folder>/manifests/valid.json
test_annotation: !ref <output_folder>/manifests/test.json
skip_prep: False
women_only: False
test_fold: 1  # the session held out, 1 to 5
valid_fraction: 0.15
split_seed: 0
targets: [valence, activation, dominance]  # columns of the manifests
out_n_neurons: 3  # the run sets it to their number

total_batch_size: 32  # over all the GPUs
batch_size: !apply:speechbrain_protos.per_process [!ref <total_batch_size>]
num_workers: 2
dataloader_options:
    batch_size: !ref <batch_size>
    shuffle: True
    num_workers: !ref <num_workers>

# The model
encoder_source: openai/whisper-tiny
tiny: False  # True is a small, random encoder, to try the recipe with no download
encoder: !new:speechbrain_protos.encoders.WhisperEncoder
    source: !ref <encoder_source>
    tiny: !ref <tiny>

# The layers after the encoder start alike, however many numbers the encoder has drawn.
__seed_the_rest: !apply:torch.manual_seed [!ref <seed> + 1]

freeze: True
embedding_dim: auto  # one for each target
hidden_dim: 128
dropout: 0.1
embedding_model: !new:speechbrain_protos.ProjectedEncoder
    encoder: !ref <encoder>
    freeze: !ref <freeze>
    dim: !ref <embedding_dim>
    hidden_dim: !ref <hidden_dim>
    dropout: !ref <dropout>

# An utterance's prototype is its own ratings, so the answers are read off the embedding.
classifier: !new:speechbrain_protos.TargetHead
    dim: !ref <embedding_model.dim>
    num_targets: !ref <out_n_neurons>

compute_cost: !new:speechbrain_protos.TargetLoss

modules:
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    compute_cost: !ref <compute_cost>

# Augmentation. Each of the two takes one of ours, or SpeechBrain's Augmenter.
wav_augment: null
fea_augment: null

# Optimisation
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

encoder_lr: 0.00001  # once freeze is False
module_lrs:  # the parts that do not train at lr
    embedding_model.encoder: !ref <encoder_lr>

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
