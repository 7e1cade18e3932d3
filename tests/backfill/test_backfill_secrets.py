"""Nothing that a backfill stores holds a credential."""

from pathlib import Path

import pyarrow as pa
import pytest

import spark_de as de
from spark_de.backfill.calls.function import describe
from spark_de.table.context import context_of
from spark_de.write import sidecar
from tests.support.tables import filled, with_slots

SECRET = "open-sesame"
pytestmark = pytest.mark.filterwarnings("ignore:The function failed")


def stored_bytes(path):
    return b"".join(file.read_bytes() for file in Path(path).rglob("*") if file.is_file())


def raising(text):
    def call(row):
        raise OSError(text)

    return call


def from_a_local(row):
    api_key = SECRET
    raise OSError(f"rejected {api_key}")


def from_headers(row):
    headers = {"Authorization": f"Bearer {SECRET}"}
    raise OSError(f"rejected {headers['Authorization'].split()[1]}")


class Client:
    def __init__(self):
        self.settings = {"password": SECRET}

    def __call__(self, row):
        raise OSError(f"rejected {self.settings['password']}")


@pytest.mark.parametrize(
    "function",
    [
        from_a_local,
        from_headers,
        Client,
        raising(f"rejected https://api.invalid/v1?code={SECRET}&n=1"),
        raising(f"rejected postgres://me:{SECRET}@db.invalid/x"),
        raising(f"rejected https://{SECRET}@git.invalid/x"),
        raising(f"rejected {{'x-api-key': '{SECRET}'}}"),
        raising(f"rejected Authorization: Basic {SECRET}"),
        raising(f"rejected Bearer {SECRET}"),
        raising(f"rejected Server=db;Pwd={SECRET};"),
        raising(f"rejected: Incorrect API key provided: {SECRET}."),
        raising(f"rejected sk-4f9Qz7Lm2{SECRET}"),
    ],
)
def test_a_credential_in_an_error_reaches_no_report(path, function):
    table = filled(path, 1)
    table.backfill("w", function, inputs=["v"], batch_format="row", on_error="null")
    (message,) = table.backfill_errors("w")["message"].to_pylist()
    assert message.startswith("OSError: rejected") and "***" in message and SECRET not in message


@pytest.mark.parametrize(
    "text",
    ["tool --password {} -v", "Command '['tool', '--api-key', '{}']' failed", "mysql://bob:p@ss/{}@host/db"],
)
def test_a_password_on_a_command_line_or_with_odd_characters_is_masked(text):
    assert "hunter" not in describe(ValueError(text.format("hunter")))


def test_a_credential_of_the_environment_reaches_no_checkpoint(path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)

    def call(row):
        raise KeyboardInterrupt if row["v"] else OSError("x" * 985 + SECRET)

    table = with_slots(filled(path, 1, 1), 1)
    with pytest.raises(KeyboardInterrupt):
        table.backfill("w", call, inputs=["v"], batch_format="row", on_error="null")
    assert b"xxx***" in stored_bytes(path) and SECRET[:4].encode() not in stored_bytes(path)


@pytest.mark.parametrize(
    "error",
    [
        KeyError("quota"),
        ValueError("cannot take 12 tokens"),
        OSError("404 for https://api.invalid/v1/gpt-4o-mini"),
    ],
)
def test_other_messages_stay_whole(error):
    assert describe(error) == f"{type(error).__name__}: {error}"


def test_a_report_of_release_0_1_is_masked_when_it_is_read(path):
    table = filled(path, 1)
    report = pa.table({"_ROW_ID": [0], "message": [f"400 for https://api.invalid/?key={SECRET}"]})
    sidecar.write_table(context_of(table).log.store, "_spark_de/errors/2.arrows", report)
    assert table.backfill_errors("w")["message"].to_pylist() == ["400 for https://api.invalid/?key=***"]


def test_sql_with_a_credential_is_not_declared(path, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    table = de.Table.create(path, "text string", local=True)
    for sql in (
        f"concat(text, '{SECRET}')",
        "concat('ftp://me:pw@host/', text)",
        "aes_encrypt(text, unhex('00'))",
    ):
        with pytest.raises(de.InvalidInput, match="holds a key or a password"):
            table.define_column("x", sql)
    table.define_column("x", "concat('https://host/?key=', text)")
