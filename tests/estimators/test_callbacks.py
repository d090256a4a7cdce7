"""scikit-learn's callbacks on every estimator."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from tests.estimators.cases import CASES, N_EPOCHS, TABLE_NAMES, X, Y, parametrize_cases

pytestmark = pytest.mark.filterwarnings("ignore:.*learned nothing")


class EventRecorder(FitCallback):
    def __init__(self):
        self.events = []
        self.estimator_names = set()

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")
        self.estimator_names.add(type(estimator).__name__)

    def on_fit_task_end(self, estimator, context):
        self.events.append(f"end {context.task_name}")


class SnapshotRecorder(FitCallback):
    """A callback that stores each `fitted_estimator` snapshot and its output at that time."""

    def __init__(self, case):
        self.case = case
        self.snapshots = []
        self.outputs = []

    def on_fit_task_begin(self, estimator, context, *, fitted_estimator=None):
        self.record_snapshot(fitted_estimator)

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.record_snapshot(fitted_estimator)

    def record_snapshot(self, snapshot):
        if snapshot is not None:
            self.snapshots.append(snapshot)
            self.outputs.append(self.case.compute_output(snapshot))


class StopAfterEpochCallback(FitCallback):
    def on_fit_task_end(self, estimator, context):
        return context.task_name == "epoch"


class StopAfterStageCallback(FitCallback):
    def on_fit_task_end(self, estimator, context):
        return context.task_name.endswith("/main")


class RaisingCallback(FitCallback):
    def on_fit_task_end(self, estimator, context):
        raise RuntimeError("callback failed")


def compute_mean_output(estimator, X, y):
    """Return the mean output of `estimator` on `X`, as a scorer for any estimator type."""
    return float(CASES[type(estimator).__name__]._replace(X=X).compute_output(estimator).mean())


@parametrize_cases()
def test_hooks_report_every_stage_and_epoch_in_order(case):
    recorder = EventRecorder()
    model = case.fit_estimator(recorder)
    stages = [f"{record['model']}/{record['stage']}" for record in model.history_]
    expected = ["setup", "begin fit"]
    for stage in dict.fromkeys(stages):
        epoch_events = ["begin epoch", "end epoch"] * stages.count(stage)
        expected += [f"begin {stage}", *epoch_events, f"end {stage}"]
    assert recorder.events == [*expected, "end fit", "teardown"]
    assert recorder.estimator_names == {case.name}


@parametrize_cases()
@pytest.mark.parametrize("validation_fraction", [None, 0.3])
def test_snapshots_predict_and_do_not_alter_the_seeded_result(case, validation_fraction):
    recorder = SnapshotRecorder(case)
    model = case.fit_estimator(recorder, validation_fraction=validation_fraction)
    reference_model = case.fit_estimator(validation_fraction=validation_fraction)
    expected = case.compute_output(reference_model)
    assert_array_equal(case.compute_output(model), expected)
    assert model.history_ == reference_model.history_
    assert_array_equal(recorder.outputs[-1], expected)
    assert len({output.tobytes() for output in recorder.outputs}) > N_EPOCHS
    for snapshot, output in zip(recorder.snapshots, recorder.outputs, strict=True):
        assert type(snapshot) is type(model)
        assert_array_equal(case.compute_output(snapshot), output)


@parametrize_cases()
@pytest.mark.parametrize("validation_fraction", [None, 0.3])
@pytest.mark.filterwarnings("error:.*learned nothing")
def test_stop_after_an_epoch_continues_with_the_next_model(case, validation_fraction):
    model = case.fit_estimator(StopAfterEpochCallback(), validation_fraction=validation_fraction)
    assert {record["epoch"] for record in model.history_} == {1}
    assert model.history_[-1]["model"] in {"rbm", "layer_2", "dbm", "up_down", "fine_tuning"}
    assert np.isfinite(case.compute_output(model)).all()


@parametrize_cases()
@pytest.mark.parametrize("validation_fraction", [None, 0.3])
def test_stop_after_a_stage_skips_all_later_training(case, validation_fraction):
    recorder = EventRecorder()
    model = case.fit_estimator(
        StopAfterStageCallback(), recorder, validation_fraction=validation_fraction
    )
    assert len({record["model"] for record in model.history_}) == 1
    assert recorder.events.count("end epoch") == len(model.history_) > 1
    assert recorder.events[-2:] == ["end fit", "teardown"]
    assert np.isfinite(case.compute_output(model)).all()


@parametrize_cases()
def test_error_runs_teardown_and_leaves_the_model_unchanged(case):
    recorder = EventRecorder()
    model = case.fit_estimator()
    expected = case.compute_output(model)
    model.set_params(random_state=1).set_callbacks(recorder, RaisingCallback())
    with pytest.raises(RuntimeError, match="callback failed"):
        model.fit(case.X, case.y)
    assert recorder.events[-2:] == ["end epoch", "teardown"]
    assert_array_equal(case.compute_output(model), expected)


@parametrize_cases("RBM", "DBNClassifier", "DBMClassifier", "DBNRegressor", "DeepAutoencoder")
@pytest.mark.parametrize("enable_metadata_routing", [False, True])
def test_partial_fit_reports_one_epoch(case, enable_metadata_routing):
    recorder = EventRecorder()
    model = case.fit_estimator().set_callbacks(recorder)
    with config_context(enable_metadata_routing=enable_metadata_routing):
        model.partial_fit(X, Y)
    assert recorder.events[1] == "begin partial_fit"
    assert recorder.events.count("end epoch") == 1


@parametrize_cases()
def test_scoring_monitor_scores_every_epoch_of_the_final_model(case):
    monitor = ScoringMonitor(scoring_train=compute_mean_output)
    model = case.fit_estimator(monitor)
    fit_record, *records = monitor.get_logs().train_scores
    assert fit_record["score"] == compute_mean_output(model, case.X, case.y)
    assert sum(record["task_name"] == "epoch" for record in records) >= N_EPOCHS


@parametrize_cases()
def test_scoring_monitor_receives_routed_validation_data(case):
    fit_params = {"X_val": case.X[::2]}
    if hasattr(case.fit_estimator(), "classes_") or case.name == "DBNRegressor":
        fit_params["y_val"] = case.y[::2]
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=compute_mean_output)
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model = case.make_estimator().set_callbacks(monitor).fit(case.X, case.y, **fit_params)
    expected = compute_mean_output(model, fit_params["X_val"], None)
    assert monitor.get_logs().val_scores[0]["score"] == expected


@parametrize_cases(*TABLE_NAMES)
def test_metadata_that_no_callback_requests_is_accepted_with_routing(case):
    sample_weights = np.linspace(1, 2, len(X))
    reference_model = case.make_estimator().fit(case.X, Y, sample_weight=sample_weights)
    with config_context(enable_metadata_routing=True):
        model = case.make_estimator().set_callbacks(EventRecorder())
        model.fit(case.X, Y, sample_weight=sample_weights)
    assert_array_equal(case.compute_output(model), case.compute_output(reference_model))


def test_scoring_monitor_uses_sample_weight():
    sample_weights = np.where(Y == 0, 5.0, 1.0)
    monitor = ScoringMonitor(scoring_train="r2")
    model = CASES["DBNRegressor"].make_estimator().set_callbacks(monitor)
    model.fit(X, Y, sample_weight=sample_weights)
    assert monitor.get_logs().train_scores[0]["r2"] == pytest.approx(
        model.score(X, Y, sample_weights)
    )


@parametrize_cases()
def test_progress_bar_shows_the_stages(case, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    model = case.fit_estimator(ProgressBar())
    assert f"{case.name} - {model.history_[-1]['model']}/main" in capsys.readouterr().out


@pytest.mark.parametrize("enable_metadata_routing", [False, True])
def test_progress_bar_propagates_through_grid_search_and_pipeline(
    enable_metadata_routing, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "200")
    pipeline = make_pipeline(CASES["RBM"].make_estimator(), CASES["DBNClassifier"].make_estimator())
    with config_context(enable_metadata_routing=enable_metadata_routing):
        search = GridSearchCV(pipeline, {"rbm__n_hidden": [3, 4]}, cv=2, error_score="raise")
        search.set_callbacks(ProgressBar(max_propagation_depth=None)).fit(X, Y)
    stdout = capsys.readouterr().out
    assert "RBM - rbm/main" in stdout
    assert "DBNClassifier - fine_tuning/main" in stdout


def test_scoring_monitor_logs_the_fits_of_a_grid_search():
    monitor = ScoringMonitor(scoring_train="accuracy")
    model = CASES["DBNClassifier"].make_estimator().set_callbacks(monitor)
    GridSearchCV(model, {"dropout": [0.0, 0.1]}, cv=2, error_score="raise").fit(X, Y)
    records = [record for log in monitor.get_logs("all") for record in log.train_scores]
    n_fits = 2 * 2 + 1
    assert sum(record["task_name"] == "epoch" for record in records) == n_fits * N_EPOCHS
