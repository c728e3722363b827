from helpers import TINY, run_ranks


def test_an_xls_r_style_encoder_is_fine_tuned_on_two_ranks(manifest, tmp_path):
    options = "{config: {do_stable_layer_norm: true, feat_extract_norm: layer}}"
    arguments = ["train", manifest, "--output_folder", tmp_path, *TINY, "--encoder", "wav2vec2"]
    arguments += ["--freeze", "False", "--encoder_options", options, "--number_of_epochs", 1]
    assert run_ranks(arguments, ranks=2) == [0, 0]
    assert '"do_stable_layer_norm": true' in (tmp_path / "model/model.json").read_text()
