"""The origins that keep an exported model's float32 inputs precise."""

import numpy as np

from deepbelief.preprocessing.feature_encoder import FeatureEncoder

_MAX_CENTER_TO_SPREAD = 1_000
"""At this ratio, the float32 rounding error is up to 6e-5 of the column's spread."""
_MAX_EXACT_INTEGER = 2**24


def compute_input_origins(encoder: FeatureEncoder) -> np.ndarray:
    """Return the value to subtract from each input before its conversion to float32.

    The origin is a round number near the center of each time column, and of each column whose
    center exceeds `_MAX_CENTER_TO_SPREAD` times its spread, unless it holds integers that are exact
    in float32. All other origins are 0. The result has the shape (n_units,).
    """
    schema = encoder.schema
    centers = encoder.affine.offset.astype(np.float64)
    spreads = encoder.affine.scale.astype(np.float64)
    if transform := schema.asinh_transform:
        centers[schema.starts[transform.columns]] = transform.center
        spreads[schema.starts[transform.columns]] = transform.width
    needs_origin = np.abs(centers) > _MAX_CENTER_TO_SPREAD * spreads
    if output_format := schema.output_format:
        is_integer = output_format.inverse_resolution[schema.variable_indices] == 1
        needs_origin &= ~is_integer | (2 * np.abs(centers) > _MAX_EXACT_INTEGER)
        needs_origin |= np.equal(output_format.logical_types, "time")[schema.variable_indices]
    steps = 10.0 ** np.ceil(np.log10(spreads))
    return np.where(needs_origin, np.rint(centers / steps) * steps, 0.0)
