"""The public docstrings, from which the reference is built."""

import dataclasses
import doctest
import inspect
import re

import pandas as pd
import pytest

import spark_de as de
from spark_de.sessions.sql import names as sql_names
from tests.contract.test_docs import ROOT, examples

PUBLIC = {name: getattr(de, name) for name in de.__all__}
#: A user constructs only these. Methods return the others.
CONSTRUCTED = ("Table", "Catalog")
WITH_METHODS = (*CONSTRUCTED, "Transaction", "MergeBuilder", "Dataset")
MEMBERS = {
    f"{kind}.{name}": member
    for kind in WITH_METHODS
    for name, member in inspect.getmembers(PUBLIC[kind])
    if not name.startswith("_")
}
CALLABLES = {
    name: each
    for name, each in (PUBLIC | MEMBERS).items()
    if name in CONSTRUCTED or (inspect.isroutine(each) and not hasattr(each, "__wrapped__"))
}
RESULTS = {name: each for name, each in PUBLIC.items() if dataclasses.is_dataclass(each)}
EXAMPLES = CALLABLES | {name: PUBLIC[name] for name in WITH_METHODS}
ON_SPARK = [name for name, each in EXAMPLES.items() if re.search(r">>>.*(spark|to_df)", each.__doc__)]


def entries(documented, title):
    """The names that a section of a Google-style docstring describes."""
    section = re.search(rf"^{title}:\n((?: .*\n?)+)", inspect.getdoc(documented), re.MULTILINE)
    return re.findall(r"^ {4}\**(\w+): \S", section[1], re.MULTILINE) if section else []


def test_every_public_name_has_a_docstring():
    assert [name for name, each in (PUBLIC | MEMBERS).items() if not each.__doc__] == []


@pytest.mark.parametrize("name", CALLABLES)
def test_a_callable_documents_its_arguments_and_its_result(name):
    signature = inspect.signature(CALLABLES[name])
    assert entries(CALLABLES[name], "Args") == [each for each in signature.parameters if each != "self"]
    assert ("\nReturns:\n" in inspect.getdoc(CALLABLES[name])) == (signature.return_annotation != "None")


@pytest.mark.parametrize("name", [*RESULTS, "RunOptions"])
def test_a_result_documents_its_fields(name):
    fields = ["index", "count"] if name == "Shard" else list(inspect.get_annotations(PUBLIC[name]))
    assert entries(PUBLIC[name], "Attributes") == fields


def check_example(name, **names):
    """An example starts from the table on the concepts page."""
    for code in examples(ROOT / "docs" / "concepts.md"):
        exec(code, names)
    names |= {"__name__": "__main__", "pd": pd, "t": de.Table("reviews", local=True)}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(EXAMPLES[name]), names, name, None, 0)
    failures = []
    outcome = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
        example, out=failures.append
    )
    assert outcome.attempted, "The docstring has no example."
    assert not outcome.failed, "".join(failures)


@pytest.mark.filterwarnings("ignore:.*backfill_errors")
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in ON_SPARK])
def test_an_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("spark_de.spark.startup.active_session", lambda: None)  # another test may have one
    check_example(name)


@pytest.mark.parametrize("name", ON_SPARK)
def test_an_example_on_spark_gives_what_it_shows(spark, name, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: sql_names.extended.pop(spark, None))  # other tests share the session
    check_example(name, spark=spark)


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text() for page in (ROOT / "docs" / "api").glob("*.md"))
    subjects = [f"{base.__module__}.{base.__name__}" for base in de.Table.__bases__]
    expected = [*subjects, *(f"spark_de.{name}" for name in PUBLIC)]
    assert sorted(re.findall(r"^::: (.*)", pages, re.MULTILINE)) == sorted(expected)
