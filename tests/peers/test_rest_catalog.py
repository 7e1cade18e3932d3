"""Paimon's REST catalog, on Paimon's own server."""

import json
import logging
import pickle
import time
import traceback
import uuid
from contextlib import nullcontext
from types import SimpleNamespace
from urllib.request import urlopen

import pyarrow.compute as pc
import pytest
from werkzeug.wrappers import Response

import spark_de as de
from spark_de.catalog import leases
from spark_de.catalog.rest import client, log
from spark_de.format.data.descriptors import View, encode_view
from spark_de.spark.source.options import reopening
from spark_de.table.context import context_of
from tests.peers.beside_java import assert_no_commit_is_lost
from tests.support.servers import rest
from tests.support.servers.catalogs import CatalogPromises, KeeperPromises, ids
from tests.support.servers.clouds import Oss
from tests.support.servers.loopback import serving


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with rest.rest_server(tmp_path_factory.mktemp("rest")) as server:
        yield server


@pytest.fixture
def server(running, monkeypatch):
    monkeypatch.setattr(client, "_FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(log, "_FIRST_PAUSE_SECONDS", 0)
    yield running
    running.hook = None


@pytest.fixture
def catalog(server):
    """Empty, also of the database that Java makes."""
    catalog = de.Catalog(server.uri, rest.OPTIONS)
    for database, name in (each.split(".") for each in catalog.tables() if "`" not in each):
        branches = ("databases", database, "tables", name, "branches")
        for branch in (
            server.call("GET", *branches).get("branches") or ()
        ):  # or the server goes on listing them
            server.call("DELETE", *branches, branch)
    for database in catalog.databases():
        catalog.drop_database(database, cascade=True)
    return catalog


@pytest.fixture
def table(catalog):
    table = catalog.create_table("ml.t", "id int, text string", local=True)
    table.append({"id": [1, 2], "text": ["a", "bb"]})
    return table


@pytest.fixture(scope="module")
def java_catalog(java, running):
    java.add_catalog("rest", rest.OPTIONS | {"metastore": "rest", "uri": running.uri})
    return "rest"


def once(server, is_wanted, answer):
    """The next wanted request gets `answer(forward)`."""

    def hook(request, forward):
        if not is_wanted(request):
            return forward()
        server.hook = None
        return answer(forward)

    server.hook = hook


def is_commit(request):
    return request.path.endswith("/commit")


def is_alter(request):
    return b'"changes"' in request.get_data()


def length(batch):
    return pc.utf8_length(batch["text"])


class TestPromises(CatalogPromises, KeeperPromises):
    pass


def test_we_and_java_write_at_the_same_time(java, java_catalog, catalog):
    assert_no_commit_is_lost(java, java_catalog, catalog)


def test_javas_table_takes_backfills_declared_columns_and_indexes(java, java_catalog, catalog, server):
    catalog.create_database("ml")
    options = {"metastore.partitioned-table": "true"}
    java.create("rest.ml.t", "id INT, text STRING, day STRING", partition_by=["day"], options=options)
    java.sql("INSERT INTO rest.ml.t VALUES (1, 'a', 'x/1')")
    table = catalog.table("ml.t", local=True)
    table.append({"id": [2, 3], "text": ["bb", "ccc"], "day": ["x/1", None]})
    partitions = server.call("GET", "databases", "ml", "tables", "t", "partitions")["partitions"]
    assert {each["spec"]["day"]: each["recordCount"] for each in partitions} == {
        "x/1": 2,
        "__DEFAULT_PARTITION__": 1,
    }

    table.backfill("length", length, inputs=["text"], dtype="int")
    table.define_column("loud", "upper(text)")
    table.refresh_columns()
    table.create_index("id", "btree")
    table.update({"text": "'dddd'"}, where="id = 3")
    assert table.refresh_columns().rows_updated == 1
    assert table.explain(where="id = 3").indexes
    assert java.sql("SELECT length, loud FROM rest.ml.t ORDER BY id").to_pydict() == {
        "length": [1, 2, 3],
        "loud": ["A", "BB", "DDDD"],
    }


def test_every_schema_change_gives_what_it_gives_in_a_folder(catalog, path):
    columns = (
        "id int not null, s struct<a: int, b: string>, xs array<struct<x: float>>, m map<int, int>, gone int"
    )
    changes = [
        lambda t: t.add_column("new", "struct<p: int, q: array<struct<r: string>>>", comment="c", after="id"),
        lambda t: t.add_column("s.c", "int", first=True),
        lambda t: t.add_column("image", "binary", comment="__BLOB_FIELD; a picture"),
        lambda t: t.add_column("vector", "vector<float, 2>"),
        lambda t: t.rename_column("s.a", "renamed"),
        lambda t: t.rename_column("m", "counts"),
        lambda t: t.alter_column("id", dtype="bigint", nullable=True, comment="key", default="7"),
        lambda t: t.alter_column("xs", dtype="array<struct<x: double>>", first=True),
        lambda t: t.alter_column("counts", dtype="map<int, bigint>", after="id"),
        lambda t: t.drop_column("gone"),
        lambda t: t.drop_column("s.b"),
        lambda t: t.drop_column("image"),
        lambda t: t.set_options({"owner-team": "ml", "file.compression": "snappy"}),
        lambda t: t.set_options({"owner-team": None}),
    ]
    tables = [catalog.create_table("ml.t", columns, local=True), de.Table.create(path, columns, local=True)]
    for table in tables:
        table.append({"id": [1], "s": [{"a": 2, "b": "x"}], "xs": [[{"x": 0.5}]]})
    for change in changes:
        for table in tables:
            change(table)
        theirs, ours = (context_of(table).log.latest_schema() for table in tables)
        assert (theirs.id, theirs.fields, theirs.options) == (ours.id, ours.fields, ours.options)
    assert tables[0].to_arrow() == tables[1].to_arrow()
    with pytest.raises(de.Unsupported, match="moves a member"):
        tables[0].alter_column("s.renamed", first=True)


@pytest.mark.parametrize("statement", ["add", "backfill", "declare"])
def test_a_column_added_at_the_same_moment_gets_none_of_ours(server, table, statement):
    def after_another(forward):
        change = {"action": "addColumn", "fieldNames": ["theirs"], "dataType": "INT"}
        server.call("POST", "databases", "ml", "tables", "t", changes=[change])
        return forward()

    once(server, is_alter, after_another)
    if statement == "add":
        table.add_column("ours", "int")
        table.update({"ours": "id"})
    elif statement == "backfill":
        table.backfill("ours", length, inputs=["text"], dtype="int")
    else:
        table.define_column("ours", "length(text)")
        table.refresh_columns()
    assert table.to_arrow(["theirs", "ours"]).to_pydict() == {"theirs": [None, None], "ours": [1, 2]}


def test_tags_and_branches_are_those_of_the_catalog(server, catalog, table):
    place = ("databases", "ml", "tables", "t")
    table.create_tag("ours")
    table.append({"id": [3]})
    server.call("POST", *place, "tags", tagName="theirs")
    assert sorted(server.call("GET", *place, "tags")["tags"]) == ["ours", "theirs"]
    assert table.count(version="theirs") == 3

    table.add_column("later", "int")
    table.create_branch("old", version="ours")
    table.create_branch("dev")
    assert sorted(server.call("GET", *place, "branches")["branches"]) == ["dev", "old"]
    old = catalog.table("ml.t", branch="old", local=True)
    old.append({"id": [9]})
    assert ids(old) == [1, 2, 9]
    dev = catalog.table("ml.t", branch="dev", local=True)
    assert dev.schema.names == ["id", "text", "later"]
    dev.define_column("loud", "upper(text)")
    dev.refresh_columns()
    table.promote(["loud"], branch="dev")
    assert table.to_arrow()["loud"].to_pylist() == ["A", "BB", None]
    assert table.refresh_columns().rows_updated == 0

    table.delete_branch("dev")
    assert server.call("GET", *place, "branches")["branches"] == ["old"]
    with pytest.raises(de.NotFound, match="no branch 'dev'"):
        dev.count()


def test_lists_are_read_to_their_last_page(server, catalog):
    names = [f"db {number:03}" for number in range(101)]
    for name in names:
        server.call("POST", "databases", name=name, options={})
    try:
        assert catalog.databases() == names
    finally:
        for name in names:
            server.call("DELETE", "databases", name)


@pytest.mark.parametrize("fate", ["landed", "landed and overtaken", "never arrived", "beaten"])
def test_after_a_lost_answer_a_commit_lands_once(server, catalog, table, fate):
    def lose(forward):
        if fate.startswith("landed"):
            forward()
        if fate.endswith(("overtaken", "beaten")):
            catalog.table("ml.t", local=True).append({"id": [4]})
        return Response("Bad Gateway", 502)

    once(server, is_commit, lose)
    table.append({"id": [3]})
    assert ids(table) == ([1, 2, 3, 4] if fate.endswith(("overtaken", "beaten")) else [1, 2, 3])


def test_a_commit_that_a_proxy_repeats_lands_once(server, table):
    once(server, is_commit, lambda forward: forward() and forward())
    assert table.append({"id": [3]}).snapshot_id == 2
    assert ids(table) == [1, 2, 3]


def test_a_commit_whose_fate_stays_unknown_keeps_its_files(server, table):
    def land_and_go_down(forward):
        forward()
        server.hook = lambda request, forward: Response(status=503)
        return Response(status=504)

    once(server, is_commit, land_and_go_down)
    with pytest.raises(de.StorageError, match="Cannot tell whether snapshot 2 was saved"):
        table.append({"id": [3]})
    server.hook = None
    assert ids(table) == [1, 2, 3]


@pytest.mark.parametrize("status", [400, 401, 403, 404, 409, 429, 499, 500, 503])
@pytest.mark.parametrize("lasts", [False, True])
def test_no_status_makes_us_clean_up_a_commit_that_landed(server, table, status, lasts):
    def land_and_refuse(forward):
        forward()
        if lasts:
            server.hook = lambda request, forward: Response(status=status)
        return Response(status=status)

    once(server, is_commit, land_and_refuse)
    with pytest.raises(de.StorageError, match="Cannot tell") if lasts else nullcontext():
        table.append({"id": [3]})
    server.hook = None
    assert ids(table) == [1, 2, 3]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("is_wanted", [is_commit, is_alter, lambda request: request.method == "GET"])
def test_a_busy_catalog_is_waited_out_for_as_long_as_it_asks(server, table, monkeypatch, status, is_wanted):
    pauses = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=pauses.append))
    once(server, is_wanted, lambda forward: Response(status=status, headers={"Retry-After": "40"}))
    table.add_column("more", "int")
    table.append({"id": [3]})
    assert (pauses, ids(table)) == ([40], [1, 2, 3])


def test_a_schema_change_that_landed_is_not_repeated_for_a_busy_proxy(server, table):
    once(server, is_alter, lambda forward: forward() and Response(status=429))
    table.add_column("more", "int")
    assert context_of(table).log.schema_ids() == [0, 1]


def test_a_refused_commit_leaves_no_files(server, table):
    before = set(context_of(table).log.store.walk())
    once(server, is_commit, lambda forward: Response('{"message": "Read only", "code": 403}', 403))
    with pytest.raises(de.StorageError, match="403: Read only"):
        table.append({"id": [3]})
    assert set(context_of(table).log.store.walk()) == before


def test_a_replaced_table_takes_no_commit_meant_for_the_old(catalog, table):
    catalog.drop_table("ml.t")
    new = catalog.create_table("ml.t", "id int, text string")
    with pytest.raises(de.NotFound, match="was replaced"):
        table.append({"id": [3]})
    assert ids(new) == []


def test_row_filters_and_masks_are_refused(server, catalog):
    for name in ("filtered", "masked", "plain"):
        catalog.create_table(f"guarded.{name}", "id int, text string", local=True).append({"id": [1, 2]})
        change = {"action": "setOption", "key": "query-auth.enabled", "value": "true"}
        server.call("POST", "databases", "guarded", "tables", name, changes=[change])
    for name in ("guarded.filtered", "guarded.masked"):
        for version in (None, 1):
            with pytest.raises(de.Unsupported, match="row filters or column masks"):
                de.Table(name, catalog=catalog).to_arrow(version=version)
    plain = catalog.table("guarded.plain", local=True)
    plain.append({"id": [3]})
    assert ids(plain) == [1, 2, 3]


def test_a_blob_view_obeys_the_catalog_of_its_table(server, catalog):
    views = {}
    for name in ("filtered", "plain"):
        source = catalog.create_table(f"guarded.{name}", "id int, text blob", local=True)
        source.append({"id": [1], "text": [b"seen"]})
        change = {"action": "setOption", "key": "query-auth.enabled", "value": "true"}
        server.call("POST", "databases", "guarded", "tables", name, changes=[change])
        views[name] = catalog.create_table(
            f"ml.of_{name}", "id int, v blob", options={"blob-view-field": "v"}, local=True
        )
        views[name].append({"id": [1], "v": [encode_view(View(f"guarded.{name}", 1, 0))]})
    assert views["plain"].to_arrow()["v"].to_pylist() == [b"seen"]
    with pytest.raises(de.Unsupported, match="row filters or column masks"):
        views["filtered"].to_arrow()
    with pytest.raises(de.Unsupported, match="a REST catalog decides"):
        de.Table(views["filtered"].path).to_arrow()


def test_an_import_that_fails_leaves_no_table(catalog, tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text("id\n1\n2\n")
    with monkeypatch.context() as patch:
        patch.setattr(de.Table, "append", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            de.import_files(tmp_path / "rows.csv", "ml.t", catalog=catalog)
    de.import_files(tmp_path / "rows.csv", "ml.t", catalog=catalog)
    assert ids(catalog.table("ml.t")) == [1, 2]


@pytest.mark.parametrize("algorithm", ["default", "openapi"])
@pytest.mark.parametrize("source", ["options", "file", "ecs"])
def test_dlf_signatures_are_javas(server, catalog, tmp_path, algorithm, source):
    key = {"AccessKeyId": rest.DLF_KEY, "AccessKeySecret": rest.DLF_SECRET, "SecurityToken": "dummy-sts"}
    (tmp_path / "token").write_text(json.dumps(key | {"Expiration": "2999-01-01T00:00:00Z"}))
    with serving(
        lambda request: Response(json.dumps(key) if request.path == "/role" else "role")
    ) as metadata:
        login = {
            "options": {"dlf.access-key-id": rest.DLF_KEY, "dlf.access-key-secret": rest.DLF_SECRET},
            "file": {"dlf.token-path": str(tmp_path / "token")},
            "ecs": {"dlf.token-loader": "ecs", "dlf.token-ecs-metadata-url": f"{metadata}/"},
        }[source]
        options = {"token.provider": "dlf", "dlf.region": "cn-test", "dlf.signing-algorithm": algorithm}
        signed = de.Catalog(server.uri, options | login | {"warehouse": rest.OPTIONS["warehouse"]})
        signed.create_table("ml.`a b~*é`", "id int")
        signed.drop_table("ml.`a b~*é`")
    assert catalog.databases() == ["ml"]


def test_refusals_name_their_cause_and_no_secret(server, catalog, caplog):
    caplog.set_level(logging.DEBUG)
    secret = uuid.uuid4().hex
    dlf = {
        "token.provider": "dlf",
        "dlf.region": "cn-test",
        "dlf.access-key-id": "id",
        "dlf.access-key-secret": secret,
    }
    shown = [repr(catalog)]

    def refused(call, message):
        with pytest.raises(de.Error, match=message) as caught:
            call()
        shown.extend(traceback.format_exception(caught.value))

    refused(lambda: de.Catalog(server.uri, rest.OPTIONS | {"token": secret}), "401.*token.provider")
    refused(lambda: de.Catalog(server.uri, rest.OPTIONS | dlf), "401")
    refused(lambda: de.Catalog(server.uri, rest.OPTIONS | {"token": f"{secret}\nmore"}), "line break")
    refused(lambda: de.Catalog(server.uri, rest.OPTIONS | {"warehouse": "other"}), "warehouse 'other'")
    refused(lambda: catalog.table("forbidden.t"), "403.*permission")
    server.hook = lambda request, _: Response(json.dumps({"message": request.headers["Authorization"]}), 500)
    refused(catalog.databases, "500")
    server.hook = lambda request, _: Response("<html>Sign in</html>")
    refused(catalog.databases, "does not answer as a Paimon REST catalog")
    text = "".join(shown) + caplog.text
    assert secret not in text
    assert rest.TOKEN not in text


def test_sql_goes_through_the_catalog(spark, catalog):
    """No other test may use the old name, under which the server keeps the renamed table's snapshot."""

    def run(text):
        return de.sql(spark, text, catalog=catalog)

    run("CREATE TABLE ml.old (id INT, old STRING); INSERT INTO ml.old VALUES (1, 'a')")
    run("CREATE OR REPLACE TABLE ml.old AS SELECT 'x' AS id, 2 AS n")
    run(
        "ALTER TABLE ml.old RENAME TO ml.new; ALTER TABLE ml.new ADD COLUMN twice INT; UPDATE ml.new SET twice = 2 * n"
    )
    assert catalog.table("ml.new").to_arrow().to_pylist() == [{"id": "x", "n": 2, "twice": 4}]
    run("DROP TABLE ml.new")
    assert catalog.tables() == []


class Vendor:
    """Makes the catalog one like DLF's: tables lie in OSS, which takes only the tokens that the catalog gave out."""

    def __init__(self, server, oss, endpoint):
        self.seconds = 7200
        self._root = str(server.folder)
        self._oss = oss
        self.endpoint = endpoint
        oss.tokens = set()

    def __call__(self, request, forward):
        if request.path.endswith("/token"):
            token = f"vended-{uuid.uuid4().hex}"
            self._oss.tokens.add(token)
            login = {"fs.oss.accessKeyId": Oss.KEY, "fs.oss.accessKeySecret": Oss.SECRET}
            login |= {"fs.oss.securityToken": token, "fs.oss.endpoint": self.endpoint}
            login |= {"fs.oss.region": "cn-test", "fs.oss.vendors.own": "unknown to us"}
            return Response(
                json.dumps({"token": login, "expiresAtMillis": int(1000 * (time.time() + self.seconds))})
            )
        answer = forward()
        if request.path == "/v1/config":
            answer.data = json.dumps(answer.json | {"overrides": {"data-token.enabled": "true"}})
        answer.data = answer.data.replace(self._root.encode(), b"oss://tables")
        return answer


@pytest.fixture
def oss(server, catalog):
    oss = Oss(server.folder)
    with serving(oss) as endpoint:
        server.hook = Vendor(server, oss, endpoint)
        yield oss


def test_a_vended_token_is_kept_until_an_hour_before_its_end(server, oss, monkeypatch):
    table = de.Catalog(server.uri, rest.OPTIONS).create_table("ml.t", "id int", local=True)
    table.append({"id": [1]})
    (first,) = oss.tokens
    assert first.encode() not in pickle.dumps(table)

    now = time.time()
    monkeypatch.setattr(leases, "time", type("Clock", (), {"time": staticmethod(lambda: now + 3700)}))
    vendor = server.hook
    server.hook = lambda request, forward: Response(status=503)
    assert context_of(table).log.store.exists("schema/schema-0")  # it lasts through an outage of the catalog

    server.hook = vendor
    vendor.seconds = 20_000
    oss.tokens.clear()
    monkeypatch.setattr(leases.time, "time", lambda: now + 7000)
    table.append({"id": [2]})
    assert ids(table) == [1, 2]
    assert len(oss.tokens) == 1


def test_an_external_table_is_read_with_the_users_own_keys(server, oss):
    de.Catalog(server.uri, rest.OPTIONS).create_table("ml.t", "id int", local=True).append({"id": [1]})
    vendor = server.hook

    def as_external(request, forward):
        if request.path.endswith("/token"):
            return Response(status=403)
        answer = vendor(request, forward)
        answer.data = answer.data.replace(b'"isExternal":false', b'"isExternal":true')
        return answer

    server.hook = as_external
    oss.tokens = None
    keys = {
        "fs.oss.accessKeyId": Oss.KEY,
        "fs.oss.accessKeySecret": Oss.SECRET,
        "fs.oss.endpoint": vendor.endpoint,
    }
    assert ids(de.Catalog(server.uri, rest.OPTIONS | keys).table("ml.t")) == [1]


def test_workers_renew_their_tokens_and_commit_through_the_catalog(spark, server, oss, capsys):
    vendor = server.hook
    catalog = de.Catalog(server.uri, rest.OPTIONS)
    catalog.create_table("ml.t", "id bigint", local=True).append({"id": [0, 1, 2]})
    table = catalog.table("ml.t", spark=spark)
    drivers = set(oss.tokens)
    vendor.seconds = 0  # the workers' tokens are due as soon as they get them

    def end_used_tokens(request):
        used = oss.tokens_seen - drivers
        oss.tokens -= used
        vendor.seconds = 7200
        return Response(status=200 if used else 500)

    with serving(end_used_tokens) as address:

        def doubled(batch):
            urlopen(address, timeout=60).close()
            return pc.multiply(batch["id"], 2)

        table.backfill("twice", doubled, inputs=["id"], dtype="bigint", progress=False)

    options = reopening(context_of(table).log)
    row = spark.range(3, 4, 1, 1).selectExpr("id", "2 * id AS twice")
    row.write.format("paimon_de").options(**options).mode("append").save()
    assert server.call("GET", "databases", "ml", "tables", "t", "snapshot")["snapshot"]["snapshot"]["id"] == 3
    frame = spark.read.format("paimon_de").options(**options).load()
    assert sorted(row.twice for row in frame.collect()) == [0, 2, 4, 6]
    for each in (frame, table.to_df()):
        each.explain(extended=True)
    plans = capsys.readouterr().out
    assert "twice" in plans
    assert rest.TOKEN not in plans
    assert "vended-" not in plans
