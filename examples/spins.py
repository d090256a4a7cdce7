"""Fit an RBM to samples of an Ising chain, and compare it with the exact solution."""

import numpy as np

import deepbelief as db

n_samples = 6000
n_train = 5000
n_spins = 16
coupling = 0.8

# In an open chain, the products of neighboring spins are independent, with mean tanh(coupling).
exact_correlation = np.tanh(coupling)
entropy_per_bond = np.log(2 * np.cosh(coupling)) - coupling * exact_correlation
exact_log_likelihood = -np.log(2) - (n_spins - 1) * entropy_per_bond

is_aligned = np.random.default_rng(0).random((n_samples, n_spins)) < (1 + exact_correlation) / 2
is_aligned[:, 0] = np.arange(n_samples) % 2  # The first spin is +1 in half of the samples.
spins = np.cumprod(np.where(is_aligned, 1, -1), axis=1)

rbm = db.RBM(16, random_state=0).fit(spins[:n_train])
samples = rbm.sample(5000, random_state=0)
correlation_error = np.mean(samples[:, 1:] * samples[:, :-1]) - exact_correlation
log_likelihood_error = rbm.score(spins[n_train:]) - exact_log_likelihood
print(f"Neighbor correlation: exact {exact_correlation:.3f}, error {correlation_error:+.3f}")
print(f"Log-likelihood: exact {exact_log_likelihood:.2f}, error {log_likelihood_error:+.2f}")
