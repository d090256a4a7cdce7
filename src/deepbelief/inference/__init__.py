"""Inference in a fixed model: sampling, partition functions, likelihoods and posteriors."""
