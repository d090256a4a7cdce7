"""Extension of a pretrained model by the categories that only the fine-tuning rows have."""

from dataclasses import replace

import numpy as np

from deepbelief.data.column_table import (
    Column,
    ColumnTable,
    RawRows,
    is_text_array,
    make_text_array,
)
from deepbelief.estimators._input_validation import InputColumns
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.models.boltzmann_machine import BoltzmannMachine, make_weight_operator
from deepbelief.preprocessing.column_schema import ColumnSchema
from deepbelief.preprocessing.encoder_rules import MIN_ROWS_PER_VALUE
from deepbelief.preprocessing.feature_encoder import FeatureEncoder, UnitRanges
from deepbelief.preprocessing.schema_inference import MAX_CATEGORIES
from deepbelief.units import Layout, make_units
from deepbelief.utils.chunking import collect_blocks


def extend_columns(
    columns: InputColumns, rows: RawRows, is_selected: np.ndarray, requested_kinds: np.ndarray
) -> InputColumns:
    """Return `columns` with the unknown categories of the selected `rows` after the known ones.

    As in a first fit, a category needs `MIN_ROWS_PER_VALUE` rows unless its column's entry in
    `requested_kinds` is "categorical".
    """
    encoder = columns.encoder
    schema = encoder.schema
    column_indices = np.flatnonzero(schema.is_categorical & (schema.sizes > 0))
    if len(column_indices) == 0:
        return columns
    table = ColumnTable.from_array(rows)
    aligned = schema.align_categories(table, columns.names)
    is_unknown = collect_blocks(lambda block: aligned[block][:, column_indices] < 0, *table.shape)
    is_unknown &= is_selected[:, None]
    if not is_unknown.any():
        return columns
    cells = collect_blocks(lambda block: table.cells[block][:, column_indices], *table.shape)
    categories = list(schema.categories)
    for index, values, mask in zip(column_indices, cells.T, is_unknown.T, strict=True):
        if not mask.any():
            continue
        column = Column(table.logical_types[index], values[mask], table.categories[index])
        min_count = 1 if requested_kinds[index] == "categorical" else MIN_ROWS_PER_VALUE
        categories[index] = _append_categories(
            categories[index], column.to_categorical(), min_count
        )
    extended_schema = replace(schema, categories=categories)
    source_units = _find_source_units(schema, extended_schema)
    extended_encoder = FeatureEncoder(
        encoder.kinds[source_units],
        encoder.affine.offset[source_units],
        encoder.affine.scale[source_units],
        encoder.is_user_specified[source_units],
        encoder.is_two_valued[source_units],
        extended_schema,
        UnitRanges(*(bounds[:, source_units] for bounds in encoder.ranges)),
    )
    return replace(columns, encoder=extended_encoder)


def extend_marginalizer(
    marginalizer: Marginalizer, schema: ColumnSchema, extended_schema: ColumnSchema
) -> Marginalizer:
    """Return `marginalizer` with a visible unit for each category that `schema` lacks.

    The new categories of a column copy the weights of its last category, and share its probability.
    """
    machine = marginalizer.machine
    source_units = _find_source_units(schema, extended_schema)
    matrices = machine.get_weight_matrices()
    matrices[0] = matrices[0][source_units]
    # The visible units of a DBM continue with its even hidden layers.
    source_units = np.append(source_units, np.arange(schema.n_units, machine.visible.size))
    copy_counts = np.bincount(source_units)[source_units]
    layout = machine.visible.layout
    extended_layout = Layout(layout.kinds, np.bincount(layout.variable_indices[source_units]))
    parameters = {name: values[source_units] for name, values in machine.visible.to_numpy().items()}
    parameters["bias"] -= np.log(copy_counts)
    extended_machine = BoltzmannMachine(
        make_units(machine.engine, extended_layout).with_values(parameters),
        machine.hidden,
        make_weight_operator(machine.engine, matrices),
    )
    initial_means = machine.engine.to_numpy(marginalizer.initial_means)[source_units]
    return Marginalizer(extended_machine, initial_means / copy_counts)


def _append_categories(known: np.ndarray | None, column: Column, min_count: int) -> np.ndarray:
    """Return `known`, and the most frequent values in at least `min_count` rows of `column`."""
    assert known is not None
    assert column.categories is not None
    counts = np.bincount(column.numbers.astype(np.intp))
    indices = np.argsort(-counts, kind="stable")[: max(MAX_CATEGORIES - len(known), 0)]
    indices = np.sort(indices[counts[indices] >= min_count])
    if len(indices) == 0:
        return known
    if not (is_text_array(known) or is_text_array(column.categories)):
        return np.append(known, column.categories[indices])
    known_names = Column("number", np.empty(0), known).format_categories().tolist()
    return make_text_array(known_names + column.format_categories()[indices].tolist())


def _find_source_units(schema: ColumnSchema, extended_schema: ColumnSchema) -> np.ndarray:
    """Return each extended unit's index in `schema`, or that of its column's last unit if new."""
    column_indices = extended_schema.variable_indices
    offsets = np.arange(extended_schema.n_units) - extended_schema.starts[column_indices]
    return schema.starts[column_indices] + np.minimum(offsets, schema.sizes[column_indices] - 1)
