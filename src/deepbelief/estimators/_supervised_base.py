"""Base class of networks with generative pretraining and supervised fine-tuning."""

from abc import ABC
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.frozen import FrozenEstimator

from deepbelief.data.dataset import Split
from deepbelief.engine import get_numpy_engine
from deepbelief.estimators._category_extension import extend_columns, extend_marginalizer
from deepbelief.estimators._config_resolution import resolve_stack_configs
from deepbelief.estimators._constraints import resolve_layer_sizes
from deepbelief.estimators._fine_tuning import FineTuningSetup, expand_split
from deepbelief.estimators._fit_session import FitSession
from deepbelief.estimators._input_validation import InputColumns, RowsLike, check_sample_weight
from deepbelief.estimators._network_base import BasePretrainedNetwork
from deepbelief.estimators._network_state import InputExpansion, NetworkState
from deepbelief.estimators._training_data import TrainingData, load_training_data, split_dataset
from deepbelief.estimators._warm_start import check_unchanged_architecture
from deepbelief.estimators.dbm import DBM
from deepbelief.estimators.dbn import DBN
from deepbelief.exceptions import InputError
from deepbelief.export.ops import ExportStep, make_network_steps
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.preprocessing.piecewise_linear import MAX_ENCODED_COLUMNS, PiecewiseLinearEncoder
from deepbelief.preprocessing.target_encoders import ClassWeight, TargetEncoder
from deepbelief.preprocessing.unit_selection import get_requested_kinds
from deepbelief.serialization.input_codecs import decode_piecewise_linear, encode_piecewise_linear
from deepbelief.serialization.trees import Tree, map_optional
from deepbelief.training.context import ExecutionContext
from deepbelief.training.defaults import compute_network_sizes
from deepbelief.training.fingerprint import compute_checksum
from deepbelief.training.layerwise_pretraining import impute_split, pretrain_stack
from deepbelief.training.network_initialization import (
    LayerParameters,
    get_encoder_layer,
    initialize_predictor,
)
from deepbelief.training.stage import HistoryRecord
from deepbelief.utils.errors import warn_user

_MAX_ROWS_FOR_QUANTILES = 20_000
_MAX_CELLS_FOR_QUANTILES = 1 << 23


class PretrainingResult(NamedTuple):
    machines: Sequence[BoltzmannMachine]
    """The RBMs of a stack from the bottom up, or one deep Boltzmann machine."""
    marginalizer: Marginalizer
    """The marginalizer of `machines[0]`, on the training engine."""
    history: list[HistoryRecord]


@dataclass(eq=False, repr=False, kw_only=True)
class BaseSupervisedNetwork(BasePretrainedNetwork[NetworkState], ABC):
    """Base class of supervised networks, which are pretrained as a stack of RBMs by default.

    `DBMClassifier` overrides `_pretrain_machines` and `_unroll_machines`.
    """

    pretrained: DBN | DBM | FrozenEstimator | None = None

    _state_type = NetworkState
    _pretrained_type: ClassVar[type[DBN] | type[DBM]] = DBN

    # The hyperparameter `pretrained`

    def __sklearn_clone__(self) -> Self:
        """Share `pretrained` with the clone, which would otherwise get an unfitted copy."""
        template = copy(self)
        template.pretrained = None
        clone = super(BaseSupervisedNetwork, template).__sklearn_clone__()
        return clone.set_params(pretrained=self.pretrained)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the hyperparameters.

        Parameters
        ----------
        deep : bool
            Ignored, since the hyperparameters of the fitted `pretrained` cannot be tuned.

        Returns
        -------
        dict
        """
        return super().get_params(deep=False)

    def _get_pretrained(self) -> DBN | DBM | None:
        if isinstance(self.pretrained, FrozenEstimator):
            return self.pretrained.estimator
        return self.pretrained

    def _validate_hyperparameters(self) -> None:
        super()._validate_hyperparameters()
        pretrained = self._get_pretrained()
        if pretrained is None:
            return
        if not (
            isinstance(pretrained, self._pretrained_type) and pretrained.__sklearn_is_fitted__()
        ):
            raise InputError(
                f"`pretrained` of {type(self).__name__} must be a fitted "
                f"{self._pretrained_type.__name__} (in a parameter grid, wrapped in "
                f"sklearn.frozen.FrozenEstimator); got {self.pretrained!r}."
            )
        self._check_unused_pretraining_params("`pretrained`")
        if self.pretrain_epochs not in ("auto", 0):
            raise InputError("`pretrain_epochs` has no effect with `pretrained`.")
        sizes = [matrix.shape[1] for matrix in pretrained._state.get_weight_matrices()]
        check_unchanged_architecture(self, pretrained._state.columns, {"hidden_layer_sizes": sizes})

    def _compute_job_fingerprint(
        self, context: ExecutionContext, previous_state: NetworkState | None
    ) -> dict[str, str]:
        fingerprint = super()._compute_job_fingerprint(context, previous_state)
        if (pretrained := self._get_pretrained()) is not None:
            fingerprint["pretrained"] = compute_checksum(*pretrained._state.get_weight_matrices())
        return fingerprint

    def _to_tree(self) -> Tree:
        tree = super()._to_tree()
        if (pretrained := self._get_pretrained()) is not None:
            tree["parameters"]["pretrained"] = pretrained._to_tree()
        return tree

    @classmethod
    def _from_tree(cls, tree: Tree, device: str) -> Self:
        estimator = super()._from_tree(tree, device)
        if (pretrained := tree["parameters"]["pretrained"]) is not None:
            estimator.pretrained = cls._pretrained_type._from_tree(pretrained, device)
        return estimator

    # The steps of `fit`

    def _load_data(
        self,
        session: FitSession,
        previous_state: NetworkState | None,
        target_encoder: TargetEncoder | type[TargetEncoder],
        class_weight: ClassWeight = None,
    ) -> TrainingData:
        """Encode the data, with any encoders of `previous_state` or of `pretrained`."""
        pretrained = self._get_pretrained()
        source = (
            previous_state
            if previous_state is not None or pretrained is None
            else pretrained._state
        )
        if session.arguments.X_unlabeled is not None:
            if source is not None:
                raise InputError(
                    "`X_unlabeled` has no effect on a model that is already pretrained."
                )
            if self.pretrain_epochs == 0:
                warn_user(
                    "With `pretrain_epochs=0`, `X_unlabeled` affects only the column scaling."
                )
        columns = None if source is None else source.columns
        if previous_state is None and columns is not None:
            columns = self._add_new_categories(columns, session)
        return load_training_data(
            session,
            self.visible,
            columns,
            target_encoder if previous_state is None else previous_state.target_encoder,
            class_weight,
        )

    def _add_new_categories(self, columns: InputColumns, session: FitSession) -> InputColumns:
        """Return the `columns` of `pretrained`, with the categories that only `X` has."""
        has_categories = columns.encoder.schema.is_categorical.any()
        if not (has_categories and session.context.get_encoder_rules().extends_categories):
            return columns
        rows = columns.validate_rows(session.arguments.X, session.estimator_name)
        weights = check_sample_weight(session.arguments.sample_weight, rows.shape[0])
        requested_kinds = get_requested_kinds(self.visible, columns.names)
        return extend_columns(columns, rows, weights > 0, requested_kinds)

    def _initialize_network(
        self,
        session: FitSession,
        data: TrainingData,
        split: Split,
        previous_state: NetworkState | None,
        class_pseudocount: float = 0.0,
    ) -> FineTuningSetup:
        """Continue from `previous_state`; or else pretrain, unroll and add an output layer."""
        if previous_state is not None:
            return FineTuningSetup.from_fitted(self, previous_state, split)
        assert data.target_encoder is not None
        context = session.context
        pretraining = self._get_or_run_pretraining(session, data)
        marginalizer = pretraining.marginalizer
        split = impute_split(split, marginalizer)
        layers, expansion = self._unroll_machines(pretraining.machines, data, split, context)
        split = expand_split(split, expansion, marginalizer, len(layers[0].weights))
        n_outputs = data.target_encoder.n_outputs
        hidden = pretraining.machines[-1].hidden  # Lower layers are always Bernoulli.
        top_units = None if hidden.kind == "bernoulli" else hidden
        state = NetworkState(
            columns=data.columns,
            network=initialize_predictor(
                layers, split.training, n_outputs, context.rng, class_pseudocount, top_units
            ),
            imputation_model=marginalizer.to(get_numpy_engine(np.float32)),
            expansion=expansion,
            target_encoder=data.target_encoder,
            history=pretraining.history,
        )
        return FineTuningSetup(state, split)

    def _get_or_run_pretraining(self, session: FitSession, data: TrainingData) -> PretrainingResult:
        if (pretrained := self._get_pretrained()) is not None:
            if isinstance(pretrained, DBN):
                machines = pretrained._state.upward_machines
            else:
                machines = [pretrained._state.machine]
            marginalizer = pretrained._state.make_marginalizer()
            schema = pretrained._state.columns.encoder.schema
            extended_schema = data.columns.encoder.schema
            if extended_schema.n_units > schema.n_units:
                # After up-down training, the upward machine differs from the generative one.
                upward = Marginalizer(machines[0], marginalizer.initial_means)
                machines = [
                    extend_marginalizer(upward, schema, extended_schema).machine,
                    *machines[1:],
                ]
                marginalizer = extend_marginalizer(marginalizer, schema, extended_schema)
            return PretrainingResult(machines, marginalizer.to(session.context.engine), [])
        default_sizes = compute_network_sizes(len(data.all_rows), data.independent_units.size)
        sizes = resolve_layer_sizes(self.hidden_layer_sizes, default_sizes)
        params = self._get_pretraining_params()
        split = split_dataset(session, "pretraining_split", data.all_rows, None, params)
        return self._pretrain_machines(data, split, sizes, session.context)

    def _pretrain_machines(
        self, data: TrainingData, split: Split, sizes: Sequence[int], context: ExecutionContext
    ) -> PretrainingResult:
        units = data.independent_units
        params = self._get_pretraining_params()
        configs = resolve_stack_configs(params, split, units.size, sizes, is_pretraining=True)
        stack = pretrain_stack(split, units, configs, context)
        return PretrainingResult(stack.rbms, stack.marginalizer, stack.history)

    def _unroll_machines(
        self,
        machines: Sequence[BoltzmannMachine],
        data: TrainingData,
        split: Split,
        context: ExecutionContext,
    ) -> tuple[list[LayerParameters], InputExpansion]:
        """Return the hidden layers, with zero weights for any piecewise-linear features."""
        layers = [get_encoder_layer(machine) for machine in machines]
        piecewise_linear = context.get_or_store_input(
            "piecewise_linear",
            _fit_piecewise_linear(data, split, context),
            partial(map_optional, encode_piecewise_linear),
            partial(map_optional, decode_piecewise_linear),
        )
        if piecewise_linear is not None:
            padding = ((0, len(piecewise_linear.columns)), (0, 0))
            layers[0] = LayerParameters(np.pad(layers[0].weights, padding), layers[0].bias)
        return layers, InputExpansion(piecewise_linear)

    # Inference

    def _make_network_steps(self) -> list[ExportStep]:
        state = self._state
        expansion_steps = state.expansion.make_export_steps(state.imputation_model.machine)
        return expansion_steps + make_network_steps(state.network)

    def hidden_features(self, X: RowsLike, layer: int = -1) -> np.ndarray:
        """Compute the activations of one hidden layer.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        layer : int
            0 is the first hidden layer, and -1 the input of the output layer.

        Returns
        -------
        ndarray of shape (n_rows, layer_size)
        """
        return self._compute_hidden_layer(X, layer)


def _fit_piecewise_linear(
    data: TrainingData, split: Split, context: ExecutionContext
) -> PiecewiseLinearEncoder | None:
    """Fit features for the inferred continuous columns, if at most `MAX_ENCODED_COLUMNS`."""
    encoder = data.columns.encoder
    units = np.flatnonzero(encoder.is_continuous & ~encoder.is_user_specified)
    if not 0 < len(units) <= MAX_ENCODED_COLUMNS:
        return None
    n_rows = min(_MAX_ROWS_FOR_QUANTILES, _MAX_CELLS_FOR_QUANTILES // encoder.layout.n_units + 1)
    values = split.trainable.subsample_rows(n_rows, context.rng).load_values()
    return PiecewiseLinearEncoder.fit(
        context.engine.to_numpy(values), units, context.get_encoder_rules()
    )
