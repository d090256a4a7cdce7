"""The constraint on the weights that keeps Z finite when both layers have unbounded units.

The coupling norm is the spectral norm of diag(s_v) W diag(s_h), where s is `Units.tail_scale`.
A coupling norm below 1 is sufficient for a finite Z, and for Gaussian layers also necessary.
"""

import numpy as np

from deepbelief.engine import Array
from deepbelief.exceptions import InputError
from deepbelief.models.boltzmann_machine import BoltzmannMachine

MAX_COUPLING_NORM = 0.995


def has_unbounded_layers(rbm: BoltzmannMachine) -> bool:
    """Return whether both layers contain continuous units."""
    return all(np.isinf(layer.log_n_states) for layer in rbm.layers)


def compute_coupling_norm(rbm: BoltzmannMachine) -> float:
    """Return the exact coupling norm, or infinity if any parameter is not finite."""
    to_numpy = rbm.engine.to_numpy
    scales = np.outer(to_numpy(rbm.visible.tail_scale), to_numpy(rbm.hidden.tail_scale))
    coupling = scales * to_numpy(rbm.weights.to_matrix()).astype(np.float64)
    if not np.isfinite(coupling).all():
        return np.inf
    return float(np.linalg.norm(coupling, 2))


def check_normalizable(rbm: BoltzmannMachine) -> None:
    """Raise `InputError` unless the partition function is guaranteed to be finite."""
    if not has_unbounded_layers(rbm):
        return
    coupling_norm = compute_coupling_norm(rbm)
    if coupling_norm >= 1:
        raise InputError(
            "The model may not be normalizable: with unbounded units in both layers, the spectral "
            "norm of `weights`, scaled by the units' standard deviations, must be less than 1; "
            f"got {coupling_norm:.3g}. Reduce the weights."
        )


def clip_spectral_norm(
    rbm: BoltzmannMachine, coupling_norm: Array | float, layer_means: tuple[Array, Array]
) -> None:
    """Scale the weights in place so that `coupling_norm` becomes at most `MAX_COUPLING_NORM`.

    The biases are adjusted so that each layer's total input is unchanged when the other layer
    equals its entry of `layer_means`, which is (visible, hidden).
    """
    visible_mean, hidden_mean = layer_means
    scale_factor = 1 / rbm.engine.xp.clip(coupling_norm / MAX_COUPLING_NORM, 1, None)
    rbm.visible.parameters["bias"] += (1 - scale_factor) * rbm.weights.adjoint(hidden_mean[None])[0]
    rbm.hidden.parameters["bias"] += (1 - scale_factor) * rbm.weights.forward(visible_mean[None])[0]
    rbm.weights.scale_weights(scale_factor)


class SpectralConstraint:
    """Clips the coupling norm during training, tracking it with one power iteration per call."""

    def __init__(self, rbm: BoltzmannMachine) -> None:
        self.rbm = rbm
        self.singular_vector = rbm.engine.asarray(
            np.full((1, rbm.hidden.size), rbm.hidden.size**-0.5)
        )
        """The estimate of the leading right singular vector. It is updated in place."""

    def __call__(self, layer_means: tuple[Array, Array]) -> None:
        rbm = self.rbm
        hidden_scale = rbm.hidden.tail_scale
        projection = (
            rbm.weights.adjoint(self.singular_vector * hidden_scale) * rbm.visible.tail_scale**2
        )
        # Adding 1e-12 prevents division by zero when the weights are zero.
        unnormalized_vector = rbm.weights.forward(projection) * hidden_scale + 1e-12
        eigenvalue = rbm.engine.xp.sum(unnormalized_vector**2) ** 0.5
        self.singular_vector[...] = unnormalized_vector / eigenvalue
        clip_spectral_norm(rbm, eigenvalue**0.5, layer_means)
