"""No command of Java Paimon or pypaimon deletes a file of an adopted source."""

import contextlib

import pytest

import spark_de as de
from tests.peers.process import PeerError
from tests.support.samples import rows
from tests.support.sources import as_release_0_1, contents, write_file

OVERWRITE = "INSERT OVERWRITE {t} VALUES (9)"
EXPIRE = "CALL sys.expire_snapshots(table => '{t}', retain_max => 1, retain_min => 1)"
UNTAG = "CALL sys.expire_tags(table => '{t}', older_than => '9999-01-01 00:00:00')"
COMPACT = "CALL sys.compact(table => '{t}', options => 'compaction.min.file-num=2')"
UNLOCK = "ALTER TABLE {t} UNSET TBLPROPERTIES IF EXISTS ('tag.callbacks')"
BATCH_TAGS = (
    "ALTER TABLE {t} SET TBLPROPERTIES ('tag.automatic-creation' = 'batch', 'tag.num-retained-max' = '1', "
    "'snapshot.num-retained.min' = '1', 'snapshot.num-retained.max' = '1')"
)
ON_A_BRANCH = [
    "CALL sys.create_branch('{t}', 'b', 'adopted-1')",
    OVERWRITE.replace("{t}", "{branch}"),
    EXPIRE.replace("{t}", "{branch}"),
    "CALL sys.delete_tag('{branch}', 'adopted-1')",
]
#: A step is SQL for Java, or the name of a method of `Steps`.
SCENARIOS = {
    "purge_files": ["CALL sys.purge_files(table => '{t}')"],
    "routine upkeep": [UNTAG, COMPACT, EXPIRE, "CALL sys.remove_orphan_files(table => '{t}')"],
    "overwrite": [OVERWRITE, EXPIRE, "delete_tags"],
    "our detach": ["detach", EXPIRE, UNTAG, "delete_tags"],
    "automatic tags": [BATCH_TAGS, OVERWRITE, OVERWRITE, EXPIRE],
    "branch": ON_A_BRANCH,
    "pypaimon first": ["overwrite_and_untag_with_pypaimon", UNLOCK, EXPIRE],
}


class Steps:
    def __init__(self, java, pypaimon, location):
        self.java = java
        self.pypaimon = pypaimon
        self.name = location.name
        self.table = de.Table(location.path, local=True)
        self.errors = []

    def run(self, step):
        """Java may refuse a command, so its errors are only collected."""
        if hasattr(self, step):
            return getattr(self, step)()
        branch = self.name.replace(".", ".`") + "$branch_b`"
        try:
            self.java.sql(step.format(t=self.name, branch=branch))
        except PeerError as error:
            self.errors.append(str(error) + error.trace)

    def detach(self):
        self.table.detach()

    def delete_tags(self):
        for tag in self.table.system_table("tags")["tag_name"].to_pylist():
            self.run(f"CALL sys.delete_tag('{{t}}', '{tag}')")

    def overwrite_and_untag_with_pypaimon(self):
        code = """
            table = catalog.get_table(name)
            builder = table.new_batch_write_builder().overwrite()
            writer = builder.new_write()
            writer.write_arrow(pa.table({"id": [9]}))
            commit(builder, writer.prepare_commit())
            for tag in table.list_tags():
                table.delete_tag(tag)
        """
        self.pypaimon.run(code, name=self.name)


@pytest.fixture
def source(tmp_path):
    for number in range(2):
        write_file(tmp_path / f"source/{number}.parquet", {"id": [number]})
    return tmp_path / "source"


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "release 0.1"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_source_outlives(java, pypaimon, location, source, scenario, is_old):
    before = contents(source)
    with as_release_0_1() if is_old else contextlib.nullcontext():
        de.Table.adopt(location.path, source, local=True)
    steps = Steps(java, pypaimon, location)
    steps.table.sync()
    for step in SCENARIOS[scenario]:
        steps.run(step)
    assert contents(source) == before
    cause = "ReadOnlyUntil" if is_old else "never-delete-a-file"
    assert [each[:600] for each in steps.errors if cause not in each] == []


def test_without_the_guard_java_deletes_the_source(java, location, source):
    with as_release_0_1():
        de.Table.adopt(location.path, source, local=True)
    java.sql(f"CALL sys.purge_files(table => '{location.name}')")
    assert contents(source) == {}


def test_peers_read_an_old_table_throughout_and_java_writes_once_its_history_has_expired(
    java, pypaimon, location, source
):
    def assert_read_by_all(expected):
        assert java.read(location.name)["id"].to_pylist() == expected
        assert pypaimon.read(location.name)["id"].to_pylist() == expected

    with as_release_0_1():
        de.Table.adopt(location.path, source, local=True)
    (source / "0.parquet").unlink()
    table = de.Table(location.path, local=True)
    table.sync()
    assert_read_by_all([1])
    with pytest.raises(PeerError, match="ReadOnlyUntil"):
        java.sql(f"INSERT INTO {location.name} VALUES (2)")
    table.expire_snapshots(retain_min=1, retain_max=1, older_than="0 s")
    java.sql(f"INSERT INTO {location.name} VALUES (2)")
    assert_read_by_all([1, 2])
    assert rows(table) == [(1,), (2,)]
