"""Write SpeechBrain's JSON manifests of IEMOCAP."""

from speechbrain_protos.corpora import has_own_manifests, read_iemocap, write_manifests


def prepare_iemocap(
    data_folder,
    save_json_train,
    save_json_valid,
    save_json_test,
    test_fold=1,
    valid_fraction=0.0,
    split_seed=0,
    women_only=True,
    skip_prep=False,
    all_emotions=False,
):
    """The session `test_fold` is the test split, and the other four are trained on.

    `valid_fraction` of their speakers are held out. `women_only` keeps the women's utterances.
    `all_emotions` also keeps those that have none of the four emotions, but only their ratings.
    Manifests that you have written or edited yourself are left as they are.
    """
    manifests = save_json_train, save_json_valid, save_json_test
    if skip_prep or has_own_manifests(*manifests):
        return
    corpus = read_iemocap(data_folder, women_only, all_emotions)
    write_manifests(corpus, data_folder, *manifests, test_fold, valid_fraction, split_seed)
