"""The package imports its public names lazily."""

import pickle
import subprocess
import sys

import pytest

import sklearn_phonotactic


def test_star_import_and_dir_list_every_public_name():
    names = {}
    exec("from sklearn_phonotactic import *", names)
    assert set(sklearn_phonotactic.__all__) <= set(names) & set(
        dir(sklearn_phonotactic)
    )
    with pytest.raises(AttributeError, match="no attribute 'Missing'"):
        _ = sklearn_phonotactic.Missing


def test_unpickling_and_classifier_import_load_no_unused_modules():
    code = """
import pickle, sys
pickle.load(sys.stdin.buffer)
from sklearn_phonotactic import PhonotacticClassifier
PhonotacticClassifier()
assert not {"scipy.signal", "matplotlib", "sklearn.manifold"} & set(sys.modules)
"""
    serialized = pickle.dumps(sklearn_phonotactic.SnGMTransformer())
    subprocess.run([sys.executable, "-c", code], input=serialized, check=True)
