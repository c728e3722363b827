"""Write SpeechBrain's JSON manifests of ESC-50."""

from speechbrain_protos.corpora import has_own_manifests, read_esc50, write_manifests


def prepare_esc50(
    data_folder,
    save_json_train,
    save_json_valid,
    save_json_test,
    test_fold=1,
    valid_fraction=0.0,
    split_seed=0,
    download=False,
    skip_prep=False,
):
    """The official fold `test_fold` is the test split, and the other four are trained on.

    `valid_fraction` of their source recordings are held out. `download` fetches the release.
    Manifests that you have written or edited yourself are left as they are.
    """
    manifests = save_json_train, save_json_valid, save_json_test
    if skip_prep or has_own_manifests(*manifests):
        return
    corpus = read_esc50(data_folder, download)
    write_manifests(corpus, data_folder, *manifests, test_fold, valid_fraction, split_seed)
