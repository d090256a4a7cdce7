"""Plots of a fitted model. Each plot function draws on `ax`, or new axes, and returns the axes."""

from deepbelief.utils.optional_imports import require_extra

with require_extra("plot", "Plotting"):
    from deepbelief.plot.html_report import report
    from deepbelief.plot.performance import (
        confusion_matrix,
        learning_curves,
        predictions,
        utterance,
    )
    from deepbelief.plot.sample_grids import gibbs_chain, inpainting, reconstructions, rows, samples
    from deepbelief.plot.theory import architectures, cd_bias, convergence, unrolled_network
    from deepbelief.plot.weights import codes, filters, hidden_activity, weight_histogram

__all__ = [
    "architectures",
    "cd_bias",
    "codes",
    "confusion_matrix",
    "convergence",
    "filters",
    "gibbs_chain",
    "hidden_activity",
    "inpainting",
    "learning_curves",
    "predictions",
    "reconstructions",
    "report",
    "rows",
    "samples",
    "unrolled_network",
    "utterance",
    "weight_histogram",
]
