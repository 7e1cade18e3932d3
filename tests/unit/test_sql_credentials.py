"""Spark logs SQL, so a statement that holds a login of ours never reaches it."""

import pytest

import spark_de as de
from spark_de.sessions.sql.credentials import refuse_credentials


@pytest.mark.parametrize(
    "text",
    [
        """CREATE TEMP VIEW v USING paimon_de OPTIONS (path '/t', storageOptions '{"account_key": "DUMMY"}')""",
        "create table t using PAIMON_DE options (`CatalogOptions` = concat('{', 'DUMMY', '}'), path '/t')",
        "CREATE TABLE t (id INT) USING paimon TBLPROPERTIES (fs.s3a.secret.key = 'DUMMY')",
        "SELECT 1; CREATE TEMP VIEW v USING paimon_de OPTIONS (path 's3://me:DUMMY@bucket/t')",
        "SELECT * FROM t WITH ('storageOptions' = 'DUMMY')",
    ],
)
def test_a_login_in_sql_is_refused_and_not_repeated(text):
    with pytest.raises(de.InvalidInput, match="event log") as caught:
        refuse_credentials(text)
    assert "dummy" not in str(caught.value).lower()


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TEMP VIEW v USING paimon_de OPTIONS (path '/t', columns 'token, password')",
        "CREATE TEMP VIEW j USING jdbc OPTIONS (password 'x'); CREATE TABLE t USING paimon AS SELECT * FROM j",
        "CREATE TABLE t (storageOptions STRING, password STRING) USING paimon_de",
    ],
)
def test_other_statements_pass(text):
    assert refuse_credentials(text) is None
