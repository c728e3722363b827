"""Editing a YAML file's text gives what HyperPyYAML would load."""

import pytest
from helpers import composed
from hyperpyyaml import load_hyperpyyaml
from hypothesis import given
from hypothesis import strategies as st

from speechbrain_protos import InputError
from speechbrain_protos.config.document import Document

PIECES = ["no", "1e-3", "(a, b)", "<seed>", "!ref ", "#", ": ", "\n", "null", "'", '"', "é", "?"]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=3).map("".join)


@given(TEXT | st.lists(TEXT, max_size=3) | st.floats(-1e9, 1e9))
def test_a_value_is_loaded_as_it_was_set(value):
    document = Document("seed: 1\nvalue: 0  # a comment\nused: {by: !ref <value>}\n")
    document.set("value", value)
    loaded = load_hyperpyyaml(str(document))
    expected = pytest.approx(value) if isinstance(value, float) else value
    assert loaded["used"]["by"] == loaded["value"] == expected
    assert "# a comment" in str(document)


def test_an_unedited_file_keeps_its_text():
    text = "# head\n\na: 1  # one\n\n# group\nb: !new:torch.nn.Linear\n    - 2\n    - 3\n# end\n"
    assert str(Document(text)) == text


def test_anchors_and_included_files(tmp_path):
    (tmp_path / "sizes.yaml").write_text("width: 5\n")
    lines = "dropout: &rate 0.25\nlabel_smoothing: *rate\nsizes: !include:sizes.yaml\n"
    (tmp_path / "mine.yaml").write_text(lines + "hidden_dim: !ref <sizes[width]>\n")
    text = composed(tmp_path / "mine.yaml").text
    (tmp_path / "sizes.yaml").unlink()
    keys = ["dropout", "label_smoothing", "hidden_dim"]
    assert [Document(text).value(key) for key in keys] == [0.25, 0.25, 5]


@pytest.mark.parametrize("text", ["a: [1", "- 1\n- 2\n", "a: 1\na: 2\n"])
def test_a_broken_file_gets_a_message(text):
    with pytest.raises(InputError, match="Cannot load"):
        Document(text)


def test_a_mapping_overrides_only_its_own_keys_as_in_hyperpyyaml(tmp_path):
    (tmp_path / "sizes.yaml").write_text("width: 5\ndepth: 1\nrate: 0.1\narea: !ref <width> * 2\n")
    (path := tmp_path / "mine.yaml").write_text(
        "sizes: !include:sizes.yaml {rate: 0.2}\nhidden_dim: !ref <sizes[area]>\n"
    )
    overrides = {"sizes": {"width": 8}}
    document = composed(path, **overrides, opt_class={"eps": 0.5}).document
    with path.open() as file:
        expected = load_hyperpyyaml(file, overrides)
    assert {key: document.value(key) for key in expected} == expected
    assert expected["hidden_dim"] == 16
    arguments = document.value("opt_class").keywords
    assert (arguments["eps"], arguments["lr"]) == (0.5, document.value("lr"))
