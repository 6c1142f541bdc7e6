"""The import graph follows the layers of the package, and has no cycles."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_phonotactic

PACKAGE = sklearn_phonotactic.__name__
PACKAGE_DIRECTORY = Path(sklearn_phonotactic.__file__).parent

# A component imports only from its own layer and from earlier ones.
LAYERS = [
    {"_utils"},
    {"_base"},
    {"lattice"},
    {"feature_extraction"},
    {"io"},
    {"audio", "preprocessing", "decomposition", "language_model", "calibration"},
    {"ensemble"},
    {"metrics", "plot", "datasets"},
    {"__init__"},  # The root re-exports the earlier layers.
    {"_cli"},
    {"__main__"},
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer}


def get_component(module):
    """Return the subpackage or the root module that contains ``module``."""
    return f"{module}.__init__".split(".")[1]


def build_import_graph(directory):
    """Map each module to those of the package that it imports, lazily or not."""
    paths = {}
    for path in directory.rglob("*.py"):
        parts = path.relative_to(directory).with_suffix("").parts
        paths[".".join([PACKAGE, *parts]).removesuffix(".__init__")] = path

    graph = {}
    for module, path in paths.items():
        parent = module if path.stem == "__init__" else module.rpartition(".")[0]
        imported = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=aliases):
                    imported.update(alias.name for alias in aliases)
                case ast.ImportFrom(module=source, names=aliases, level=level):
                    source = resolve_name("." * level + (source or ""), parent)
                    for alias in aliases:
                        submodule = f"{source}.{alias.name}"
                        imported.add(submodule if submodule in paths else source)
        graph[module] = imported & paths.keys()
    return graph


def find_layer_violations(graph):
    return sorted(
        f"{module} imports {dependency}"
        for module, dependencies in graph.items()
        for dependency in dependencies
        if LAYER_INDICES[get_component(dependency)]
        > LAYER_INDICES[get_component(module)]
    )


def group_by_component(graph):
    """Return the import graph between components."""
    component_graph = defaultdict(set)
    for module, dependencies in graph.items():
        component = get_component(module)
        component_graph[component] |= set(map(get_component, dependencies))
        component_graph[component].discard(component)
    return component_graph


def find_cycle(graph):
    """Return the nodes of one cycle, or an empty list."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


@pytest.fixture(scope="module")
def import_graph():
    return build_import_graph(PACKAGE_DIRECTORY)


def test_root_contains_only_entry_points_and_base_classes():
    filenames = {path.name for path in PACKAGE_DIRECTORY.glob("*.py")}
    assert filenames == {"__init__.py", "__main__.py", "_base.py"}


def test_layers_list_every_component(import_graph):
    assert set(map(get_component, import_graph)) == set(LAYER_INDICES)


def test_no_module_imports_from_later_layer(import_graph):
    assert find_layer_violations(import_graph) == []


def test_subpackage_imports_have_no_cycle(import_graph):
    assert find_cycle(group_by_component(import_graph)) == []


def test_module_imports_have_no_cycle(import_graph):
    assert find_cycle(import_graph) == []


@pytest.mark.parametrize(
    "statement",
    [
        "from ..io._slf import parse_slf",
        "from ..io import _slf",
        f"import {PACKAGE}.io._slf",
        "lazy from ..io._slf import parse_slf",
        "def read_file():\n    from ..io import _slf",
    ],
)
def test_checks_detect_each_form_of_invalid_import(tmp_path, statement):
    sources = {
        "lattice/_graphs.py": statement,
        "io/_slf.py": "from ..lattice import _graphs",
    }
    for filename, source in sources.items():
        (tmp_path / filename).parent.mkdir()
        (tmp_path / filename).write_text(source)
    graph = build_import_graph(tmp_path)
    expected = f"{PACKAGE}.lattice._graphs imports {PACKAGE}.io._slf"
    assert find_layer_violations(graph) == [expected]
    assert set(find_cycle(graph)) == set(graph)
    assert set(find_cycle(group_by_component(graph))) == {"lattice", "io"}
