"""The scikit-learn interface of unsupervised models."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from deepbelief.estimators._input_validation import RowsLike, check_sample_weight


class ScoringTransformerMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ABC):
    @abstractmethod
    def score_samples(self, X: RowsLike) -> np.ndarray: ...

    def score(self, X: RowsLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted mean of `score_samples`. Higher is better.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        float
        """
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_sample_weight(sample_weight, len(scores))))
