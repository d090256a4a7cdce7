import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import deepbelief as db
from deepbelief import plot
from tests.helpers import make_binary_clusters, make_customer_table
from tests.speech.synthetic_speech import write_sentence_corpus, write_word_corpus

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = make_binary_clusters(200, 36)
UNSAFE_LABEL = "<script>$\\x$\x1b"
SHORT_FIT_PARAMETERS = {"n_epochs": 3, "random_state": 0}
COMMON_PANELS = {"First-layer filters", "Weights", "Hidden activations", "Codes"}
DENSITY_PANELS = {"Samples", "Gibbs chains", "Inpainting", "Reconstructions"}
OPTIONAL_PANELS = DENSITY_PANELS | {"Confusion matrix", "Target 1", "First utterance"}


class ReportParser(HTMLParser):
    """Collects the tags, the text and each figure's text, and rejects external resources."""

    def __init__(self):
        super().__init__()
        self.tags = set()
        self.figure_texts = {}
        self.text = ""

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        attributes = dict(attrs)
        for name in attributes.keys() & {"src", "href"}:
            assert attributes[name].startswith("data:")
        if tag == "img":
            _, encoded_svg = attributes["src"].split(",")
            svg = ElementTree.fromstring(base64.b64decode(encoded_svg))
            self.figure_texts[attributes["alt"]] = "".join(svg.itertext())

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def render_report(tmp_path):
    def render_and_parse_report(model, X=None, y=None):
        path = tmp_path / "report.html"
        plot.report(model, path, X, y)
        parser = ReportParser()
        parser.feed(path.read_text("utf-8"))
        return parser

    return render_and_parse_report


@pytest.mark.parametrize(
    ("model", "expected_panels", "metric_name", "number_format"),
    [
        (db.RBM(6), DENSITY_PANELS, "log_likelihood", ".2f"),
        (db.RBMOutlierDetector(6), DENSITY_PANELS, "log_likelihood", ".2f"),
        (db.DBN((6, 4)), DENSITY_PANELS, "log_likelihood", ".2f"),
        (db.DBM((6, 4)), DENSITY_PANELS, "log_likelihood", ".2f"),
        (db.DeepAutoencoder((6, 4)), {"Reconstructions"}, "squared_error", ".3g"),
        (db.GenerativeClassifier((6, 4)), {"Samples", "Confusion matrix"}, "accuracy", ".1%"),
        (db.DBMClassifier((6, 4)), {"Confusion matrix"}, "accuracy", ".1%"),
        (db.DBNRegressor((6, 4)), {"Target 1"}, "r2", ".3f"),
    ],
    ids=lambda parameter: type(parameter).__name__,
)
def test_report_has_panels_and_score_of_model_type(
    render_report, model, expected_panels, metric_name, number_format
):
    model.set_params(**SHORT_FIT_PARAMETERS).fit(X, Y)
    report = render_report(model, X, Y)
    assert report.figure_texts.keys() >= COMMON_PANELS
    assert report.figure_texts.keys() & OPTIONAL_PANELS == expected_panels
    metrics = db.evaluate(model, X, Y)
    value = format(metrics[metric_name], number_format)
    stderr = format(metrics[f"{metric_name}_stderr"], number_format)
    assert f"{value} ± {stderr}" in report.text


def test_report_without_data_has_history_properties_and_diagnoses(render_report):
    model = db.DBNClassifier((6, 4), learning_rate=1e-7, pretrain_epochs=1, **SHORT_FIT_PARAMETERS)
    report = render_report(model.fit(X, np.arange(200) % 4 == 0))
    history_panels = {"RBM of layer 1", "RBM of layer 2", "Fine-tuning"}
    assert report.figure_texts.keys() == history_panels | {"First-layer filters", "Weights"}
    assert "36 → 6 → 4 → " in report.text
    assert "learning_rate=1e-07" in report.text
    assert "No gain over a trivial model" in report.text


@pytest.mark.parametrize("has_data", [False, True])
def test_column_names_and_labels_are_escaped(render_report, has_data):
    table = make_customer_table(150).rename(
        columns={"seats": UNSAFE_LABEL, "remark": f"{UNSAFE_LABEL}2"}
    )
    labels = table.pop("plan").astype(str) + UNSAFE_LABEL
    model = db.DBNClassifier(pretrain_epochs=1, **SHORT_FIT_PARAMETERS).fit(table, labels)
    report = render_report(model, table, labels) if has_data else render_report(model)
    assert "script" not in report.tags
    assert "premium<script>$\\x$" in report.text
    assert "<script>$\\x$" in report.figure_texts["First-layer filters"]


def test_report_of_sequences_has_site_axes(render_report):
    sequences = np.array(list("ACDEFW"))[X[:, :9].astype(int) + Y[:, np.newaxis]]
    report = render_report(db.RBM(5, **SHORT_FIT_PARAMETERS).fit(sequences), sequences)
    for title in DENSITY_PANELS | {"First-layer filters"}:
        assert "site" in report.figure_texts[title]


def test_report_of_table_compares_category_frequencies(render_report):
    table = make_customer_table(150)
    report = render_report(db.RBMImputer(5, **SHORT_FIT_PARAMETERS).fit(table), table)
    assert "plan=basic" in report.figure_texts["Samples"]
    assert report.figure_texts.keys() & OPTIONAL_PANELS == {"Samples"}


def test_report_of_utterance_classifier_has_class_names(render_report, tmp_path):
    write_word_corpus(tmp_path / "words", 2)
    recordings = sorted(tmp_path.glob("words/*/*.wav"))
    labels = [path.parent.name for path in recordings]
    model = db.UtteranceClassifier((5,), pretrain_epochs=1, **SHORT_FIT_PARAMETERS).fit(
        recordings, labels
    )
    report = render_report(model, recordings, labels)
    assert "ai" in report.figure_texts["Confusion matrix"].split()
    assert "on 6 evaluation utterances" in report.text
    assert "16,000 Hz" in report.text


def test_report_of_frame_classifier_has_phone_error_rate(render_report, tmp_path):
    write_sentence_corpus(tmp_path / "sentences", 3)
    recordings = sorted(tmp_path.glob("sentences/*.wav"))
    alignments = [path.with_suffix(".lab") for path in recordings]
    model = db.FrameClassifier((5,), pretrain_epochs=1, **SHORT_FIT_PARAMETERS).fit(
        recordings, alignments
    )
    report = render_report(model, recordings, alignments)
    phone_error_rate = model.evaluate(recordings, alignments)["phone_error_rate"]
    assert f"{phone_error_rate:.1%} ± " in report.text
    assert report.figure_texts.keys() & OPTIONAL_PANELS == {"Confusion matrix", "First utterance"}
