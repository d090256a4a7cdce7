"""Stochastic maximum likelihood: the gradient for W is E_data[v h] - E_model[v h].

In a deep Boltzmann machine, mean-field inference gives the first term, and the objective is the
variational bound (Salakhutdinov and Hinton 2009).
"""

from deepbelief.data.dataset import Batch
from deepbelief.engine import Array, ArrayTree, GradientFactors, ProcessGroup, RandomStream
from deepbelief.inference.mean_field import append_even_layer_means
from deepbelief.inference.missing_values import sample_missing_values
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.spectral_constraint import SpectralConstraint, has_unbounded_layers
from deepbelief.training.algorithm import TrainingAlgorithm
from deepbelief.training.config import MachineConfig
from deepbelief.training.negative_phase import (
    SAMPLERS,
    PhaseSamples,
    add_discriminative_samples,
    resample_labels,
)
from deepbelief.training.state import TrainState, get_parameter_views

_MEAN_UPDATE_RATE = 0.01


class MaximumLikelihood(TrainingAlgorithm[BoltzmannMachine]):
    """The stochastic gradient update of a Boltzmann machine's log-likelihood.

    With centering (Melchior, Fischer and Wiskott 2016), steps are taken in the parameters of

        E = U(v) + U(h) - (v - mu) W (h - lambda)',

    where mu and lambda are the data's mean activations. The model stores the uncentered biases
    b - W lambda and c - mu W. A step dW shifts them; updating mu or lambda leaves them fixed.
    """

    def __init__(
        self,
        rbm: BoltzmannMachine,
        config: MachineConfig,
        initial_v: Array,
        visible_mean: Array,
        random: RandomStream,
        process_group: ProcessGroup,
    ) -> None:
        """Create the training state. `initial_v` has one row for each chain of all processes."""
        super().__init__(rbm, config.optimization.optimizer, process_group)
        engine = self.engine
        self.config = config
        local_v = initial_v[process_group.get_local_slice(len(initial_v))]
        self.sampler = SAMPLERS[config.sampler.method](rbm, config.sampler, local_v)
        self.visible_mean = engine.copy(visible_mean)
        self.hidden_mean = engine.copy(engine.xp.mean(rbm.compute_hidden_means(initial_v), axis=0))
        self._weight_moments = rbm.weights.make_moments()
        self._unit_moments = [
            {name: engine.zeros((2, layer.size)) for name in layer.parameters}
            for layer in rbm.layers
        ]
        # A hidden unit's scale is redundant with the norm of its weights, so it stays at 1.
        hidden_shape_names = [name for name in rbm.hidden.shape_names if name != "log_scale"]
        self._shape_names = (rbm.visible.shape_names, hidden_shape_names)
        self._constraint = SpectralConstraint(rbm) if has_unbounded_layers(rbm) else None
        optimizer_state: dict[str, ArrayTree] = {
            "weights": rbm.weights.get_views(self._weight_moments),
            "visible": self._unit_moments[0],
            "hidden": self._unit_moments[1],
        }
        if self._constraint is not None:
            optimizer_state["singular_vector"] = self._constraint.singular_vector
        self.state = TrainState(
            parameters={
                "model": get_parameter_views(rbm),
                "visible_mean": self.visible_mean,
                "hidden_mean": self.hidden_mean,
            },
            optimizer_state=optimizer_state,
            sampler_state=self.sampler.get_state_views(),
            random=random,
        )

    def apply_update(self, batch: Batch, step_parameters: Array) -> None:
        self.update_from_visible(self._infer_visible(batch), batch.weights, step_parameters)

    def update_from_visible(self, v: Array, weights: Array, step_parameters: Array) -> PhaseSamples:
        """Apply one update for the visible values `v`, and return the negative-phase samples."""
        rbm = self.model
        random = self.state.random
        positive = PhaseSamples.from_visible(rbm, v, rbm.weights.forward(v), weights)
        if discriminative_weight := self.config.discriminative_weight:
            relabeled_samples = resample_labels(rbm, positive, random)
            samples = self.sampler.draw_samples(positive, random)
            negative = add_discriminative_samples(
                rbm, samples, relabeled_samples, discriminative_weight
            )
        else:
            samples = self.sampler.draw_samples(positive, random)
            negative = samples
        for layer_index, names in enumerate(self._shape_names):
            if names:
                self._update_shape_parameters(layer_index, positive, negative, step_parameters)
        self._update_weights_and_biases(positive, negative, step_parameters)
        if self._constraint is not None:
            self._constraint((self.visible_mean, self.hidden_mean))
        return samples

    def _infer_visible(self, batch: Batch) -> Array:
        """Return the positive phase's values of all visible units, observed or not."""
        v = batch.values
        random = self.state.random
        if batch.has_missing:
            v = sample_missing_values(self.model, v, self.visible_mean, random)
        if self.config.sample_inputs:
            v = self.engine.asarray(random.uniform(v.shape) < v)
        if self.model.block_operator is not None:
            v = append_even_layer_means(self.model, v, self.config.mean_field_steps)
            deviation = self._average_rows(batch.weights, v - self.visible_mean)
            self.visible_mean += _MEAN_UPDATE_RATE * deviation
        return v

    def _update_weights_and_biases(
        self, positive: PhaseSamples, negative: PhaseSamples, step_parameters: Array
    ) -> None:
        rbm = self.model
        centered = self.config.centered
        sparsity_target = self.config.penalties.sparsity_target
        h = positive.h
        if sparsity_target is not None:
            h = h + (sparsity_target - self.hidden_mean)
        statistics = rbm.weights.apply_gradient_step(
            (
                GradientFactors(positive.v, h, positive.weights),
                GradientFactors(negative.v, negative.h, -negative.weights),
            ),
            (self.visible_mean, self.hidden_mean) if centered else None,
            self._weight_moments,
            self.optimizer,
            step_parameters,
            self._compute_shrinkage(),
            self.process_group,
        )
        for layer, moments, gradient, shift in (
            (rbm.visible, self._unit_moments[0], statistics.input_sum, statistics.input_bias_shift),
            (
                rbm.hidden,
                self._unit_moments[1],
                statistics.output_sum,
                statistics.output_bias_shift,
            ),
        ):
            self.engine.apply_gradient_step(
                layer.bias, gradient, moments["bias"], self.optimizer, step_parameters, shift
            )
        if sparsity_target is not None or (self._constraint is not None and not centered):
            deviation = self._average_rows(positive.weights, positive.h - self.hidden_mean)
            self.hidden_mean += _MEAN_UPDATE_RATE * deviation
        elif centered:  # The weight step has already computed the same deviation.
            self.hidden_mean += _MEAN_UPDATE_RATE * statistics.first_output_sum

    def _update_shape_parameters(
        self,
        layer_index: int,
        positive: PhaseSamples,
        negative: PhaseSamples,
        step_parameters: Array,
    ) -> None:
        engine = self.engine
        layer = self.model.layers[layer_index]
        data_statistics = self._compute_shape_statistics(layer_index, positive)
        model_statistics = self._compute_shape_statistics(layer_index, negative)
        for name in self._shape_names[layer_index]:
            gradient = engine.compute_weighted_sum(positive.weights, data_statistics[name])
            gradient -= engine.compute_weighted_sum(negative.weights, model_statistics[name])
            (gradient,) = self.process_group.all_reduce_sum(gradient)
            moments = self._unit_moments[layer_index][name]
            engine.apply_gradient_step(
                layer.parameters[name], gradient, moments, self.optimizer, step_parameters
            )
        layer.constrain()

    def _compute_shape_statistics(self, layer_index: int, phase: PhaseSamples) -> dict[str, Array]:
        layer = self.model.layers[layer_index]
        if phase.averaged_layer == layer_index:
            return layer.mean_shape_statistics(phase.field)
        return layer.shape_statistics(phase.h if layer_index else phase.v)

    def _compute_shrinkage(self) -> Array | None:
        """Return each hidden unit's coefficient of -sign(W) in the gradient of the L1 penalties."""
        penalties = self.config.penalties
        if penalties.l1_squared:
            norms = self.model.weights.compute_column_l1_norms()
            return penalties.l1 + penalties.l1_squared / self.model.visible.size * norms
        if penalties.l1:
            return self.engine.zeros((self.model.hidden.size,)) + penalties.l1
        return None

    def _average_rows(self, weights: Array, rows: Array) -> Array:
        return self.process_group.all_reduce_sum(self.engine.compute_weighted_sum(weights, rows))[0]
