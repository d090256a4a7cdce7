"""Plots for the theory guide: exact results on a small RBM, and architecture diagrams."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from deepbelief import theory
from deepbelief.plot.style import BLUE, GRAY, LIGHT_BLUE, ORANGE, prepare_axes

type _EdgeDirection = Literal["up", "down", "undirected"]

_MAX_GIBBS_STEPS = 8
_LAYER_SPACING = 1.6
_ARROW_STYLES = {"up": "-|>", "down": "<|-", "undirected": "-"}


def _resolve_example(
    rbm: theory.SmallRBM | None, data: ArrayLike | None
) -> tuple[theory.SmallRBM, np.ndarray]:
    """Return the RBM and the empirical distribution of `data`, with defaults for None."""
    if rbm is None:
        rbm = theory.SmallRBM.example()
    if data is None:
        data = theory.EXAMPLE_DATA
    return rbm, rbm.distribution_of(data)


def convergence(
    rbm: theory.SmallRBM | None = None, data: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot KL(P_k || p) after k Gibbs steps, and the decay rate that the second eigenvalue implies.

    Parameters
    ----------
    rbm : deepbelief.theory.SmallRBM, optional
        The model. By default, `SmallRBM.example()`.
    data : array-like of shape (n_rows, n_visible), optional
        The binary rows whose empirical distribution starts the chain. By default,
        `deepbelief.theory.EXAMPLE_DATA`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    rbm, p0 = _resolve_example(rbm, data)
    steps = range(_MAX_GIBBS_STEPS + 1)
    divergences = [theory.divergence(rbm.after(p0, k), rbm.p_visible) for k in steps]
    second_eigenvalue = theory.spectrum(rbm.visible_transition)[1]
    geometric_decay = [divergences[0] * second_eigenvalue ** (2 * k) for k in steps]
    ax = prepare_axes(ax, "Gibbs steps, k", "nats")
    ax.semilogy(steps, divergences, "o-", color=BLUE, label=r"KL$(P_k \| p)$")
    ax.semilogy(steps, geometric_decay, ":", color=GRAY, label=r"$\lambda_2^{2k}$")
    ax.legend(frameon=False)
    return ax


def cd_bias(
    rbm: theory.SmallRBM | None = None, data: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the distance between the expected CD-k update and the log-likelihood gradient.

    Parameters
    ----------
    rbm : deepbelief.theory.SmallRBM, optional
        The model. By default, `SmallRBM.example()`.
    data : array-like of shape (n_rows, n_visible), optional
        The binary rows whose empirical distribution starts the chain. By default,
        `deepbelief.theory.EXAMPLE_DATA`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    rbm, p0 = _resolve_example(rbm, data)
    steps = range(1, _MAX_GIBBS_STEPS + 1)
    gradient = rbm.gradient(p0)
    distances = [rbm.cd_update(p0, k).distance(gradient) for k in steps]
    ax = prepare_axes(ax, "Gibbs steps, k", "distance from the gradient")
    ax.semilogy(steps, distances, "o-", color=ORANGE)
    return ax


def _draw_network(
    ax: Axes, x_center: float, layer_sizes: Sequence[int], directions: Sequence[_EdgeDirection]
) -> None:
    """Draw fully connected layers from the bottom up. The first, visible layer is shaded."""
    layers = []
    for layer_index, size in enumerate(layer_sizes):
        x_positions = x_center + np.arange(size) - (size - 1) / 2
        y_positions = np.full(size, _LAYER_SPACING * layer_index)
        color = LIGHT_BLUE if layer_index == 0 else "white"
        ax.scatter(x_positions, y_positions, s=190, facecolor=color, edgecolor="black", zorder=3)
        layers.append(list(zip(x_positions, y_positions, strict=True)))
    for (lower_nodes, upper_nodes), direction in zip(pairwise(layers), directions, strict=True):
        arrow_properties = {
            "arrowstyle": _ARROW_STYLES[direction],
            "color": ORANGE if direction == "undirected" else BLUE,
            "linewidth": 0.8,
            "shrinkA": 7,
            "shrinkB": 7,
        }
        for lower_node, upper_node in product(lower_nodes, upper_nodes):
            ax.annotate("", upper_node, lower_node, arrowprops=arrow_properties)


def unrolled_network(ax: Axes | None = None) -> Axes:
    """Draw an RBM and the equivalent infinite directed network with tied weights.

    Parameters
    ----------
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    ax = prepare_axes(ax, frame=False)
    _draw_network(ax, 0, [3, 2], ["undirected"])
    ax.text(-1.4, _LAYER_SPACING / 2, "$W$", ha="center", color=ORANGE)
    ax.text(2.3, _LAYER_SPACING / 2, "=", ha="center", fontsize="x-large")

    _draw_network(ax, 5, [3, 2, 3, 2, 3], ["down", "down", "down", "down"])
    for index, layer_label in enumerate(["$v_0$", "$h_0$", "$v_1$", "$h_1$", "$v_2$"]):
        ax.text(6.7, _LAYER_SPACING * index, layer_label, va="center")
    for index, matrix_label in enumerate(["$W'$", "$W$", "$W'$", "$W$"]):
        ax.text(3.5, _LAYER_SPACING * (index + 0.5), matrix_label, ha="center", color=BLUE)
    ax.text(5, 6.9, r"$\vdots$", ha="center")
    ax.set(xlim=(-2, 7.5), ylim=(-0.6, 7.6))
    return ax


def architectures(ax: Axes | None = None) -> Axes:
    """Draw a deep neural network, a deep belief net and a deep Boltzmann machine side by side.

    Parameters
    ----------
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.
    """
    directions_by_model: dict[str, list[_EdgeDirection]] = {
        "DNN": ["up", "up", "up"],
        "DBN": ["down", "down", "undirected"],
        "DBM": ["undirected", "undirected", "undirected"],
    }
    x_centers = [0, 4, 8]
    ax = prepare_axes(ax, frame=False)
    for x_center, directions in zip(x_centers, directions_by_model.values(), strict=True):
        _draw_network(ax, x_center, [3, 3, 3, 2], directions)
    ax.set_xticks(x_centers, list(directions_by_model))
    ax.set(xlim=(-1.6, 9.6), ylim=(-0.5, 5.3))
    return ax
