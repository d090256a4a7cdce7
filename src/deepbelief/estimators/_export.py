"""Export of an estimator's forward pass to PyTorch and ONNX."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from deepbelief.estimators._base import BaseModelEstimator
from deepbelief.estimators._fitted_state import FittedState
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.export.input_origins import compute_input_origins
from deepbelief.export.ops import ExportStep, make_scaling_steps
from deepbelief.utils.atomic_write import PathLike, atomic_write
from deepbelief.utils.optional_imports import require_extra


class ExportedGraph(NamedTuple):
    steps: list[ExportStep]
    """The operations that map visible unit values to the outputs."""
    output_names: Sequence[Any]


class BaseExportableEstimator[StateT: FittedState](BaseModelEstimator[StateT], ABC):
    @abstractmethod
    def _make_export_graph(self) -> ExportedGraph: ...

    def to_torch(self) -> Any:
        """Convert the forward pass, including the input scaling, to PyTorch.

        Returns
        -------
        torch.nn.Sequential
            Maps the result of `export_inputs` to probabilities, targets or features.
        """
        with require_extra("torch", "to_torch"):
            from deepbelief.export.torch_export import build_torch_module
        return build_torch_module(
            make_scaling_steps(self.encoder_) + self._make_export_graph().steps
        )

    def to_onnx(self, path: PathLike) -> None:
        """Write the graph of `to_torch` as an ONNX model, whose metadata name its columns.

        Parameters
        ----------
        path : str or path-like
        """
        with require_extra("onnx", "Export to ONNX"):
            from deepbelief.export.onnx_export import serialize_onnx_model
        graph = self._make_export_graph()
        metadata = {
            "inputs": self.encoder_.schema.get_unit_labels(self._state.columns.names),
            "input_origins": compute_input_origins(self.encoder_).tolist(),
            "outputs": graph.output_names,
        }
        content = serialize_onnx_model(make_scaling_steps(self.encoder_) + graph.steps, metadata)
        with atomic_write(path) as stream:
            stream.write(content)

    def export_inputs(self, X: RowsLike) -> np.ndarray:
        """Convert rows to the input of an exported model.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_units) and dtype float32
            Categories are one-hot encoded, and missing values are imputed. Times, and numbers that
            float32 would round, are relative to the "input_origins" of the ONNX metadata.
        """
        table, rows = self._encode_input(X)
        imputed_units = None
        if rows.has_missing:
            marginalizer = self._state.get_marginalizer(table.engine)
            imputed_units = table.map(marginalizer.impute_means, table.shape[1])
        origins = compute_input_origins(self.encoder_)
        return self.encoder_.compute_export_inputs(rows, imputed_units, origins)
