"""Finished work counts only for the function that did it."""

import functools
import importlib
import math
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import spark_de as de
from spark_de.backfill.calls.digest import digest_of, holds_state
from spark_de.columns.staleness import Staleness
from tests.support.tables import filled, tuples, with_slots


def defined(source):
    names = {"__name__": "__main__", "functools": functools, "np": np, "threading": threading}
    exec(source, names)
    return names["f"]


def function_digest(function):
    found = digest_of(function)
    assert not found.opaque
    return found.text


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into a folder of the user's or into a site-packages, which are both on the path."""
    for folder in ("own", "site-packages"):
        (tmp_path / folder).mkdir()
        monkeypatch.syspath_prepend(tmp_path / folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, text):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        importlib.invalidate_caches()
        return file

    yield write
    for name in [name for name in sys.modules if name.startswith("ours")]:
        del sys.modules[name]


EDITED = [
    "import contextvars\nP = contextvars.ContextVar('p', default={})\ndef f(b): return P.get()",
    "import typing\nclass C(typing.TypedDict):\n  p: typing.Literal[{}]\ndef f(b): return ask(b, C)",
    "import dataclasses as d\n@d.dataclass\nclass C:\n  p: str = d.field(metadata=dict(n={}))\ndef f(b): return C",
    "def f(b): return b + {}",
    "def f(b, k={}): return k",
    "def f(b): return sorted(b, key{}=1)",
    "K = np.array([{}])\ndef f(b): return [K for _ in b]",
    "K = dict(a=[{{'x', 'y', {}}}])\ndef f(b): return K",
    "K = [{}]\nK.append(K)\ndef f(b): K.append(b); return K[0]",
    "def g(b): return g(b) * {}\ndef f(b): return g(b)",
    "f = functools.partial(np.add, {})",
    "class f:\n  k = {}\n  def __call__(self, b): return self.k",
    "class M:\n  def run(self, b): return self.k\nm = M()\nm.k = {}\nm.lock = threading.Lock()\nf = m.run",
    "@functools.cache\ndef h(): return {}\ndef f(b): return h()",
    "K = {}\n@functools.lru_cache(2)\ndef h(): return K\ndef f(b): return h()",
    "class f:\n  @functools.cached_property\n  def k(self): return {}",
    "K = {}\ndef f(b): return globals()['K']",
    "def g(b): return b\n@functools.wraps(g)\ndef f(b): return g(b) * {}",
    "def g(b): return b\n@functools.wraps(g)\ndef f(b): b = b + {}; return g(b)",
    "def g(b): return b\n@functools.wraps(g)\ndef f(b): return {} * b or g(b)",
    "import pydantic\nclass L(pydantic.BaseModel):\n  a: int = {}\ndef f(b): return L()",
    "import dataclasses\n@dataclasses.dataclass\nclass L:\n  a: int = {}\ndef f(b): return L()",
]


@pytest.mark.parametrize("source", EDITED)
def test_an_edit_of_whatever_a_function_reaches_is_seen(source):
    first, same, edited = (function_digest(defined(source.format(number))) for number in (1, 1, 2))
    assert first == same != edited


def test_a_function_is_the_same_in_another_process():
    script = f"from {__name__} import *\nfor s in EDITED: print(function_digest(defined(s.format(1))))"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=120)
    assert printed.split() == [function_digest(defined(source.format(1))) for source in EDITED]


def test_a_statement_that_moves_out_of_a_branch_is_seen():
    source = "def f(b):\n  if b:\n    b += 1\n  {}b += 2\n  return b"
    assert function_digest(defined(source.format(""))) != function_digest(defined(source.format("  ")))


@pytest.mark.parametrize(
    "source",
    [
        "def f(b):\n  'Note {}.'\n  return b",
        "OTHER = {}\ndef f(b): return b",
        "b = {}\ndef f(b): return lambda: b",
        "LOG = [{}]\ndef f(b): LOG.append(b)",
        "import types\nm = types.ModuleType('ours')\nm.a, m.other = 0, {}\ndef f(b): return m.a",
        "def g(b): return b\n@functools.wraps(g)\ndef f(*a, **k): print({}); return g(*a, **k)",
    ],
)
def test_an_edit_that_cannot_reach_the_results_is_no_change(source):
    assert function_digest(defined(source.format(1))) == function_digest(defined(source.format(2)))


@pytest.mark.parametrize(
    "statement",
    [
        "from ours import sub",
        "import ours.sub",
        "from ours.sub.deep import V",
        "import importlib; importlib.import_module('ours.sub')",
    ],
)
def test_an_edit_in_a_module_that_the_body_reaches_is_seen(write, statement):
    write("own/ours/sub/__init__.py", "from . import deep")
    write("own/ours/sub/deep.py", "from ours_far import V")
    function = defined(f"def f(b):\n  {statement}")
    found = []
    for number in (1, 1, 22):
        write("own/ours_far.py", f"V = {number}")
        found.append(function_digest(function))
    assert found[0] and found[0] == found[1] != found[2]
    assert "ours" not in sys.modules


def test_a_module_that_was_edited_but_not_reloaded_does_not_pass_for_the_new_one(write):
    function = defined("def f(b):\n  import ours")
    write("own/ours.py", "V = 1")
    before = function_digest(function)
    function(None)
    assert function_digest(function) == before
    write("own/ours.py", "V = 22")
    stale = function_digest(function)
    del sys.modules["ours"]
    assert len({before, stale, function_digest(function)}) == 3


def test_the_functions_own_package_counts_even_if_it_is_installed(write):
    write("site-packages/ours/__init__.py", "from ours.helper import h\ndef f(b): return h()")
    found = set()
    for number in (1, 22):
        write("site-packages/ours/helper.py", f"def h(): return {number}")
        found.add(function_digest(importlib.import_module("ours").f))
        del sys.modules["ours"], sys.modules["ours.helper"]
    assert len(found) == 2


def test_a_resumed_run_says_so(path, caplog, monkeypatch):
    def function(batch):
        assert batch["id"][0].as_py() != int(os.environ["FAILS_AT"])
        return batch["id"]

    table = filled(path, 1, 1)
    monkeypatch.setenv("FAILS_AT", "1")
    with pytest.raises(de.InvalidInput):
        table.backfill("w", function, inputs=["id"], version="1")
    assert "Resuming" not in caplog.text
    monkeypatch.setenv("FAILS_AT", "-1")
    table.backfill("w", function, inputs=["id"], version="1")
    assert "Resuming the backfill of w" in caplog.text


def constant(number, held=None):
    return lambda batch: [number if held is None else held and number] * len(batch)


@pytest.mark.parametrize("held", [None, threading.Lock()])
def test_shards_of_two_functions_are_refused(path, held):
    table = filled(path, 1, 1)

    def shard(index, number):
        return table.backfill_shard("w", constant(number, held), inputs=["id"], shard=(index, 2))

    first = shard(0, 1)
    with pytest.raises(de.InvalidInput, match=r"shards \[1\] ran another function"):
        table.commit_shards([first, shard(1, 2)])
    table.commit_shards([first, shard(1, 1)])
    assert tuples(table, "w") == [(1,), (1,)]


def test_shards_of_a_function_that_changes_its_own_state_are_committed(path):
    table = filled(path, 1, 1, 1)
    calls = []

    def function(batch):
        calls.append(len(batch))
        return batch["id"]

    shards = [table.backfill_shard("w", function, inputs=["id"], shard=(index, 3)) for index in (2, 0, 1)]
    assert table.commit_shards(shards).rows_updated == 3


@pytest.mark.parametrize("other", [len, constant(2), lambda batch: [2] * len(batch)])
def test_a_refresh_refuses_a_function_that_is_not_the_declared_one(path, other):
    table = filled(path, 1)
    table.define_column("w", constant(1), inputs=["id"])
    with pytest.raises(de.InvalidInput, match="`w` is declared as"):
        table.refresh_columns({"w": other})
    table.refresh_columns({"w": constant(1)})
    assert tuples(table, "w") == [(1,)]


def test_a_declared_function_is_the_same_in_a_script_and_in_a_notebook_cell():
    source = "def f(b):\n  return math.floor(b) if b else sorted(b, key=len)"
    in_cell = {"__name__": "__main__", "math": math}
    exec(source, in_cell)
    assert function_digest(in_cell["f"]) == function_digest(defined(f"import math\n\n{source}"))


def answering(prompt):
    return defined(f"PROMPT = {prompt}\ndef f(batch): return [PROMPT] * len(batch)")


@pytest.mark.parametrize(("version", "expected"), [("1", [(1,), (2,)]), ("2", [(2,), (2,)])])
def test_a_changed_function_without_a_version_is_refused_until_it_gets_one(path, version, expected):
    table = filled(path, 1)
    for prompt in (0, 1):  # no row has been computed yet
        table.define_column("w", answering(prompt), inputs=["id"])
    table.refresh_columns({"w": answering(1)})
    table.append({"id": [1]})
    table.define_column("w", answering(1), inputs=["id"])
    with pytest.raises(de.InvalidInput, match='version="2".*version="1"'):
        table.refresh_columns({"w": answering(2)})
    with pytest.raises(de.InvalidInput, match="not the same function"):
        table.define_column("w", answering(2), inputs=["id"])
    assert table.stale_columns() == {"w": Staleness(new_rows=1)}
    table.define_column("w", answering(1), inputs=["id"], version=version)
    table.refresh_columns({"w": answering(2)})
    assert tuples(table, "w") == expected


def test_a_function_that_loads_its_model_on_first_use_stays_the_declared_one(path):
    source = "M = None\ndef f(b):\n  global M\n  M = M or [7]\n  return M * len(b)"
    table = filled(path, 1)
    function = defined(source)
    table.preview("w", function, inputs=["id"])
    table.define_column("w", function, inputs=["id"])
    for each in (function, function, defined(source)):
        table.append({"id": [1]})
        table.refresh_columns({"w": each})
    assert table.count("w = 7") == 4


class Session:
    def __reduce_ex__(self, protocol):
        raise TypeError("cannot pickle")


def test_a_function_that_cannot_be_inspected_is_declared_only_with_a_version(path):
    table = filled(path, 1)
    with pytest.raises(de.InvalidInput, match="uses a Session that cannot be inspected.*version="):
        table.define_column("w", constant(1, Session()), inputs=["id"])
    table.define_column("w", constant(1, Session()), inputs=["id"], version="1")
    assert table.refresh_columns({"w": constant(1, Session())}).rows_updated == 1


class Interpreter:
    """Keeps its input between two steps, and notes the threads that call it."""

    def __init__(self):
        self.threads = set()

    def __call__(self, batch):
        self.threads.add(threading.get_ident())
        self.input = batch["v"]
        return self.input


@pytest.mark.parametrize(
    "held", [lambda m: m, lambda m: m.__call__, functools.partial, lambda m: lambda batch: m(batch)]
)
def test_threads_do_not_share_an_object_that_a_function_holds(path, held):
    table = with_slots(filled(path, 2, 2, 2, 2), 4)
    model = Interpreter()
    table.backfill("w", held(model), inputs=["v"], batch_size=1, version="1")
    assert (model.threads, table.count("w = v")) == ({threading.get_ident()}, 8)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("B = np.zeros(9)\ndef f(b): return np.add(b, 1, out=B)", True),
        ("B = dict()\ndef f(b): B['input'] = b", True),
        ("def f(b):\n  global B\n  B = b", True),
        ("import io\nF = io.BytesIO()\ndef f(b): F.seek(b)", True),
        ("@functools.cache\ndef model(): pass\ndef f(b): return model()(b)", True),
        ("W = np.zeros(9)\nK = dict(a=[1])\ndef f(b): return b @ W + K['a']", False),
        ("import re\nR = re.compile('a')\ndef f(b): return R.match(b)", False),
        ("class f:\n  def __call__(self, b): self.input = b", False),
    ],
)
def test_only_a_function_that_may_keep_state_gives_up_threads(source, expected):
    assert holds_state(defined(source)) == expected


def test_a_function_of_one_row_may_return_the_same_list_each_time(path):
    table = filled(path, 3)
    result = {"values": []}

    def function(row):
        result["values"][:] = [row["v"]]
        return result

    table.backfill("x", function, inputs=["v"], dtype="struct<values: array<int>>", batch_format="row")
    assert tuples(table, "x") == [({"values": [n]},) for n in range(3)]
