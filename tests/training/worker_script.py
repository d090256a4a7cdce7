"""The checks that each of two workers runs for test_workers.py, given a shared directory."""

import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import deepbelief as db
from deepbelief.engine import SINGLE_PROCESS, GradientFactors, Optimizer, get_engine
from tests.helpers import make_binary_clusters
from tests.training.interrupts import raise_signal_after

X, Y = make_binary_clusters(301, 12)


def apply_gradient_steps(engine, process_group):
    """Apply two gradient steps on the local rows; return the weights and the bias statistics."""
    rng = np.random.default_rng(0)

    def draw_array(*shape):
        return engine.asarray(rng.random(shape))

    local_slice = process_group.get_local_slice(9)
    weights = engine.make_operator(draw_array(20, 70))
    factors = GradientFactors(
        draw_array(9, 20)[local_slice], draw_array(9, 70)[local_slice], draw_array(9)[local_slice]
    )
    offsets = (draw_array(20), draw_array(70))
    shrinkage = draw_array(70)
    moments = weights.make_moments()
    optimizer = Optimizer(adaptive=True, momentum=0.9, epsilon=0.1, weight_decay=0.3)
    for step_parameters in engine.asarray(optimizer.compute_step_parameters(np.full(2, 0.1), 0)):
        statistics = weights.apply_gradient_step(
            [factors], offsets, moments, optimizer, step_parameters, shrinkage, process_group
        )
    return [engine.to_numpy(array) for array in (weights.to_matrix(), *statistics)]


def check_distributed_step_matches_single_process(process_group, device):
    engine = get_engine(device)
    actual_arrays = apply_gradient_steps(engine, process_group)
    expected_arrays = apply_gradient_steps(engine, SINGLE_PROCESS)
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert_allclose(actual, expected, atol=1e-5)


def check_workers_fit_identical_models(process_group):
    X_real = X + np.arange(len(X))[:, None] / len(X)
    np.fill_diagonal(X_real, np.nan)
    for model, rows in [
        (db.RBM(5, sparsity_target=0.2, batch_size=1, n_epochs=1), X_real[:31]),
        (db.DBM((5, 4), pretrain_epochs=1, n_epochs=2, validation_fraction=0.1), X),
        (db.DBN((5, 4), n_epochs=2, up_down_epochs=1), X),
        (db.DeepAutoencoder((5, 2), pretrain_epochs=1, n_epochs=2), X_real),
    ]:
        assert_array_equal(*process_group.all_gather(model.fit(rows).transform(rows)))


def check_different_data_is_rejected(process_group):
    with pytest.raises(db.CheckpointError, match="differs in `X`"):
        db.RBM().fit(X[process_group.rank :][:100])


def check_signal_to_one_worker_checkpoints_all(process_group, checkpoint_path):
    model = db.DBN((5, 4), n_epochs=4, validation_fraction=0.1, random_state=0)
    expected = clone(model).fit(X).transform(X)
    interrupt_context = raise_signal_after(6) if process_group.rank == 1 else nullcontext()
    with interrupt_context, pytest.raises(KeyboardInterrupt), db.checkpointing(checkpoint_path):
        clone(model).fit(X)
    assert process_group.broadcast(checkpoint_path.exists())
    with db.checkpointing(checkpoint_path):
        assert_array_equal(model.fit(X).transform(X), expected)


def check_likelihood_matches_single_process(process_group, rbm, expected_score):
    rbm = clone(rbm).fit(X)
    assert rbm.score(X) == pytest.approx(expected_score, abs=0.05)
    estimate = rbm.log_partition("ais", n_chains=101, n_steps=300)
    assert estimate.value == pytest.approx(rbm.log_partition().value, abs=0.03)
    assert estimate.effective_size > 60
    assert process_group.broadcast(estimate) == estimate


def main():
    rbm = db.RBM(6, n_epochs=100, random_state=0)
    single_process_score = clone(rbm).fit(X).score(X)
    with db.distributed() as process_group:
        for device in ("cpu", "torch:cpu"):
            check_distributed_step_matches_single_process(process_group, device)
        check_workers_fit_identical_models(process_group)
        check_different_data_is_rejected(process_group)
        check_signal_to_one_worker_checkpoints_all(process_group, Path(sys.argv[1], "checkpoint"))
        check_likelihood_matches_single_process(process_group, rbm, single_process_score)


if __name__ == "__main__":
    main()
