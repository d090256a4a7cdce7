"""Base class of `RBM` and `DBM`: sampling and estimation of log Z."""

from abc import ABC
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepbelief.data.column_table import ColumnTable
from deepbelief.data.dataset import Dataset
from deepbelief.data.source_column import SourceColumn
from deepbelief.data.table_parsing import parse_columns
from deepbelief.engine import Array, get_engine, get_numpy_engine
from deepbelief.estimators._constraints import RandomState, allow_integers, allow_options, make_rng
from deepbelief.estimators._export import BaseExportableEstimator
from deepbelief.estimators._input_validation import RowsLike
from deepbelief.estimators._machine_state import MachineState
from deepbelief.estimators._sample_output import Container, convert_samples, resolve_container
from deepbelief.estimators._transformer_mixin import ScoringTransformerMixin
from deepbelief.estimators.description import LayerActivation, ModelDescription
from deepbelief.exceptions import InputError
from deepbelief.inference.ais import LogPartition
from deepbelief.inference.enumeration import Enumeration, is_within_enumeration_budget
from deepbelief.inference.gibbs import Clamp
from deepbelief.inference.log_partition import DEFAULT_N_CHAINS, estimate_log_partition
from deepbelief.inference.mean_field import append_even_layer_means, compute_layer_means
from deepbelief.inference.missing_values import impute_visible_means, make_clamp
from deepbelief.inference.sampling import sample_equilibrium
from deepbelief.preprocessing.feature_encoder import EncodedRows
from deepbelief.preprocessing.unseen_values import warn_about_unseen_values
from deepbelief.training.context import ExecutionContext
from deepbelief.training.validation_metrics import (
    N_VALIDATION_PROBES,
    EvaluationResult,
    evaluate_machine,
    make_pseudo_likelihood_monitor,
)
from deepbelief.utils.errors import warn_user
from deepbelief.utils.matrices import to_dense
from deepbelief.utils.random import draw_seed
from deepbelief.utils.resource_limits import check_available_memory

_BYTES_PER_SAMPLED_UNIT = 24.0


class BaseBoltzmannMachine(ScoringTransformerMixin, BaseExportableEstimator[MachineState], ABC):
    _state_type = MachineState

    @property
    def _n_features_out(self) -> int:
        return len(self._state.machine.get_biases()[-1])

    @property
    def _energy_shift(self) -> float:
        """The energy in the units of the input data minus the energy of the fitted machine."""
        return 0.0

    def _make_parameter_seed(self) -> int:
        """Return the seed of a model that is built from parameters."""
        self._validate_hyperparameters()
        return 0 if self.random_state is None else draw_seed(make_rng(self.random_state))

    def _describe_machine(self, *, score_is_bound: bool) -> ModelDescription:
        machine = self._state.get_machine(get_numpy_engine())

        def compute_activations(v: np.ndarray) -> list[LayerActivation]:
            layer_means = compute_layer_means(machine, v)[1:]
            return [LayerActivation(means, machine.hidden.binary) for means in layer_means]

        def reconstruct_visible(v: np.ndarray) -> np.ndarray:
            h = machine.compute_hidden_means(append_even_layer_means(machine, v))
            return machine.compute_visible_means(h)[:, : v.shape[1]]

        return self._make_description(
            task="density",
            compute_activations=compute_activations,
            reconstruct=reconstruct_visible,
            first_machine=self,
            can_sample=True,
            can_condition=True,
            score_is_bound=score_is_bound,
        )

    # Sampling

    def sample(
        self,
        n: int = 1,
        given: RowsLike | Mapping[Any, Any] | None = None,
        *,
        random_state: RandomState = None,
        container: Container = "auto",
    ) -> Any:
        """Draw `n` rows from the model distribution, with each mode weighted by its probability.

        Parameters
        ----------
        n : int
            The number of samples.
        given : dict, or array-like of shape (n_columns,) or (n_rows, n_columns), optional
            Values to condition on. NaN, None and "?" mark the values to draw. One row, or a dict
            of values by column, is completed `n` times. Several rows are completed once each.
        random_state : int, NumPy generator or None
            None gives different samples at each call.
        container : {"auto", "array", "pandas", "polars", "pyarrow"}
            The type of the result. "auto" selects the container type of the training data.

        Returns
        -------
        ndarray or data frame of shape (n, n_columns)
            In the types and units of the training data.
        """
        columns = self._state.columns
        allow_integers(1).check_value("n", n)
        output_type = resolve_container(container, columns)
        rng = make_rng(random_state)
        if given is None:
            return convert_samples(self._sample_table(n, rng), columns, output_type)
        rows = self._encode_given_rows(given)
        cells = to_dense(rows.cells)
        if len(cells) > 1 and n not in (1, len(cells)):
            raise InputError(
                f"`given` has {len(cells)} rows, so `n` must be 1 or {len(cells)}; got `n={n}`."
            )
        samples = self._sample_table(max(n, len(cells)), rng, rows)
        # The given values are returned exactly, without rounding to float32.
        is_given = ~np.isnan(cells) & (columns.encoder.schema.sizes > 0)
        np.copyto(to_dense(samples.cells), cells, where=is_given)
        return convert_samples(samples, columns, output_type)

    def _encode_given_rows(self, given: RowsLike | Mapping[Any, Any]) -> EncodedRows:
        columns = self._state.columns
        if isinstance(given, Mapping):
            if unknown_columns := [name for name in given if name not in columns.names]:
                raise InputError(
                    f"`given` has the columns {unknown_columns}, which the model lacks."
                )
            columns_of_row = parse_columns(
                [SourceColumn([given.get(name)]) for name in columns.names],
                columns.names,
                columns.encoder.schema.column_types_for_parsing,
                n_rows=1,
            )
            given = ColumnTable.from_columns(columns_of_row, (1, len(columns.names)))
        elif not isinstance(given, ColumnTable) and np.ndim(given) == 1:
            given = [list(given)]
        rows = columns.encode_rows(given, type(self).__name__)
        schema = columns.encoder.schema
        is_unknown = (to_dense(rows.cells) < 0) & schema.is_categorical
        if is_unknown.any():
            row_index, column = np.argwhere(is_unknown)[0]
            raise InputError(
                f"Row {row_index} of `given` has an unknown category in column "
                f"{columns.names[column]!r}. The categories are "
                f"{schema.categories[column][:20].tolist()}."
            )
        warn_about_unseen_values(columns.encoder, rows, columns.names)
        return rows

    def _sample_table(
        self, n: int, rng: np.random.Generator, given: EncodedRows | None = None
    ) -> ColumnTable:
        machine = self._state.machine
        clamp = None
        if given is not None:
            values = self.encoder_.make_table(get_numpy_engine(), given).take(slice(None))
            clamp = make_clamp(machine, values)
        context = self._make_context(rng)
        states = context.engine.to_numpy(self._sample_states(n, clamp, context))
        return self.encoder_.decode_table(states[:, : machine.n_observed], match_format=True)

    def _sample_states(self, n: int, clamp: Clamp | None, context: ExecutionContext) -> Array:
        """Return `n` sampled states of all visible units, on `context.engine`."""
        state = self._state
        n_bytes = _BYTES_PER_SAMPLED_UNIT * n * state.machine.visible.size
        check_available_memory(n_bytes, f"Drawing {n:,} samples")
        with context.report_progress("sampling") as report_progress:
            samples = sample_equilibrium(
                state.get_machine(context.engine),
                [units.to(context.engine) for units in state.base_components],
                n,
                context.rng,
                clamp,
                report_progress,
                process_group=context.process_group,
            )
        if not samples.is_reliable:
            warn_user(
                "The sampler did not mix: a few chains have nearly all the importance weight, so "
                "the samples may favor the wrong modes. Training with a larger `weight_decay` or "
                "`gibbs_steps` improves mixing.",
                ConvergenceWarning,
            )
        return samples.states

    # Likelihood

    def log_partition(
        self,
        method: str = "auto",
        X: RowsLike | None = None,
        *,
        n_chains: int | None = None,
        n_steps: int | None = None,
    ) -> LogPartition:
        """Compute or estimate log Z. The same call always gives the same result.

        Parameters
        ----------
        method : {"auto", "exact", "ais", "reverse_ais"}
            "auto" is "exact" if that takes about a second, and otherwise "ais": annealed importance
            sampling, which tends to underestimate log Z and so to overestimate the likelihood.
            "reverse_ais" tends to overestimate log Z.
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns), optional
            Held-out rows from which reverse AIS starts. By default it starts from samples.
        n_chains : int, optional
            The number of annealing chains, by default 200.
        n_steps : int, optional
            The number of temperatures. By default it is selected by a pilot run.

        Returns
        -------
        LogPartition
        """
        state = self._state
        allow_options("auto", "exact", "ais", "reverse_ais").check_value("method", method)
        has_ais_parameters = n_chains is not None or n_steps is not None
        if has_ais_parameters and method == "exact":
            raise InputError("`n_chains` and `n_steps` have no effect with `method='exact'`.")
        if X is not None and method != "reverse_ais":
            raise InputError(f"`X` is used only with `method='reverse_ais'`; got {method!r}.")
        if method == "auto":
            method = (
                "exact"
                if is_within_enumeration_budget(state.machine) and not has_ais_parameters
                else "ais"
            )
        n_chains = DEFAULT_N_CHAINS if n_chains is None else n_chains
        allow_integers(2).check_value("n_chains", n_chains)
        if n_steps is not None:
            allow_integers(1).check_value("n_steps", n_steps)
        arguments = (method, int(n_chains), n_steps)
        if X is not None:
            return self._compute_log_partition(*arguments, X)
        return state.cache.get_or_compute(
            ("log_partition", *arguments), lambda: self._compute_log_partition(*arguments, None)
        )

    def _compute_log_partition(
        self, method: str, n_chains: int, n_steps: int | None, X: RowsLike | None
    ) -> LogPartition:
        state = self._state
        if method == "exact":
            result = LogPartition(Enumeration(state.machine).compute_log_partition(), 0.0, "exact")
        else:
            context = self._make_context(make_rng(state.seed))
            chains = (
                n_chains
                if method == "ais"
                else self._draw_reverse_ais_initial_states(X, n_chains, context)
            )
            with context.report_progress("annealing") as report_progress:
                result = estimate_log_partition(
                    state.get_machine(context.engine),
                    [units.to(context.engine) for units in state.base_components],
                    chains,
                    n_steps,
                    context.rng,
                    report_progress,
                    process_group=context.process_group,
                )
        return result._replace(value=result.value + self.encoder_.log_jacobian - self._energy_shift)

    def _draw_reverse_ais_initial_states(
        self, X: RowsLike | None, n_chains: int, context: ExecutionContext
    ) -> Array:
        if X is None:
            return self._sample_states(n_chains, None, context)
        state = self._state
        engine = context.engine
        data = self._make_dataset(X)
        values = data.load_values(np.resize(context.rng.permutation(data.row_indices), n_chains))
        initial_means = state.get_marginalizer(engine).initial_means
        means = impute_visible_means(state.get_machine(engine), values, initial_means)
        # Initial states must be valid unit values, so fractional `means` are sampled.
        states, _ = state.machine.visible.alternative(engine.to_numpy(means), context.rng)
        return engine.asarray(states)

    def score_pseudo_likelihood(self, X: RowsLike) -> EvaluationResult | None:
        """Compute the pseudo-likelihood of `X`, the training metric that does not require log Z.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)

        Returns
        -------
        EvaluationResult or None
            The mean pseudo-likelihood as `score`, and that of independent columns as `baseline`.
            None for a model that was built from parameters, which has no such baseline.
        """
        state = self._state
        if not state.base_components:
            return None
        data = self._make_dataset(X)
        units = state.base_components[0]
        monitor = make_pseudo_likelihood_monitor(units, data, N_VALIDATION_PROBES, make_rng(0))
        return evaluate_machine(state.get_machine(data.table.engine), units, data, monitor)

    def _make_dataset(self, X: RowsLike) -> Dataset:
        rows = self._encode_rows(X)
        table = self.encoder_.make_table(get_engine(self.device), rows)
        return Dataset(table, np.arange(table.shape[0]), np.ones(table.shape[0]))
