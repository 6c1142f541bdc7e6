"""Every private name of scikit-learn, SciPy and joblib that the package uses."""

from joblib.numpy_pickle_utils import (
    _validate_fileobject_and_memmap as open_joblib_stream,
)
from scipy.sparse._sparsetools import csc_matvecs
from sklearn.base import _fit_context as fit_context
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "Interval",
    "StrOptions",
    "check_sample_weight",
    "csc_matvecs",
    "fit_context",
    "open_joblib_stream",
    "safe_indexing",
]
