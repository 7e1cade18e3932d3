import ast
from graphlib import TopologicalSorter
from pathlib import Path

import spark_de

LAYERS = [
    "cli __main__",
    "sessions",
    "table",
    "spark",
    "interop",
    "maintenance",
    "columns",
    "backfill search",
    "ops",
    "commit",
    "write",
    "read",
    "catalog",
    "layout tasks exchange",
    "values",
    "format",
    "expr",
    "storage",
    "errors internals retrying threads",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
ROOT = Path(spark_de.__file__).parent


def imports():
    """The part that imports, the module imported, and whether only the type checker sees it."""
    for file in ROOT.rglob("*.py"):
        part, tree = file.relative_to(ROOT).parts[0].removesuffix(".py"), ast.parse(file.read_text())
        guards = (
            n for n in ast.walk(tree) if isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING"
        )
        typing_only = {id(node) for guard in guards for node in ast.walk(guard)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom) and part != "__init__":
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part, prefix + alias.name, id(node) in typing_only) for alias in node.names)


def test_imports_point_down():
    ours = [(part, name.split(".")[1]) for part, name, _ in imports() if name.startswith("spark_de.")]
    ours = [(part, other) for part, other in ours if other != "__version__"]
    assert len(ours) > 100
    # A name that is no layer is one of the package's public names, which only the command line may use.
    assert {(part, other) for part, other in ours if DEPTH.get(other, 0) < DEPTH[part]} == set()


def test_no_layers_import_each_other_within_a_rank():
    needs = {}
    for part, name, _ in imports():
        if name.startswith("spark_de.") and (other := name.split(".")[1]) != part:
            needs.setdefault(part, set()).add(other)
    assert len(list(TopologicalSorter(needs).static_order())) > 15  # raises CycleError, with the cycle


def test_only_the_spark_layer_imports_pyspark():
    assert {part for part, name, typing in imports() if name.startswith("pyspark") and not typing} == {
        "spark",
        "internals",
    }


def test_the_spark_layer_uses_nothing_that_connect_lacks():
    know_the_difference = {
        ROOT / f"{name}.py"
        for name in (
            "spark/runner/batch_limit",
            "spark/runner/scheduler",
            "internals/spark",
            "internals/plans",
            "spark/frames/actions",
        )
    }
    used = {
        node.attr
        for file in set(ROOT.rglob("*.py")) - know_the_difference
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute)
    }
    assert "mapInArrow" in used
    assert not used & {"rdd", "_jvm", "_jdf", "_jsparkSession", "sparkContext"}


def test_only_a_table_and_a_catalog_use_their_private_members():
    """Other code calls `context_of` and `registry_of`."""
    owners = {ROOT / "table" / name for name in ("context.py", "table.py", "catalog.py")}
    for file in set(ROOT.rglob("*.py")) - owners:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute) and node.attr in ("_context", "_registry"):
                assert ast.unparse(node.value) == "self", f"{file.name}:{node.lineno}"
