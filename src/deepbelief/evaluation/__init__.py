"""Metrics, diagnostics and inspection of fitted estimators."""
