"""Initial parameters of Boltzmann machines: random, or derived from trained layers."""

from collections.abc import Sequence

import numpy as np

from deepbelief.engine import get_numpy_engine
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.training.config import MachineConfig
from deepbelief.units import Layout, Units, make_units
from deepbelief.utils.resource_limits import check_available_memory

# Includes the optimizer's moments, and the copies for Gibbs chains and early stopping.
_BYTES_PER_WEIGHT = 28
_MAX_INITIAL_STD = 0.01
# Sparse hidden activations speed up convergence and matrix multiplication.
_INITIAL_ACTIVATION = 0.2


def initialize_rbm(
    independent_units: Units, config: MachineConfig, rng: np.random.Generator
) -> BoltzmannMachine:
    """Return an RBM with the data's marginals, and small random weights that break the symmetry."""
    n_visible = independent_units.size
    n_hidden = config.n_hidden
    check_available_memory(
        _BYTES_PER_WEIGHT * (n_visible + 100) * max(n_hidden, 64),
        f"A layer of {n_visible:,} x {n_hidden:,} weights",
    )
    engine = get_numpy_engine(np.float32)
    hidden = make_units(engine, Layout.make_uniform(config.hidden_kind, n_hidden))
    if hidden.binary:
        activation = config.penalties.sparsity_target or _INITIAL_ACTIVATION
        hidden = hidden.matching(np.full(n_hidden, activation), np.ones(n_hidden), 1e9)
    std = min(_MAX_INITIAL_STD, 0.25 / np.sqrt(n_visible + n_hidden))
    matrix = std * rng.standard_normal((n_visible, n_hidden), np.float32)
    return BoltzmannMachine(independent_units.to(engine), hidden, engine.make_operator(matrix))


def initialize_as_transpose(
    rbm: BoltzmannMachine, lower_rbm: BoltzmannMachine, lower_independent_units: Units
) -> BoltzmannMachine:
    """Return an RBM of the shape of `rbm` whose visible marginal is the prior p(h) of `lower_rbm`.

    Surplus hidden units keep the random weights of `rbm`. If `rbm.hidden.size` is less than
    `lower_rbm.visible.size`, the units with the lowest field variance are replaced by their means.
    """
    lower_weights = lower_rbm.weights.to_matrix()
    means = lower_independent_units.compute_marginal_mean()
    field_variances = means * (1 - means) * np.sum(lower_weights**2, axis=1)
    variance_order = np.argsort(-field_variances, kind="stable")
    kept_indices = np.sort(variance_order[: rbm.hidden.size])
    dropped_indices = variance_order[rbm.hidden.size :]
    weights = rbm.weights.to_matrix().copy()
    weights[:, : len(kept_indices)] = lower_weights[kept_indices].T
    hidden_bias = rbm.hidden.bias.copy()
    hidden_bias[: len(kept_indices)] = lower_rbm.visible.bias[kept_indices]
    dropped_field = means[dropped_indices] @ lower_weights[dropped_indices]
    surplus_field = (
        weights[:, len(kept_indices) :] @ rbm.hidden.compute_marginal_mean()[len(kept_indices) :]
    )
    return BoltzmannMachine(
        rbm.visible.with_values({"bias": lower_rbm.hidden.bias + dropped_field - surplus_field}),
        rbm.hidden.with_values({"bias": hidden_bias}),
        rbm.engine.make_operator(weights),
    )


def compose_dbm(rbms: Sequence[BoltzmannMachine], means: Sequence[np.ndarray]) -> BoltzmannMachine:
    """Return one deep machine from a stack of RBMs, given each layer's mean activations.

    An intermediate layer has two adjacent layers in the DBM, but one in each RBM. So weights
    between two intermediate layers are halved (Salakhutdinov and Hinton 2009). Weights to the
    bottom or top layer should be halved in one direction only, so are scaled by sqrt(1/2). The
    biases preserve each layer's mean input.
    """
    rbm_weights = [rbm.weights.to_matrix() for rbm in rbms]
    layers = [rbms[0].visible, *(rbm.hidden for rbm in rbms)]
    biases = [layers[0].bias + rbm_weights[0] @ means[1]]
    for index, weights in enumerate(rbm_weights):
        biases.append(layers[index + 1].bias + means[index] @ weights)
    matrices = []
    for index, weights in enumerate(rbm_weights):
        n_intermediate_layers = int(index > 0) + int(index < len(rbms) - 1)
        matrix = 0.5 ** (n_intermediate_layers / 2) * weights
        biases[index] = biases[index] - matrix @ means[index + 1]
        biases[index + 1] = biases[index + 1] - means[index] @ matrix
        matrices.append(matrix)
    layers = [layer.with_values({"bias": bias}) for layer, bias in zip(layers, biases, strict=True)]
    return BoltzmannMachine.from_layers(layers, matrices)
