import json
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import logsumexp
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score

import deepbelief as db
from deepbelief.exceptions import InputError
from tests.helpers import make_binary_clusters

X, CLUSTER_INDICES = make_binary_clusters(240, 8, noise=0.25)
LABELS = np.array(["ash", "elm", "oak"])[CLUSTER_INDICES]
TARGETS = X @ np.random.default_rng(0).normal(size=(8, 2))
SHORT_FIT_PARAMETERS = {"n_epochs": 10, "random_state": 0}


@pytest.fixture(scope="module")
def classifier():
    return db.DBNClassifier((8,), pretrain_epochs=2, **SHORT_FIT_PARAMETERS).fit(X, LABELS)


@pytest.fixture(scope="module")
def regressor():
    return db.DBNRegressor((8,), pretrain_epochs=2, **SHORT_FIT_PARAMETERS).fit(X, TARGETS)


def enumerate_states(n_units):
    return np.array(list(product([0.0, 1.0], repeat=n_units)))


def compute_pairwise_auc(is_positive, scores):
    """Return the Mann-Whitney statistic: the fraction of correctly ordered pairs."""
    differences = scores[is_positive, np.newaxis] - scores[~is_positive]
    return np.mean((np.sign(differences) + 1) / 2)


def make_utterances(n_utterances, seed):
    """Return noisy one-hot feature matrices of four phones each, and their frame labels."""
    rng = np.random.default_rng(seed)
    utterances = []
    frame_labels = []
    for _ in range(n_utterances):
        phones = np.cumsum(rng.integers(1, 3, 4)) % 3
        labels = np.repeat(phones, rng.integers(5, 12, 4))
        utterances.append(np.eye(3)[labels] + rng.normal(0, 0.8, (len(labels), 3)))
        frame_labels.append(labels)
    return utterances, frame_labels


def test_rbm_metrics_match_enumeration():
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(8, 3))
    visible_bias = rng.normal(size=8)
    hidden_bias = rng.normal(size=3)

    def compute_log_weights(v):
        return v @ visible_bias + np.logaddexp(0, v @ weights + hidden_bias).sum(axis=1)

    log_z = logsumexp(compute_log_weights(enumerate_states(8)))
    log_likelihoods = compute_log_weights(X) - log_z
    rbm = db.RBM.from_parameters(weights, visible_bias, hidden_bias)
    assert db.evaluate(rbm, X, reverse_ais=True) == pytest.approx(
        {
            "log_likelihood": log_likelihoods.mean(),
            "log_likelihood_stderr": log_likelihoods.std() / np.sqrt(len(X)),
            "log_partition": log_z,
            "log_partition_stderr": 0,
            "method": "exact",
            "n_rows": len(X),
            "log_likelihood_reverse": log_likelihoods.mean(),
            "log_likelihood_min": log_likelihoods.mean(),
            "pseudo_likelihood": None,
            "baseline_pseudo_likelihood": None,
        },
        abs=1e-4,
    )


@pytest.mark.parametrize("estimator_class", [db.RBMImputer, db.RBMOutlierDetector])
def test_rbm_wrapper_has_metrics_of_its_rbm(estimator_class):
    model = estimator_class(4, **SHORT_FIT_PARAMETERS).fit(X)
    assert db.evaluate(model, X) == db.evaluate(model.rbm_, X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator_class", [db.DBN, db.DBM])
def test_deep_model_log_likelihood_is_lower_bound(estimator_class):
    model = estimator_class((4, 3), n_epochs=40, random_state=0).fit(X)
    metrics = db.evaluate(model, X)
    assert metrics["log_likelihood"] == pytest.approx(model.score(X))
    assert metrics["log_likelihood"] < model.score_samples(X, "exact").mean()
    assert "log_likelihood_reverse" not in metrics


def test_baseline_pseudo_likelihood_is_negative_entropy_of_columns():
    rbm = db.RBM(6, n_epochs=60, random_state=0).fit(X)
    metrics = db.evaluate(rbm, X)
    p = X.mean(axis=0)
    expected = np.sum(p * np.log(p) + (1 - p) * np.log1p(-p))
    assert metrics["baseline_pseudo_likelihood"] == pytest.approx(expected, rel=0.02)
    assert metrics["pseudo_likelihood"] > metrics["baseline_pseudo_likelihood"]


@pytest.mark.parametrize(
    ("model", "starts_from_data"),
    [(db.RBM(40, **SHORT_FIT_PARAMETERS), True), (db.DBN((40, 40), **SHORT_FIT_PARAMETERS), False)],
    ids=["RBM", "DBN"],
)
def test_reverse_ais_replaces_log_partition_and_reports_minimum(model, starts_from_data):
    X_wide, _ = make_binary_clusters(100, 40)
    model.fit(X_wide)
    metrics = db.evaluate(model, X_wide, reverse_ais=True)
    forward_log_z = model.log_partition()
    if starts_from_data:
        reverse_log_z = model.log_partition("reverse_ais", X_wide)
    else:
        reverse_log_z = model.log_partition("reverse_ais")
    scores = model.score_samples(X_wide).astype(np.float64)
    expected_reverse = scores.mean() + forward_log_z.value - reverse_log_z.value
    assert metrics["method"] == "ais"
    assert metrics["log_likelihood_reverse"] == pytest.approx(expected_reverse, abs=1e-9)
    assert metrics["log_likelihood_min"] == pytest.approx(
        min(scores.mean(), expected_reverse), abs=1e-9
    )
    expected_variance = scores.var() / len(scores) + forward_log_z.stderr**2
    assert metrics["log_likelihood_stderr"] ** 2 == pytest.approx(expected_variance, rel=1e-9)


def test_autoencoder_metrics_match_reconstruction_errors():
    model = db.DeepAutoencoder((6, 3), pretrain_epochs=2, **SHORT_FIT_PARAMETERS).fit(X)
    errors = np.sum((model.inverse_transform(model.transform(X)) - X) ** 2, axis=1)
    assert db.evaluate(model, X) == pytest.approx(
        {
            "squared_error": errors.mean(),
            "n_rows": len(X),
            "squared_error_stderr": errors.std() / np.sqrt(len(X)),
            "reconstruction_r2": 1 - errors.mean() / X.var(axis=0).sum(),
        },
        abs=1e-5,
    )


@pytest.mark.parametrize(
    "estimator_class", [db.DBNClassifier, db.DBMClassifier, db.GenerativeClassifier]
)
def test_classifier_metrics_match_direct_computation(estimator_class):
    model = estimator_class((8, 6), pretrain_epochs=2, **SHORT_FIT_PARAMETERS).fit(X, LABELS)
    y_pred = model.predict(X)
    probabilities = model.predict_proba(X)
    is_true = LABELS[:, np.newaxis] == model.classes_
    is_predicted = y_pred[:, np.newaxis] == model.classes_
    confusion_counts = is_true.T.astype(int) @ is_predicted
    accuracy = np.mean(y_pred == LABELS)

    metrics = db.evaluate(model, X, LABELS)
    assert json.loads(json.dumps(metrics)) == metrics
    assert metrics.pop("classes") == ["ash", "elm", "oak"]
    assert_array_equal(metrics.pop("confusion_matrix"), confusion_counts)
    binomial_stderr = np.sqrt(accuracy * (1 - accuracy) / len(X))
    assert metrics.pop("accuracy_stderr") == pytest.approx(binomial_stderr, rel=0.03)
    assert metrics == pytest.approx(
        {
            "accuracy": accuracy,
            "error": 1 - accuracy,
            "balanced_accuracy": np.mean(
                confusion_counts.diagonal() / confusion_counts.sum(axis=1)
            ),
            "auc": np.mean(list(map(compute_pairwise_auc, is_true.T, probabilities.T))),
            "n_rows": len(X),
            "n_unseen_labels": 0,
            "log_loss": -np.log(probabilities[is_true]).mean(),
            "log_loss_stderr": np.log(probabilities[is_true]).std() / np.sqrt(len(X)),
            "baseline_log_loss": -np.log(is_true @ is_true.mean(axis=0)).mean(),
            "baseline_accuracy": is_true.mean(axis=0).max(),
        }
    )


def test_unseen_labels_count_as_errors(classifier):
    labels = LABELS.copy()
    labels[:10] = "yew"
    with pytest.warns(UserWarning, match="yew"):
        metrics = db.evaluate(classifier, X, labels)
    assert metrics["accuracy"] == pytest.approx(classifier.score(X, labels))
    expected_accuracy = balanced_accuracy_score(labels, classifier.predict(X))
    assert metrics["balanced_accuracy"] == pytest.approx(expected_accuracy)
    assert (metrics["n_rows"], metrics["n_unseen_labels"]) == (len(X), 10)
    expected_loss = db.evaluate(classifier, X[10:], LABELS[10:])["log_loss"]
    assert metrics["log_loss"] == pytest.approx(expected_loss)


@pytest.mark.filterwarnings("error")
def test_single_class_has_no_auc_and_emits_no_warning(classifier):
    is_elm = LABELS == "elm"
    metrics = db.evaluate(classifier, X[is_elm], LABELS[is_elm])
    assert metrics["auc"] is None
    assert metrics["balanced_accuracy"] == pytest.approx(metrics["accuracy"])
    assert np.shape(metrics["confusion_matrix"]) == (3, 3)


def test_regressor_metrics_match_direct_formulas(regressor):
    errors = regressor.predict(X) - TARGETS
    values_by_metric = {
        "r2": 1 - np.mean(errors**2, axis=0) / TARGETS.var(axis=0),
        "rmse": np.sqrt(np.mean(errors**2, axis=0)),
        "mae": np.abs(errors).mean(axis=0),
    }
    expected = {"n_rows": len(X)}
    for key, values in values_by_metric.items():
        expected |= {key: values.mean(), f"{key}_price": values[0], f"{key}_area": values[1]}

    resampled_rows = np.random.default_rng(0).integers(len(X), size=(2_000, len(X)))
    resampled_errors = np.mean(errors[resampled_rows] ** 2, axis=1)
    resampled_r2 = 1 - np.mean(resampled_errors / TARGETS[resampled_rows].var(axis=1), axis=1)

    metrics = db.evaluate(regressor, X, TARGETS, target_names=["price", "area"])
    assert metrics.pop("r2_stderr") == pytest.approx(resampled_r2.std(), rel=0.1)
    assert metrics == pytest.approx(expected)


def test_single_target_has_no_per_target_keys_and_single_row_has_no_r2():
    model = db.DBNRegressor((4,), pretrain_epochs=1, **SHORT_FIT_PARAMETERS).fit(X, TARGETS[:, 0])
    error = abs(model.predict(X[:1])[0] - TARGETS[0, 0])
    expected = {"r2": None, "rmse": error, "mae": error, "n_rows": 1, "r2_stderr": None}
    assert db.evaluate(model, X[:1], TARGETS[:1, 0]) == pytest.approx(expected)


def test_frame_classifier_metrics_match_frame_predictions():
    X_train, y_train = make_utterances(12, seed=0)
    X_test, y_test = make_utterances(6, seed=1)
    model = db.FrameClassifier((8,), context=1, pretrain_epochs=1, **SHORT_FIT_PARAMETERS)
    model.fit(X_train, y_train)
    y_test[0][:2] = 7
    is_correct = np.concatenate(model.predict(X_test)) == np.concatenate(y_test)
    training_counts = np.bincount(np.concatenate(y_train))

    metrics = db.evaluate(model, X_test, y_test)
    assert metrics["accuracy"] == pytest.approx(is_correct.mean())
    assert metrics["n_frames"] == len(is_correct)
    assert metrics["n_unseen_labels"] == 2
    assert metrics["n_utterances"] == 6
    expected_baseline = training_counts.max() / training_counts.sum()
    assert metrics["baseline_accuracy"] == pytest.approx(expected_baseline, abs=0.01)
    assert metrics["phone_error_rate"] > 0
    assert model.evaluate(X_test, y_test).items() <= metrics.items()


def test_utterance_classifier_metrics_count_utterances():
    utterances, frame_labels = make_utterances(20, seed=0)
    y = np.array([np.bincount(labels).argmax() for labels in frame_labels])
    model = db.UtteranceClassifier((8,), context=1, pretrain_epochs=1, **SHORT_FIT_PARAMETERS)
    metrics = db.evaluate(model.fit(utterances, y), utterances, y)
    assert metrics["n_rows"] == 20
    assert metrics["accuracy"] == np.mean(model.predict(utterances) == y)


@pytest.mark.parametrize(
    ("model_fixture", "arguments", "message"),
    [
        ("classifier", {}, "`y` is required"),
        ("classifier", {"y": LABELS, "reverse_ais": True}, "`reverse_ais` requires"),
        ("classifier", {"y": LABELS[1:]}, r"`y` must have shape \(240,\)"),
        ("classifier", {"y": [*LABELS[:-1], None]}, "missing label at row 239"),
        ("regressor", {"y": TARGETS[:, 0]}, "predicts 2 targets"),
        ("regressor", {"y": LABELS}, "`y` must be numeric"),
        ("regressor", {"y": np.full((240, 2), np.nan)}, "NaN or infinity at row 0"),
        ("regressor", {"y": TARGETS, "target_names": ["price"]}, "`target_names` must have"),
    ],
)
def test_invalid_arguments_raise_input_error(request, model_fixture, arguments, message):
    with pytest.raises(InputError, match=message):
        db.evaluate(request.getfixturevalue(model_fixture), X, **arguments)


def test_unfitted_model_raises_not_fitted_error():
    with pytest.raises(NotFittedError):
        db.evaluate(db.RBM(), X)
