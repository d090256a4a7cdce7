"""Up-down training, or contrastive wake-sleep (Hinton, Osindero and Teh 2006).

The wake phase samples states upward from the data. Each directed layer learns to predict the
states below it, and the top RBM learns from the highest ones. The sleep phase samples downward from
the top RBM's chains, and each recognition layer learns to predict the states above it.
"""

from collections.abc import Sequence

import numpy as np

from deepbelief.data.dataset import Batch
from deepbelief.engine import Array, GradientFactors
from deepbelief.models.belief_network import BeliefNetwork
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.training.algorithm import TrainingAlgorithm
from deepbelief.training.layer_optimizer import LayerOptimizer
from deepbelief.training.maximum_likelihood import MaximumLikelihood
from deepbelief.training.state import TrainState, get_parameter_views


class WakeSleep(TrainingAlgorithm[BeliefNetwork]):
    def __init__(self, lower_rbms: Sequence[BoltzmannMachine], top: MaximumLikelihood) -> None:
        """Untie copies of `lower_rbms` under the RBM that `top` trains."""
        directed = [rbm.to(top.engine) for rbm in lower_rbms]
        recognition = [rbm.to(top.engine) for rbm in lower_rbms]
        network = BeliefNetwork([*directed, top.model], recognition)
        super().__init__(network, top.optimizer, top.process_group)
        self._top = top
        self._directed_optimizers = [
            LayerOptimizer(
                rbm.weights, rbm.visible.bias, top.optimizer, top.process_group, is_input_bias=True
            )
            for rbm in directed
        ]
        self._recognition_optimizers = [
            LayerOptimizer(rbm.weights, rbm.hidden.bias, top.optimizer, top.process_group)
            for rbm in recognition
        ]
        n_classes = top.model.visible.size - directed[-1].hidden.size
        self._class_indices = self.engine.as_indices(np.arange(n_classes))
        self.state = TrainState(
            parameters={"model": get_parameter_views(network)},
            optimizer_state={
                "directed": [layer.get_state_views() for layer in self._directed_optimizers],
                "recognition": [layer.get_state_views() for layer in self._recognition_optimizers],
                "top": top.state.optimizer_state,
                "top_hidden_mean": top.hidden_mean,
            },
            sampler_state=top.state.sampler_state,
            random=top.state.random,
        )

    def apply_update(self, batch: Batch, step_parameters: Array) -> None:
        network = self.model
        engine = self.engine
        random = self.state.random
        wake_states = [batch.values]
        for rbm in network.recognition:
            wake_states.append(rbm.sample_hidden(wake_states[-1], random))

        top_v = wake_states[-1]
        if batch.targets is not None:
            one_hot = engine.asarray(batch.targets[:, None] == self._class_indices)
            top_v = engine.xp.concat([top_v, one_hot], axis=1)
        samples = self._top.update_from_visible(top_v, batch.weights, step_parameters)
        top_states = samples.v
        if samples.averaged_layer == 0:  # Then samples.v holds means.
            top_states = network.top.visible.sample(samples.field, random)
        features = engine.asarray(top_states[:, : wake_states[-1].shape[1]])
        sleep_states = network.sample_ancestrally(features, random)

        for index, rbm in enumerate(network.directed):
            v, h = wake_states[index : index + 2]
            factors = GradientFactors(v - rbm.compute_visible_means(h), h, batch.weights)
            self._directed_optimizers[index].apply_step(factors, step_parameters)
        for index, rbm in enumerate(network.recognition):
            v, h = sleep_states[index : index + 2]
            factors = GradientFactors(v, h - rbm.compute_hidden_means(v), samples.weights)
            self._recognition_optimizers[index].apply_step(factors, step_parameters)
