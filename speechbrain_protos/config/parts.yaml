# The entries that overrides write into a recipe. Each part starts at a line of three dashes.
# An object replaces the recipe's own. A plain value is added only if the recipe has none.

--- # objectives
# What each --objective writes. Its loss is in the last part.
prototypes: [class_prototypes, pull]
factors: [learnt_factors, factor_prototypes, pull]
joint: [learnt_factors, class_prototypes, pull]
named: [measured_factors, class_prototypes, pull]
ridge: [ridge, class_prototypes, pull]
variational: [class_prototypes, variational]
ce: [ce]
focal: [focal]
opl: [opl]
center: [center]
aam: [aam]
glvq: [lvq]
grlvq: [lvq]
gmlvq: [lvq]
lgmlvq: [lvq]

--- # class_prototypes
codebook: auto
scale: null
labels: []  # the classes, in the order of their numbers; the run sets them
prototypes: !new:speechbrain_protos.ClassPrototypes
    num_classes: !ref <out_n_neurons>
    dim: !ref <embedding_model.dim>
    codebook: !ref <codebook>
    scale: !ref <scale>
    seed: !ref <seed>
    labels: !ref <labels>

--- # factor_prototypes
prototypes: !new:speechbrain_protos.FactorPrototypes
    factor_dim: !ref <space.factor_dim>
    dim: !ref <embedding_model.dim>

--- # joint_prototypes
joint_prototypes: !new:speechbrain_protos.JointPrototypes
    factor_dim: !ref <space.factor_dim>
    classes: !ref <prototypes>

--- # pull
weight: null
label_smoothing: 0.0
multi_label: False  # the run sets it
compute_cost: !new:speechbrain_protos.PrototypeLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>
    label_smoothing: !ref <label_smoothing>
    multi_label: !ref <multi_label>

--- # ce
label_smoothing: 0.0
multi_label: False  # the run sets it
compute_cost: !new:speechbrain_protos.losses.CrossEntropyLoss
    label_smoothing: !ref <label_smoothing>
    multi_label: !ref <multi_label>

--- # focal
label_smoothing: 0.0
multi_label: False  # the run sets it
compute_cost: !new:speechbrain_protos.losses.FocalLoss
    label_smoothing: !ref <label_smoothing>
    multi_label: !ref <multi_label>

--- # opl
weight: null
label_smoothing: 0.0
multi_label: False  # the run sets it
compute_cost: !new:speechbrain_protos.losses.OrthogonalProjectionLoss
    weight: !ref <weight>
    label_smoothing: !ref <label_smoothing>
    multi_label: !ref <multi_label>

--- # center
weight: null
label_smoothing: 0.0
center_rate: 0.5
multi_label: False  # the run sets it
compute_cost: !new:speechbrain_protos.losses.CenterLoss
    num_classes: !ref <out_n_neurons>
    dim: !ref <embedding_model.dim>
    weight: !ref <weight>
    label_smoothing: !ref <label_smoothing>
    rate: !ref <center_rate>
    multi_label: !ref <multi_label>

--- # variational
weight: null
label_smoothing: 0.0
multi_label: False  # the run sets it
compute_cost: !new:speechbrain_protos.losses.VariationalLoss
    prototypes: !ref <prototypes>
    weight: !ref <weight>
    label_smoothing: !ref <label_smoothing>
    multi_label: !ref <multi_label>

--- # aam
margin: 0.2
cosine_scale: 30.0
label_smoothing: 0.0
classifier: !new:speechbrain_protos.CosineHead
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>
    scale: !ref <compute_cost.scale>
compute_cost: !new:speechbrain_protos.losses.AngularMarginLoss
    margin: !ref <margin>
    scale: !ref <cosine_scale>
    label_smoothing: !ref <label_smoothing>

--- # lvq
prototypes_per_class: 1
relevance_rank: null
lvq_activation: identity
lvq_slope: 1.0
classifier: !new:speechbrain_protos.lvq.LVQHead
    num_classes: !ref <out_n_neurons>
    dim: !ref <embedding_model.dim>
    prototypes_per_class: !ref <prototypes_per_class>
    rank: !ref <relevance_rank>
compute_cost: !new:speechbrain_protos.losses.RelativeDistanceLoss
    activation: !ref <lvq_activation>
    slope: !ref <lvq_slope>

--- # ridge
penalty: null
solver: !name:speechbrain_protos.solve_ridge
    penalty: !ref <penalty>

--- # learnt_factors
factors: [pitch_median, pitch_std, loudness]
factor_measures: {}
factor_coding: levels
factor_levels: 3
fit_pitch_range: True
pitch_ceiling: null
prosody_branch: True
space: !new:speechbrain_protos.Space
    factors: !ref <factors>
    factor_measures: !ref <factor_measures>
    factor_coding: !ref <factor_coding>
    factor_levels: !ref <factor_levels>
    fit_pitch_range: !ref <fit_pitch_range>
    pitch_ceiling: !ref <pitch_ceiling>
    prosody_branch: !ref <prosody_branch>
classifier: !new:speechbrain_protos.LinearHead
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>
    bias: False  # so that the relevances sum to the logits

--- # measured_factors
factors: [speech, sound]
factor_levels: 3
fit_pitch_range: True
pitch_ceiling: null
space: !new:speechbrain_protos.Space
    factors: !ref <factors>
    measured: True
    factor_levels: !ref <factor_levels>
    fit_pitch_range: !ref <fit_pitch_range>
    pitch_ceiling: !ref <pitch_ceiling>
classifier: !new:speechbrain_protos.NamedHead
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>
    space: !ref <space>

--- # factors_alone
embedding_model: !new:speechbrain_protos.MeasuredFactors
    factors: []  # the run fits them
    fit_pitch_range: !ref <fit_pitch_range>
    pitch_ceiling: !ref <pitch_ceiling>
classifier: !new:speechbrain_protos.NamedHead
    dim: !ref <space.factor_dim>
    num_classes: !ref <out_n_neurons>
    space: !ref <space>
compute_cost: !new:speechbrain_protos.losses.CrossEntropyLoss
solver: !name:speechbrain_protos.solve_named

--- # factor_branch
factor_branch: !new:speechbrain_protos.FactorBranch
    space: !ref <space>

--- # nuisance_loss
compute_cost: !new:speechbrain_protos.NuisanceLoss
    loss: !ref <class_cost>
    num_classes: !ref <out_n_neurons>
    nuisance_dim: !ref <space.nuisance_dim>

--- # projection
embedding_dim: null
hidden_dim: 0
dropout: 0.0
freeze: False
embedding_model: !new:speechbrain_protos.ProjectedEncoder
    encoder: !ref <encoder>
    dim: !ref <embedding_dim>
    hidden_dim: !ref <hidden_dim>
    dropout: !ref <dropout>
    freeze: !ref <freeze>

--- # linear_head
classifier_bias: True
classifier: !new:speechbrain_protos.LinearHead
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>
    bias: !ref <classifier_bias>

--- # normed_head
classifier_bias: True
classifier: !new:speechbrain_protos.NormedHead
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>
    bias: !ref <classifier_bias>

--- # cosines
classifier: !new:speechbrain_protos.CosineHead
    dim: !ref <embedding_model.dim>
    num_classes: !ref <out_n_neurons>
    scale: 1.0

--- # mixup_augment
mixup_alpha: 10.0
multi_label: False  # the run sets it
mixup_augment: !new:speechbrain_protos.Mixup
    probability: !ref <mixup>
    alpha: !ref <mixup_alpha>
    num_classes: !ref <out_n_neurons>
    multi_label: !ref <multi_label>

--- # spec_augment
frequency_mask: 0
time_mask: 0
time_shift: 0
noise: 0.0
spec_augment: !new:speechbrain_protos.SpecAugment
    frequency_mask: !ref <frequency_mask>
    time_mask: !ref <time_mask>
    time_shift: !ref <time_shift>
    noise: !ref <noise>

--- # cosine
warmup_steps: 40
lr_annealing: !new:speechbrain_protos.CosineSchedule
    warmup_steps: !ref <warmup_steps>

--- # step
lr_decay: 0.85
lr_decay_from: 5
warmup_steps: 40
lr_annealing: !new:speechbrain_protos.StepSchedule
    factor: !ref <lr_decay>
    first_epoch: !ref <lr_decay_from>
    warmup_steps: !ref <warmup_steps>

--- # targets
classifier: !new:speechbrain_protos.TargetHead
    dim: !ref <embedding_model.dim>
    num_targets: !ref <out_n_neurons>
compute_cost: !new:speechbrain_protos.TargetLoss

--- # target_ridge
penalty: null
solver: !name:speechbrain_protos.solve_targets
    penalty: !ref <penalty>
