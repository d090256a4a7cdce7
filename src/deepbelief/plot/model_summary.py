"""The text of a report: model properties and formatted scores."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from deepbelief.evaluation.diagnostics import BASELINE_DESCRIPTIONS
from deepbelief.evaluation.inspection import ModelInspector
from deepbelief.evaluation.metrics import Metrics
from deepbelief.evaluation.standard_errors import compute_proportion_stderr

_MAX_LIST_ITEMS = 12


class Score(NamedTuple):
    """The text of one score card."""

    name: str
    value: str
    note: str


def format_model_properties(inspector: ModelInspector) -> dict[str, str]:
    """Return the architecture, inputs and non-default hyperparameters, as text by heading."""
    model = inspector.model
    description = inspector.description
    matrices = description.weight_matrices
    layer_sizes = [inspector.n_units, *(matrix.shape[1] for matrix in matrices)]
    unit_kinds, counts = np.unique(inspector.encoder.layout.kinds, return_counts=True)
    properties = {
        "Layer sizes": " → ".join(f"{size:,}" for size in layer_sizes),
        "Weights": f"{sum(matrix.size for matrix in matrices):,}",
        "Inputs": _format_list(
            f"{count:,} {kind}" for kind, count in zip(unit_kinds, counts, strict=True)
        ),
    }
    if description.is_speech and model.front_end_ is not None:
        front_end = model.front_end_
        properties["Audio"] = (
            f"{front_end.features}, {front_end.n_mels} mel bands, {front_end.sample_rate:,} Hz"
        )
    if ignored_columns := description.row_estimator.ignored_columns_:
        properties["Ignored columns"] = _format_list(ignored_columns)
    if description.is_classifier:
        properties["Classes"] = _format_list(model.classes_)

    defaults = type(model)().get_params(deep=False)
    # Unlike `!=`, comparing `repr` strings also works for arrays and estimators.
    hyperparameters = [
        f"{name}={value}"
        for name, value in model.get_params(deep=False).items()
        if repr(value) != repr(defaults[name])
    ]
    if hyperparameters:
        properties["Hyperparameters"] = _format_list(hyperparameters)
    return properties


def format_scores(inspector: ModelInspector, metrics: Metrics | None) -> list[Score]:
    """Return the scores of `metrics`, followed by log Z and the scores recorded by `fit`."""
    model = inspector.model
    description = inspector.description
    scores = []
    if metrics is not None:
        scores += _format_metrics(inspector, metrics)
    if description.task == "density":
        log_z = description.row_estimator.log_partition()
        method = "exact" if log_z.method == "exact" else "by annealed importance sampling"
        value = _format_estimate(log_z.value, log_z.stderr, ".2f")
        scores.append(Score("log Z", value, f"nats, {method}"))
    for split_name, fit_score in (("held-out", model.held_out_), ("training", model.in_training_)):
        if fit_score is not None:
            scores.append(_format_fit_score(fit_score, split_name, description.is_speech))
    return scores


def _format_metrics(inspector: ModelInspector, metrics: Metrics) -> list[Score]:
    description = inspector.description
    n_items = metrics["n_utterances" if description.task == "frame_classification" else "n_rows"]
    note = f"on {n_items:,} evaluation {'utterances' if description.is_speech else 'rows'}"
    match description.task:
        case "density":
            name = "Log-likelihood bound" if description.score_is_bound else "Log-likelihood"
            names_by_key = {"log_likelihood": name}
            number_format = ".2f"
            note = f"nats per row, {note}"
        case "reconstruction":
            names_by_key = {"squared_error": "Squared error"}
            number_format = ".3g"
            note = f"per row, {note}"
        case "regression":
            names_by_key = {"r2": "R2"}
            number_format = ".3f"
        case "frame_classification":
            names_by_key = {"accuracy": "Frame accuracy", "phone_error_rate": "Phone error rate"}
            number_format = ".1%"
        case _:
            names_by_key = {"accuracy": "Accuracy"}
            number_format = ".1%"
    return [
        Score(name, _format_estimate(metrics[key], metrics[f"{key}_stderr"], number_format), note)
        for key, name in names_by_key.items()
        if metrics[key] is not None
    ]


def _format_fit_score(fit_score: Mapping[str, Any], split_name: str, is_speech: bool) -> Score:
    """Format `fit_score`, which is the model's `held_out_` or `in_training_`."""
    measure = fit_score["measure"]
    number_format = ".1%" if measure == "accuracy" else ".3g"
    # The binomial standard error does not apply to speech, whose adjacent frames are correlated.
    if measure == "accuracy" and not is_speech:
        stderr = compute_proportion_stderr(fit_score["score"], fit_score["n_rows"])
        value = _format_estimate(fit_score["score"], stderr, number_format)
    else:
        value = format(fit_score["score"], number_format)
    note = (
        f"{fit_score['n_rows']:,} {'frames' if is_speech else 'rows'}; "
        f"{fit_score['baseline']:{number_format}} for {BASELINE_DESCRIPTIONS[measure]}"
    )
    return Score(f"{measure.capitalize()}, {split_name}", value, note)


def _format_estimate(value: float, stderr: float, number_format: str) -> str:
    return f"{value:{number_format}} ± {stderr:{number_format}}"


def _format_list(items: Iterable[object]) -> str:
    texts = [str(item) for item in items]
    text = ", ".join(texts[:_MAX_LIST_ITEMS])
    if len(texts) > _MAX_LIST_ITEMS:
        text += f" and {len(texts) - _MAX_LIST_ITEMS} more"
    return text
