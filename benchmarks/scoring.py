"""Log-likelihood estimates from both directions of annealed importance sampling (AIS)."""

from typing import NamedTuple

import deepbelief as db
from benchmarks.timing import time_call


class Estimate(NamedTuple):
    value: float
    stderr: float

    def __str__(self):
        return f"{self.value:.2f} ± {self.stderr:.2f}"


class LogLikelihood(NamedTuple):
    """The mean log-likelihood in nats, or its variational bound for a deep model."""

    ais: Estimate
    reverse_ais: Estimate
    log_z: float
    ais_seconds: float

    @property
    def lower(self):
        """The lower of `ais` and `reverse_ais`, since AIS tends to overestimate the likelihood."""
        return min(self.ais, self.reverse_ais, key=lambda estimate: estimate.value)


def estimate_log_likelihood(model, X):
    log_z, ais_seconds = time_call(model.log_partition)
    score = model.score(X)
    # The reverse chains of a DBN cannot start from X: its top RBM models a hidden layer.
    if isinstance(model, db.DBN):
        reverse_log_z = model.log_partition("reverse_ais")
    else:
        reverse_log_z = model.log_partition("reverse_ais", X)
    reverse_score = score + log_z.value - reverse_log_z.value
    return LogLikelihood(
        Estimate(score, log_z.stderr),
        Estimate(reverse_score, reverse_log_z.stderr),
        log_z.value,
        ais_seconds,
    )
