"""Serialization of models. The keys are part of the file format, unlike the field names."""

from deepbelief.engine import get_numpy_engine
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.models.boltzmann_machine import BoltzmannMachine, make_weight_operator
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.models.logit_calibration import LogitCalibration
from deepbelief.serialization.trees import Tree, consume_keys, map_optional
from deepbelief.units import Layout, Units, make_units


def encode_machine(machine: BoltzmannMachine) -> Tree:
    return {
        "visible": encode_units(machine.visible),
        "hidden": encode_units(machine.hidden),
        "weights": machine.get_weight_matrices(),
    }


def decode_machine(tree: Tree) -> BoltzmannMachine:
    with consume_keys(tree) as node:
        matrices = node.pop("weights")
        engine = get_numpy_engine(matrices[0].dtype)
        return BoltzmannMachine(
            decode_units(node.pop("visible")).to(engine),
            decode_units(node.pop("hidden")).to(engine),
            make_weight_operator(engine, matrices),
        )


def encode_units(units: Units) -> Tree:
    return {"layout": _encode_layout(units.layout), "parameters": units.to_numpy()}


def decode_units(tree: Tree) -> Units:
    with consume_keys(tree) as node:
        layout = _decode_layout(node.pop("layout"))
        parameters = node.pop("parameters")
    # Checked first, since the layout determines how much memory is allocated.
    if layout.n_units != len(parameters["bias"]):
        raise ValueError(f"a layout of {layout.n_units} units has {len(parameters['bias'])} biases")
    units = make_units(get_numpy_engine(), layout)
    if parameters.keys() != units.parameters.keys():
        raise ValueError(f"expected the keys {sorted(units.parameters)}, got {sorted(parameters)}")
    return units.with_values(parameters)


def encode_network(network: FeedforwardNetwork) -> Tree:
    return {
        "layers": [
            {"weights": layer.weights.to_matrix(), "bias": layer.bias} for layer in network.layers
        ],
        "output": _encode_layout(network.output.layout),
        "code_layer": network.code_layer,
        "top_units": map_optional(encode_units, network.top_units),
    }


def decode_network(tree: Tree) -> FeedforwardNetwork:
    with consume_keys(tree) as node:
        layers = []
        for layer_tree in node.pop("layers"):
            with consume_keys(layer_tree) as layer:
                layers.append((layer.pop("weights"), layer.pop("bias")))
        engine = get_numpy_engine(layers[0][0].dtype)
        output = _decode_layout(node.pop("output"))
        top_units = map_optional(decode_units, node.pop("top_units"))
        return FeedforwardNetwork(engine, layers, output, node.pop("code_layer"), top_units)


def encode_calibration(calibration: LogitCalibration) -> Tree:
    return {"slopes": calibration.slopes, "shifts": calibration.shifts}


def decode_calibration(tree: Tree) -> LogitCalibration:
    with consume_keys(tree) as node:
        return LogitCalibration(node.pop("slopes"), node.pop("shifts"))


def encode_marginalizer(marginalizer: Marginalizer) -> Tree:
    return {
        "machine": encode_machine(marginalizer.machine),
        "initial_means": marginalizer.initial_means,
    }


def decode_marginalizer(tree: Tree) -> Marginalizer:
    with consume_keys(tree) as node:
        return Marginalizer(decode_machine(node.pop("machine")), node.pop("initial_means"))


def _encode_layout(layout: Layout) -> Tree:
    return {"kinds": layout.kinds, "sizes": layout.sizes}


def _decode_layout(tree: Tree) -> Layout:
    with consume_keys(tree) as node:
        layout = Layout(node.pop("kinds"), node.pop("sizes"))
    if layout.sizes.min() < 1:
        raise ValueError(f"a variable has {layout.sizes.min()} units")
    return layout
