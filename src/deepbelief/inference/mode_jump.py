"""A Metropolis-Hastings move between modes that Gibbs sampling does not mix between.

Under Gibbs sampling, a persistent chain stays in one mode, so the gradient does not correct the
modes' probabilities and their log ratios diverge. The independence proposal is the aggregate
posterior of a data batch, q(h) = mean_n p(h | v_n). The move leaves p(h) invariant for any batch.
"""

from deepbelief.engine import Array, LinearOperator, RandomStream
from deepbelief.inference.numerics import LOG_EPSILON
from deepbelief.models.boltzmann_machine import BoltzmannMachine


def run_mode_jump(
    rbm: BoltzmannMachine[LinearOperator],
    h: Array,
    data_field: Array,
    proposal_rows: Array,
    random: RandomStream,
) -> Array:
    """Apply the move to the chains' hidden states `h`, and return their visible field, h W^T.

    `data_field` is the hidden field of the batch. `proposal_rows` holds, for each chain, a
    uniformly distributed row index of `data_field`.
    """
    engine = rbm.engine
    n_chains = len(h)
    proposals = rbm.hidden.sample(data_field[proposal_rows], random)
    states = engine.concat_rows([h, proposals])
    field = rbm.weights.adjoint(states)
    # log p(h) - log q(h), up to a constant. The hidden layer's energy U(h) cancels.
    linear_terms = engine.make_operator(data_field.T).forward(states)
    log_proposal = engine.log_sum_exp(linear_terms - rbm.hidden.log_normalizer(data_field))
    log_ratio = rbm.visible.log_normalizer(field) - log_proposal
    log_uniform = engine.xp.log(random.uniform((n_chains,)) + LOG_EPSILON)
    is_accepted = log_uniform < log_ratio[n_chains:] - log_ratio[:n_chains]
    return engine.xp.where(is_accepted[:, None], field[n_chains:], field[:n_chains])
