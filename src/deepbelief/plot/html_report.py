"""A self-contained HTML report of a fitted model."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from deepbelief import __version__
from deepbelief.evaluation.diagnostics import run_checks
from deepbelief.evaluation.inspection import InputData, ModelInspector
from deepbelief.evaluation.metrics import Metrics, evaluate
from deepbelief.plot import performance, sample_grids, weights
from deepbelief.plot.model_summary import format_model_properties, format_scores
from deepbelief.utils.atomic_write import PathLike, atomic_write

_RC_PARAMS = {"svg.fonttype": "none", "svg.hashsalt": "0", "text.usetex": False, "font.size": 10.5}
_PANEL_WIDTH_INCHES = 4.8
_MAX_TARGET_PANELS = 4


class _Panel(NamedTuple):
    """One figure of the report. `draw_plot` takes the keyword argument `ax`."""

    title: str
    caption: str
    draw_plot: Callable[..., Axes]
    height_inches: float = 3.4


def report(
    model: BaseEstimator,
    path: PathLike,
    X: InputData | None = None,
    y: InputData | None = None,
    title: str | None = None,
) -> None:
    """Write a model's scores, diagnoses, properties and plots to one self-contained HTML file.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    path : str or path-like
        The output file, which is replaced atomically.
    X : array-like or data frame of shape (n_rows, n_features), or sequence of utterances, optional
        Data not used in training. The report displays a subsample of its rows.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), or sequence of frame labels, optional
        The targets of X. For an unsupervised model they only color the plot of the codes.
    title : str, optional
        The page title. By default, the class name of `model`.
    """
    inspector = ModelInspector(model)
    metrics = None
    if X is not None and (y is not None or not inspector.description.is_supervised):
        metrics = evaluate(model, X, y)
    panels_by_section = {
        "Predictions": _build_prediction_panels(inspector, X, y, metrics),
        "Samples and reconstructions": _build_sample_panels(inspector, X),
        "Weights and activations": _build_weight_panels(inspector, X, y),
        "Training history": _build_history_panels(model),
    }
    # Missing glyphs do not affect SVG text, and poor mixing is reported as a diagnosis.
    ignore_warnings = warnings.catch_warnings(action="ignore", category=UserWarning)
    with matplotlib.rc_context(_RC_PARAMS), ignore_warnings:
        sections = {
            name: [(panel, _render_panel(panel)) for panel in panels]
            for name, panels in panels_by_section.items()
        }

    loader = jinja2.PackageLoader("deepbelief.plot", ".")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.html")
    page = template.render(
        title=title or type(model).__name__,
        estimator_name=type(model).__name__,
        properties=format_model_properties(inspector),
        scores=format_scores(inspector, metrics),
        diagnoses=run_checks(inspector, X, metrics),
        has_data=X is not None,
        sections=sections,
        version=__version__,
    )
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))


def _render_panel(panel: _Panel) -> str:
    """Return the panel as base64 SVG for an <img> element, in which browsers run no scripts."""
    figure = Figure((_PANEL_WIDTH_INCHES, panel.height_inches), layout="constrained")
    panel.draw_plot(ax=figure.subplots())
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _build_prediction_panels(
    inspector: ModelInspector, X: InputData | None, y: InputData | None, metrics: Metrics | None
) -> Iterator[_Panel]:
    if X is None:
        return
    model = inspector.model
    if y is not None and metrics is not None:
        if inspector.description.is_classifier:
            yield _build_confusion_panel(inspector, X, y, metrics)
        elif inspector.description.task == "regression":
            yield from _build_target_panels(np.asarray(y), model.predict(X))
    if inspector.description.is_speech:
        draw_plot = partial(performance.utterance, model, X[0])
        yield _Panel("First utterance", "Input features and predicted classes.", draw_plot, 4.2)


def _build_confusion_panel(
    inspector: ModelInspector, X: InputData, y: InputData, metrics: Metrics
) -> _Panel:
    model = inspector.model
    if inspector.description.task == "frame_classification":
        comparisons = list(model.compare_labels(X, y))
        y_true = np.concatenate([comparison.y_true for comparison in comparisons])
        y_pred = np.concatenate([comparison.y_pred for comparison in comparisons])
        draw_plot = partial(performance.confusion_matrix, y_true, y_pred)
    else:
        counts = np.array(metrics["confusion_matrix"])
        draw_plot = partial(performance.draw_confusion_counts, counts, model.classes_)
    caption = "Darker cells are a larger fraction of the true class."
    height_inches = 3.4 if len(model.classes_) < 6 else 4.6
    return _Panel("Confusion matrix", caption, draw_plot, height_inches)


def _build_target_panels(y_true: np.ndarray, y_pred: np.ndarray) -> Iterator[_Panel]:
    y_true = y_true.reshape(len(y_true), -1)
    y_pred = y_pred.reshape(len(y_pred), -1)
    for index in range(min(y_true.shape[1], _MAX_TARGET_PANELS)):
        draw_plot = partial(performance.predictions, y_true[:, index], y_pred[:, index])
        yield _Panel(
            f"Target {index + 1}", "Exact predictions lie on the identity line.", draw_plot
        )


def _build_sample_panels(inspector: ModelInspector, X: InputData | None) -> Iterator[_Panel]:
    model = inspector.model
    if inspector.description.can_sample:
        draw_plot = partial(sample_grids.samples, model, X, random_state=0)
        yield _Panel("Samples", "Samples should follow the distribution of the data.", draw_plot)
    is_table = inspector.image_shape is None and inspector.unit_residues is None
    if X is None or is_table:
        return
    if inspector.description.first_machine is not None:
        draw_plot = partial(sample_grids.gibbs_chain, model, X, random_state=0)
        caption = "A chain that mixes becomes independent of its initial state."
        yield _Panel("Gibbs chains", caption, draw_plot)
        draw_plot = partial(sample_grids.inpainting, model, X)
        yield _Panel("Inpainting", "Half of each row is masked and then imputed.", draw_plot, 2.6)
    if inspector.description.reconstruct is not None:
        draw_plot = partial(sample_grids.reconstructions, model, X)
        caption = "Rows after one upward and one downward pass."
        yield _Panel("Reconstructions", caption, draw_plot, 2.6)


def _build_weight_panels(
    inspector: ModelInspector, X: InputData | None, y: InputData | None
) -> Iterator[_Panel]:
    model = inspector.model
    is_speech = inspector.description.is_speech
    caption = "Positive weights are red and negative weights are blue."
    if is_speech:
        caption += " In each tile, the x axis is time and the y axis is the feature index."
    elif inspector.unit_residues is not None:
        caption = "Residues above a line have positive weights."
    yield _Panel("First-layer filters", caption, partial(weights.filters, model))
    caption = "Most weights should be close to 0."
    yield _Panel("Weights", caption, partial(weights.weight_histogram, model))
    if X is None:
        return
    caption = "A mean activation of 0 or 1 indicates a dead or saturated unit."
    yield _Panel("Hidden activations", caption, partial(weights.hidden_activity, model, X))
    if not is_speech:
        caption = "The last hidden layer in two dimensions, with one point for each row."
        yield _Panel("Codes", caption, partial(weights.codes, model, X, y))


def _build_history_panels(model: BaseEstimator) -> Iterator[_Panel]:
    for phase in performance.get_phase_model_ids(model):
        title = phase[0].upper() + phase[1:]  # str.capitalize would lowercase "RBM".
        draw_plot = partial(performance.learning_curves, model, phase)
        yield _Panel(title, "Higher is better.", draw_plot, 2.8)
