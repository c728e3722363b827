# Speech Commands v0.02 with AST.
# These are the paper's settings, which are those of AST's own code.
# "open" marks a value that the paper does not give.

data_folder: !PLACEHOLDER
output_folder: !PLACEHOLDER
seed: 0  # open

download: False
classes: 35  # or 12: ten commands, unknown and silence
corpus: !name:speechbrain_protos.corpora.read_speech_commands
    classes: !ref <classes>
    download: !ref <download>
test_epoch: best  # open; by accuracy on the official validation list

encoder: ast
# AST's own recipe starts from ImageNet alone at this learning rate. The paper also names
# AudioSet, which is MIT/ast-finetuned-audioset-10-10-0.4593.
encoder_source: facebook/deit-base-distilled-patch16-384
encoder_options:
    frames: 128
    mean: -6.845978
    std: 5.5654526
centre_crop: True
classifier_norm: True

objective: prototypes
codebook: orthogonal
scale: 1.0  # open; the paper read literally
weight: null  # 1/k

mixup: 0.6
mixup_alpha: 10
mixup_waveforms: True
frequency_mask: 48
time_mask: 48
mask_before_norm: True
noise: 0.1  # open: the level
time_shift: 10  # open

number_of_epochs: 30
batch_size: 128  # for each GPU
lr: 0.00025
betas: [0.95, 0.999]
weight_decay: 0.0000005
decoupled_decay: False
schedule: step  # open; as on ESC-50
lr_decay: 0.85
lr_decay_from: 5
keep_optimizer: False  # once the run is finished
