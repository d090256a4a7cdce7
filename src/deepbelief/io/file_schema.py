"""The columns that a model expects, and the structure of its training file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from deepbelief.data.column_type import ColumnType
from deepbelief.io.fasta import Alphabet, infer_model_alphabet
from deepbelief.preprocessing.column_schema import ColumnSchema


@dataclass(frozen=True)
class FileSchema:
    """The structure and dialect of a file. A model stores its training file's schema."""

    header: list[str] | None
    n_columns: int
    row_shape: tuple[int, ...]
    """The shape of one row of an array file before flattening; empty for other formats."""
    feature_indices: list[int | None]
    """The file column of each feature; None for a feature that the model ignores."""
    target_indices: list[int]
    id_indices: list[int]
    categorical_indices: list[int]
    """The features declared categorical, as indices into `feature_indices`."""
    missing_markers: tuple[str, ...]
    separator: str
    decimal: str | None
    """The decimal separator; None if neither the options nor the file determine it."""
    date_formats: list[str]
    target_type: str | None = None
    """The type to parse target columns as: "text", "number", "any", or None to infer it."""


class InputSchema(NamedTuple):
    """The feature columns that a model expects in a file."""

    names: Sequence[str] | None
    column_types: Sequence[ColumnType | None]
    """The type of each feature; None for a feature that is ignored and may be absent."""
    file_schema: FileSchema | None
    """The schema of the training file; None if the model was not trained from a file."""
    alphabet: Alphabet = "auto"
    """The alphabet with which to parse a sequence alignment."""

    @classmethod
    def from_column_schema(
        cls,
        names: Sequence[str] | None,
        column_schema: ColumnSchema,
        file_schema: FileSchema | None,
    ) -> Self:
        """Derive the expected columns from the `column_schema` of a fitted encoder."""
        alphabet = infer_model_alphabet(column_schema.categories)
        return cls(names, column_schema.column_types_for_parsing, file_schema, alphabet)

    def accepts_column_count(self, n_columns: int) -> bool:
        """Return whether a file without a header can have `n_columns` columns.

        It can have the features alone, or the training file's columns with or without the targets.
        """
        if n_columns == len(self.column_types):
            return True
        if self.file_schema is None:
            return False
        n_training_columns = self.file_schema.n_columns
        n_targets = len(self.file_schema.target_indices)
        return n_columns in (n_training_columns, n_training_columns - n_targets)
