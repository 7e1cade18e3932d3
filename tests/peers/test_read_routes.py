"""Edge values in the peers' files, whose statistics and padding are their own."""

import spark_de as de
from tests.support import routes


def test_every_route_gives_sparks_answer_on_a_peers_files(peer, location, spark, monkeypatch):
    de.Table.create(location.path, routes.DDL, local=True)
    for each in routes.edge_files():
        peer.append(location.name, each)
    routes.assert_all_routes_agree(location.path, spark, monkeypatch, ansi_modes=[True])


def test_java_pads_a_char_in_the_same_comparisons(java, location, spark):
    table = de.Table.create(location.path, routes.DDL, local=True)
    for each in routes.edge_files():
        table.append(each)
    tests = [text for text in routes.FILTERS if "'kg" in text]
    columns = ", ".join(f"{text} AS t{place}" for place, text in enumerate(tests))
    theirs = java.sql(f"SELECT id, {columns} FROM {location.name}").sort_by("id")
    for place, text in enumerate(tests):
        assert (
            table.to_arrow(["id"], where=text)["id"].to_pylist()
            == theirs.filter(theirs[f"t{place}"])["id"].to_pylist()
        ), text
