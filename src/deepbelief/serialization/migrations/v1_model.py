"""Migration of a model from format 1 to format 2."""

from deepbelief.serialization.migrations.v1_encoder import migrate_encoder
from deepbelief.serialization.migrations.v1_history import migrate_history
from deepbelief.serialization.migrations.v1_schema import migrate_file_schema
from deepbelief.serialization.trees import Tree, consume_keys, map_optional, rename_keys


def migrate_estimator(tree: Tree) -> Tree:
    with consume_keys(tree) as node:
        name = node.pop("estimator")
        parameters = node.pop("options") | {"warm_start": False}
        if parameters.get("pretrained") is not None:
            parameters["pretrained"] = migrate_estimator(parameters["pretrained"])
        with consume_keys(node.pop("attributes")) as attributes:
            state = _migrate_common_fields(node.pop("coding"), attributes)
            is_classifier = name.endswith("Classifier")
            target_encoder = {"classes": attributes.pop("classes_")} if is_classifier else None
        state |= _migrate_model_fields(name, node, target_encoder)
    return {"estimator": name, "parameters": parameters, "state": state}


def _migrate_common_fields(v1_encoder: Tree, attributes: Tree) -> Tree:
    """Return the state fields common to all estimators, with None for absent `attributes`."""
    return {
        "encoder": migrate_encoder(v1_encoder),
        "feature_names": attributes.pop("feature_names_in_", None),
        "history": migrate_history(attributes.pop("history_")),
        "validation_score": attributes.pop("held_out_", None),
        "training_score": attributes.pop("in_training_", None),
        "file_schema": map_optional(migrate_file_schema, attributes.pop("file_layout_", None)),
    }


def _migrate_model_fields(name: str, node: Tree, target_encoder: Tree | None) -> Tree:
    match name:
        case "RBM" | "DBM":
            machine = _migrate_machine(node.pop("machine"))
            layout = machine["visible"]["layout"]
            components = [{"layout": layout, "parameters": item} for item in node.pop("rates")]
            return {
                "machine": machine,
                "base_components": components,
                "seed": node.pop("seed"),
                "imputation_shrinkage": None,
            }
        case "DBN" | "GenerativeClassifier":
            return {
                "rbms": [migrate_estimator(rbm) for rbm in node.pop("rbms")],
                "recognition": [_migrate_machine(machine) for machine in node.pop("recognition")],
                "target_encoder": target_encoder,
                "calibration": None,
            }
        case "DBNClassifier" | "DBMClassifier" | "DBNRegressor" | "DeepAutoencoder":
            if name == "DBNRegressor":
                target_encoder = dict(zip(("mean", "scale"), node.pop("targets"), strict=True))
            imputation_model = rename_keys(node.pop("filler"), {"typical": "initial_means"})
            imputation_model["machine"] = _migrate_machine(imputation_model["machine"])
            network = rename_keys(node.pop("network"), {"code": "code_layer"})
            return {
                "network": network | {"top_units": None},
                "imputation_model": imputation_model,
                "piecewise_linear": None if name == "DeepAutoencoder" else node.pop("ramps"),
                "appends_dbm_means": name == "DBMClassifier",
                "target_encoder": target_encoder,
            }
        case "RBMImputer" | "RBMOutlierDetector":
            offset = node.pop("offset") if name == "RBMOutlierDetector" else None
            return {"rbm": migrate_estimator(node.pop("rbm")), "offset": offset}
        case "UtteranceClassifier" | "FrameClassifier":
            front_end = node.pop("front_end")
            if front_end is not None:
                front_end = rename_keys(front_end, {"is_levelled": "normalize_loudness"})
            bigram = None
            if name == "FrameClassifier":
                new_keys = {"pairs": "pair_counts", "n_frames": "frame_counts"}
                bigram = rename_keys(node.pop("bigram"), new_keys)
            return {
                "network": migrate_estimator(node.pop("network")),
                "front_end": front_end,
                "n_frame_features": node.pop("width") or None,
                "bigram": bigram,
            }
    raise ValueError(f"unknown estimator {name!r}")


def _migrate_machine(tree: Tree) -> Tree:
    with consume_keys(tree) as node:
        visible, hidden = map(_migrate_units, node.pop("layers"))
        return {"visible": visible, "hidden": hidden, "weights": node.pop("weights")}


def _migrate_units(tree: Tree) -> Tree:
    with consume_keys(tree) as node:
        layout = {"kinds": node.pop("kinds"), "sizes": node.pop("sizes")}
        return {"layout": layout, "parameters": node.pop("parameters")}
