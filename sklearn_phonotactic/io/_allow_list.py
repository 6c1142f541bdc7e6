"""The names and the estimator attributes that a model file may contain.

Estimators call their parameters, as ``FunctionTransformer`` calls ``func``, so a file
can call anything that it can name, with any arguments. A name belongs in `CALLABLES`
only if no arguments make it import, evaluate text, look up attributes or open files.
"""

import re
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

# Each table maps a pattern of modules to patterns of names, separated by spaces.
type NameTable = dict[str, str]

CALLABLES: NameTable = {
    "builtins": "abs bool bytearray bytes complex dict float frozenset int len list "
    "max min object range set slice str sum tuple",
    "_codecs": "encode",
    "collections": "Counter OrderedDict defaultdict",
    "functools": "partial",
    "numpy": r"array asarray bool bytes_ clip dtype float\d+ u?int\d+ matrix max mean "
    "median min nan_to_num ndarray object_ ravel round std str_ sum var vectorize",
    r"numpy\._core\.(_internal|multiarray|numeric)": "_convert_to_stringdtype_kwargs "
    "_frombuffer _reconstruct scalar",
    r"numpy\.ma(\.core)?": "MaskedArray _mareconstruct",
    r"numpy\.random\.(_mt19937|_pcg64|_philox|_sfc64|_pickle|bit_generator)": "MT19937 "
    "PCG64(DXSM)? Philox SFC64 (__pyx_unpickle_)?SeedSequence "
    "__(bit_generator|generator|randomstate)_ctor",
    r"pandas(\.arrays)?": "Categorical DataFrame (Categorical|Multi|Range)?Index NA "
    r"Series (Boolean|Categorical|Float\d+|U?Int\d+|String)Dtype "
    "(ArrowString|Boolean|Floating|Integer|String)Array",
    r"pandas\._libs\.(arrays|internals)": "__pyx_unpickle_NDArrayBacked "
    "_unpickle_block",
    r"pandas\.core\.indexes\.base": "_new_Index",
    r"pandas\.core\.internals\.managers": "(Single)?BlockManager",
    r"pyarrow\.lib": "_restore_array py_buffer type_for_alias",  # pandas' strings
    r"scipy\.interpolate\._bsplines": "_?BSpline",
    r"scipy\.sparse\._(coo|csc|csr|dia)": "(coo|csc|csr|dia)_(array|matrix)",
    r"scipy\.special\._logsumexp": "(log_)?softmax",
    r"sklearn\._loss\.(_loss|link|loss)": r"(__pyx_unpickle_)?Cy\w+ \w+Link Interval "
    r"\w+Logit \w+Loss(Identity)? \w+Error",
    r"sklearn\.calibration": "_CalibratedClassifier",
    r"sklearn\.cluster\._(birch|bisect_k_means|kmeans)": "_BisectingTree _CFNode "
    "_CFSubcluster _kmeans_single_(elkan|lloyd)",
    r"sklearn\.compose\._column_transformer": "make_column_selector",
    r"sklearn\.ensemble\._hist_gradient_boosting\.predictor": "TreePredictor",
    r"sklearn\.feature_selection\._(mutual_info|univariate_selection)": "chi2 "
    "(f|mutual_info)_classif (f|mutual_info|r)_regression",
    r"sklearn\.gaussian_process\.kernels": r"\w+Kernel DotProduct Exponentiation "
    "ExpSineSquared Matern Product RationalQuadratic RBF Sum",
    r"sklearn\.impute\._iterative": "_ImputerTriplet",
    r"sklearn\.linear_model\._sgd_fast": "(Squared)?(EpsilonInsensitive|Hinge) "
    "ModifiedHuber",
    r"sklearn\.metrics\.(_classification|_ranking|_regression)": "matthews_corrcoef "
    r"[a-z]\w+_(deviance|error|loss|score)",
    r"sklearn\.metrics\.cluster\._(un)?supervised": r"[a-z]\w+_score",
    r"sklearn\.metrics\._dist_metrics": r"\w+Distance(32|64) newObj",
    r"sklearn\.metrics\.pairwise": r"[a-z]\w+_kernel cosine_similarity "
    "(cosine|euclidean|manhattan)_distances",
    r"sklearn\.model_selection\._split": r"\w*KFold Leave\w+Out \w+Split "
    "_CVIterableWrapper",
    r"sklearn\.neighbors\._(ball|kd)_tree": r"(Ball|KD)Tree\d* newObj",
    r"sklearn\.neural_network\._stochastic_optimizers": "(Adam|SGD)Optimizer",
    r"sklearn\.preprocessing\._data": "binarize normalize (maxabs_|minmax_)?scale",
    r"sklearn\.tree\._tree": "Tree",
    r"sklearn\.utils\._bunch": "Bunch",
    r"sklearn\.utils\._metadata_requests": "(Method)?MetadataRequest",
    r"sklearn\.utils\.validation": "check_array",
    "sklearn_phonotactic": "Lattice NgramCounts NgramLayout",
    r"sklearn_phonotactic\.io": "AudioSegment",
    r"sklearn_phonotactic\.metrics": "DetectionScorer",
    r"sklearn_phonotactic\.metrics\._(costs|likelihoods|scorers)": "(min_)?(cavg|cllr) "
    "detection_llr eer lre17_cost _negative_cost",
}
# Like the estimators, these may be restored from a checked state, but never called.
STATEFUL_CLASSES: NameTable = {
    r"joblib\.numpy_pickle": "NumpyArrayWrapper",
    r"scipy\.stats\._(continuous|discrete)_distns": r"\w+_gen",
    r"scipy\.stats\._distn_infrastructure": "rv_(continuous|discrete)_frozen",
    r"sklearn\.metrics\._scorer": "_(Curve|Multimetric|Passthrough)?Scorer",
}
# Only fit uses these. A cache unpickles files, and a callback connects to a socket.
DISCARDED_CLASSES: NameTable = {
    r"joblib\.(_store_backends|memory)": "FileSystemStoreBackend Memory",
    "pathlib": "(Posix|Windows)Path",
    r"sklearn\.callback\.\w+": r"[A-Z]\w+",
    "uuid": "UUID",
}
# Importing a module runs it, so the tests and the tools of a library are excluded.
ESTIMATOR_MODULES = re.compile(
    r"sklearn_phonotactic|(?!.*test)sklearn"
    r"\.(?!datasets|experimental|externals|utils)[a-z]\w*(\._?[a-z]\w*)*"
)
# A text vectorizer's tokenizer or preprocessor. str.format would look up attributes.
STRING_METHODS = "casefold", "lower", "split", "strip", "upper"
UFUNC_MODULES = re.compile(r"numpy|scipy\.special\._(special_)?ufuncs")

# scikit-learn calls the method that such an attribute names, on any object.
METHOD_ATTRIBUTE = re.compile("_?(chain|response|stack)_method_?")
METHOD_NAMES = {
    "auto",
    "decision_function",
    "drop",
    "predict",
    "predict_log_likelihood",
    "predict_log_proba",
    "predict_llr",
    "predict_proba",
}


class UntrustedContentError(Exception):
    """A file has something outside the allow-list. The argument names it."""


def is_listed(table: NameTable, module: str, name: str) -> bool:
    """Return whether a table matches a name. No pattern matches a dotted name."""
    return any(
        re.fullmatch(modules, module) and re.fullmatch(names.replace(" ", "|"), name)
        for modules, names in table.items()
    )


def find_estimator_class(module: str, name: str) -> type | None:
    """Return an estimator class of this package or of scikit-learn, or None."""
    if ESTIMATOR_MODULES.fullmatch(module) and name.isidentifier():
        value = getattr(import_module(module), name, None)
        if isinstance(value, type) and issubclass(value, BaseEstimator):
            return value
    return None


def find_callable(module: str, name: str) -> Any:
    """Return a member of `CALLABLES` or a ufunc, or None."""
    if is_listed(CALLABLES, module, name):
        return getattr(import_module(module), name)
    if UFUNC_MODULES.fullmatch(module):
        value = vars(import_module(module)).get(name)
        return value if isinstance(value, np.ufunc) else None
    return None


def sanitize_attributes(instance: Any) -> None:
    """Remove an object's cache and callbacks, and raise for other unsafe attributes."""
    cls, attributes = type(instance), dict(vars(instance))
    for name, value in attributes.items():
        default = getattr(cls, name, None)
        is_safe = isinstance(default, type) or not callable(default)  # Not a method.
        if METHOD_ATTRIBUTE.fullmatch(name) and value is not None:
            names = value if type(value) in (list, tuple) else [value]
            is_safe &= all(isinstance(x, str) and x in METHOD_NAMES for x in names)
            attributes[name] = value[:] if is_safe else None
        elif name == "input":  # With "filename", a text vectorizer opens files.
            is_safe &= isinstance(value, str) and value != "filename"
        if not is_safe:
            raise UntrustedContentError(f"{cls.__name__}.{name}={value!r:.60}")
    attributes |= dict.fromkeys({"memory", "cache_directory"} & attributes.keys())
    attributes.pop("_skl_callbacks", None)
    # These are copies, which later opcodes cannot change through the pickle's memo.
    object.__setattr__(instance, "__dict__", attributes)
