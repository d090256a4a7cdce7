"""Serialization of encoders. The keys are part of the file format."""

import numpy as np

from deepbelief.preprocessing.asinh_transform import AsinhTransform
from deepbelief.preprocessing.column_schema import ColumnSchema
from deepbelief.preprocessing.encoder_rules import EncoderRules
from deepbelief.preprocessing.feature_encoder import FeatureEncoder, UnitRanges
from deepbelief.preprocessing.piecewise_linear import PiecewiseLinearEncoder
from deepbelief.preprocessing.target_encoders import (
    LabelTargetEncoder,
    RegressionTargetEncoder,
    TargetEncoder,
)
from deepbelief.serialization.schema_codecs import (
    decode_column_types,
    decode_output_format,
    encode_column_types,
    encode_output_format,
)
from deepbelief.serialization.trees import Tree, consume_keys, map_optional


def encode_feature_encoder(encoder: FeatureEncoder) -> Tree:
    schema = encoder.schema
    return {
        "kinds": encoder.kinds,
        "offset": encoder.affine.offset,
        "scale": encoder.affine.scale,
        "is_user_specified": encoder.is_user_specified,
        "is_two_valued": encoder.is_two_valued,
        "clip_bounds": encoder.ranges.clip_bounds,
        "expected_bounds": encoder.ranges.expected_bounds,
        "categories": schema.categories,
        "unknown_category_penalty": schema.unknown_category_penalty,
        "ignored_columns": schema.ignored_columns,
        "asinh_transform": map_optional(_encode_asinh_transform, schema.asinh_transform),
        "output_format": map_optional(encode_output_format, schema.output_format),
        "column_types": map_optional(encode_column_types, schema.column_types),
    }


def decode_feature_encoder(tree: Tree) -> FeatureEncoder:
    with consume_keys(tree) as node:
        schema = ColumnSchema(
            node.pop("categories"),
            node.pop("unknown_category_penalty"),
            node.pop("ignored_columns"),
            map_optional(_decode_asinh_transform, node.pop("asinh_transform")),
            map_optional(decode_output_format, node.pop("output_format")),
            map_optional(decode_column_types, node.pop("column_types")),
        )
        return FeatureEncoder(
            node.pop("kinds"),
            node.pop("offset"),
            node.pop("scale"),
            node.pop("is_user_specified"),
            node.pop("is_two_valued"),
            schema,
            UnitRanges(node.pop("clip_bounds"), node.pop("expected_bounds")),
        )


def encode_encoder_rules(rules: EncoderRules) -> Tree:
    return {
        "hides_rare_values": rules.hides_rare_values,
        "completes_alphabets": rules.completes_alphabets,
        "clips_outliers": rules.clips_outliers,
        "extends_categories": rules.extends_categories,
    }


def decode_encoder_rules(tree: Tree) -> EncoderRules:
    with consume_keys(tree) as node:
        return EncoderRules(
            node.pop("hides_rare_values"),
            node.pop("completes_alphabets"),
            node.pop("clips_outliers"),
            node.pop("extends_categories"),
        )


def _encode_asinh_transform(transform: AsinhTransform) -> Tree:
    return {"columns": transform.columns, "center": transform.center, "width": transform.width}


def _decode_asinh_transform(tree: Tree) -> AsinhTransform:
    with consume_keys(tree) as node:
        return AsinhTransform(node.pop("columns"), node.pop("center"), node.pop("width"))


def encode_piecewise_linear(encoder: PiecewiseLinearEncoder) -> Tree:
    return {"columns": encoder.columns, "starts": encoder.starts, "widths": encoder.widths}


def decode_piecewise_linear(tree: Tree) -> PiecewiseLinearEncoder:
    with consume_keys(tree) as node:
        return PiecewiseLinearEncoder(node.pop("columns"), node.pop("starts"), node.pop("widths"))


def encode_target_encoder(encoder: TargetEncoder) -> Tree:
    if isinstance(encoder, LabelTargetEncoder):
        return {"classes": encoder.classes}
    # Store `mean` and `scale` as lists: a tensor does not preserve the shape () of one target.
    return {"mean": encoder.mean.tolist(), "scale": encoder.scale.tolist()}


def decode_target_encoder(tree: Tree) -> TargetEncoder:
    with consume_keys(tree) as node:
        if "classes" in node:
            return LabelTargetEncoder(node.pop("classes"))
        return RegressionTargetEncoder(np.array(node.pop("mean")), np.array(node.pop("scale")))
