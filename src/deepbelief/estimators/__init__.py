"""The scikit-learn estimators. Modules that start with an underscore are their helpers."""
