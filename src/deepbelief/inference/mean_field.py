"""Mean-field inference in a deep Boltzmann machine (Salakhutdinov and Hinton 2009).

The posterior is approximated by independent units with means mu and entropy H(mu), for which

    log p(v) >= -E(v, mu) + H(mu) - log Z.

Setting a layer's means to the sigmoid of its input maximizes this bound over that layer, so no
update decreases it. For an RBM, the bound equals the log-likelihood.
"""

from deepbelief.engine import Array
from deepbelief.inference.numerics import LOG_EPSILON
from deepbelief.models.boltzmann_machine import BoltzmannMachine

DEFAULT_MEAN_FIELD_STEPS = 50
"""The number of sweeps. It is fixed so that each row's result is independent of its batch."""
INITIAL_MEAN = 0.25


def compute_layer_means(
    machine: BoltzmannMachine, v: Array, n_steps: int = DEFAULT_MEAN_FIELD_STEPS
) -> list[Array]:
    """Return `v`, followed by each hidden layer's means after `n_steps` bottom-up sweeps."""
    operator = machine.block_operator
    if operator is None:
        return [v, machine.compute_hidden_means(v)]
    engine = machine.engine
    n_layers = len(operator.sizes)
    biases = [
        operator.select_layer(machine.layers[layer % 2].bias, layer) for layer in range(n_layers)
    ]
    data_field = operator.compute_field(0, 1, v)
    # The initial means have a single row, which broadcasts over the batch.
    means = [v, *(engine.zeros((1, size)) + INITIAL_MEAN for size in operator.sizes[1:])]
    for _ in range(n_steps):
        for layer in range(1, n_layers):
            if layer == 1:
                field = data_field
            else:
                field = operator.compute_field(layer - 1, layer, means[layer - 1])
            if layer + 1 < n_layers:
                field = field + operator.compute_field(layer + 1, layer, means[layer + 1])
            means[layer] = engine.sigmoid(field, biases[layer])
    return means


def append_even_layer_means(
    machine: BoltzmannMachine, v: Array, n_steps: int = DEFAULT_MEAN_FIELD_STEPS
) -> Array:
    """Return values for all units of `machine.visible`: `v`, then the even hidden layers' means."""
    if machine.block_operator is None:
        return v
    return machine.engine.xp.concat(compute_layer_means(machine, v, n_steps)[::2], axis=1)


def compute_unnormalized_bound(
    machine: BoltzmannMachine, v: Array, n_steps: int = DEFAULT_MEAN_FIELD_STEPS
) -> Array:
    """Return the bound plus log Z for each row. The free energy marginalizes the odd layers."""
    if machine.block_operator is None:
        return -machine.free_energy(v)
    xp = machine.engine.xp
    even_layers = append_even_layer_means(machine, v, n_steps)
    means = even_layers[:, v.shape[1] :]
    negative_entropy = sum(xp.sum(p * xp.log(p + LOG_EPSILON), axis=1) for p in (means, 1 - means))
    return -machine.free_energy(even_layers) - negative_entropy
