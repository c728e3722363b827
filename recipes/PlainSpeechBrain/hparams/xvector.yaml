# An x-vector whose embeddings are pulled towards fixed prototypes, in plain SpeechBrain.
# Only `prototypes` and `compute_cost` come from speechbrain-protos.

seed: 0
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]

data_folder: !PLACEHOLDER  # holds train.csv, valid.csv and test.csv, with ID, wav and label
output_folder: !ref results/xvector/<seed>
save_folder: !ref <output_folder>/save

sample_rate: 16000
n_classes: 10
n_mels: 24
channels: 128
emb_dim: 64
number_of_epochs: 20
batch_size: 32
lr: 0.001
weight: null  # of the pull: null is the default rule, and 0 leaves cross-entropy alone

dataloader_options:
    batch_size: !ref <batch_size>

compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: !ref <n_mels>

mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False

embedding_model: !new:speechbrain.lobes.models.Xvector.Xvector
    in_channels: !ref <n_mels>
    tdnn_channels: [!ref <channels>, !ref <channels>, !ref <channels>, !ref <channels>, !ref <channels> * 3]
    lin_neurons: !ref <emb_dim>

classifier: !new:torch.nn.Linear [!ref <emb_dim>, !ref <n_classes>]

prototypes: !new:speechbrain_protos.ClassPrototypes
    num_classes: !ref <n_classes>
    dim: !ref <emb_dim>

compute_cost: !new:speechbrain_protos.PrototypeLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>

modules:
    compute_features: !ref <compute_features>
    mean_var_norm: !ref <mean_var_norm>
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    compute_cost: !ref <compute_cost>  # here, so that its prototypes move to the device

error_stats: !name:speechbrain.utils.metric_stats.MetricStats
    metric: !name:speechbrain.nnet.losses.classification_error
        reduction: batch

opt_class: !name:torch.optim.Adam
    lr: !ref <lr>

lr_annealing: !new:speechbrain.nnet.schedulers.LinearScheduler
    initial_value: !ref <lr>
    final_value: !ref <lr> / 10
    epoch_count: !ref <number_of_epochs>

epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
    limit: !ref <number_of_epochs>

train_logger: !new:speechbrain.utils.train_logger.FileTrainLogger
    save_file: !ref <output_folder>/train_log.txt

checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
    checkpoints_dir: !ref <save_folder>
    recoverables:
        embedding_model: !ref <embedding_model>
        classifier: !ref <classifier>
        prototypes: !ref <prototypes>
        counter: !ref <epoch_counter>
