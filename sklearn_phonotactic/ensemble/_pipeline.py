"""A Pipeline with the prediction methods of this package's classifiers."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if

from .._base import VersionedEstimator, register_public_class


def _require_final_method(name: str) -> Callable[[Any], Any]:
    return available_if(lambda pipeline: hasattr(pipeline._final_estimator, name))


@register_public_class()
class LikelihoodPipeline(Pipeline, VersionedEstimator):
    """A Pipeline that also has its last step's scoring and explanation methods.

    ``sklearn-phonotactic train`` saves a front end and its classifier as one. Each
    added method exists only if the last step has it.

    Parameters
    ----------
    steps : list of (name, estimator), default=()
        The transformers, followed by a classifier such as `PhonotacticClassifier`.
    transform_input : sequence of str, default=("X_val",)
        The metadata that the steps transform, as in scikit-learn's Pipeline.
    memory : str or joblib.Memory, default=None
        The cache of the fitted transformers.
    verbose : bool, default=False
        Whether `fit` prints the time of each step.

    Examples
    --------
    >>> from sklearn_phonotactic import LikelihoodPipeline, MMIBigramClassifier
    >>> from sklearn_phonotactic import NgramCountVectorizer
    >>> model = LikelihoodPipeline(
    ...     [("counts", NgramCountVectorizer((1, 2))), ("mmi", MMIBigramClassifier())]
    ... )
    >>> model = model.fit(["a b a b", "a a b b", "b a b a", "b b a a"], [0, 1, 0, 1])
    >>> model.predict_llr(["a b a"]).shape
    (1, 2)
    """

    def __init__(
        self,
        steps: Any = (),
        *,
        transform_input: Any = ("X_val",),
        memory: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            steps, transform_input=transform_input, memory=memory, verbose=verbose
        )

    @_require_final_method("predict_log_likelihood")
    def predict_log_likelihood(self, X: Any, **params: Any) -> NDArray:
        """Transform `X`, and call the last step's ``predict_log_likelihood``.

        Parameters
        ----------
        X : iterable of n_utterances utterances
            The input of the first step.
        **params : dict
            Passed to the last step.

        Returns
        -------
        log_likelihoods : ndarray of shape (n_utterances, n_classes)
        """
        return self[-1].predict_log_likelihood(self._apply_transformers(X), **params)

    @_require_final_method("predict_llr")
    def predict_llr(self, X: Any, **params: Any) -> NDArray:
        """Transform `X`, and call the last step's ``predict_llr``.

        Parameters
        ----------
        X : iterable of n_utterances utterances
            The input of the first step.
        **params : dict
            Passed to the last step, such as ``candidates``.

        Returns
        -------
        llr : ndarray of shape (n_utterances, n_targets)
        """
        return self[-1].predict_llr(self._apply_transformers(X), **params)

    @_require_final_method("explain")
    def explain(self, X: Any, n: int = 10) -> list[list[tuple[str, float]]]:
        """Transform `X`, and call the last step's ``explain``.

        Parameters
        ----------
        X : iterable of n_utterances utterances
            The input of the first step.
        n : int, default=10
            The maximum number of n-grams per utterance.

        Returns
        -------
        evidence : list of n_utterances lists of up to `n` pairs (n-gram, weight)
        """
        return self[-1].explain(self._apply_transformers(X), n)

    @_require_final_method("extract_ivectors")
    def extract_ivectors(self, X: Any) -> NDArray:
        """Transform `X`, and call the last step's ``extract_ivectors``.

        Parameters
        ----------
        X : iterable of n_utterances utterances
            The input of the first step.

        Returns
        -------
        ivectors : ndarray of shape (n_utterances, n_components)
        """
        return self[-1].extract_ivectors(self._apply_transformers(X))

    def _apply_transformers(self, X: Any) -> Any:
        return self[:-1].transform(X) if len(self) > 1 else X
