"""All that `train` would find wrong before it builds a module, with nothing written."""

from speechbrain_protos.audit.confounds import confound_warnings
from speechbrain_protos.audit.findings import Audit
from speechbrain_protos.config.recipe import Request, compose
from speechbrain_protos.corpora.check import Findings
from speechbrain_protos.corpora.splits import Splits
from speechbrain_protos.data.dataset import Data
from speechbrain_protos.data.measuring import factor_sources
from speechbrain_protos.data.negatives import negatives_for
from speechbrain_protos.errors import InputError
from speechbrain_protos.factors.space import widths_of
from speechbrain_protos.pipeline.train import OwnCode, load_data, unread_keys
from speechbrain_protos.training.checks import check_recipe
from speechbrain_protos.training.run import data_to_split, fit_space
from speechbrain_protos.training.warm_start import WarmStart


def checked_data(request: Request, code: OwnCode) -> tuple[Data, Splits, Findings]:
    """The data, its splits, and every problem with them or with the recipe."""
    recipe = compose(request)
    data = load_data(recipe, code, unread_keys(recipe, request, code), cached=False)
    space = recipe.space
    init_from = recipe.document.value("init_from")
    splits, found = data_to_split(recipe, data).inspect()
    if found.errors:
        return data, splits, found
    try:
        data = data.coded_for(splits.train)
        check_recipe(recipe, data)
        initial = WarmStart(init_from) if init_from else None
        _, columns = factor_sources(space, data.clips)  # measuring the others would take long
        widths_of(fit_space(space, data, splits.train, columns, initial).factors)
        negatives_for(data, splits)
        confounds = Audit.of(data.clips, data.groups, splits, space).confounds
        found.warnings = confound_warnings(confounds) + found.warnings
    except InputError as error:
        found.errors.append(str(error))
    return data, splits, found
