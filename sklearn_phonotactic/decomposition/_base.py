"""The scikit-learn interface that the two subspace estimators share."""

import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.callback import CallbackContext, CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base import VersionedEstimator
from .._utils.atomic import StrPath
from .._utils.devices import check_device, find_available_device, open_device_map
from .._utils.parallel import ParallelMap
from .._utils.partitions import PartitionedMatrix, ShardedInput
from .._utils.upstream import Interval, StrOptions, check_sample_weight, fit_context
from ..feature_extraction._validation import (
    FLOAT_DTYPES,
    check_counts,
    check_same_layout,
    get_fingerprint,
    has_different_layout,
)
from ._background import Background
from ._basis import pad_columns
from ._counts import move_to_device
from ._extraction import extract_ivectors
from ._fit_state import FitState, check_fit_memory
from ._model import SubspaceModel
from ._objective import TrainingObjective
from ._solver_lbfgs import LbfgsSolver
from ._solver_newton import NewtonSolver

SOLVERS = {"lbfgs": LbfgsSolver(), "newton": NewtonSolver()}
HOOKS = "on_fit_task_begin", "on_fit_task_end"


class EmptySubspaceWarning(UserWarning):
    """A fit ended with ``rank_ == 0``, so every iVector is zero."""


class SubspaceTransformer(
    CallbackSupportMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    VersionedEstimator,
):
    """A subspace of multinomials. A subclass defines the columns of each one."""

    _fingerprint: str | None
    _parameter_constraints: dict[str, Any] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "alpha": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
        "l1_ratio": [Interval(Real, 0, 1, closed="both")],
        "solver": [StrOptions(set(SOLVERS))],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, 1, closed="left")],
        "warm_start": ["boolean"],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "device": [str, None],
    }

    def __init__(
        self,
        n_components: int = 200,
        *,
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        solver: str = "lbfgs",
        max_iter: int = 100,
        tol: float = 0.01,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.device = device

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        checkpoint: StrPath | None = None,
        **params: Any,
    ) -> Self:
        """Learn the background and the subspace.

        Parameters
        ----------
        X : {sparse matrix, array-like, ShardedCounts} of shape (n, n_columns)
            Non-negative counts, which may be fractional.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_utterances,), default=None
            The weight of each utterance, equivalent to a number of repetitions.
        checkpoint : path, default=None
            A file that stores the fit's progress. If it exists, the fit resumes.
        **params : dict
            Metadata for the callbacks, such as ``X_val``. It needs metadata routing.

        Returns
        -------
        self : object
        """
        self._fit_model(X, y, sample_weight, checkpoint, params)
        return self

    def fit_transform(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        checkpoint: StrPath | None = None,
        **params: Any,
    ) -> NDArray:
        """Call `fit` with these arguments, and return the iVectors of `X`.

        It is faster than `transform`, since it starts from the training iVectors.

        Returns
        -------
        ivectors : ndarray of shape (n, n_components)
        """
        with self._restore_on_error():
            matrix, W = self._fit_model(X, y, sample_weight, checkpoint, params)
            # Without a penalty the result depends on the search's starting point.
            W = self._run_extraction(matrix, W if self.alpha_ else None)
            return self._to_output_basis(W)

    def transform(self, X: ArrayLike) -> NDArray:
        """Find each utterance's iVector, which does not depend on the other rows.

        Parameters
        ----------
        X : {sparse matrix, array-like, ShardedCounts} of shape (n, n_columns)
            Counts of the columns seen in `fit`.

        Returns
        -------
        ivectors : ndarray of shape (n_utterances, n_components)
            Zero for an utterance without a count that the model can use.
        """
        matrix = self._check_fitted_input(X)
        W = self._to_output_basis(self._run_extraction(matrix))
        return W.astype(matrix.dtype, copy=False)

    def inverse_transform(self, X: ArrayLike) -> NDArray:
        """Return the n-gram probabilities that iVectors represent.

        Parameters
        ----------
        X : array-like of shape (n_utterances, n_components)
            The iVectors.

        Returns
        -------
        probabilities : ndarray of shape (n_utterances, n_columns)
            Dense. They add up to 1 over each history that occurred in training.
        """
        check_is_fitted(self)
        W = check_array(X, dtype=FLOAT_DTYPES)
        if W.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {W.shape[1]} columns, and this model's iVectors have "
                f"{len(self.components_)}. Pass the output of transform."
            )
        return self._derived.background.compute_probabilities(W @ self.components_)

    def score_samples(self, X: ArrayLike) -> NDArray:
        """Return each utterance's log-likelihood, with its iVector integrated out.

        The integral is Laplace's approximation, which penalizes overfitting to each
        utterance. Columns that had no training count are excluded.

        Parameters
        ----------
        X : {sparse matrix, array-like, ShardedCounts} of shape (n, n_columns)
            Counts of the columns seen in `fit`.

        Returns
        -------
        log_likelihoods : ndarray of shape (n_utterances,)
            In nats. With ``alpha=0`` the prior is flat, and they are minus infinity.
        """
        return self._run_extraction(self._check_fitted_input(X), return_evidence=True)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean of `score_samples`. Compare models by it on held-out data.

        Parameters
        ----------
        X : {sparse matrix, array-like, ShardedCounts} of shape (n, n_columns)
            Counts of the columns seen in `fit`.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_utterances,), default=None
            Each utterance's weight in the mean.

        Returns
        -------
        log_likelihood : float
        """
        scores = self.score_samples(X)
        weights = check_sample_weight(sample_weight, scores, ensure_non_negative=True)
        return float(np.average(scores[weights > 0], weights=weights[weights > 0]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _assign_histories(self, X: Any, n_columns: int) -> NDArray:
        raise NotImplementedError

    @fit_context(prefer_skip_nested_validation=True)
    def _fit_model(
        self,
        X: Any,
        y: object,
        sample_weight: ArrayLike | None,
        checkpoint: StrPath | None,
        params: dict[str, Any],
    ) -> tuple[PartitionedMatrix, NDArray]:
        """Return the validated counts, and the final training iVectors."""
        context = self._init_callback_context(max_subtasks=self.max_iter)
        begin_args, end_args = (
            {"estimator": self, "X": X, "y": y, "metadata": metadata}
            for metadata in self._get_callback_metadata(sample_weight, params)
        )
        context.call_on_fit_task_begin(**begin_args)
        device_map = open_device_map(check_device(self.device), self.n_jobs)
        with self._restore_on_error(), device_map as parallel_map:
            state = self._initialize_state(X, sample_weight, checkpoint, parallel_map)
            try:
                self._run_iterations(state, context, begin_args, end_args)
            finally:
                for partition in state.objective.matrix.partitions:
                    partition.cache = None
            model, W = state.build_model()
            if not model.T.size:
                cause = state.explain_empty_subspace()
                message = f"The subspace is empty, so every iVector is zero. {cause}"
                warnings.warn(message, EmptySubspaceWarning, stacklevel=4)
            self.__dict__.update(self._get_fitted_attributes(state, model))
        context.call_on_fit_task_end(**end_args, reconstruction_attributes={})
        return state.objective.matrix, W

    def _get_callback_metadata(
        self, sample_weight: ArrayLike | None, params: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """Return the metadata for each of `HOOKS`."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weights, **params)["callback"]
            return [routed[hook] for hook in HOOKS]
        if params:
            raise TypeError(
                f"fit got the unexpected arguments {sorted(params)}. To pass them to "
                "callbacks, call sklearn.set_config(enable_metadata_routing=True)."
            )
        return [weights] * len(HOOKS)

    def _initialize_state(
        self,
        X: Any,
        sample_weight: ArrayLike | None,
        checkpoint: StrPath | None,
        parallel_map: ParallelMap,
    ) -> FitState:
        solver = SOLVERS[self.solver]
        if isinstance(X, ShardedInput) and not solver.supports_shards:
            raise ValueError(f"solver={self.solver!r} needs a matrix. Use 'lbfgs'.")
        if self.device and not solver.supports_devices:
            raise ValueError(f"solver={self.solver!r} needs device=None. Use 'lbfgs'.")
        if self.l1_ratio and not solver.supports_l1:
            raise ValueError(
                f"solver={self.solver!r} has no L1 penalty, and l1_ratio is "
                f"{self.l1_ratio}. Use solver='lbfgs', or l1_ratio=0."
            )
        is_warm_start = self.warm_start and hasattr(self, "components_")
        if is_warm_start and has_different_layout(self._fingerprint, X):
            raise ValueError(
                "warm_start needs the columns of the last fit, and X counts other "
                "n-grams. Fix the vectorizer's vocabulary, or set warm_start=False."
            )
        matrix = self._partition_input(X, self.device, reset=not is_warm_start)
        histories = self._assign_histories(X, matrix.shape[1])
        if get_fingerprint(X) or not is_warm_start:
            self._fingerprint = get_fingerprint(X)
        rows = np.empty(matrix.shape[0])
        weights = check_sample_weight(
            sample_weight, rows, dtype=matrix.dtype, ensure_non_negative=True
        )
        rank = min(self.n_components, *matrix.shape)
        check_fit_memory(matrix, rank, histories)
        objective = TrainingObjective(matrix, weights, histories, rank, parallel_map)
        state = FitState(objective, solver, self.alpha, self.l1_ratio)
        previous_model = self._derived if is_warm_start else None
        rng = check_random_state(self.random_state)
        state.initialize_factors(rng, previous_model, checkpoint)
        return state

    def _run_iterations(
        self,
        state: FitState,
        context: CallbackContext,
        begin_args: dict[str, Any],
        end_args: dict[str, Any],
    ) -> None:
        def get_current_attributes() -> dict[str, Any]:
            return self._get_fitted_attributes(state, state.build_model()[0])

        is_stopped = False
        while not (is_stopped or state.has_converged(self.tol)):
            if len(state.losses) >= self.max_iter:
                warnings.warn(
                    f"{type(self).__name__} stopped at max_iter={self.max_iter} before "
                    f"it converged to tol={self.tol}. Raise max_iter or tol.",
                    ConvergenceWarning,
                    stacklevel=5,
                )
                break
            task = context.subcontext(task_name="iteration")
            task.call_on_fit_task_begin(**begin_args)
            state.run_iteration()
            if self.verbose:
                print(f"Iteration {len(state.losses)}: loss {state.loss_curve[-1]:.8g}")
            is_stopped = task.call_on_fit_task_end(
                **end_args, reconstruction_attributes=get_current_attributes
            )
        state.save_checkpoint(force=True)

    def _get_fitted_attributes(
        self, state: FitState, model: SubspaceModel
    ) -> dict[str, Any]:
        return {
            "components_": pad_columns(model.components, self.n_components).T,
            "feature_log_prob_": model.background.log_prob,
            "histories_": model.background.histories,
            "curvature_": model.curvature,
            "rotation_": model.rotation,
            "rank_": model.T.shape[1],
            "alpha_": model.alpha,
            "n_iter_": len(state.losses),
            "loss_curve_": state.loss_curve,
            "_derived": model,
        }

    def _build_derived_state(self) -> SubspaceModel:
        background = Background(self.feature_log_prob_, self.histories_)
        T = np.ascontiguousarray(self.components_[: self.rank_].T)
        curvature, rotation = self.curvature_, self.rotation_
        return SubspaceModel(background, T, curvature, self.alpha_, rotation)

    def _partition_input(
        self, X: Any, device: str | None, *, reset: bool
    ) -> PartitionedMatrix:
        if isinstance(X, ShardedInput):
            validate_data(self, X, reset=reset, skip_check_array=True)
            matrix = X.partitioned_matrix
        else:
            counts = check_counts(self, X, reset=reset)
            matrix = PartitionedMatrix.from_matrix(counts, split=device is None)
        return matrix if device is None else move_to_device(matrix, device)

    def _check_fitted_input(self, X: Any) -> PartitionedMatrix:
        check_is_fitted(self, "components_")
        check_same_layout(self, self._fingerprint, X)
        device = self.device if SOLVERS[self.solver].supports_devices else None
        return self._partition_input(X, find_available_device(device), reset=False)

    def _run_extraction(
        self,
        matrix: PartitionedMatrix,
        initial_W: NDArray | None = None,
        *,
        return_evidence: bool = False,
    ) -> NDArray:
        refine = partial(SOLVERS[self.solver].update_ivectors, tol=self.tol)
        extract = partial(extract_ivectors, return_evidence=return_evidence)
        with open_device_map(matrix.device, self.n_jobs) as parallel_map:
            result = extract(self._derived, refine, matrix, parallel_map, initial_W)
        if result.unconverged_count and self.alpha_:
            warnings.warn(
                f"{result.unconverged_count} iVectors are not yet within tol="
                f"{self.tol} of their optimum. Raise alpha or tol.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return result.values

    def _to_output_basis(self, W: NDArray) -> NDArray:
        """Map working-basis iVectors to one column per row of `components_`."""
        return pad_columns(self._derived.from_working_basis(W), len(self.components_))
