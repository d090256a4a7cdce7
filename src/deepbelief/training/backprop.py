"""Backpropagation (Rumelhart, Hinton and Williams 1986) of the targets' log-likelihood."""

import numpy as np

from deepbelief.data.dataset import Batch
from deepbelief.engine import Array, GradientFactors, ProcessGroup, RandomStream
from deepbelief.models.feedforward import FeedforwardNetwork
from deepbelief.training.algorithm import TrainingAlgorithm
from deepbelief.training.config import BackpropConfig
from deepbelief.training.layer_optimizer import LayerOptimizer
from deepbelief.training.state import TrainState, get_parameter_views
from deepbelief.units import Units

_DIFFERENCE_STEP = 2**-6  # Balances truncation and rounding errors in float32.


class Backprop(TrainingAlgorithm[FeedforwardNetwork]):
    """Backpropagation. For a layer with input x and weights W, the gradient is x' delta, where

        delta = target - output             at the output layer, and
        delta = (delta_next W_next') f'     at a hidden layer with activation f.

    The target is a one-hot label, a real vector, or the input if `batch.targets` is None.
    """

    def __init__(
        self,
        network: FeedforwardNetwork,
        config: BackpropConfig,
        random: RandomStream,
        process_group: ProcessGroup,
    ) -> None:
        super().__init__(network, config.optimization.optimizer, process_group)
        self._keep_probability = 1.0 - config.dropout
        self._input_keep_probability = 1.0 - config.input_dropout
        self._label_smoothing = config.label_smoothing
        self._class_indices = self.engine.as_indices(np.arange(network.output.size))
        self._layer_optimizers = [
            LayerOptimizer(layer.weights, layer.bias, self.optimizer, process_group)
            for layer in network.layers
        ]
        self.state = TrainState(
            parameters={"model": get_parameter_views(network)},
            optimizer_state={
                "layers": [optimizer.get_state_views() for optimizer in self._layer_optimizers]
            },
            random=random,
        )

    def apply_update(self, batch: Batch, step_parameters: Array) -> None:
        network = self.model
        inputs, derivatives = self._compute_layer_inputs(batch.values)
        delta = self._make_targets(batch) - network.forward(inputs[-1], -1)
        for index in reversed(range(len(inputs))):
            factors = GradientFactors(inputs[index], delta, batch.weights)
            if index > 0:  # Uses the weights before their update.
                delta = network.layers[index].weights.adjoint(delta)
                if index - 1 in derivatives:
                    delta = delta * derivatives[index - 1]
                elif index - 1 != network.code_layer:
                    delta = self.engine.sigmoid_backward(
                        delta, inputs[index], self._keep_probability
                    )
            self._layer_optimizers[index].apply_step(factors, step_parameters)

    def _compute_layer_inputs(self, values: Array) -> tuple[list[Array], dict[int, Array]]:
        """Return each layer's input after dropout, and f' by layer index for `top_units`."""
        network = self.model
        random = self.state.random
        if self._input_keep_probability < 1:
            values = random.dropout(values, self._input_keep_probability)
        inputs = [values]
        derivatives = {}
        for index, layer in enumerate(network.layers[:-1]):
            if (units := network.get_hidden_units(index)) is not None:
                field = layer.weights.forward(inputs[-1])
                mask = random.dropout(self.engine.xp.ones_like(field), self._keep_probability)
                inputs.append(mask * units.mean(field))
                derivatives[index] = mask * _differentiate_mean(units, field)
            elif index == network.code_layer or self._keep_probability == 1:
                inputs.append(network.forward(inputs[-1], index, index + 1))
            else:
                field = layer.weights.forward(inputs[-1])
                inputs.append(
                    random.apply_sigmoid_dropout(field, layer.bias, self._keep_probability)
                )
        return inputs, derivatives

    def _make_targets(self, batch: Batch) -> Array:
        targets = batch.values if batch.targets is None else batch.targets
        if targets.ndim == 1:
            targets = self.engine.asarray(targets[:, None] == self._class_indices)
        if smoothing := self._label_smoothing:
            targets = (1 - smoothing) * targets + smoothing / len(self._class_indices)
        return targets


def _differentiate_mean(units: Units, field: Array) -> Array:
    """Return d `units.mean` / d `field` by central differences, which apply to every unit type."""
    difference = units.mean(field + _DIFFERENCE_STEP) - units.mean(field - _DIFFERENCE_STEP)
    return difference / (2 * _DIFFERENCE_STEP)
