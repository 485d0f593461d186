"""The shape of the source tree."""

import graphlib
import subprocess
import sys

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """An import counts even inside a function, or where only a type checker reads it."""
    graph = grimp.build_graph("ftml", "ftml_api", "ftml_worker", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


def test_the_api_loads_no_engine_to_read_a_spec():
    program = """
import sys, ftml_api.app
from ftml.specs import parse_spec
parse_spec({"kind": "fewshot", "data": {"sinusoid": {}}, "methods": ["maml"]})
print(sorted({"torch", "numba", "llvmlite"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
