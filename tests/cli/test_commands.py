import base64
import io
import json
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_de as de
from spark_de.cli.main import main
from tests.support.servers.s3 import SECRET, s3  # noqa: F401
from tests.support.tables import filled

COMMAND = [sys.executable, "-m", "spark_de"]
SALES = [{"id": "007", "shop": "north", "price": 1.5}, {"id": "008", "shop": "south", "price": None}]


@pytest.fixture
def cli(capsys):
    def run(*arguments, code=0):
        """Standard output, parsed if it is JSON; on a failure, standard error."""
        assert main(list(map(str, arguments))) == code
        out, err = capsys.readouterr()
        if code:
            assert not out and "Traceback" not in err
            return err
        return [json.loads(line) for line in out.splitlines()] if "--json" in arguments else out

    return run


@pytest.fixture
def sales(tmp_path):
    (tmp_path / "sales.csv").write_text("Sales\n\nid;shop;price\n007;north;1,5\n008;south;\n")
    return tmp_path / "sales.csv"


def test_an_imported_file_is_shown_and_described(cli, sales, path):
    assert "Imported 2 rows" in cli("import", sales, path, "--partition-by", "shop", "--option", "owner=me")
    assert cli("show", path, "--json") == SALES
    assert (
        cli("show", path, "--columns", "id, price", "--where", "shop = 'south'") == "id   price\n008  NULL\n"
    )
    assert cli("show", path, "-n", 1, "--json") == SALES[:1]
    (facts,) = cli("describe", path, "--json")
    assert (facts["rows"], facts["partition_by"], facts["options"]["owner"]) == (2, ["shop"], "me")
    assert [column["type"] for column in facts["columns"]] == ["STRING", "STRING", "DOUBLE"]
    assert "owner = me" in cli("describe", path)


def test_an_existing_table_changes_only_on_request(cli, sales, path):
    cli("import", sales, path)
    assert "--append or --overwrite" in cli("import", sales, path, code=2)
    assert "partitioned by nothing" in cli(
        "import", sales, path, "--append", "--partition-by", "shop", code=2
    )
    assert "`owner`" in cli("import", sales, path, "--append", "--option", "owner=me", code=2)
    de.Table(path).create_branch("side")
    cli("import", sales, path, "--append", "--branch", "side")
    cli("import", sales, path, "--overwrite")
    assert cli("show", path, "--json") == SALES
    assert cli("show", path, "--branch", "side", "--json") == SALES * 2


def test_every_csv_flag_reaches_the_reader(cli, tmp_path, path):
    source = tmp_path / "odd.dat"
    source.write_bytes("junk\n01/02/2024:1,234:12:é\n03/02/2024:?:13:x\nthe end\n".encode("cp1252"))
    cli(
        *("import", source, path, "--format", "csv", "--separator", ":", "--encoding", "cp1252"),
        *("--date-format", "%d/%m/%Y", "--decimal", ",", "--skip-rows", 1, "--skip-footer", 1),
        *("--no-header", "--text", "column_3", "--null", "?"),
    )
    rows = [list(row.values()) for row in cli("show", path, "--json")]
    assert rows == [["2024-02-01", 1.234, "12", "é"], ["2024-02-03", None, "13", "x"]]


def test_an_import_that_fails_midway_leaves_no_table(cli, tmp_path, path):
    (source := tmp_path / "parts").mkdir()
    for name in "ab":
        pq.write_table(pa.table({"n": range(1000)}), source / f"{name}.parquet")
    whole = (source / "b.parquet").read_bytes()
    (source / "b.parquet").write_bytes(whole[:4] + b"\xff" * 500 + whole[504:])  # its footer is intact
    assert "b.parquet" in cli("import", source, path, code=2)
    assert not [each for each in (tmp_path / "table").rglob("*") if each.is_file()]
    (source / "b.parquet").write_bytes(whole)
    assert "2,000 rows" in cli("import", source, path)


def test_media_files_become_blobs_and_export_as_their_bytes(cli, tmp_path, path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.png").write_bytes(b"\x89PNG")
    cli("import", tmp_path / "photos", path)
    assert cli("describe", path, "--json")[0]["columns"][-1]["type"] == "BLOB"
    assert cli("show", path, "--json")[0]["content"]["length"] == 4
    assert base64.b64decode(cli("export", path, "-", "--json")[0]["content"]) == b"\x89PNG"
    assert "CSV cannot hold `content`" in cli("export", path, tmp_path / "out.csv", code=2)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.jsonl"])
def test_an_export_imports_as_the_same_rows_and_replaces_nothing_unasked(cli, sales, path, tmp_path, name):
    cli("import", sales, path)
    cli("export", path, tmp_path / name, "--where", "price > 0")
    assert "--overwrite" in cli("export", path, tmp_path / name, code=2)
    cli("export", path, tmp_path / name, "--overwrite")
    cli("import", tmp_path / name, tmp_path / "copy")
    assert cli("show", tmp_path / "copy", "--json") == SALES


def test_a_table_is_inspected_and_kept_up(cli, path, tmp_path):
    table = filled(path, 3, 3)
    table.create_tag("before")
    table.update({"v": "-1"}, where="id = 4")
    table.delete("id = 0")
    assert [row["snapshot_id"] for row in cli("history", path, "-n", 2, "--json")] == [4, 3]
    assert [len(cli("files", path, "--json", *more)) for more in ((), ("--version", "before"))] == [3, 2]
    assert "id         A A\nv          A B\nw          A A\n(deleted)  x\n" in cli(
        "layout", path, "--svg", tmp_path / "l.svg"
    )
    assert ElementTree.parse(tmp_path / "l.svg").getroot().tag.endswith("svg")
    assert [band["deleted"] for band in cli("layout", path, "--json")[0]["bands"]] == [1, 0]
    assert "compact()" in cli("health", path)
    assert "dry run" in cli("compact", path, "--dry-run") and table.version == 4
    assert cli("compact", path, "--json")[0]["snapshot_id"] == 5
    assert "nothing to do" in cli("compact", path)
    assert cli("expire", path, "--retain-min", 1, "--retain-max", 1, "--json")[0]["snapshots_expired"] == 4
    assert cli("verify", path, "--deep", "--json")[0]["live_rows"] == 5
    assert len(cli("files", path).splitlines()) == 2


def test_the_exit_code_tells_the_kind_of_error(cli, path, tmp_path):
    assert json.loads(cli("show", path, "--json", code=3))["error"] == "NotFound"
    filled(path, 3)
    assert "`vv`" in cli("show", path, "--columns", "vv", code=2)
    cli("show", path, "--version", 9, code=3)
    cli("show", path, "--where", "id IN (SELECT 1)", code=4)
    cli("layout", path, "--svg", tmp_path / "absent" / "l.svg", code=6)
    next((tmp_path / "table").rglob("*.parquet")).unlink()
    assert main(["verify", path]) == 5


def test_values_cannot_steer_the_terminal_or_break_the_json(cli, path):
    de.Table.create(path, "s string, x double", local=True).append(
        {"s": ["a\x1b[2J\nb"], "x": [float("inf")]}
    )
    assert "a\\x1b[2J\\nb" in cli("show", path)
    assert cli("show", path, "--json") == [{"s": "a\x1b[2J\nb", "x": "Infinity"}]


def test_storage_options_reach_the_store(cli, sales, s3):  # noqa: F811
    flags = [f"--storage-option={key}={value}" for key, value in s3.storage_options.items()]
    cli("import", sales, location := s3.new_location(), *flags)
    assert cli("show", location, "--json", *flags) == SALES
    assert SECRET not in cli("describe", location, *flags)


@pytest.mark.parametrize(("command", "absent"), [("--help", "pyarrow"), ("layout", "pyspark")])
def test_a_command_loads_only_what_it_needs(path, command, absent):
    filled(path, 3)
    traced = [sys.executable, "-X", "importtime", *COMMAND[1:], command, path]
    modules = subprocess.run(traced, capture_output=True, text=True, check=True).stderr
    assert "spark_de.cli.arguments" in modules and absent not in modules


@pytest.mark.parametrize("format", ["jsonl", "csv"])
@pytest.mark.parametrize("interrupt", [False, True])
def test_a_closed_pipe_or_ctrl_c_prints_no_stack_trace(path, format, interrupt):
    filled(path, 200_000)
    with subprocess.Popen(
        [*COMMAND, "export", path, "-", "--format", format],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        process.stdout.read(100)
        if interrupt:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        outcome = (process.stderr.read(), process.wait(60))
    assert outcome == ((b"spark-de: interrupted\n", 130) if interrupt else (b"", 141))


def test_csv_export_writes_no_formula_until_the_user_chooses(path, tmp_path, capfd):
    texts = ["=1+1", " @x", "-", "\tTab", "a=b", None]
    de.Table.create(path, "`+n` int, s string", local=True).append({"+n": [-1] * 6, "s": texts})
    assert main(["export", path, "-", "--columns", "s"]) == 2
    out, err = capfd.readouterr()
    assert "=1+1" not in out and "--escape-formulas" in err and "`s`" in err
    assert main(["export", path, str(tmp_path / "out.csv"), "--columns", "`+n`"]) == 2
    assert "the header" in capfd.readouterr().err and not (tmp_path / "out.csv").exists()
    assert main(["export", path, "-", "--keep-formulas"]) == 0
    assert '-1,"=1+1"' in capfd.readouterr().out
    assert main(["export", path, "-", "--escape-formulas"]) == 0
    out, err = capfd.readouterr()
    escaped = ['"\'=1+1"', '"\' @x"', '"\'-"', '"\'\tTab"', '"a=b"', ""]
    assert (out.splitlines(), err) == (['"\'+n","s"', *(f"-1,{each}" for each in escaped)], "")
    assert main(["export", path, "-", "--json", "--escape-formulas"]) == 2


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_json_is_utf8_whatever_the_locale(path, monkeypatch, encoding):
    de.Table.create(path, "s string", local=True).append({"s": ["Zoë 😀"]})
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["show", path, "--json"]) == 0
    assert json.loads(sys.stdout.buffer.getvalue()) == {"s": "Zoë 😀"}
