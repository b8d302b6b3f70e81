import graphlib

import grimp


def test_the_kit_has_no_import_cycle():
    """Imports that are only for type checking count too."""
    graph = grimp.build_graph("ml2core", cache_dir=None)
    modules = {"ml2core.testing", *graph.find_descendants("ml2core.testing")}
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == modules
