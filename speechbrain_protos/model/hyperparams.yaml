# Lets SpeechBrain load this folder, with speechbrain-protos installed:
#     EncoderClassifier.from_hparams(source=FOLDER)
# The labels and the architecture come from description.ckpt, a copy of model.json.
# The speechbrain-protos commands never read this file.

sample_rate: 16000

model: !new:speechbrain_protos.inference.pretrained.EmbeddingModel
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
mean_var_norm_emb: !new:speechbrain_protos.inference.pretrained.NoNormalization

modules:
    compute_features: !new:torch.nn.Identity
    mean_var_norm: !new:speechbrain_protos.inference.pretrained.NoNormalization
    embedding_model: !ref <model>
    classifier: !new:speechbrain_protos.inference.pretrained.LogProbabilities [!ref <model>]

description: !new:speechbrain_protos.inference.pretrained.Labels [!ref <model>, !ref <label_encoder>]

pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables:
        description: !ref <description>
        weights: !ref <model>
