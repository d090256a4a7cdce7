"""Mask 20% of a table's values, and impute them."""

import numpy as np
from sklearn.datasets import load_breast_cancer

import deepbelief as db

X = load_breast_cancer().data
is_masked = np.random.default_rng(0).random(X.shape) < 0.2
X_imputed = db.RBMImputer(random_state=0).fit_transform(np.where(is_masked, np.nan, X))

standardized_errors = (X_imputed - X) / X.std(axis=0)
standardized_rmse = np.sqrt(np.mean(standardized_errors[is_masked] ** 2))
print(f"RMSE: {standardized_rmse:.2f} standard deviations (mean imputation gives about 1)")
