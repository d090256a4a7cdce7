"""Plots of rows in input space: data, samples, reconstructions and imputations."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from deepbelief.engine.registry import get_engine
from deepbelief.evaluation.inspection import InputData, ModelInspector
from deepbelief.exceptions import InputError
from deepbelief.inference.gibbs import run_gibbs
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.inference.missing_values import estimate_posterior_mean, impute_visible_means
from deepbelief.plot.sequence_logos import draw_alignment
from deepbelief.plot.style import (
    BLUE,
    GRAY,
    LIGHT_BLUE,
    MAX_TICK_LABELS,
    ORANGE,
    draw_image,
    escape_labels,
    prepare_axes,
    tile_images,
)
from deepbelief.utils.atomic_write import atomic_write
from deepbelief.utils.random import draw_seed

type _Seed = int | np.random.Generator | np.random.RandomState | None
type _RowGroups = Mapping[str, np.ndarray]
"""Unit values of shape (n_rows, n_units) by group label. NaN marks a masked value."""

_COLORMAP = colormaps["Greys"].with_extremes(bad=LIGHT_BLUE)
_STANDARDIZED_VALUE_RANGE = (-2.5, 2.5)
_N_GRID_COLUMNS = 8
_MAX_ROWS = 400
_MAX_SEQUENCES = 40
_MAX_COLUMNS_FOR_MARGINALS = 98
_N_SAMPLES_FOR_MARGINALS = 1_000
_GIBBS_SNAPSHOT_STEPS = (1, 10, 100, 1_000)


def rows(
    model: BaseEstimator,
    X: InputData,
    ax: Axes | None = None,
    shape: Sequence[int] | None = None,
) -> Axes:
    """Plot rows as a grid of images, a sequence alignment or a heat map.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package. It determines the encoding and the type of plot.
    X : array-like or data frame of shape (n_rows, n_features)
        The data. Up to 400 evenly spaced rows, or 40 sequences, are drawn.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    shape : tuple of int, optional
        The shape of a row as an image, (height, width) or (height, width, 3). By default, the row
        shape of the training file, or a square if the columns are detected as pixels.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    inspector = ModelInspector(model, shape)
    max_rows = _MAX_ROWS if inspector.unit_residues is None else _MAX_SEQUENCES
    units = inspector.encode_subsample(X, max_rows)
    n_grid_columns = math.ceil(math.sqrt(len(units)))
    if inspector.image_shape is not None:
        n_empty_tiles = -len(units) % n_grid_columns
        units = np.pad(units, ((0, n_empty_tiles), (0, 0)), constant_values=np.nan)
    return _draw_row_groups(ax, inspector, {"": units}, n_grid_columns)


def save_rows(model: BaseEstimator, X: InputData, path: Path) -> None:
    """Write the plot of `rows` to `path`, in the image format of its suffix."""
    figure = Figure((6, 6), layout="constrained")
    rows(model, X, figure.subplots())
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=150, bbox_inches="tight")


def samples(
    model: BaseEstimator,
    X: InputData | None = None,
    ax: Axes | None = None,
    shape: Sequence[int] | None = None,
    random_state: _Seed = None,
) -> Axes:
    """Plot samples from a generative model, optionally compared with data.

    Images and sequences are drawn individually. For a table, the plot compares the marginal
    distributions of up to 20 input units.

    Parameters
    ----------
    model : RBM, DBN, DBM, GenerativeClassifier, RBMImputer or RBMOutlierDetector
        A fitted generative model.
    X : array-like or data frame of shape (n_rows, n_features), optional
        The data to compare with.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    shape : tuple of int, optional
        The shape of a row as an image, (height, width) or (height, width, 3). By default, the row
        shape of the training file, or a square if the columns are detected as pixels.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the sampler.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    inspector = ModelInspector(model, shape)
    if not inspector.description.can_sample:
        raise InputError(f"`model` must be a generative model; got {type(model).__name__}.")
    is_sequence = inspector.unit_residues is not None
    is_table = inspector.image_shape is None and not is_sequence
    shows_marginals = is_table and len(inspector.schema.sizes) <= _MAX_COLUMNS_FOR_MARGINALS
    if shows_marginals:
        n_samples = _N_SAMPLES_FOR_MARGINALS
    elif is_sequence:
        n_samples = 8
    else:
        n_samples = 3 * _N_GRID_COLUMNS

    groups = {}
    if X is not None:
        groups["data"] = inspector.encode_subsample(X, n_samples)
    sampled_rows = inspector.description.row_estimator.sample(
        n_samples, random_state=random_state, container="array"
    )
    groups["samples"] = inspector.encode_subsample(sampled_rows, n_samples)
    if shows_marginals:
        return _draw_marginals(ax, inspector, groups)
    return _draw_row_groups(ax, inspector, groups)


def gibbs_chain(
    model: BaseEstimator,
    X: InputData,
    ax: Axes | None = None,
    shape: Sequence[int] | None = None,
    random_state: _Seed = None,
) -> Axes:
    """Plot Gibbs chains that start from data, after 1, 10, 100 and 1,000 steps.

    The chains of a `DBN` run in its first RBM.

    Parameters
    ----------
    model : RBM, DBN, DBM, RBMImputer or RBMOutlierDetector
        A fitted density model.
    X : array-like or data frame of shape (n_rows, n_features)
        The data, from which up to 8 images or 3 other rows are the initial states.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    shape : tuple of int, optional
        The shape of a row as an image, (height, width) or (height, width, 3). By default, the row
        shape of the training file, or a square if the columns are detected as pixels.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the sampler.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    inspector = ModelInspector(model, shape)
    marginalizer = _get_input_marginalizer(inspector)
    machine = marginalizer.machine
    n_chains = 3 if inspector.image_shape is None else _N_GRID_COLUMNS
    initial_units = inspector.encode_subsample(X, n_chains)
    random_stream = machine.engine.make_random_stream(
        draw_seed(np.random.default_rng(random_state))
    )

    groups = {"start": initial_units}
    v = machine.engine.asarray(initial_units)
    v = impute_visible_means(machine, v, marginalizer.initial_means)
    for previous_step, step in pairwise((0, *_GIBBS_SNAPSHOT_STEPS)):
        v = run_gibbs(machine, v, step - previous_step, random_stream)
        groups[f"{step:,}"] = v[:, : inspector.n_units]
    ax = _draw_row_groups(ax, inspector, groups)
    ax.set_ylabel("Gibbs steps")
    return ax


def reconstructions(
    model: BaseEstimator,
    X: InputData,
    ax: Axes | None = None,
    shape: Sequence[int] | None = None,
) -> Axes:
    """Plot rows and their reconstructions after one upward and one downward pass.

    Parameters
    ----------
    model : RBM, DBN, DBM, DeepAutoencoder, RBMImputer or RBMOutlierDetector
        A fitted unsupervised model.
    X : array-like or data frame of shape (n_rows, n_features)
        The data, from which up to 16 images or 8 other rows are drawn.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    shape : tuple of int, optional
        The shape of a row as an image, (height, width) or (height, width, 3). By default, the row
        shape of the training file, or a square if the columns are detected as pixels.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    inspector = ModelInspector(model, shape)
    reconstruct = inspector.description.reconstruct
    if reconstruct is None:
        raise InputError(
            f"`model` must be an RBM, DBN, DBM or DeepAutoencoder; got {type(model).__name__}."
        )
    n_rows = 8 if inspector.image_shape is None else 2 * _N_GRID_COLUMNS
    units = inspector.encode_subsample(X, n_rows)
    return _draw_row_groups(ax, inspector, {"data": units, "reconstructed": reconstruct(units)})


def inpainting(
    model: BaseEstimator,
    X: InputData,
    hidden: ArrayLike | None = None,
    ax: Axes | None = None,
    shape: Sequence[int] | None = None,
) -> Axes:
    """Plot rows, the same rows with some columns masked, and the posterior means of those columns.

    A `DBN` imputes with its first RBM.

    Parameters
    ----------
    model : RBM, DBN, DBM, RBMImputer or RBMOutlierDetector
        A fitted density model.
    X : array-like or data frame of shape (n_rows, n_features)
        The data, from which up to 8 images or 5 other rows are drawn.
    hidden : array-like of bool with n_features elements, optional
        True for each column to mask. By default, the second half of the columns.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    shape : tuple of int, optional
        The shape of a row as an image, (height, width) or (height, width, 3). By default, the row
        shape of the training file, or a square if the columns are detected as pixels.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    inspector = ModelInspector(model, shape)
    marginalizer = _get_input_marginalizer(inspector)
    machine = marginalizer.machine
    n_columns = len(inspector.schema.sizes)
    is_masked = np.arange(n_columns) >= n_columns / 2 if hidden is None else np.ravel(hidden)
    if len(is_masked) != n_columns:
        raise InputError(f"`hidden` must have {n_columns} elements; got {len(is_masked)}.")

    n_rows = 5 if inspector.image_shape is None else _N_GRID_COLUMNS
    units = inspector.encode_subsample(X, n_rows)
    masked_units = np.where(is_masked[inspector.schema.variable_indices], np.nan, units)
    posterior_means = estimate_posterior_mean(
        machine, machine.engine.asarray(masked_units), marginalizer.initial_means
    )
    imputed_units = posterior_means[:, : inspector.n_units]
    groups = {"data": units, "masked": masked_units, "imputed": imputed_units}
    return _draw_row_groups(ax, inspector, groups)


def _get_input_marginalizer(inspector: ModelInspector) -> Marginalizer:
    """Return the marginalizer of the machine that models the input, on the CPU engine."""
    if inspector.description.first_machine is None:
        model_name = type(inspector.model).__name__
        raise InputError(f"`model` must be an RBM, DBN or DBM; got {model_name}.")
    return inspector.description.imputation_model.to(get_engine())


def _draw_row_groups(
    ax: Axes | None,
    inspector: ModelInspector,
    groups: _RowGroups,
    n_grid_columns: int = _N_GRID_COLUMNS,
) -> Axes:
    """Draw `groups` from top to bottom as images, sequences or a heat map."""
    image_shape = inspector.image_shape
    ax = prepare_axes(ax, frame=False)
    units = np.concatenate(list(groups.values()))
    if inspector.encoder.is_continuous.any():
        value_range = _STANDARDIZED_VALUE_RANGE
    else:
        value_range = (min(np.nanmin(units), 0), 1)
    if image_shape is not None:
        _draw_image_groups(ax, groups, image_shape, value_range, n_grid_columns)
        return ax

    # One empty line separates consecutive groups.
    group_sizes = np.array([len(group) for group in groups.values()])
    y_positions = np.arange(len(units)) + np.repeat(np.arange(len(groups)), group_sizes)
    if inspector.unit_residues is not None:
        _draw_sequences(ax, inspector, units, y_positions)
    else:
        _draw_heat_map(ax, inspector, units, y_positions, value_range)
    group_positions = np.split(y_positions, np.cumsum(group_sizes)[:-1])
    ax.set_yticks([positions.mean() for positions in group_positions], list(groups))
    return ax


def _draw_image_groups(
    ax: Axes,
    groups: _RowGroups,
    image_shape: tuple[int, ...],
    value_range: tuple[float, float],
    max_grid_columns: int,
) -> None:
    """Draw each group as complete rows of a grid, omitting the images of an incomplete row."""
    n_grid_columns = min(max_grid_columns, *map(len, groups.values()))
    grid_row_counts = np.array([len(group) // n_grid_columns for group in groups.values()])
    images = [
        group[: n_grid_rows * n_grid_columns].reshape(-1, *image_shape)
        for group, n_grid_rows in zip(groups.values(), grid_row_counts, strict=True)
    ]
    grid = tile_images(np.concatenate(images), n_grid_columns)
    draw_image(ax, grid, _COLORMAP, value_range)

    group_heights = len(grid) * grid_row_counts / grid_row_counts.sum()
    group_ends = np.cumsum(group_heights)
    ax.set_yticks(group_ends - group_heights / 2, list(groups))
    if grid_row_counts[0] > 1:
        for group_end in group_ends[:-1]:
            ax.axhline(group_end - 0.5, color=BLUE, linewidth=1.5)


def _draw_sequences(
    ax: Axes, inspector: ModelInspector, units: np.ndarray, y_positions: np.ndarray
) -> None:
    sequences = inspector.encoder.decode_table(np.nan_to_num(units)).to_array()
    sequences[np.isnan(units[:, inspector.schema.starts])] = "?"
    draw_alignment(ax, sequences, y_positions)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("site")


def _draw_heat_map(
    ax: Axes,
    inspector: ModelInspector,
    units: np.ndarray,
    y_positions: np.ndarray,
    value_range: tuple[float, float],
) -> None:
    image = np.full((y_positions[-1] + 1, inspector.n_units), np.nan)
    image[y_positions] = units
    draw_image(ax, image, _COLORMAP, value_range, aspect="auto")
    if inspector.n_units <= MAX_TICK_LABELS:
        ax.set_xticks(range(inspector.n_units), escape_labels(inspector.unit_labels), rotation=90)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("column")


def _draw_marginals(ax: Axes | None, inspector: ModelInspector, groups: _RowGroups) -> Axes:
    """Draw each unit's mean in one or two groups.

    The line of a continuous unit spans its 5% to 95% quantiles, and that of a discrete unit spans
    0 to its mean. At most `MAX_TICK_LABELS` units are displayed: first the continuous units, then
    the discrete units with the largest means.
    """
    ax = prepare_axes(ax, "frequency, or standardized\nmean and 90% interval")
    first_group = next(iter(groups.values()))
    priorities = np.where(inspector.encoder.is_continuous, 1, first_group.mean(axis=0))
    unit_indices = np.sort(np.argsort(-priorities, kind="stable")[:MAX_TICK_LABELS])
    is_continuous = inspector.encoder.is_continuous[unit_indices]

    group_styles = ((GRAY, -0.17), (ORANGE, 0.17))
    for (label, units), (color, y_offset) in zip(groups.items(), group_styles, strict=False):
        values = units[:, unit_indices]
        means = values.mean(axis=0)
        lower_quantiles, upper_quantiles = np.quantile(values, [0.05, 0.95], axis=0)
        line_starts = np.where(is_continuous, lower_quantiles, 0)
        line_ends = np.where(is_continuous, upper_quantiles, means)
        y_positions = np.arange(len(unit_indices)) + y_offset
        ax.hlines(y_positions, line_starts, line_ends, color=color, linewidth=2, alpha=0.5)
        ax.plot(means, y_positions, "o", color=color, markersize=4, label=label)
    unit_labels = escape_labels(inspector.unit_labels[index] for index in unit_indices)
    ax.set_yticks(range(len(unit_indices)), unit_labels)
    ax.invert_yaxis()
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
