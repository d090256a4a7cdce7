"""Base class of all estimators: hyperparameters, fitted state, input encoding and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from deepbelief.engine import (
    ACTIVE_PROCESS_GROUP,
    DeviceTable,
    Engine,
    get_engine,
    get_numpy_engine,
)
from deepbelief.estimators._constraints import (
    AUTO,
    BOOLEAN,
    NON_NEGATIVE,
    NONE,
    OPEN_UNIT_INTERVAL,
    Auto,
    AutoCount,
    AutoPositive,
    Constraint,
    Flag,
    Fraction,
    RandomState,
    allow_collections,
    allow_options,
    allow_unit_types,
    is_auto,
    make_rng,
)
from deepbelief.estimators._fit_session import (
    STATE_ATTRIBUTE,
    FitArguments,
    FitResult,
    FitSession,
    run_session,
)
from deepbelief.estimators._fitted_state import FittedState, encode_result
from deepbelief.estimators._input_validation import RowsLike, validate_hidden_values
from deepbelief.estimators.description import ModelDescription
from deepbelief.exceptions import InputError
from deepbelief.io.file_schema import FileSchema
from deepbelief.preprocessing.feature_encoder import EncodedRows, FeatureEncoder
from deepbelief.preprocessing.unit_selection import VisibleKinds
from deepbelief.preprocessing.unseen_values import warn_about_unseen_values
from deepbelief.serialization.container import write_tree
from deepbelief.serialization.trees import Tree, consume_keys, map_optional
from deepbelief.training.checkpoint_file import ACTIVE_CHECKPOINT_FILE
from deepbelief.training.context import ExecutionContext
from deepbelief.training.fingerprint import compute_checksum
from deepbelief.training.fit_checkpoint import FitCheckpoint
from deepbelief.training.negative_phase import SAMPLERS
from deepbelief.training.stage import HistoryRecord
from deepbelief.utils.atomic_write import PathLike
from deepbelief.utils.matrices import Matrix

_UNIT_TYPE_CONSTRAINT = AUTO | allow_unit_types()
_VISIBLE_CONSTRAINT = _UNIT_TYPE_CONSTRAINT | allow_collections(
    (Mapping,), _UNIT_TYPE_CONSTRAINT, "a dict of those by column"
)
_DEVICE_CONSTRAINT = Constraint(
    lambda value: isinstance(value, str), "a string such as 'cpu' or 'cuda'"
)
_METHODS_BY_PARAMETER = {
    "gibbs_steps": ("pcd", "cd", "tempering"),
    "n_chains": ("pcd", "tempering"),
    "n_temperatures": ("tempering",),
}

Method = Annotated[str, allow_options(*SAMPLERS)]


@dataclass(eq=False, repr=False, kw_only=True)
class BaseModelEstimator[StateT: FittedState](CallbackSupportMixin, BaseEstimator, ABC):
    """Base class of all estimators. Each field is a hyperparameter with its constraint."""

    visible: Annotated[VisibleKinds, _VISIBLE_CONSTRAINT] = "auto"
    method: Method = "pcd"
    gibbs_steps: AutoCount = "auto"
    sparsity_target: Annotated[float | None, NONE | OPEN_UNIT_INTERVAL] = None
    n_epochs: AutoCount = "auto"
    batch_size: AutoCount = "auto"
    learning_rate: AutoPositive = "auto"
    optimizer: Annotated[str, allow_options("adam", "sgd")] = "adam"
    momentum: Fraction = 0.9
    weight_decay: Annotated[float | Auto, AUTO | NON_NEGATIVE] = "auto"
    validation_fraction: Annotated[float | Auto | None, AUTO | NONE | OPEN_UNIT_INTERVAL] = "auto"
    warm_start: Flag = False
    device: Annotated[str, _DEVICE_CONSTRAINT] = "cpu"
    random_state: RandomState = None
    verbose: Annotated[bool | Auto, AUTO | BOOLEAN] = "auto"

    _state_type: ClassVar[type[FittedState]]
    _reports_unseen_values = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return STATE_ATTRIBUTE in vars(self)

    # Fitted attributes

    @property
    def _state(self) -> StateT:
        if STATE_ATTRIBUTE not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return vars(self)[STATE_ATTRIBUTE]

    def _set_state(self, state: FittedState) -> Self:
        setattr(self, STATE_ATTRIBUTE, state)
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of input columns, including ignored ones."""
        return len(self._state.columns.names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The column names, of shape (n_features_in_,). Absent if `fit` received no names."""
        names = self._state.columns.feature_names
        if names is None:
            raise AttributeError(f"This {type(self).__name__} was fitted without feature names.")
        return names

    @property
    def encoder_(self) -> FeatureEncoder:
        """The fitted map from columns to the values of the visible units."""
        return self._state.columns.encoder

    @property
    def visible_(self) -> VisibleKinds:
        """The unit type of every column, or a dict of types by column if they differ."""
        return self.encoder_.get_unit_kinds(self._state.columns.names)

    @property
    def categories_(self) -> list[np.ndarray | None]:
        """The categories of each column, in the order of its units; None for numeric columns."""
        return [map_optional(make_read_only, item) for item in self.encoder_.schema.categories]

    @property
    def ignored_columns_(self) -> dict[Any, str]:
        """The reason for ignoring each identifier, free-text or empty column, by column name."""
        names = self._state.columns.names
        ignore_reasons = self.encoder_.schema.ignored_columns
        return {names[index]: reason for index, reason in ignore_reasons.items()}

    @property
    def warps_(self) -> dict[Any, tuple[float, float]]:
        """(c, w) of each long-tailed column, transformed to asinh((x - c) / w) + asinh(c / w)."""
        transform = self.encoder_.schema.asinh_transform
        if transform is None:
            return {}
        names = [self._state.columns.names[index] for index in transform.columns]
        centers_and_widths = zip(transform.center.tolist(), transform.width.tolist(), strict=True)
        return dict(zip(names, centers_and_widths, strict=True))

    @property
    def history_(self) -> list[HistoryRecord]:
        """A dict for each evaluated epoch.

        The keys are "model" and "stage" (stable identifiers), "phase" (a title), "epoch",
        "learning_rate" and, where they were measured, the scores "training" and "validation".
        """
        return self._state.history

    @property
    def held_out_(self) -> dict[str, Any] | None:
        """The validation "score", with its "measure", "baseline" and "n_rows"; or None."""
        return map_optional(encode_result, self._state.scores.validation)

    @property
    def in_training_(self) -> dict[str, Any] | None:
        """The training score on at most 500 rows, with the same keys as `held_out_`; or None."""
        return map_optional(encode_result, self._state.scores.training)

    @property
    def file_schema_(self) -> FileSchema | None:
        """The schema of the training file, which `deepbelief train` assigns after `fit`."""
        return self._state.file_schema

    @file_schema_.setter
    def file_schema_(self, file_schema: FileSchema | None) -> None:
        self._set_state(replace(self._state, file_schema=file_schema))

    @abstractmethod
    def describe_model(self) -> ModelDescription:
        """Return the structure of the fitted model, in a format common to all estimators.

        Returns
        -------
        ModelDescription
        """

    # Fitting

    def _validate_hyperparameters(self) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        for field in fields(self):
            for constraint in getattr(field.type, "__metadata__", ()):
                constraint.check_value(field.name, values[field.name], type(self).__name__)
        for name, methods in _METHODS_BY_PARAMETER.items():
            if name in values and not is_auto(values[name]) and self.method not in methods:
                raise InputError(
                    f"`{name}` has no effect with `method={self.method!r}`. It applies to the "
                    f"methods {', '.join(methods)}."
                )

    def _get_inherited_params(self, base_class: type, **overrides: object) -> dict[str, Any]:
        """Return the hyperparameters that `base_class` declares, for an inner estimator."""
        return {field.name: getattr(self, field.name) for field in fields(base_class)} | overrides

    def _run_fit(
        self,
        train: Callable[[FitSession, StateT | None], None],
        arguments: FitArguments,
        fit_method_name: str = "fit",
    ) -> Self:
        """Call `train` with the session and the previous state or None, and store its result.

        No attribute is assigned earlier, so a failed fit leaves the estimator unchanged.
        """
        self._validate_hyperparameters()
        is_continuation = self.__sklearn_is_fitted__() and (
            self.warm_start or fit_method_name == "partial_fit"
        )
        previous_state = self._state if is_continuation else None
        context = self._make_fit_context(fit_method_name, previous_state)
        session = FitSession(type(self).__name__, arguments, context, FitResult())
        run_session(self, fit_method_name, session, lambda session: train(session, previous_state))
        return self

    def _make_fit_context(
        self, fit_method_name: str, previous_state: StateT | None
    ) -> ExecutionContext:
        """Return the context of a fit, with the active checkpoint and a seed shared by ranks."""
        checkpoint_file = ACTIVE_CHECKPOINT_FILE.get()
        if checkpoint_file is not None and fit_method_name == "partial_fit":
            raise InputError("partial_fit does not support checkpoints. Call `save` between calls.")
        # None means NumPy's global generator, as in scikit-learn.
        random_state = check_random_state(None) if self.random_state is None else self.random_state
        context = replace(
            self._make_context(make_rng(random_state)),
            checkpoint=map_optional(FitCheckpoint, checkpoint_file),
        )
        context.verify_fingerprint(
            "job", lambda: self._compute_job_fingerprint(context, previous_state)
        )
        context.synchronize_rng()
        return context

    def _make_context(self, rng: np.random.Generator) -> ExecutionContext:
        return ExecutionContext(
            engine=get_engine(self.device),
            rng=rng,
            process_group=ACTIVE_PROCESS_GROUP.get(),
            verbose=self.verbose,
        )

    def _compute_job_fingerprint(
        self, context: ExecutionContext, previous_state: StateT | None
    ) -> dict[str, str]:
        job_parameters = self.get_params(deep=False)
        del job_parameters["verbose"]
        job_parameters["estimator"] = type(self).__name__
        job_parameters["n_workers"] = context.process_group.size
        # The device index is omitted because it differs between workers.
        job_parameters["device"] = self.device.replace("torch:", "torch-").partition(":")[0]
        if isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            job_parameters["random_state"] = "generator"
        if previous_state is not None:
            job_parameters["warm_start"] = compute_checksum(*previous_state.get_weight_matrices())
        return {name: str(value) for name, value in job_parameters.items()}

    # Inference

    def _select_engine(self, matrix: Matrix) -> Engine:
        return get_engine(self.device, double=matrix.dtype == np.float64)

    def _encode_rows(self, X: RowsLike) -> EncodedRows:
        """Return the encoded rows of `X`, and warn about unknown and out-of-range values."""
        columns = self._state.columns
        rows = columns.encode_rows(X, type(self).__name__)
        if self._reports_unseen_values:
            warn_about_unseen_values(columns.encoder, rows, columns.names)
        return rows

    def _encode_input(self, X: RowsLike) -> tuple[DeviceTable, EncodedRows]:
        """Return `X` as unit values on the engine for its dtype, with NaN for missing values."""
        rows = self._encode_rows(X)
        return self.encoder_.make_table(self._select_engine(rows.cells), rows), rows

    def _encode_and_impute(self, X: RowsLike) -> DeviceTable:
        table, _ = self._encode_input(X)
        if not table.has_missing:
            return table
        impute_means = self._state.get_marginalizer(table.engine).impute_means
        return table.transform_rows(impute_means, table.shape[1])

    def _encode_hidden_input(self, H: RowsLike, n_hidden: int) -> DeviceTable:
        matrix = validate_hidden_values(H, n_hidden)
        return self._select_engine(matrix).make_table(matrix)

    def _make_description(self, **model_fields: Any) -> ModelDescription:
        """Return a `ModelDescription` of `model_fields` and the fields common to table models."""
        state = self._state

        def encode_rows(X: RowsLike) -> np.ndarray:
            table = self._encode_and_impute(X)
            return table.engine.to_numpy(table.take(slice(None))).astype(np.float64)

        return ModelDescription(
            row_estimator=self,
            encoder=state.columns.encoder,
            column_names=state.columns.names,
            weight_matrices=state.get_weight_matrices(),
            imputation_model=state.get_marginalizer(get_numpy_engine()),
            validate_rows=lambda X: state.columns.validate_rows(X, type(self).__name__),
            encode_rows=encode_rows,
            **model_fields,
        )

    # Serialization

    def save(self, path: PathLike) -> None:
        """Write the model to one safetensors file, atomically. `deepbelief.load` reads it.

        Parameters
        ----------
        path : str or path-like
        """
        write_tree(path, self._to_tree())

    def _to_tree(self) -> Tree:
        # A user's subclass is saved as the estimator that it extends.
        saved_class = next(
            base for base in type(self).__mro__ if base.__module__.startswith("deepbelief.")
        )
        parameters = self._get_inherited_params(saved_class)
        del parameters["device"]  # `load` selects the device.
        if not isinstance(self.random_state, int | np.integer):
            parameters["random_state"] = None
        for name, value in parameters.items():
            if isinstance(value, range | np.ndarray):
                parameters[name] = tuple(value)
        state = self._state.to_tree()
        return {"estimator": saved_class.__name__, "parameters": parameters, "state": state}

    @classmethod
    def _from_tree(cls, tree: Tree, device: str) -> Self:
        with consume_keys(tree) as node:
            if (name := node.pop("estimator")) != cls.__name__:
                raise ValueError(f"expected the estimator {cls.__name__}, got {name!r}")
            with consume_keys(node.pop("parameters")) as saved_parameters:
                names = [field.name for field in fields(cls) if field.name != "device"]
                estimator = cls(
                    **{name: saved_parameters.pop(name) for name in names}, device=device
                )
            return estimator._set_state(cls._state_type.from_tree(node.pop("state"), device))


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view of `array`, since writes would not update the cached models."""
    view = array.view()
    view.flags.writeable = False
    return view
