"""Estimates each recipe's GPU memory and disk, on a CPU and with random full-size encoders.

Memory is what autograd keeps for one clip, times the batch, plus 16 bytes a weight for the weight,
its gradient and Adam's moments. It leaves out CUDA's own context and workspaces.
"""

import torch

from speechbrain_protos.config.document import Document
from speechbrain_protos.config.fields import RECIPES
from speechbrain_protos.config.parts import encoder_key

# The longest clip in seconds, and the hours in all.
CORPORA = {"ESC50": (5, 2.8), "SpeechCommands": (1, 29.4), "IEMOCAP": (34, 3.5)}
BEATS_BASE = {"embed_dim": 512, "deep_norm": True, "relative_position_embedding": True}
BEATS_BASE |= {"gru_rel_pos": True, "encoder_layerdrop": 0.0, "input_patch_size": 16}


def kept_bytes(encoder, frames):
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        encoder.embed(frames)
    weights = {parameter.untyped_storage().data_ptr() for parameter in encoder.parameters()}
    return sum(size for place, size in storages.items() if place not in weights)


for corpus, (seconds, hours) in CORPORA.items():
    for path in sorted((RECIPES / corpus).glob("hparams/*.yaml")):
        recipe = Document.read(path)
        key = encoder_key(recipe)
        recipe.set("encoder_source", None)
        if recipe.class_name(key) == "BEATsEncoder":
            recipe.set_arguments(key, f"config: {BEATS_BASE}")
        encoder, batch_size = recipe.value(key).train(), recipe.value("batch_size")
        count = 2 if recipe.class_name(key) == "ECAPAEncoder" else 1  # batch norm needs two
        frames, _ = encoder.features(torch.randn(count, seconds * 16_000))
        clip = kept_bytes(encoder, frames) / count
        weights = sum(parameter.numel() for parameter in encoder.parameters())
        print(
            f"{corpus} {path.name}: {(clip * batch_size + 16 * weights) / 1e9:.1f} GB of "
            f"memory ({clip / 1e6:.0f} MB a clip), {4 * weights / 1e9:.2f} GB of weights, "
            f"{frames[0].nbytes / seconds * hours * 3_600 / 1e9:.1f} GB of cache",
            flush=True,
        )
