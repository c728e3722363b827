seed: 0
__seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]
output_folder: !PLACEHOLDER
style: cosines
head_name: classifier
epochs: 8
dropout: 0.1
noise: 0.1
data_seed: 0
tests: True
names: ['yes', 'no', =stop]
output_keys: [id, sig, word_encoded]

embedding_model: !new:torch.nn.Sequential
    - !new:torch.nn.Dropout [!ref <dropout>]
    - !new:torch.nn.Linear [12, 6]
head: !new:speechbrain.lobes.models.ECAPA_TDNN.Classifier
    input_size: 6
    out_neurons: 3
compute_cost: !new:speechbrain.nnet.losses.LogSoftmaxWrapper
    loss_fn: !new:speechbrain.nnet.losses.AdditiveAngularMargin {margin: 0.2, scale: 5}
# Only a part of each batch is augmented, so the labels can't just be tiled.
wav_augment: !new:speechbrain.augment.augmenter.Augmenter
    concat_original: True
    augment_start_index: 3
    augmentations: [!new:torch.nn.Identity []]

opt_class: !name:torch.optim.Adam {lr: 0.05}
counter: !new:speechbrain.utils.epoch_loop.EpochCounter [!ref <epochs>]
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
    checkpoints_dir: !ref <output_folder>/save
    recoverables:
        embedding_model: !ref <embedding_model>
        head: !ref <head>
        counter: !ref <counter>
