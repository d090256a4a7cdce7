"""The result of a fit. An estimator holds one, and replaces it in a single assignment."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from deepbelief.engine import Engine
from deepbelief.estimators._input_validation import InputColumns
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.io.file_schema import FileSchema
from deepbelief.serialization.input_codecs import decode_feature_encoder, encode_feature_encoder
from deepbelief.serialization.schema_codecs import decode_file_schema, encode_file_schema
from deepbelief.serialization.trees import Tree, consume_keys, map_optional
from deepbelief.training.stage import HistoryRecord, check_history
from deepbelief.training.validation_metrics import EvaluationResult, FitScores
from deepbelief.utils.cache import Cache


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedState(ABC):
    """Models are held on the host. Copies on other engines are made on first use, in `cache`."""

    columns: InputColumns
    history: list[HistoryRecord] = field(default_factory=list)
    scores: FitScores = field(default_factory=FitScores)
    file_schema: FileSchema | None = None
    cache: Cache = field(default_factory=Cache, init=False)

    @abstractmethod
    def make_marginalizer(self) -> Marginalizer:
        """Return, on the host, the marginalizer of the machine that models the input columns."""

    @abstractmethod
    def get_weight_matrices(self) -> list[np.ndarray]:
        """Return the weights from each layer to the next, from the input upward."""

    @abstractmethod
    def to_tree(self) -> Tree: ...

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: Tree, device: str) -> Self:
        """Decode a state from `tree`, and create any inner estimators on `device`."""

    def get_marginalizer(self, engine: Engine) -> Marginalizer:
        return self.cache.get_or_compute(
            ("marginalizer", engine), lambda: self.make_marginalizer().to(engine)
        )

    def encode_common_fields(self) -> Tree:
        return {
            "encoder": encode_feature_encoder(self.columns.encoder),
            "feature_names": self.columns.feature_names,
            "history": self.history,
            "validation_score": map_optional(encode_result, self.scores.validation),
            "training_score": map_optional(encode_result, self.scores.training),
            "file_schema": map_optional(encode_file_schema, self.file_schema),
        }


def decode_common_fields(node: Tree) -> dict[str, Any]:
    """Pop the keys of `encode_common_fields` from `node`, and return `FittedState` arguments."""
    encoder = decode_feature_encoder(node.pop("encoder"))
    return {
        "columns": InputColumns(encoder, node.pop("feature_names")),
        "history": check_history(node.pop("history")),
        "scores": FitScores(
            map_optional(_decode_result, node.pop("validation_score")),
            map_optional(_decode_result, node.pop("training_score")),
        ),
        "file_schema": map_optional(decode_file_schema, node.pop("file_schema")),
    }


def encode_result(result: EvaluationResult) -> Tree:
    return {
        "measure": result.measure,
        "score": result.score,
        "baseline": result.baseline,
        "n_rows": result.n_rows,
    }


def _decode_result(tree: Tree) -> EvaluationResult:
    with consume_keys(tree) as node:
        return EvaluationResult(
            node.pop("measure"), node.pop("score"), node.pop("baseline"), node.pop("n_rows")
        )
