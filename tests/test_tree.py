"""The shape of the source tree."""

import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """An import counts even inside a function, or where only a type checker reads it."""
    graph = grimp.build_graph("ftml", "ftml_api", "ftml_worker", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
