"""The pages in a real browser, with no network, and with labels that look like code."""

import shutil
import xml.etree.ElementTree as ET
from base64 import b64decode

import pytest
from helpers import TINY, read_csv, results, run_cli, write_corpus
from huggingface_hub import ModelCard
from playwright.sync_api import sync_playwright
from speechbrain.inference import EncoderClassifier

from speechbrain_protos import Classifier

SCRIPT = "<script>window.ran=1</script>"
LABELS = [SCRIPT, "=1+1", "!apply:os.getcwd", "<seed>", "$x$", "it's => 1", r"$\oops$", "(1)"]
pytestmark = pytest.mark.usefixtures("real_reports")


@pytest.fixture(scope="module")
def run(tmp_path_factory, real_reports):
    folder = tmp_path_factory.mktemp("hostile")
    # Classes come in pairs of one pitch, so that there are mistakes to play.
    manifest = write_corpus(
        folder / "<i>=$x$", {n: 110 + i // 2 * 60 for i, n in enumerate(LABELS)}, 4
    )
    manifest = manifest.rename(manifest.with_name("<b>: {a} #1.csv"))
    run_cli("train", manifest, "--output_folder", folder, *TINY, "--objective", "joint").succeeds()
    return folder


@pytest.fixture(scope="module")
def visit():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("install chromium to test the pages")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open_page(path):
            page, requests, errors = browser.new_page(offline=True), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: errors.append(message.text))
            page.goto(path.as_uri())
            page.wait_for_function(
                "() => [...document.querySelectorAll('audio')].every(a => a.duration > 0.3)"
            )
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert not errors and not page.locator("script, b, i").count()
            return page

        yield open_page
        browser.close()


def test_the_report(run, visit):
    page = visit(run / "report.html")
    assert page.title() == "<b>: {a} #1"
    assert f"{results(run)['test']['accuracy']:.1%}" in page.inner_text("dl")
    assert page.locator("img").count() == 7
    assert page.locator(".card audio").count() == len(LABELS)  # a typical clip of each
    mistakes = [row for row in read_csv(run / "predictions.csv") if row["correct"] == "0"]
    assert page.locator("table:has-text('predicted') audio").count() == min(12, len(mistakes)) > 0
    matrix = page.get_by_alt_text("Confusion matrix").get_attribute("src").partition(",")[2]
    assert set(LABELS[1:]) <= set(ET.fromstring(b64decode(matrix)).itertext())


def test_the_report_of_learnt_prototypes(trained, visit):
    page = visit(trained("--objective", "lgmlvq", "--prototypes_per_class", 2) / "report.html")
    assert "The learnt metric" in page.locator("h2").all_inner_texts()
    assert page.locator("audio").count() >= 6


def test_the_explanation_page(run, visit, tmp_path):
    clip = read_csv(run / "predictions.csv")[0]["path"]
    run_cli("explain", run / "model", clip, "--html", tmp_path / "page.html").succeeds()
    page = visit(tmp_path / "page.html")
    assert SCRIPT in page.inner_text("body")
    assert page.locator("audio").count() == 9  # the clip and its edits
    assert page.locator(".reason").count() == 4  # three factors, and the free dimensions
    assert not page.get_by_alt_text("The relevance matrix").is_visible()
    page.get_by_text("The relevance matrix").click()
    assert page.get_by_alt_text("The relevance matrix").is_visible()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_labels_stay_text_in_every_file(run):
    assert Classifier(run / "model").labels == sorted(LABELS)
    encoder = EncoderClassifier.from_hparams(source=str(run / "model")).hparams.label_encoder
    assert encoder.decode_ndim(list(range(8))) == sorted(LABELS)
    written = {row["label"] for row in read_csv(run / "predictions.csv")}
    assert written == set(LABELS) - {"=1+1"} | {"'=1+1"}
    card = ModelCard.load(run / "model/README.md")
    assert "<" not in card.text and r"- \$x\$" in card.text
