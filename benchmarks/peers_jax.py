"""One epoch of uncentered PCD-1, compiled as a single JAX `scan`."""

from functools import partial

import jax
import jax.numpy as jnp


@partial(jax.jit, static_argnums=(1, 2, 3))
def _run_epoch(data, n_hidden, batch_size, use_adam, key):
    def update_state(state, inputs):
        parameters, first_moments, second_moments, chain_means = state
        weights, visible_bias, hidden_bias = parameters
        row_indices, step_key, step = inputs
        hidden_key, visible_key = jax.random.split(step_key)
        v = data[row_indices]
        h = jax.nn.sigmoid(v @ weights + hidden_bias)
        chain_h = jax.random.bernoulli(hidden_key, chain_means).astype(v.dtype)
        visible_means = jax.nn.sigmoid(chain_h @ weights.T + visible_bias)
        chain_v = jax.random.bernoulli(visible_key, visible_means).astype(v.dtype)
        chain_means = jax.nn.sigmoid(chain_v @ weights + hidden_bias)
        weight_gradient = jnp.concatenate([v, chain_v]).T @ jnp.concatenate([h, -chain_means])
        gradients = (weight_gradient / batch_size, (v - chain_v).mean(0), (h - chain_means).mean(0))
        if use_adam:
            first_moments = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first_moments, gradients)
            second_moments = jax.tree.map(
                lambda s, g: 0.999 * s + 0.001 * g * g, second_moments, gradients
            )
            update_directions = jax.tree.map(
                lambda m, s: m / (jnp.sqrt(s) + 1e-4), first_moments, second_moments
            )
            learning_rate = 1e-3 * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        else:
            update_directions = gradients
            learning_rate = 0.05
        parameters = jax.tree.map(
            lambda parameter, update_direction: parameter + learning_rate * update_direction,
            parameters,
            update_directions,
        )
        return (parameters, first_moments, second_moments, chain_means), None

    weights_key, shuffle_key, sampling_key = jax.random.split(key, 3)
    n_rows, n_visible = data.shape
    n_batches = n_rows // batch_size
    weights = 0.01 * jax.random.normal(weights_key, (n_visible, n_hidden))
    parameters = (weights, jnp.zeros(n_visible), jnp.zeros(n_hidden))
    zero_moments = jax.tree.map(jnp.zeros_like, parameters)
    initial_state = (parameters, zero_moments, zero_moments, jnp.full((batch_size, n_hidden), 0.5))
    batch_indices = jax.random.permutation(shuffle_key, n_rows).reshape(n_batches, batch_size)
    inputs = (
        batch_indices,
        jax.random.split(sampling_key, n_batches),
        jnp.arange(1.0, n_batches + 1),
    )
    final_state, _ = jax.lax.scan(update_state, initial_state, inputs)
    return final_state[0]


def make_epoch_function(X, n_hidden, batch_size, use_adam):
    """Copy `X` to JAX, and return a function that runs one epoch on it."""
    data = jnp.asarray(X)

    def run_epoch():
        jax.block_until_ready(_run_epoch(data, n_hidden, batch_size, use_adam, jax.random.key(0)))

    return run_epoch
