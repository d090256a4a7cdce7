"""Plots of a model's weights and hidden activations."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA

from deepbelief.evaluation.inspection import (
    MAX_INSPECTED_ROWS,
    InputData,
    ModelInspector,
    get_evenly_spaced_indices,
)
from deepbelief.plot.sequence_logos import draw_logos
from deepbelief.plot.style import (
    BLUE,
    DIVERGING_COLORMAP,
    GRAY,
    LIGHT_GRAY,
    MAX_TICK_LABELS,
    PALETTE,
    draw_image,
    escape_labels,
    prepare_axes,
    tile_images,
)

_DEFAULT_N_IMAGE_FILTERS = 48
_DEFAULT_N_SPEECH_FILTERS = 36
_DEFAULT_N_LOGO_FILTERS = 5
_DEFAULT_N_TABLE_FILTERS = 12
_N_SPEECH_GRID_COLUMNS = 12
_GRID_ASPECT_RATIO = 1.3


def filters(
    model: BaseEstimator,
    n: int | None = None,
    ax: Axes | None = None,
    shape: Sequence[int] | None = None,
    *,
    layer: int = 0,
) -> Axes:
    """Plot the input weights of hidden units as image tiles, sequence logos or a heat map.

    Units are ordered by decreasing weight norm. Image tiles are evenly spaced in that order; logos
    and heat maps show the units with the largest norms.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    n : int, optional
        The maximum number of units. By default 48 for images, 36 for speech, 5 for sequences and
        12 for tables.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    shape : tuple of int, optional
        The shape of a row as an image, (height, width) or (height, width, 3). By default, the row
        shape of the training file, or a square if the columns are detected as pixels.
    layer : int, default=0
        The index of the hidden layer; negative values count from the last. The weights of a higher
        layer are projected onto the input by multiplying the weight matrices up to that layer.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    inspector = ModelInspector(model, shape)
    weights = inspector.compute_filters(layer)
    image_shape = inspector.image_shape
    unit_order = np.argsort(-np.linalg.norm(weights, axis=1), kind="stable")
    ax = prepare_axes(ax, frame=False)
    if image_shape is not None:
        images = weights[unit_order].reshape(-1, *image_shape)
        _draw_filter_images(ax, images, n, inspector.description.is_speech)
    elif inspector.unit_residues is not None:
        unit_indices = unit_order[: n or _DEFAULT_N_LOGO_FILTERS]
        draw_logos(
            ax, weights[unit_indices], inspector.unit_residues, inspector.schema.variable_indices
        )
        ax.set_yticks(-np.arange(len(unit_indices)), [f"unit {unit}" for unit in unit_indices])
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("site")
    else:
        unit_indices = unit_order[: n or _DEFAULT_N_TABLE_FILTERS]
        _draw_filter_heat_map(ax, weights[unit_indices], unit_indices, inspector.unit_labels)
    return ax


def _draw_filter_images(
    ax: Axes, images: np.ndarray, max_count: int | None, is_speech: bool
) -> None:
    """Draw evenly spaced `images` in a grid, each scaled by its largest absolute value."""
    default_count = _DEFAULT_N_SPEECH_FILTERS if is_speech else _DEFAULT_N_IMAGE_FILTERS
    images = images[get_evenly_spaced_indices(len(images), max_count or default_count)]
    scales = np.abs(images).max(axis=tuple(range(1, images.ndim)), keepdims=True)
    images = images / np.where(scales > 0, scales, 1)
    if is_speech:
        images = images.swapaxes(1, 2)[:, ::-1]  # Oriented like a spectrogram.
        n_columns = _N_SPEECH_GRID_COLUMNS
    else:
        n_columns = math.ceil(math.sqrt(_GRID_ASPECT_RATIO * len(images)))
    draw_image(ax, tile_images(images, min(n_columns, len(images))), DIVERGING_COLORMAP, (-1, 1))


def _draw_filter_heat_map(
    ax: Axes, weights: np.ndarray, hidden_units: np.ndarray, input_labels: Sequence[str]
) -> None:
    """Draw up to `MAX_TICK_LABELS` columns of `weights`, selected by maximum magnitude."""
    input_magnitudes = np.abs(weights).max(axis=0)
    input_indices = np.sort(np.argsort(-input_magnitudes)[:MAX_TICK_LABELS])
    max_magnitude = input_magnitudes.max() or 1
    image = draw_image(
        ax, weights[:, input_indices].T, DIVERGING_COLORMAP, (-max_magnitude, max_magnitude), "auto"
    )
    ax.set_yticks(
        range(len(input_indices)), escape_labels(input_labels[index] for index in input_indices)
    )
    ax.set_xticks(range(len(hidden_units)), hidden_units, fontsize="small")
    ax.set_xlabel("hidden unit")
    colorbar = ax.figure.colorbar(image, ax=ax, label="weight", shrink=0.8)
    colorbar.outline.set_visible(False)


def weight_histogram(model: BaseEstimator, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the entries of each weight matrix, on a logarithmic y axis.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    layer_weights = [matrix.ravel() for matrix in model.describe_model().weight_matrices]
    ax = prepare_axes(ax, "weight", "fraction of weights")
    ax.set_yscale("log")
    bin_edges = np.histogram_bin_edges(np.concatenate(layer_weights), bins=40)
    _draw_layer_histograms(ax, layer_weights, bin_edges)
    return ax


def hidden_activity(model: BaseEstimator, X: InputData, ax: Axes | None = None) -> Axes:
    """Plot, for each hidden layer, a histogram of its units' mean activations.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    X : array-like or data frame of shape (n_rows, n_features), or sequence of utterances
        The data to average over. Up to 2,000 evenly spaced rows are used.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    activations = ModelInspector(model).compute_activations(X)
    layer_means = [activation.values.mean(axis=0) for activation in activations]
    ax = prepare_axes(ax, "mean activation", "fraction of units")
    # The bins cover at least [0, 1], the range of a Bernoulli unit.
    bin_edges = np.histogram_bin_edges(np.concatenate([*layer_means, [0, 1]]), bins=20)
    _draw_layer_histograms(ax, layer_means, bin_edges)
    return ax


def _draw_layer_histograms(
    ax: Axes, layer_values: Sequence[np.ndarray], bin_edges: np.ndarray
) -> None:
    colors = cycle(PALETTE)
    for layer_number, values in enumerate(layer_values, start=1):
        color = next(colors)
        counts, _ = np.histogram(values, bin_edges)
        fractions = counts / len(values)
        ax.stairs(fractions, bin_edges, color=color, label=f"layer {layer_number}", linewidth=1.5)
        ax.stairs(fractions, bin_edges, color=color, fill=True, alpha=0.12)
    if len(layer_values) > 1:
        ax.legend(frameon=False)


def codes(
    model: BaseEstimator,
    X: InputData,
    labels: ArrayLike | None = None,
    ax: Axes | None = None,
    *,
    layer: int = -1,
) -> Axes:
    """Plot the activations of a hidden layer in two dimensions, with one point for each row.

    A layer of more than two units is projected onto its first two principal components.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package.
    X : array-like or data frame of shape (n_rows, n_features), or sequence of utterances
        The data to encode. Up to 2,000 evenly spaced rows are used.
    labels : array-like of shape (n_rows,) or (n_rows, n_targets), optional
        Classes or real targets, whose first column determines the color of each point. Ignored for
        speech models.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    layer : int, default=-1
        The index of the hidden layer; negative values count from the last. The last hidden layer
        of an autoencoder is its code layer.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    inspector = ModelInspector(model)
    layer_index = inspector.resolve_layer_index(layer)
    points = _project_to_plane(inspector.compute_activations(X)[layer_index].values)
    ax = prepare_axes(ax, "first component", "second component")
    if labels is None or inspector.description.is_speech:
        _draw_points(ax, points, BLUE)
        return ax
    labels = np.asarray(labels)
    row_indices = get_evenly_spaced_indices(len(labels), MAX_INSPECTED_ROWS)
    point_labels = labels.reshape(len(labels), -1)[row_indices, 0]
    if point_labels.dtype.kind == "f" and len(np.unique(point_labels)) > len(PALETTE):
        scatter = _draw_points(ax, points, point_labels)
        ax.figure.colorbar(scatter, ax=ax, label="target")
    else:
        _draw_class_scatter(ax, points, point_labels)
    return ax


def _project_to_plane(activations: np.ndarray) -> np.ndarray:
    """Return coordinates of shape (n_rows, 2). Column 1 is 0 for a layer of one unit."""
    if activations.shape[1] == 1:
        return np.pad(activations, ((0, 0), (0, 1)))
    if min(activations.shape) > 2 and activations.std(axis=0).any():
        return PCA(n_components=2, random_state=0).fit_transform(activations)
    return activations[:, :2]


def _draw_points(ax: Axes, points: np.ndarray, colors: str | np.ndarray) -> PathCollection:
    """Draw a scatter plot. `colors` is one color, or a color or a real value for each point."""
    x, y = points.T
    return ax.scatter(x, y, c=colors, s=10, linewidths=0, alpha=0.75, rasterized=True)


def _draw_class_scatter(ax: Axes, points: np.ndarray, labels: np.ndarray) -> None:
    """Draw `points`, with the `len(PALETTE)` most frequent classes in color and others in gray."""
    classes, class_indices, counts = np.unique(labels, return_inverse=True, return_counts=True)
    frequent_classes = np.sort(np.argsort(-counts)[: len(PALETTE)])
    class_colors = np.full(len(classes), LIGHT_GRAY)
    class_colors[frequent_classes] = PALETTE[: len(frequent_classes)]
    _draw_points(ax, points, class_colors[class_indices])
    handles = [ax.scatter([], [], color=color, s=25) for color in class_colors[frequent_classes]]
    ax.legend(
        handles,
        escape_labels(classes[frequent_classes], max_length=16),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        handletextpad=0,
        labelcolor=GRAY,
    )
