"""Migration of a checkpoint from format 1 to format 2.

Format 1 had three lists that all fits of a block consumed in call order: "facts" (fingerprints),
"seeds" and "stages". Arrays were identified by position. It stored no encoder and no split, so a
resumed fit derives those again from the data and the stored seed.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from deepbelief.serialization.migrations.v1_encoder import V1_ENCODER_RULES
from deepbelief.serialization.migrations.v1_history import parse_phase
from deepbelief.serialization.trees import Tree, consume_keys

_SCHEDULE_PATTERN = re.compile(r"(.*), (\d+) epochs of (\d+)")
_ABSENT = "absent"
_V1_FINGERPRINT_KEYS = [
    {"the data's shape", "the data's values", "the sample weights"},
    {"the data's column names", "the data's means and ranges"},
    {"the targets"},
    {"the groups"},
    {"the plan"},
]
_UNSTORED_INPUTS = ("encoder", "split", "pretraining_split", "piecewise_linear")


def migrate_checkpoint(tree: Tree) -> Tree:
    with consume_keys(tree) as root, consume_keys(root.pop("checkpoint")) as node:
        seeds = iter(node.pop("seeds"))
        stages = iter(node.pop("stages"))
        fingerprints_by_fit = _group_by_fit(node.pop("facts"))
    records = []
    for v1_fingerprints in fingerprints_by_fit:
        stage_trees = _migrate_stages(v1_fingerprints, stages)
        if not stage_trees:  # This fit has no stored stage, so it restarts.
            break
        if v1_fingerprints[0]["the estimator"].endswith("Classifier"):
            _discard_brier_scores(stage_trees)
        records.append(
            {
                "fingerprints": _migrate_fingerprints(v1_fingerprints),
                "inputs": {"rng_state": next(seeds), "encoder_rules": dict(V1_ENCODER_RULES)}
                | dict.fromkeys(_UNSTORED_INPUTS),
                "stages": stage_trees,
            }
        )
    return {"checkpoint": records}


def _discard_brier_scores(stage_trees: Tree) -> None:
    """Set a classifier's "best_row_scores" to None, so that a resumed fit computes the log loss."""
    for identifier, stage in stage_trees.items():
        if identifier.startswith("fine_tuning/") and stage["early_stopping"] is not None:
            stage["early_stopping"]["best_row_scores"] = None


def _group_by_fit(v1_fingerprints: Sequence[Tree]) -> list[list[Tree]]:
    fingerprints_by_fit: list[list[Tree]] = []
    for v1_fingerprint in v1_fingerprints:
        if "the estimator" not in v1_fingerprint:
            if v1_fingerprint.keys() not in _V1_FINGERPRINT_KEYS:
                raise ValueError(f"unexpected fingerprint keys {sorted(v1_fingerprint)}")
            fingerprints_by_fit[-1].append(v1_fingerprint)
        elif (
            not fingerprints_by_fit or len(fingerprints_by_fit[-1]) > 1
        ):  # Otherwise it is the inner estimator of a wrapper.
            fingerprints_by_fit.append([v1_fingerprint])
    return fingerprints_by_fit


def _migrate_fingerprints(v1_fingerprints: Sequence[Tree]) -> Tree:
    job_fingerprint = {key: _strip_prefix(value) for key, value in v1_fingerprints[0].items()}
    job_fingerprint["estimator"] = job_fingerprint.pop("the estimator")
    job_fingerprint["n_workers"] = job_fingerprint.pop("the number of workers")
    job_fingerprint["warm_start"] = "False"
    if job_fingerprint["random_state"] == "a generator":
        job_fingerprint["random_state"] = "generator"
    data_fingerprint = _migrate_data_fingerprint(v1_fingerprints, job_fingerprint)
    fingerprints = {
        "job": job_fingerprint,
        "data": data_fingerprint,
        "columns": None,
        "statistics": None,
    }
    if names := _collect_values(v1_fingerprints, "the data's column names"):
        fingerprints["columns"] = {"feature_names": names[0]}
    return fingerprints


def _migrate_data_fingerprint(v1_fingerprints: Sequence[Tree], job_fingerprint: Tree) -> Tree:
    shapes = _collect_values(v1_fingerprints, "the data's shape")
    values = _collect_values(v1_fingerprints, "the data's values")
    targets = _collect_values(v1_fingerprints, "the targets")
    groups = _collect_values(v1_fingerprints, "the groups")
    # With unlabeled rows, the labeled ones had an entry between all rows and the validation set.
    has_validation = len(targets) > 1 if targets else len(values) > 1
    # With a pretrained model, the checksum was of the sample weights times the class weights.
    has_class_weights = job_fingerprint.get("class_weight", "None") != "None"
    is_weight_checksum_unavailable = has_class_weights and job_fingerprint["pretrained"] != "None"
    weights = _collect_values(v1_fingerprints, "the sample weights")[0]
    return {
        "X.shape": shapes[0],
        "X": values[0],
        "sample_weight": None if is_weight_checksum_unavailable else weights,
        "y": targets[0] if targets else _ABSENT,
        "groups": groups[0] if groups else _ABSENT,
        "X_val": values[-1] if has_validation else _ABSENT,
        "y_val": targets[1] if len(targets) > 1 else _ABSENT,
    }


def _collect_values(v1_fingerprints: Sequence[Tree], key: str) -> list[str]:
    return [
        _strip_prefix(v1_fingerprint[key])
        for v1_fingerprint in v1_fingerprints
        if key in v1_fingerprint
    ]


def _strip_prefix(value: str) -> str:
    return value.removeprefix("checksum ")


def _migrate_stages(v1_fingerprints: Sequence[Tree], stages: Iterator[Tree]) -> Tree:
    migrated_stages = {}
    # A stage that had begun but was not yet saved has a schedule and no state.
    for schedule_text, stage in zip(
        _collect_values(v1_fingerprints, "the plan"), stages, strict=False
    ):
        match = _SCHEDULE_PATTERN.fullmatch(schedule_text)
        if match is None:
            raise ValueError(f"invalid stage schedule {schedule_text!r}")
        model, name = parse_phase(match[1])
        if f"{model}/{name}" in migrated_stages:
            name = "refit"
        schedule = {"n_epochs": int(match[2]), "batch_size": int(match[3])}
        migrated_stages[f"{model}/{name}"] = schedule | _migrate_stage(stage, model, name)
    return migrated_stages


def _migrate_stage(tree: Tree, model: str, name: str) -> Tree:
    with consume_keys(tree) as node, consume_keys(node.pop("position")) as position:
        stage = {
            "epoch": position.pop("epoch"),
            "batch": position.pop("batch"),
            "shuffle_seed": position.pop("seed") or None,
            "stop_reason": "early_stopping" if position.pop("stopped_early") else None,
            "step": node.pop("steps"),
            "rng_state": node.pop("rng"),
            "history": [{"model": model, "stage": name} | item for item in node.pop("history")],
            "parameters": _migrate_parameters(node.pop("results"), model),
            "early_stopping": None,
            "continuation": None,
        }
        if "stopping" in node:
            best_row_scores, selected_epoch, selected_model = node.pop("stopping")
            stage["early_stopping"] = {
                "best_row_scores": best_row_scores,
                "selected_epoch": selected_epoch,
                "selected_model": _migrate_model_arrays(selected_model, model),
            }
        if "memory" in node:
            optimizer_state, processes = node.pop("memory")
            stage["continuation"] = {
                "optimizer_state": _migrate_optimizer_state(optimizer_state, model),
                "processes": [_migrate_process_state(*process) for process in processes],
            }
    return stage


def _migrate_parameters(arrays: Sequence[Any], model: str) -> Tree:
    if model in ("fine_tuning", "up_down"):
        return {"model": _migrate_model_arrays(arrays, model)}
    machine, visible_mean, hidden_mean = arrays
    return {
        "model": _migrate_machine_arrays(machine),
        "visible_mean": visible_mean,
        "hidden_mean": hidden_mean,
    }


def _migrate_model_arrays(arrays: Sequence[Any], model: str) -> Tree:
    if model == "fine_tuning":
        return {"layers": _migrate_layers(arrays)}
    if model == "up_down":
        top, *lower_machines = map(_migrate_machine_arrays, arrays)
        return {"top": top} | _split_directed_layers(lower_machines)
    return _migrate_machine_arrays(arrays)


def _migrate_optimizer_state(arrays: Sequence[Any], model: str) -> Tree:
    if model == "fine_tuning":
        return {"layers": _migrate_layers(arrays)}
    if model == "up_down":
        layers, top, top_hidden_mean = arrays
        state = {"top": _migrate_optimizer_state(top, "rbm"), "top_hidden_mean": top_hidden_mean}
        return state | _split_directed_layers(_migrate_layers(layers))
    weights, (visible, hidden), singular_vectors = arrays
    state = {"weights": weights, "visible": visible, "hidden": hidden}
    if singular_vectors:
        state["singular_vector"] = singular_vectors[0]
    return state


def _migrate_process_state(chains: Sequence[Any], random_state: Any) -> Tree:
    sampler_state = {"hidden_field": chains[0]} if chains else {}
    return {"sampler_state": sampler_state, "random_state": random_state}


def _migrate_machine_arrays(arrays: Sequence[Any]) -> Tree:
    return dict(zip(("weights", "visible", "hidden"), arrays, strict=True))


def _migrate_layers(layers: Sequence[Any]) -> list[Tree]:
    return [{"weights": weights, "bias": bias} for weights, bias in layers]


def _split_directed_layers(layers: Sequence[Tree]) -> Tree:
    n_layers = len(layers) // 2
    return {"directed": layers[:n_layers], "recognition": layers[n_layers:]}
