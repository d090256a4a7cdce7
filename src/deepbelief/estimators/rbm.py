"""The restricted Boltzmann machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from deepbelief.data.dataset import Dataset, Split
from deepbelief.data.splitting import draw_validation_rows, make_split
from deepbelief.engine import Array, get_engine
from deepbelief.estimators._base import make_read_only
from deepbelief.estimators._boltzmann_base import BaseBoltzmannMachine
from deepbelief.estimators._config_resolution import (
    resolve_machine_config,
    resolve_partial_fit_optimization,
)
from deepbelief.estimators._constraints import (
    RandomState,
    allow_integers,
    is_auto,
    make_rng,
    resolve_auto,
)
from deepbelief.estimators._export import ExportedGraph
from deepbelief.estimators._fit_session import FitArguments, FitSession
from deepbelief.estimators._imputation_shrinkage import (
    ImputationShrinkage,
    fit_imputation_shrinkage,
)
from deepbelief.estimators._incremental import IncrementalTrainer
from deepbelief.estimators._input_validation import InputColumns, RowsLike
from deepbelief.estimators._likelihood_base import BaseRbmEstimator
from deepbelief.estimators._machine_state import MachineState, peek_seeds
from deepbelief.estimators._parameter_conversion import (
    PublicParameters,
    convert_from_public,
    convert_to_public,
)
from deepbelief.estimators._training_data import (
    TrainingData,
    check_first_batch_size,
    load_training_data,
    split_dataset,
)
from deepbelief.estimators._warm_start import check_unchanged_architecture
from deepbelief.estimators.description import ModelDescription
from deepbelief.export.ops import make_rbm_steps
from deepbelief.inference.gibbs import run_gibbs
from deepbelief.inference.marginalization import Marginalizer
from deepbelief.models.boltzmann_machine import BoltzmannMachine
from deepbelief.preprocessing.unit_selection import VisibleKinds
from deepbelief.training.config import MachineConfig
from deepbelief.training.context import ExecutionContext
from deepbelief.training.defaults import compute_n_hidden
from deepbelief.training.machine_initialization import initialize_rbm
from deepbelief.training.machine_trainer import MachineTrainer
from deepbelief.training.stage import ModelName
from deepbelief.utils.errors import warn_user
from deepbelief.utils.random import draw_seed

_MODEL_NAME = ModelName("rbm", "RBM")
_MIN_USEFUL_WEIGHT = 0.25


@dataclass(eq=False, repr=False)
class RBM(BaseBoltzmannMachine, BaseRbmEstimator[MachineState]):
    """A restricted Boltzmann machine: p(v, h) is proportional to exp(v.b + h.c + v W h').

    Parameters
    ----------
    n_hidden : int or "auto"
        The number of hidden units.
    visible : str or dict
        "bernoulli", "spin", "categorical", "gaussian", "relu" or "drelu"; "auto" to infer the type
        from the values; or a dict of those by column name or position.
    hidden : str
        Any of those types except "categorical".
    method : {"pcd", "cd", "tempering", "exact"}
        Persistent contrastive divergence, contrastive divergence, parallel tempering, or the exact
        gradient.
    gibbs_steps : int or "auto"
        Gibbs sweeps for each update. "auto" also lets persistent chains jump between modes.
    n_chains : int or "auto"
        The number of persistent chains, by default the batch size.
    n_temperatures : int or "auto"
        The number of temperatures in parallel tempering, each with `n_chains` chains.
    n_epochs, batch_size : int or "auto"
    learning_rate : float or "auto"
        The initial rate. It decays linearly to zero in `fit`, and is constant in `partial_fit`.
    optimizer : {"adam", "sgd"}
    momentum : float
        SGD's momentum, or the decay of Adam's first moment.
    centered : bool
        Whether steps are taken in centered parameters. The fitted attributes are never centered.
    weight_decay : float or "auto"
        Adds weight_decay / 2 sum W^2 to the mean negative log-likelihood.
    l1_penalty, l1_squared_penalty : float
        Add l1_penalty sum |W|, and l1_squared_penalty / (2 n_visible) sum_j (sum_i |W_ij|)^2.
    sparsity_target : float or None
        The mean activation toward which each hidden unit is regularized.
    validation_fraction : float, "auto" or None
        The fraction of rows held out for early stopping. "auto" holds rows out only if `n_epochs`
        is also "auto".
    warm_start : bool
        Whether `fit` continues from the fitted parameters, column types and scales, if there are
        any. The optimizer state and the learning-rate schedule are reset.
    device : str
        "cpu", or with PyTorch "cuda", "cuda:N", "mps" or "torch:cpu".
    random_state : int, NumPy generator or None
    verbose : bool or "auto"
        Whether to report progress. "auto" reports only in a terminal or a notebook.
    """

    @classmethod
    def from_parameters(
        cls,
        weights: ArrayLike,
        visible_bias: ArrayLike,
        hidden_bias: ArrayLike,
        visible: VisibleKinds = "bernoulli",
        hidden: str = "bernoulli",
        *,
        visible_std: ArrayLike | None = None,
        visible_shape: Mapping[str, ArrayLike] | None = None,
        hidden_shape: Mapping[str, ArrayLike] | None = None,
        categories: Sequence[Any] | None = None,
        **options: Any,
    ) -> Self:
        """Build a fitted RBM from its parameters.

        Parameters
        ----------
        weights : array-like of shape (n_visible, n_hidden)
            For `visible="categorical"` it may have the shape (n_columns, n_categories, n_hidden),
            for the categories 0, 1, 2 and so on.
        visible_bias : array-like of shape (n_visible,)
        hidden_bias : array-like of shape (n_hidden,)
        visible, hidden : str
            The unit types, as in the constructor but not "auto".
        visible_std : array-like of shape (n_visible,), optional
            The s, by default 1, in a continuous unit's energy (v - b)^2 / (2 s^2) - (v / s^2) W h'.
        visible_shape, hidden_shape : dict of array-like, optional
            The "gap" and "skew" of "drelu" units.
        categories : list, optional
            As `categories_`. `weights` then has one row for each category.
        **options
            Further arguments of the constructor.

        Returns
        -------
        RBM
        """
        rbm = cls(visible=visible, hidden=hidden, **options)
        seed = rbm._make_parameter_seed()
        machine, encoder = convert_from_public(
            weights,
            visible_bias,
            hidden_bias,
            visible=visible,
            hidden=hidden,
            visible_std=visible_std,
            visible_shape=visible_shape or {},
            hidden_shape=hidden_shape or {},
            categories=categories,
        )
        rbm.n_hidden = machine.hidden.size
        columns = InputColumns(encoder)
        return rbm._set_state(
            MachineState(columns=columns, machine=machine, base_components=[], seed=seed)
        )

    # Training

    def fit(
        self,
        X: RowsLike,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        X_val: RowsLike | None = None,
    ) -> Self:
        """Train by stochastic maximum likelihood.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            May contain strings and missing values.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
        X_val : array-like, sparse matrix or data frame of shape (n_val_rows, n_columns), optional
            Validation rows for early stopping, in place of a random split.

        Returns
        -------
        self
        """
        return self._run_fit(
            self._train_model, FitArguments(X, sample_weight=sample_weight, X_val=X_val)
        )

    def _train_model(
        self, session: FitSession, previous_state: MachineState | None, *, is_imputer: bool = False
    ) -> None:
        """Train, and fit the imputation shrinkage if `is_imputer` or if values are missing."""
        context = session.context
        data = self._load_data(session, previous_state)
        split = split_dataset(session, "split", data.rows, data.validation, self)
        config = self._resolve_config(data, split, previous_state)
        if previous_state is None:
            machine = initialize_rbm(data.independent_units, config, context.rng)
        else:
            machine = previous_state.machine
        trainer = MachineTrainer(
            _MODEL_NAME, machine, data.independent_units, split.training, config, context
        )
        seed = draw_seed(context.rng)
        shrinkage = None
        session.result.set_builder(
            lambda: MachineState(
                columns=data.columns,
                machine=trainer.copy_model(),
                base_components=trainer.base_components,
                seed=seed,
                history=list(trainer.history),
                scores=trainer.scores,
                imputation_shrinkage=shrinkage,
            )
        )
        trainer.fit(split, context)
        if trainer.was_stopped_by_callback or not (is_imputer or data.rows.table.has_missing):
            return
        if split.validation and trainer.validated_model:
            shrinkage = _fit_shrinkage(data, trainer.validated_model, split.validation, seed)
        elif is_auto(self.n_epochs) and is_auto(self.validation_fraction):
            shrinkage = _fit_shrinkage_by_retraining(data, machine, config, seed)

    def partial_fit(
        self, X: RowsLike, y: object = None, *, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on these rows, at a constant learning rate.

        The first call infers each column's type and scale, so its rows must be representative.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional

        Returns
        -------
        self
        """
        arguments = FitArguments(X, sample_weight=sample_weight)
        return self._run_fit(self._train_one_epoch, arguments, "partial_fit")

    def _train_one_epoch(self, session: FitSession, previous_state: MachineState | None) -> None:
        data = self._load_data(session, previous_state)
        config = self._resolve_config(data, Split(data.rows), previous_state)
        optimization = resolve_partial_fit_optimization(self, config.optimization)
        config = replace(config, optimization=optimization)
        state = previous_state
        if state is None:
            check_first_batch_size(data)
            rng = session.context.rng
            machine = initialize_rbm(data.independent_units, config, rng)
            state = MachineState(
                columns=data.columns, machine=machine, base_components=[], seed=draw_seed(rng)
            )
        components = state.base_components or [data.independent_units]
        context = replace(session.context, rng=make_rng(state.seed))
        if state.incremental_trainer is not None and state.incremental_trainer.can_continue(
            self, context
        ):
            trainer = state.incremental_trainer.trainer
        else:
            trainer = MachineTrainer(
                _MODEL_NAME, state.machine, components[0], data.rows, config, context
            )
        session.result.set_builder(
            lambda: replace(
                state,
                columns=data.columns,
                machine=trainer.copy_model(),
                base_components=components,
                imputation_shrinkage=None,
                seed=peek_seeds(context.rng, 1)[0],
                incremental_trainer=IncrementalTrainer.from_estimator(trainer, self),
            ),
            keep_on_interrupt=False,
        )
        trainer.run_single_epoch(data.rows, optimization, context)

    def _load_data(self, session: FitSession, previous_state: MachineState | None) -> TrainingData:
        if previous_state is None:
            return load_training_data(session, self.visible, None)
        hidden = previous_state.machine.hidden
        fitted_values = {"n_hidden": hidden.size, "hidden": hidden.kind}
        check_unchanged_architecture(self, previous_state.columns, fitted_values)
        return load_training_data(session, self.visible, previous_state.columns)

    def _resolve_config(
        self, data: TrainingData, split: Split, previous_state: MachineState | None
    ) -> MachineConfig:
        units = data.independent_units
        if previous_state is None:
            default_size = compute_n_hidden(len(split.trainable), units, self.method)
        else:
            default_size = previous_state.machine.hidden.size
        n_hidden = resolve_auto(self.n_hidden, default_size)
        return resolve_machine_config(self, split, units.size, n_hidden, hidden_kind=self.hidden)

    # Parameters

    @property
    def _public_parameters(self) -> PublicParameters:
        state = self._state
        return state.cache.get_or_compute(
            "public_parameters", lambda: convert_to_public(state.machine, state.columns.encoder)
        )

    @property
    def _energy_shift(self) -> float:
        return self._public_parameters.energy_shift

    @property
    def weights_(self) -> np.ndarray:
        """W, of shape (n_visible, n_hidden). A categorical column has a row for each category."""
        return make_read_only(self._public_parameters.weights)

    @property
    def visible_bias_(self) -> np.ndarray:
        """b, of shape (n_visible,)."""
        return make_read_only(self._public_parameters.visible_bias)

    @property
    def hidden_bias_(self) -> np.ndarray:
        """c, of shape (n_hidden,)."""
        return make_read_only(self._public_parameters.hidden_bias)

    @property
    def visible_std_(self) -> np.ndarray:
        """The scale s of each continuous unit, of shape (n_visible,); NaN for discrete units."""
        return make_read_only(self._public_parameters.visible_std)

    @property
    def visible_shape_(self) -> dict[str, np.ndarray]:
        """The "gap" and "skew" of visible "drelu" units, each of shape (n_visible,)."""
        shape = self._public_parameters.visible_shape
        return {name: make_read_only(values) for name, values in shape.items()}

    @property
    def hidden_shape_(self) -> dict[str, np.ndarray]:
        """The "gap" and "skew" of hidden "drelu" units, each of shape (n_hidden,)."""
        shape = self._public_parameters.hidden_shape
        return {name: make_read_only(values) for name, values in shape.items()}

    def describe_model(self) -> ModelDescription:
        return self._describe_machine(score_is_bound=False)

    def _make_export_graph(self) -> ExportedGraph:
        steps = make_rbm_steps(self._state.machine)
        return ExportedGraph(steps, self.get_feature_names_out().tolist())

    # Inference

    def transform(self, X: RowsLike) -> np.ndarray:
        """Compute E[h | v], with any missing values marginalized.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_hidden)
        """
        table, _ = self._encode_input(X)
        machine = self._state.get_machine(table.engine)
        if table.has_missing:
            marginalizer = self._state.get_marginalizer(table.engine)
            return table.map(lambda v: marginalizer.compute_posterior(v).h, machine.hidden.size)
        return table.map(machine.compute_hidden_means, machine.hidden.size, accept_sparse=True)

    def inverse_transform(self, H: RowsLike) -> np.ndarray:
        """Compute E[v | h], on the scale of the training data.

        Parameters
        ----------
        H : array-like or sparse matrix of shape (n_rows, n_hidden)

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            A categorical column has its most probable category.
        """
        table = self._encode_hidden_input(H, self._n_features_out)
        machine = self._state.get_machine(table.engine)
        return self.encoder_.decode(table.map(machine.compute_visible_means, machine.visible.size))

    def gibbs(
        self, V: RowsLike, n_steps: int = 1, *, random_state: RandomState = None
    ) -> np.ndarray:
        """Run one block Gibbs chain from each row.

        Parameters
        ----------
        V : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The initial states. Missing values start at their conditional means.
        n_steps : int
            The number of sweeps, each of which samples h given v and then v given h.
        random_state : int, NumPy generator or None
            None gives different noise at each call.

        Returns
        -------
        ndarray of shape (n_rows, n_columns)
            The final visible states.
        """
        state = self._state
        allow_integers(0).check_value("n_steps", n_steps)
        rows = self._encode_rows(V)
        engine = get_engine(self.device)
        machine = state.get_machine(engine)
        random_stream = engine.make_random_stream(draw_seed(make_rng(random_state)))

        def run_chains(v: Array) -> Array:
            if rows.has_missing:
                v = state.get_marginalizer(engine).impute_means(v)
            return run_gibbs(machine, v, n_steps, random_stream)

        states = self.encoder_.make_table(engine, rows).map(run_chains, machine.hidden.size)
        dtype = np.result_type(rows.matrix.dtype, np.float32)
        return self.encoder_.decode(states.astype(dtype, copy=False))

    def free_energy(self, X: RowsLike) -> np.ndarray:
        """Compute F(v) = -log sum_h exp(-E(v, h)), with any missing values also summed out.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        table, rows = self._encode_input(X)
        machine = self._state.get_machine(table.engine)
        if table.has_missing:
            marginalizer = self._state.get_marginalizer(table.engine)
            energies = table.map(
                lambda v: -marginalizer.compute_posterior(v).score, machine.hidden.size
            )
        else:
            energies = table.map(machine.free_energy, machine.hidden.size)
        return energies + (self._energy_shift + self.encoder_.compute_energy_corrections(rows))

    def score_samples(self, X: RowsLike) -> np.ndarray:
        """Compute the log-likelihood log p(v) = -F(v) - log Z, with log Z from `log_partition`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
            In nats.
        """
        return -self.free_energy(X) - self.log_partition().value


def _fit_shrinkage(
    data: TrainingData, machine: BoltzmannMachine, validation: Dataset, seed: int
) -> ImputationShrinkage:
    """Return the imputation shrinkage of `machine`, which was not trained on `validation`."""
    marginalizer = Marginalizer(machine, data.independent_units.compute_marginal_mean())
    return fit_imputation_shrinkage(
        data.columns.encoder,
        marginalizer.to(validation.table.engine),
        data.rows,
        validation,
        make_rng(seed),
    )


def _fit_shrinkage_by_retraining(
    data: TrainingData, initial_machine: BoltzmannMachine, config: MachineConfig, seed: int
) -> ImputationShrinkage | None:
    """Return the shrinkage of a second RBM, trained on two thirds of the rows of `data`.

    This serves a table that is too small for early stopping. Return None below three rows.
    """
    context = ExecutionContext(engine=data.rows.table.engine, rng=make_rng(seed), verbose=False)
    validation_rows = draw_validation_rows(data.rows, len(data.rows) // 3, context.rng)
    training, validation, _ = make_split(data.rows, validation_rows, is_automatic=False)
    if validation is None:
        return None
    config = replace(config, warn_if_no_gain=False, reweight_modes=False)
    trainer = MachineTrainer(
        _MODEL_NAME, initial_machine, data.independent_units, training, config, context
    )
    trainer.fit(Split(training), context)
    shrinkage = _fit_shrinkage(data, trainer.copy_model(), validation, seed)
    if shrinkage.weights.max() < _MIN_USEFUL_WEIGHT:
        warn_user(
            f"The RBM learned nothing that predicts the cells of {len(validation)} held-out rows, "
            "so its imputations are close to the column means. Either the columns are "
            f"independent, or {len(data.rows)} rows are too few.",
            ConvergenceWarning,
        )
    return shrinkage
