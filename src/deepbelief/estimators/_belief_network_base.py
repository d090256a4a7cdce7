"""Base class of `DBN` and `GenerativeClassifier`: a stack of RBMs, tied or untied."""

from abc import ABC
from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Self

import numpy as np

from deepbelief.engine import Array, Engine, get_numpy_engine
from deepbelief.estimators._constraints import (
    LayerSizes,
    RandomState,
    allow_integers,
    make_rng,
    resolve_layer_sizes,
)
from deepbelief.estimators._export import BaseExportableEstimator
from deepbelief.estimators._fit_session import FitSession
from deepbelief.estimators._fitted_state import FittedState, decode_common_fields
from deepbelief.estimators._input_validation import InputColumns, RowsLike
from deepbelief.estimators._likelihood_base import BaseLikelihoodEstimator
from deepbelief.estimators._machine_state import MachineState, peek_seeds
from deepbelief.estimators._sample_output import Container, convert_samples, resolve_container
from deepbelief.estimators._training_data import TrainingData
from deepbelief.estimators._warm_start import check_unchanged_architecture
from deepbelief.estimators.description import LayerActivation
from deepbelief.estimators.rbm import RBM
from deepbelief.exceptions import InputError
from deepbelief.inference.gibbs import Clamp
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.models.belief_network import BeliefNetwork
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.models.logit_calibration import LogitCalibration
from deepbelief.preprocessing.feature_encoder import FeatureEncoder
from deepbelief.preprocessing.target_encoders import TargetEncoder
from deepbelief.serialization.input_codecs import decode_target_encoder, encode_target_encoder
from deepbelief.serialization.model_codecs import (
    decode_calibration,
    decode_machine,
    encode_calibration,
    encode_machine,
)
from deepbelief.serialization.trees import Tree, consume_keys, map_optional
from deepbelief.training.layerwise_pretraining import LayerwisePretrainer
from deepbelief.utils.random import draw_seed


@dataclass(frozen=True, kw_only=True, eq=False)
class BeliefNetworkState(FittedState):
    rbms: list[RBM]
    recognition: list[BoltzmannMachine]
    """The upward weights of all layers except the top layer. Empty while the weights are tied."""
    target_encoder: TargetEncoder | None = None
    calibration: LogitCalibration | None = None

    @property
    def machines(self) -> list[BoltzmannMachine]:
        return [rbm._state.machine for rbm in self.rbms]

    @property
    def upward_machines(self) -> list[BoltzmannMachine]:
        """The machines whose weights and hidden biases propagate data upward."""
        return self.recognition + self.machines[len(self.recognition) :]

    @property
    def max_layer_size(self) -> int:
        return max(max(machine.weights.shape) for machine in self.machines)

    def get_network(self, engine: Engine) -> BeliefNetwork:
        recognition = self.cache.get_or_compute(
            ("recognition", engine), lambda: [machine.to(engine) for machine in self.recognition]
        )
        return BeliefNetwork([rbm._state.get_machine(engine) for rbm in self.rbms], recognition)

    def make_marginalizer(self) -> Marginalizer:
        return self.rbms[0]._state.make_marginalizer()

    def get_weight_matrices(self) -> list[np.ndarray]:
        return [machine.weights.to_matrix() for machine in self.upward_machines]

    def to_tree(self) -> Tree:
        return self.encode_common_fields() | {
            "rbms": [rbm._to_tree() for rbm in self.rbms],
            "recognition": [encode_machine(machine) for machine in self.recognition],
            "target_encoder": map_optional(encode_target_encoder, self.target_encoder),
            "calibration": map_optional(encode_calibration, self.calibration),
        }

    @classmethod
    def from_tree(cls, tree: Tree, device: str) -> Self:
        with consume_keys(tree) as node:
            return cls(
                rbms=[RBM._from_tree(rbm, device) for rbm in node.pop("rbms")],
                recognition=[decode_machine(machine) for machine in node.pop("recognition")],
                target_encoder=map_optional(decode_target_encoder, node.pop("target_encoder")),
                calibration=map_optional(decode_calibration, node.pop("calibration")),
                **decode_common_fields(node),
            )


@dataclass(eq=False, repr=False)
class BaseBeliefNetwork(
    BaseExportableEstimator[BeliefNetworkState], BaseLikelihoodEstimator[BeliefNetworkState], ABC
):
    hidden_layer_sizes: LayerSizes = "auto"
    _: KW_ONLY
    up_down_epochs: Annotated[int, allow_integers(0)] = 0

    _state_type = BeliefNetworkState

    @property
    def rbms_(self) -> list[RBM]:
        """The RBM of each layer. After up-down training, all but the last are generative only."""
        return self._state.rbms

    def _resolve_hidden_layer_sizes(
        self, default_sizes: Sequence[int], previous_state: BeliefNetworkState | None
    ) -> list[int]:
        if previous_state is None:
            sizes = resolve_layer_sizes(self.hidden_layer_sizes, default_sizes)
        else:
            sizes = [machine.hidden.size for machine in previous_state.machines]
            check_unchanged_architecture(
                self, previous_state.columns, {"hidden_layer_sizes": sizes}
            )
        if self.up_down_epochs and len(sizes) == 1:
            raise InputError("`up_down_epochs` has no effect with one hidden layer.")
        return sizes

    def _set_result_builder(
        self, session: FitSession, data: TrainingData, pretrainer: LayerwisePretrainer
    ) -> None:
        """Build the fit result from `pretrainer`. An interrupt discards the incomplete stack."""
        session.result.set_builder(
            lambda: self._make_state(data, pretrainer, session.context.rng), keep_on_interrupt=False
        )

    def _make_state(
        self, data: TrainingData, pretrainer: LayerwisePretrainer, rng: np.random.Generator
    ) -> BeliefNetworkState:
        network = pretrainer.copy_belief_network()
        machines = [*network.directed, network.top]
        params = self._get_inherited_params(BaseLikelihoodEstimator, random_state=None)
        seeds = peek_seeds(rng, len(machines))
        rbms: list[RBM] = []
        for machine, trainer, seed in zip(machines, pretrainer.trainers, seeds, strict=True):
            # If the first RBM is also the top RBM, its visible layer includes the label units.
            uses_input_columns = not rbms and machine.visible.size == data.independent_units.size
            columns = data.columns
            if not uses_input_columns:
                columns = InputColumns(FeatureEncoder.make_identity(machine.visible.layout))
            state = MachineState(
                columns=columns,
                machine=machine,
                base_components=trainer.base_components,
                seed=seed,
                history=list(trainer.history),
            )
            rbm = RBM(machine.hidden.size, **params)._set_state(state)
            rbm.visible = self.visible if uses_input_columns else rbm.visible_
            rbms.append(rbm)
        return BeliefNetworkState(
            columns=data.columns,
            rbms=rbms,
            recognition=[] if network.is_tied else network.recognition,
            target_encoder=data.target_encoder,
            history=pretrainer.history,
            scores=pretrainer.trainers[0 if data.target_encoder is None else -1].scores,
        )

    def _get_top_rbm(self) -> RBM:
        """Return a shallow copy of the top RBM, with this estimator's device and verbosity."""
        top_rbm = copy(self.rbms_[-1])
        top_rbm.device = self.device
        top_rbm.verbose = self.verbose
        return top_rbm

    def _propagate_up(self, X: RowsLike, n_layers: int) -> np.ndarray:
        """Return the means after `n_layers` layers, each computed from the previous means."""
        table = self._encode_and_impute(X)
        network = self._state.get_network(table.engine)

        def compute_means(values: Array) -> Array:
            for machine in [*network.recognition, network.top][:n_layers]:
                values = machine.compute_hidden_means(values)
            return values

        return table.map(compute_means, self._state.max_layer_size, accept_sparse=n_layers > 0)

    def _compute_activations(self, values: np.ndarray) -> list[LayerActivation]:
        network = self._state.get_network(get_numpy_engine())
        activations = []
        for machine in [*network.recognition, network.top]:
            n_label_units = machine.visible.size - values.shape[1]
            values = machine.compute_hidden_means(np.pad(values, ((0, 0), (0, n_label_units))))
            activations.append(LayerActivation(values, machine.hidden.binary))
        return activations

    def _sample_rows(
        self, n: int, clamp: Clamp | None, random_state: RandomState, container: Container
    ) -> Any:
        """Return `n` rows, sampled from the top RBM and then through the directed layers."""
        state = self._state
        allow_integers(1).check_value("n", n)
        output_type = resolve_container(container, state.columns)
        context = self._make_context(make_rng(random_state))
        engine = context.engine
        top_states = self.rbms_[-1]._sample_states(n, clamp, context)
        n_label_units = 0 if state.target_encoder is None else state.target_encoder.n_outputs
        features = engine.asarray(top_states[:, : top_states.shape[1] - n_label_units])
        random = engine.make_random_stream(draw_seed(context.rng))
        v = state.get_network(engine).sample_ancestrally(features, random)[0]
        samples = self.encoder_.decode_table(engine.to_numpy(v), match_format=True)
        return convert_samples(samples, state.columns, output_type)
