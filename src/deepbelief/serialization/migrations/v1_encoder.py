"""Migration of a feature encoder from format 1 to format 2."""

import numpy as np

from deepbelief.serialization.migrations.v1_schema import derive_column_types, migrate_output_format
from deepbelief.serialization.trees import Tree, consume_keys, map_optional, rename_keys

V1_ENCODER_RULES = {
    "hides_rare_values": False,
    "completes_alphabets": False,
    "clips_outliers": False,
    "extends_categories": False,
}
"""The rules that rebuild the encoder and piecewise-linear features of a format-1 checkpoint."""


def migrate_encoder(v1_encoder: Tree) -> Tree:
    encoder = rename_keys(
        v1_encoder, {"strict": "is_user_specified", "two_valued": "is_two_valued"}
    )
    infinite_bounds = np.repeat([[-np.inf], [np.inf]], len(encoder["kinds"]), axis=1)
    with consume_keys(encoder.pop("schema")) as schema:
        asinh_transform = schema.pop("warp")
        v1_output_format = schema.pop("style")
        return encoder | {
            "clip_bounds": infinite_bounds,
            "expected_bounds": infinite_bounds.copy(),
            "categories": schema.pop("levels"),
            "unknown_category_penalty": schema.pop("unseen_cost"),
            "ignored_columns": schema.pop("left_out"),
            "asinh_transform": None
            if asinh_transform is None
            else rename_keys(asinh_transform, {"centre": "center"}),
            "output_format": map_optional(migrate_output_format, v1_output_format),
            "column_types": map_optional(derive_column_types, v1_output_format),
        }
