"""Colors, axes setup, label escaping and image layout that all plots use."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.image import AxesImage

# Mostly from the palette of Okabe and Ito, which is distinguishable with color vision deficiency.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
YELLOW = "#e69f00"
PURPLE = "#7b4fd0"
BLACK = "#222222"
GRAY = "#6b7280"
LIGHT_BLUE = "#cfe3f1"
LIGHT_GRAY = "#dddddd"
PALETTE = (BLUE, ORANGE, GREEN, "#cc79a7", YELLOW, "#56b4e9", BLACK, "#8c564b", "#999999", PURPLE)
DIVERGING_COLORMAP = "RdBu_r"

MAX_TICK_LABELS = 20
"""The maximum number of column names along one axis."""


def prepare_axes(ax: Axes | None, xlabel: str = "", ylabel: str = "", frame: bool = True) -> Axes:
    """Style and return `ax`, or new axes if it is None. `frame=False` hides spines and ticks."""
    if ax is None:
        from matplotlib import pyplot  # Imported lazily because it selects a backend.

        _, ax = pyplot.subplots(layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if frame:
        ax.spines[["top", "right"]].set_visible(False)
    else:
        ax.spines[:].set_visible(False)
        ax.set(xticks=[], yticks=[])
        ax.tick_params(length=0)
    return ax


def escape_label(label: object, max_length: int = 24) -> str:
    """Return `label` as printable text of at most `max_length` characters, without mathtext."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    if len(text) > max_length:
        text = text[: max_length - 1] + "…"
    return text.replace("$", r"\$")


def escape_labels(labels: Iterable[object], max_length: int = 24) -> list[str]:
    """Apply `escape_label` to each of `labels`."""
    return [escape_label(label, max_length) for label in labels]


def tile_images(images: np.ndarray, n_columns: int) -> np.ndarray:
    """Arrange `images`, of shape (n, height, width[, 3]), in a grid padded with NaN."""
    n_images, height, width, *channels = images.shape
    n_rows = math.ceil(n_images / n_columns)
    padding = 1 + max(height, width) // 20
    tile_shape = (height + padding, width + padding, *channels)
    tiles = np.full((n_rows * n_columns, *tile_shape), np.nan)
    tiles[:n_images, :height, :width] = images
    grid = tiles.reshape(n_rows, n_columns, *tile_shape).swapaxes(1, 2)
    grid = grid.reshape(n_rows * (height + padding), n_columns * (width + padding), *channels)
    return grid[:-padding, :-padding]


def draw_image(
    ax: Axes,
    image: np.ndarray,
    colormap: str | Colormap,
    value_range: tuple[float, float],
    aspect: Literal["equal", "auto"] = "equal",
) -> AxesImage:
    """Draw a scalar or RGB image, mapping `value_range` to the full range of colors."""
    minimum, maximum = value_range
    if image.ndim == 2:
        return ax.imshow(
            image, colormap, vmin=minimum, vmax=maximum, aspect=aspect, interpolation="none"
        )
    # imshow neither rescales RGB values nor supports NaN in them.
    rgb = np.nan_to_num((image - minimum) / (maximum - minimum), nan=1).clip(0, 1)
    return ax.imshow(rgb, aspect=aspect, interpolation="none")
