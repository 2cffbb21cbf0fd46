"""Imports point one way. Every import counts: those inside functions, and those that only a type checker reads.

The main job also stays short enough to follow in one sitting.
"""

import ast
import sys
import threading
from graphlib import TopologicalSorter
from pathlib import Path
from traceback import walk_stack

import gapkernel
from tests.tiles.examples import words

PACKAGE = Path(gapkernel.__file__).parent

# A folder may import its own layer and those before it.
LAYERS = [
    {"advice", "cached", "extras", "jit", "printable"},
    {"numerics"},
    {"core", "encoding"},
    {"backends"},
    {"engines", "tiles"},
    {"matrix"},
    {"search", "explain"},
    {"kernels", "formats"},
    {"models"},
    {"sklearn", "torch", ""},
    {"cli"},
    {"__main__"},
]
APART = [("engines", "tiles"), ("tiles", "engines")]


def modules():
    paths = {path: path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py")}
    return {".".join(part for part in parts if part != "__init__"): path for path, parts in paths.items()}


def imported(node, known):
    """The package's modules that this code imports."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            package, _, name = name.partition(".")
            if package == "gapkernel":
                yield name if name in known else name.rpartition(".")[0]
    for child in ast.iter_child_nodes(node):
        yield from imported(child, known)


MODULES = modules()
IMPORTS = {name: set(imported(ast.parse(path.read_bytes()), MODULES)) for name, path in MODULES.items()}


def test_no_module_imports_a_later_layer():
    layer = {folder: number for number, folders in enumerate(LAYERS) for folder in folders}
    edges = [(name, target) for name, targets in IMPORTS.items() for target in targets]
    assert len(edges) > 500
    folders = {edge: tuple(name.partition(".")[0] for name in edge) for edge in edges}
    assert [edge for edge, (a, b) in folders.items() if layer[a] < layer[b] or (a, b) in APART] == []


def test_there_is_no_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


def test_the_main_job_runs_through_at_most_35_files_and_16_calls_deep():
    X, files, stacks = words(200, alphabet="abcdefghijklmnopqrstuvwxyz ", sizes=(50, 101)), set(), set()

    def ours(frame):
        return frame.f_code.co_filename.startswith(str(PACKAGE))

    def note(frame, event, _):
        if event == "call" and ours(frame):
            files.add(frame.f_code.co_filename)
            stacks.add(tuple(caller.f_code.co_qualname for caller, _ in walk_stack(frame) if ours(caller)))

    gapkernel.Subsequence(5).gram(X)  # compiles and imports
    threading.setprofile(note)
    sys.setprofile(note)
    try:
        gapkernel.Subsequence(5).gram(X)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert any("SubsequenceEngine.block" in stack for stack in stacks)  # so the trace saw the work
    assert len(files) <= 35, sorted(files)
    assert [stack for stack in stacks if len(stack) > 16] == []
