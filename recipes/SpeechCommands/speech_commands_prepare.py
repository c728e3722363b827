"""Write SpeechBrain's JSON manifests of Speech Commands v0.02."""

from speechbrain_protos.corpora import has_own_manifests, read_speech_commands, write_manifests


def prepare_speech_commands(
    data_folder,
    save_json_train,
    save_json_valid,
    save_json_test,
    classes=35,
    download=False,
    skip_prep=False,
):
    """The splits are the official lists, for the task of 35 or of 12 `classes`.

    `download` fetches the release.
    Manifests that you have written or edited yourself are left as they are.
    """
    manifests = save_json_train, save_json_valid, save_json_test
    if skip_prep or has_own_manifests(*manifests):
        return
    corpus = read_speech_commands(data_folder, classes, download)
    write_manifests(corpus, data_folder, *manifests)
