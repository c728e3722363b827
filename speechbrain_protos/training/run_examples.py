"""What a run trains on: its clips and their views, with their cached features."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch

from speechbrain_protos.data.cache import FeatureCache
from speechbrain_protos.data.examples import EVALUATION_BATCH, Examples
from speechbrain_protos.data.nuisance_shift import remove_nuisance
from speechbrain_protos.data.segments import Segment
from speechbrain_protos.data.vectors import ClipVectors
from speechbrain_protos.distributed import on_main
from speechbrain_protos.encoders.base import Encoder
from speechbrain_protos.model.measured import MeasuredFactors
from speechbrain_protos.training import checks
from speechbrain_protos.training.views import views_for, views_hurt

if TYPE_CHECKING:
    from speechbrain_protos.training.run import Run

_CLIPS_TO_TRY_VIEWS = 200


def examples_of(run: "Run") -> Examples:
    settings = run.settings
    train = run.splits.train
    (main, *branches) = run.network.encoders
    count = views_for(run, settings.views)
    on_waveforms = checks.trains_on_waveforms(run.recipe)
    # They follow from split_seed, so that a comparison's seeds share their features.
    views = {i: run.segments[i].views(count, settings.split_seed, run.backgrounds) for i in train}
    cached = [] if on_waveforms else [view for some in views.values() for view in some]
    has_lobes = "compute_features" in run.modules
    loader_options = run.hparams.get("dataloader_options") or {}
    examples = Examples(
        run.segments,
        views,
        [_cache(run, main, cached), *(_cache(run, branch) for branch in branches)],
        run.data.labels,
        run.task,
        run.data.groups,
        run.codes if run.fitted.factors else None,
        run.device,
        batch_size=loader_options.get("batch_size", EVALUATION_BATCH),
        sentence_len=settings.sentence_len,
        trains_on_waveforms=on_waveforms,
        has_fixed_features=not has_lobes or bool(main.has_fixed_features),
        may_pad=not has_lobes,
    )
    if (
        cached
        and run.task.has_classes
        and on_main(lambda: views_hurt(examples, run.data.sample(train, _CLIPS_TO_TRY_VIEWS)))
    ):
        examples.views = {}
    width = run.space.nuisance_dim
    if width and not run.adjusts_logits:
        vectors = ClipVectors(examples, run.network)
        examples.shift = remove_nuisance(vectors, run.codes[:, :width], run.sample)
        # Its own dimensions are solved after training, so nothing pulls on them.
        examples.factors = run.codes.index_fill(1, torch.arange(width), torch.nan)
    return examples


def _cache(run: "Run", encoder: Encoder, views: Iterable[Segment] = ()) -> FeatureCache:
    """The encoder's features of every clip, and of `views`."""
    cache = FeatureCache(run.settings.cache_folder, encoder, run.settings.precision)
    if isinstance(encoder, MeasuredFactors):
        cache.hold(run.segments, run.measured_codes[:, None])
    cache.fill([*run.segments, *views], encoder, run.device, run.progress)
    return cache
