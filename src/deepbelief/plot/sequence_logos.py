"""Drawing of sequence alignments, and of weights as sequence logos."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba_array
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from deepbelief.plot.style import BLACK, BLUE, GRAY, GREEN, ORANGE, PURPLE, YELLOW, escape_label

_AMINO_ACID_COLORS = {
    "KRH": BLUE,
    "DE": ORANGE,
    "STNQ": GREEN,
    "FWY": PURPLE,
    "GPC": YELLOW,
    "AVILM": BLACK,
}
_NUCLEOTIDE_COLORS = {"A": GREEN, "C": BLUE, "G": YELLOW, "TU": ORANGE}
_NUCLEOTIDE_ALPHABET = frozenset("ACGTUN-")

_MAX_SITES_WITH_GLYPHS = 50
_GLYPH_WIDTH = 0.92
_ALIGNMENT_GLYPH_HEIGHT = 0.7
_MAX_STACK_HEIGHT = 0.47
"""The height limit of a glyph stack. Logos are 1 apart, so a value below 0.5 prevents overlap."""
_MIN_RELATIVE_WEIGHT = 0.12
"""A logo omits weights up to this fraction of its largest absolute weight."""


class _GlyphBox(NamedTuple):
    """The position of a glyph in data coordinates. `height` < 0 for an inverted y axis."""

    x_center: float
    y_bottom: float
    height: float


def _get_residue_colors(residues: np.ndarray) -> np.ndarray:
    """Return the RGBA color of each residue, of shape (*residues.shape, 4)."""
    is_nucleotide = set(residues.flat) <= _NUCLEOTIDE_ALPHABET
    group_colors = _NUCLEOTIDE_COLORS if is_nucleotide else _AMINO_ACID_COLORS
    residue_colors = {residue: color for group, color in group_colors.items() for residue in group}
    colors = to_rgba_array([residue_colors.get(residue, GRAY) for residue in residues.flat])
    return colors.reshape(*residues.shape, 4)


@cache
def _build_glyph_path(residue: str) -> Path:
    """Return the outline of `residue`, centered on x = 0 and scaled to fit 0 <= y <= 1."""
    text = escape_label(residue.strip() or "-")
    path = TextPath((0, 0), text, prop=FontProperties(weight="bold"))
    extents = path.get_extents()
    # The limits on the aspect ratio keep "I" and "-" from being stretched into rectangles.
    width = max(extents.width, 0.7 * extents.height)
    height = max(extents.height, 0.8 * extents.width)
    transform = (
        Affine2D()
        .translate(-extents.x0 - extents.width / 2, -extents.y0 - extents.height / 2)
        .scale(_GLYPH_WIDTH / width, 1 / height)
        .translate(0, 0.5)
    )
    return path.transformed(transform)


def _draw_glyphs(
    ax: Axes, residues: np.ndarray, colors: np.ndarray, boxes: Sequence[_GlyphBox]
) -> None:
    paths = []
    for residue, box in zip(residues, boxes, strict=True):
        transform = Affine2D().scale(1, box.height).translate(box.x_center, box.y_bottom)
        paths.append(_build_glyph_path(residue).transformed(transform))
    ax.add_collection(PathCollection(paths, facecolors=colors, linewidths=0), autolim=False)


def _compute_glyph_heights(weights: np.ndarray, unit_sites: np.ndarray) -> np.ndarray:
    """Return the signed height of each unit's glyph; 0 for a unit that is omitted."""
    # Adding a constant to all weights of a site does not change the model, so center each site.
    site_means = np.bincount(unit_sites, weights) / np.bincount(unit_sites)
    heights = weights - site_means[unit_sites]
    heights[np.abs(heights) <= _MIN_RELATIVE_WEIGHT * np.abs(heights).max()] = 0
    if not heights.any():
        return heights
    stack_indices = 2 * unit_sites + (heights > 0)
    stack_heights = np.bincount(stack_indices, np.abs(heights))
    return heights * (_MAX_STACK_HEIGHT / stack_heights.max())


def draw_logos(
    ax: Axes, filters: np.ndarray, unit_residues: np.ndarray, unit_sites: np.ndarray
) -> None:
    """Draw row i of `filters` as a logo along y = -i, with positive weights above that line.

    `filters` has shape (n_filters, n_units); `unit_residues` and `unit_sites` have one entry for
    each unit.
    """
    colors = _get_residue_colors(unit_residues)
    n_sites = unit_sites.max() + 1
    for filter_index, weights in enumerate(filters):
        heights = _compute_glyph_heights(weights, unit_sites)
        unit_order = np.argsort(np.abs(heights))
        unit_order = unit_order[heights[unit_order] != 0]
        stack_tops = np.full(n_sites, -filter_index, np.float64)
        stack_bottoms = stack_tops.copy()
        boxes = []
        for site, height in zip(unit_sites[unit_order], heights[unit_order], strict=True):
            if height > 0:
                boxes.append(_GlyphBox(site + 1, stack_tops[site], height))
                stack_tops[site] += height
            else:
                stack_bottoms[site] += height
                boxes.append(_GlyphBox(site + 1, stack_bottoms[site], -height))
        _draw_glyphs(ax, unit_residues[unit_order], colors[unit_order], boxes)
        ax.axhline(-filter_index, color=GRAY, linewidth=0.4)
    ax.set(xlim=(0.4, n_sites + 0.6), ylim=(0.5 - len(filters), 0.5))


def draw_alignment(ax: Axes, sequences: np.ndarray, y_positions: np.ndarray) -> None:
    """Draw `sequences`, of shape (n_sequences, n_sites), at the increasing integer `y_positions`.

    With more than `_MAX_SITES_WITH_GLYPHS` sites, colored cells replace the glyphs.
    """
    colors = _get_residue_colors(sequences)
    n_sites = sequences.shape[1]
    if n_sites <= _MAX_SITES_WITH_GLYPHS:
        boxes = [
            _GlyphBox(site + 1, y_position + _ALIGNMENT_GLYPH_HEIGHT / 2, -_ALIGNMENT_GLYPH_HEIGHT)
            for y_position in y_positions
            for site in range(n_sites)
        ]
        _draw_glyphs(ax, sequences.ravel(), colors.reshape(-1, 4), boxes)
    else:
        image = np.ones((y_positions[-1] + 1, n_sites, 4))
        image[y_positions] = colors
        extent = (0.5, n_sites + 0.5, len(image) - 0.5, -0.5)
        ax.imshow(image, aspect="auto", interpolation="none", extent=extent)
    ax.set(xlim=(0.4, n_sites + 0.6), ylim=(y_positions[-1] + 0.6, -0.6))
