"""Unit types. Each is defined in one module of this package, and registered under its `kind`."""

import importlib
import pkgutil
from collections.abc import Sequence

import numpy as np

from deepbelief.engine import Engine
from deepbelief.units.base import UNIT_TYPES, Units
from deepbelief.units.layout import Layout
from deepbelief.units.mixed import Mixed

__all__ = ["UNIT_TYPES", "Layout", "Units", "join_units", "make_units", "select_units"]

# Importing a module registers the unit types that it defines.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def make_units(engine: Engine, layout: Layout) -> Units:
    """Return a layer with this `layout`, and with all parameters set to zero."""
    first_kind = layout.kinds[0]
    unit_type = UNIT_TYPES[first_kind] if layout.has_only_kind(first_kind) else Mixed
    return unit_type(engine, layout)


def join_units(layers: Sequence[Units]) -> Units:
    """Concatenate `layers` into one layer. A parameter that a layer lacks is zero for its units."""
    layout = Layout(
        np.concatenate([layer.layout.kinds for layer in layers]),
        np.concatenate([layer.layout.sizes for layer in layers]),
    )
    joined_units = make_units(layers[0].engine, layout)
    layer_values = [layer.to_numpy() for layer in layers]
    joined_values = {}
    for name in joined_units.parameters:
        parts = [values.get(name, np.zeros_like(values["bias"])) for values in layer_values]
        joined_values[name] = np.concatenate(parts)
    return joined_units.with_values(joined_values)


def select_units(units: Units, variables: np.ndarray) -> Units:
    """Return a layer with a copy of the variables at the ascending indices `variables`."""
    layout = units.layout
    is_selected = np.isin(layout.variable_indices, variables)
    selected_units = make_units(units.engine, layout.select_variables(variables))
    values = units.to_numpy()
    return selected_units.with_values(
        {name: values[name][is_selected] for name in selected_units.parameters}
    )
