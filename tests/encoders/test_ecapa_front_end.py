"""Pretrained ECAPA weights load only under the front end that they were trained with."""

import pytest
import torch
from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN

from speechbrain_protos import InputError
from speechbrain_protos.encoders import ECAPAEncoder

FBANK = "rate: 8000\nn_mels: 60\ncompute_features: !new:speechbrain.lobes.features.Fbank\n"
FBANK += "    n_mels: !ref <n_mels>\n    deltas: False\n"


@pytest.mark.parametrize(
    ("hparams", "cause"),
    [
        (FBANK + "    sample_rate: 16000\n", None),
        (FBANK + "    sample_rate: !ref <rate>\n", "sample_rate: 8000, and ours has 16000"),
        ("compute_features: !name:speechbrain.lobes.models.Tacotron2.mel_spectogram", "another"),
        ("n_mel_channels: 60", "another front end"),
    ],
)
def test_another_front_end_is_refused(tmp_path, hparams, cause):
    model = ECAPA_TDNN(60, **ECAPAEncoder.tiny_arguments["config"])
    torch.save(model.state_dict(), tmp_path / "embedding_model.ckpt")
    (tmp_path / "hyperparams.yaml").write_text(hparams)
    if cause is None:
        assert ECAPAEncoder(tmp_path).bands == 60
        return
    with pytest.raises(InputError, match=cause):
        ECAPAEncoder(tmp_path)
