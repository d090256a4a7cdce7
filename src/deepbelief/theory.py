"""The theory from RBMs to deep belief networks, computed exactly by enumerating a small model.

States are indexed in binary counting order. A distribution is a row vector over states, and entry
(x, y) of a transition matrix is the probability of a step from state x to state y.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp, rel_entr, softmax, xlogy

from deepbelief.engine import get_numpy_engine
from deepbelief.exceptions import InputError
from deepbelief.inference.enumeration import Enumeration
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.units import Layout, Units, make_units

MAX_UNITS = 12
"""The maximum number of units per layer. A transition matrix has up to 4**MAX_UNITS entries."""

EXAMPLE_DATA = np.array([[1.0, 0, 0], [1, 0, 0], [0, 1, 1], [1, 1, 0]])
"""Four training rows for `SmallRBM.example`."""


@runtime_checkable
class _FittedRBM(Protocol):
    """The attributes of `deepbelief.RBM` that `SmallRBM.of` reads."""

    @property
    def hidden(self) -> str: ...
    @property
    def visible_(self) -> object: ...
    @property
    def weights_(self) -> np.ndarray: ...
    @property
    def visible_bias_(self) -> np.ndarray: ...
    @property
    def hidden_bias_(self) -> np.ndarray: ...


class Gradient(NamedTuple):
    """A gradient, or an update, of the parameters of an RBM.

    Attributes
    ----------
    weights : ndarray of shape (n_visible, n_hidden)
        The component for the weights.
    visible_bias : ndarray of shape (n_visible,)
        The component for the visible biases.
    hidden_bias : ndarray of shape (n_hidden,)
        The component for the hidden biases.
    """

    weights: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray

    def distance(self, other: Gradient) -> float:
        """Compute the Euclidean distance to another gradient.

        Parameters
        ----------
        other : Gradient
            A gradient with the same shapes.

        Returns
        -------
        float
            The norm of the difference, over all parameters.
        """
        component_pairs = zip(self, other, strict=True)
        return float(np.sqrt(sum(np.sum((left - right) ** 2) for left, right in component_pairs)))


def divergence(p: np.ndarray, q: np.ndarray) -> float:
    """Compute the Kullback-Leibler divergence KL(p || q) = sum_x p(x) log(p(x) / q(x)).

    Parameters
    ----------
    p, q : ndarray of shape (n_states,)
        Probability distributions.

    Returns
    -------
    float
        The value in nats.
    """
    return float(rel_entr(p, q).sum())


def spectrum(transition: np.ndarray) -> np.ndarray:
    """Compute the eigenvalues of a transition matrix, which are real for a reversible chain.

    Parameters
    ----------
    transition : ndarray of shape (n_states, n_states)
        A row-stochastic transition matrix.

    Returns
    -------
    ndarray of shape (n_states,)
        The real parts of the eigenvalues, in descending order.
    """
    return np.sort(np.linalg.eigvals(transition).real)[::-1]


def stationary(transition: np.ndarray) -> np.ndarray:
    """Compute the stationary distribution, which satisfies p T = p.

    Parameters
    ----------
    transition : ndarray of shape (n_states, n_states)
        A row-stochastic transition matrix.

    Returns
    -------
    ndarray of shape (n_states,)
        The left eigenvector for the eigenvalue 1, normalized to sum to 1.
    """
    eigenvalues, eigenvectors = np.linalg.eig(transition.T)
    eigenvector = eigenvectors[:, eigenvalues.real.argmax()].real
    return eigenvector / eigenvector.sum()


def imbalance(transition: np.ndarray, p: np.ndarray) -> float:
    """Compute the maximum violation of detailed balance, max |p(x) T(x, y) - p(y) T(y, x)|.

    Parameters
    ----------
    transition : ndarray of shape (n_states, n_states)
        A row-stochastic transition matrix.
    p : ndarray of shape (n_states,)
        A probability distribution.

    Returns
    -------
    float
        The violation, which is 0 if the chain is reversible with respect to `p`.
    """
    probability_flow = p[:, None] * transition
    return float(np.abs(probability_flow - probability_flow.T).max())


def _make_bernoulli_layer(size: int, bias: ArrayLike) -> Units:
    units = make_units(get_numpy_engine(), Layout.make_uniform("bernoulli", size))
    return units.with_values({"bias": np.asarray(bias)})


def _compute_conditional_matrix(units: Units, states: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """Return p(state | field), of shape (n_fields, n_states)."""
    return np.exp([units.compute_log_conditional(states, field[None]) for field in fields])


class SmallRBM:
    """A Bernoulli RBM, E(v, h) = -b.v - c.h - v W h^T, with at most `MAX_UNITS` units per layer.

    Parameters
    ----------
    weights : array-like of shape (n_visible, n_hidden)
        The weight matrix W. Neither dimension may exceed `MAX_UNITS`.
    visible_bias : array-like of shape (n_visible,)
        The visible biases b.
    hidden_bias : array-like of shape (n_hidden,)
        The hidden biases c.

    Attributes
    ----------
    visible_states : ndarray of shape (2**n_visible, n_visible)
        All visible states, in binary counting order.
    hidden_states : ndarray of shape (2**n_hidden, n_hidden)
        All hidden states, in binary counting order.
    """

    def __init__(self, weights: ArrayLike, visible_bias: ArrayLike, hidden_bias: ArrayLike) -> None:
        engine = get_numpy_engine()
        self.weights: np.ndarray = engine.copy(weights)
        if self.weights.ndim != 2 or max(self.weights.shape) > MAX_UNITS:
            raise InputError(
                "SmallRBM enumerates every state, so `weights` must be a matrix of at most "
                f"{MAX_UNITS} x {MAX_UNITS}; got shape {self.weights.shape}."
            )
        n_visible, n_hidden = self.weights.shape
        visible = _make_bernoulli_layer(n_visible, visible_bias)
        hidden = _make_bernoulli_layer(n_hidden, hidden_bias)
        self.machine = BoltzmannMachine(visible, hidden, engine.make_operator(self.weights))
        self.visible_bias: np.ndarray = visible.bias
        self.hidden_bias: np.ndarray = hidden.bias
        self.visible_states = visible.make_states(np.arange(visible.n_states))
        self.hidden_states = hidden.make_states(np.arange(hidden.n_states))

    @classmethod
    def of(cls, rbm: _FittedRBM) -> SmallRBM:
        """Construct from a fitted estimator.

        Parameters
        ----------
        rbm : RBM
            A fitted `deepbelief.RBM` whose units are all Bernoulli.

        Returns
        -------
        SmallRBM
            A model with a copy of the parameters of `rbm`.
        """
        if not isinstance(rbm, _FittedRBM):
            raise InputError(
                f"SmallRBM requires an RBM whose units are all Bernoulli; got {type(rbm).__name__}."
            )
        if rbm.visible_ != "bernoulli" or rbm.hidden != "bernoulli":
            raise InputError(
                "SmallRBM requires an RBM whose units are all Bernoulli; got visible units "
                f"{rbm.visible_!r} and hidden units {rbm.hidden!r}."
            )
        return cls(rbm.weights_, rbm.visible_bias_, rbm.hidden_bias_)

    @classmethod
    def example(cls) -> SmallRBM:
        """Construct the example model for `EXAMPLE_DATA`.

        Returns
        -------
        SmallRBM
            A model with three visible and two hidden units.
        """
        return cls([[1.0, -2.0], [0.5, 1.5], [-1.0, 0.75]], [0.2, -0.3, 0.1], [-0.4, 0.6])

    # The model

    @cached_property
    def log_partition(self) -> float:
        """log Z, where Z is the sum of exp(-E(v, h)) over all states."""
        return Enumeration(self.machine).compute_log_partition()

    @cached_property
    def p_visible(self) -> np.ndarray:
        """The marginal p(v) = exp(-F(v)) / Z, of shape (2**n_visible,)."""
        return np.exp(-self.machine.free_energy(self.visible_states) - self.log_partition)

    @cached_property
    def p_hidden(self) -> np.ndarray:
        """The marginal p(h) = exp(-F(h)) / Z, of shape (2**n_hidden,)."""
        return np.exp(-self.machine.hidden_free_energy(self.hidden_states) - self.log_partition)

    @cached_property
    def up(self) -> np.ndarray:
        """The conditional A[v, h] = p(h | v), of shape (2**n_visible, 2**n_hidden)."""
        fields = self.machine.weights.forward(self.visible_states)
        return _compute_conditional_matrix(self.machine.hidden, self.hidden_states, fields)

    @cached_property
    def down(self) -> np.ndarray:
        """The conditional B[h, v] = p(v | h), of shape (2**n_hidden, 2**n_visible)."""
        fields = self.machine.weights.adjoint(self.hidden_states)
        return _compute_conditional_matrix(self.machine.visible, self.visible_states, fields)

    # Gibbs sampling as a Markov chain

    @cached_property
    def visible_transition(self) -> np.ndarray:
        """The Gibbs transition matrix T = A B, of shape (2**n_visible, 2**n_visible)."""
        return self.up @ self.down

    @cached_property
    def hidden_transition(self) -> np.ndarray:
        """The Gibbs transition matrix B A, of shape (2**n_hidden, 2**n_hidden)."""
        return self.down @ self.up

    def distribution_of(self, data: ArrayLike) -> np.ndarray:
        """Compute the empirical distribution P0 of a data set.

        Parameters
        ----------
        data : array-like of shape (n_rows, n_visible)
            Binary rows, which may repeat.

        Returns
        -------
        ndarray of shape (2**n_visible,)
            The relative frequency of each visible state.
        """
        rows = np.asarray(data, float)
        n_visible = len(self.weights)
        if rows.ndim != 2 or rows.shape[1] != n_visible:
            raise InputError(f"`data` must have shape (n_rows, {n_visible}); got {rows.shape}.")
        is_binary = np.isin(rows, (0, 1))
        if not is_binary.all():
            raise InputError(f"The values of `data` must be 0 or 1; got {rows[~is_binary][0]}.")
        state_indices = np.ravel_multi_index(tuple(rows.T.astype(int)), (2,) * n_visible)
        return np.bincount(state_indices, minlength=2**n_visible) / len(rows)

    def after(self, start: np.ndarray, n_steps: int) -> np.ndarray:
        """Propagate a distribution through the Gibbs chain: Pk = P0 T^k.

        Parameters
        ----------
        start : ndarray of shape (2**n_visible,)
            The initial distribution, P0.
        n_steps : int
            The number of Gibbs steps, k.

        Returns
        -------
        ndarray of shape (2**n_visible,)
            The distribution Pk.
        """
        distribution = start
        for _ in range(n_steps):
            distribution = distribution @ self.up @ self.down
        return distribution

    def mean_passing(self, v: np.ndarray, n_steps: int) -> np.ndarray:
        """Iterate the Gibbs updates with conditional means in place of samples.

        Parameters
        ----------
        v : ndarray of shape (n_visible,)
            The initial visible values.
        n_steps : int
            The number of Gibbs steps, k.

        Returns
        -------
        ndarray of shape (n_visible,)
            The final visible values, which in general do not converge to E[v].
        """
        means = np.atleast_2d(v)
        for _ in range(n_steps):
            means = self.machine.compute_visible_means(self.machine.compute_hidden_means(means))
        return means[0]

    # Maximum likelihood and contrastive divergence

    def log_likelihood(self, p0: np.ndarray) -> float:
        """Compute the mean log-likelihood, sum_v P0(v) log p(v).

        Parameters
        ----------
        p0 : ndarray of shape (2**n_visible,)
            The data distribution, as `distribution_of` returns it.

        Returns
        -------
        float
            The value in nats.
        """
        return float(xlogy(p0, self.p_visible).sum())

    def gradient(self, p0: np.ndarray) -> Gradient:
        """Compute the exact gradient of the mean log-likelihood.

        For the weights, it is E[v^T h] under P0(v) p(h | v), minus E[v^T h] under the model.

        Parameters
        ----------
        p0 : ndarray of shape (2**n_visible,)
            The data distribution, as `distribution_of` returns it.

        Returns
        -------
        Gradient
            The gradient with respect to each parameter.
        """
        return self._sum_sufficient_statistics(p0 - self.p_visible)

    def cd_update(self, p0: np.ndarray, n_steps: int) -> Gradient:
        """Compute the expected CD-k update: the gradient with Pk in place of p (Hinton 2002).

        Parameters
        ----------
        p0 : ndarray of shape (2**n_visible,)
            The data distribution, as `distribution_of` returns it.
        n_steps : int
            The number of Gibbs steps, k.

        Returns
        -------
        Gradient
            The expected update of each parameter.
        """
        return self._sum_sufficient_statistics(p0 - self.after(p0, n_steps))

    def _sum_sufficient_statistics(self, state_weights: np.ndarray) -> Gradient:
        """Return the weighted sums of v^T E[h | v], v and E[h | v] over the visible states."""
        v = self.visible_states
        h = self.machine.compute_hidden_means(v)
        return Gradient((v.T * state_weights) @ h, state_weights @ v, state_weights @ h)

    # The RBM as an infinite directed network (Hinton, Osindero and Teh 2006)

    def unrolled(self, n_pairs: int) -> np.ndarray:
        """Compute p(v) of a directed network with tied weights and a uniform top layer.

        Parameters
        ----------
        n_pairs : int
            The number of pairs of layers above the visible layer.

        Returns
        -------
        ndarray of shape (2**n_visible,)
            The visible distribution, which converges to `p_visible` as `n_pairs` increases.
        """
        n_states = len(self.visible_states)
        return self.after(np.full(n_states, 1 / n_states), n_pairs)

    def posterior(self, prior: np.ndarray) -> np.ndarray:
        """Compute P(h | v) by Bayes' rule, for the directed model prior(h) p(v | h).

        Parameters
        ----------
        prior : ndarray of shape (2**n_hidden,)
            A distribution over the hidden states.

        Returns
        -------
        ndarray of shape (2**n_visible, 2**n_hidden)
            The posterior for each visible state.
        """
        with np.errstate(divide="ignore"):
            return softmax(np.log(prior) + np.log(self.down.T), axis=1)

    def explaining_away(self, prior: np.ndarray) -> float:
        """Compute the maximum over v of KL(P(h | v) || the product of its marginals).

        Parameters
        ----------
        prior : ndarray of shape (2**n_hidden,)
            A distribution over the hidden states.

        Returns
        -------
        float
            The divergence in nats. It is 0 for the complementary prior, `p_hidden`.
        """
        posterior = self.posterior(prior)
        marginals = (posterior @ self.hidden_states)[:, None]
        factorial = np.prod(np.where(self.hidden_states, marginals, 1 - marginals), axis=2)
        return float(rel_entr(posterior, factorial).sum(axis=1).max())

    # Greedy layer-wise training (Hinton, Osindero and Teh 2006)

    def transposed(self) -> SmallRBM:
        """Exchange the visible and the hidden layer.

        Returns
        -------
        SmallRBM
            The model whose `p_visible` equals this model's `p_hidden`.
        """
        return SmallRBM(self.weights.T, self.hidden_bias, self.visible_bias)

    def stepped(self, gradient: Gradient, rate: float) -> SmallRBM:
        """Take one step of gradient ascent.

        Parameters
        ----------
        gradient : Gradient
            The ascent direction.
        rate : float
            The learning rate.

        Returns
        -------
        SmallRBM
            A new model with the updated parameters.
        """
        return SmallRBM(
            self.weights + rate * gradient.weights,
            self.visible_bias + rate * gradient.visible_bias,
            self.hidden_bias + rate * gradient.hidden_bias,
        )

    def stack_likelihood(self, p0: np.ndarray, prior: np.ndarray) -> float:
        """Compute the mean under P0 of log sum_h prior(h) p(v | h).

        Parameters
        ----------
        p0 : ndarray of shape (2**n_visible,)
            The data distribution, as `distribution_of` returns it.
        prior : ndarray of shape (2**n_hidden,)
            A distribution over the hidden states.

        Returns
        -------
        float
            The log-likelihood, in nats, of the model in which `prior` replaces p(h).
        """
        return float(p0 @ logsumexp(np.log(self.down), axis=0, b=prior[:, None]))

    def stack_bound(self, p0: np.ndarray, prior: np.ndarray) -> float:
        """Compute the variational lower bound on `stack_likelihood`, with Q(h | v) = p(h | v).

        It is the mean under P0 of sum_h Q(h | v) [log p(v | h) + log prior(h) - log Q(h | v)].

        Parameters
        ----------
        p0 : ndarray of shape (2**n_visible,)
            The data distribution, as `distribution_of` returns it.
        prior : ndarray of shape (2**n_hidden,)
            A distribution over the hidden states.

        Returns
        -------
        float
            The bound in nats.
        """
        joint = p0[:, None] * self.up
        return float(np.sum(xlogy(joint, self.down.T * prior) - xlogy(joint, self.up)))
