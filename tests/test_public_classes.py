"""Public classes pickle under public paths, and support introspection."""

import copy
import inspect
import pickle
import pickletools
import subprocess
import sys

import pytest
from sklearn.base import BaseEstimator

import sklearn_phonotactic as package
from sklearn_phonotactic import Lattice, LengthNormalizer, NgramCountVectorizer, io

CLASSES = [
    value
    for module in (package, package.io, package.metrics, package.plot)
    for name in module.__all__
    if isinstance(value := getattr(module, name), type)
]
INSTANCES = [
    *(cls() for cls in CLASSES if issubclass(cls, BaseEstimator)),
    NgramCountVectorizer().fit_transform(["a b c"]),
    Lattice.from_nbest(["a b"]),
    io.AudioSegment("call.sph"),
]


class CustomNormalizer(LengthNormalizer):
    pass


@pytest.mark.parametrize("cls", CLASSES)
def test_getsource_returns_class_definition(cls):
    assert f"class {cls.__name__}" in inspect.getsource(cls)


@pytest.mark.parametrize("instance", INSTANCES, ids=lambda x: type(x).__name__)
def test_pickle_names_only_public_modules(instance):
    serialized = pickle.dumps(instance)
    modules = {
        argument
        for _, argument, _ in pickletools.genops(serialized)
        if isinstance(argument, str) and argument.startswith("sklearn_phonotactic")
    }
    assert modules
    assert modules <= {"sklearn_phonotactic", "sklearn_phonotactic.io"}
    assert type(pickle.loads(serialized)) is type(instance)


def test_copy_of_subclass_keeps_its_type():
    assert type(copy.deepcopy(CustomNormalizer())) is CustomNormalizer


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_pickle_loads_in_new_process(protocol):
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    serialized = pickle.dumps(LengthNormalizer(), protocol)
    output = subprocess.check_output([sys.executable, "-c", code], input=serialized)
    assert output.strip() == b"LengthNormalizer()"
