"""No call is paid for that cannot succeed, or that the budget does not cover."""

import asyncio
import dataclasses
import enum
from types import SimpleNamespace
from typing import Literal

import pydantic
import pytest
import requests

import spark_de as de
from spark_de.backfill.calls import faults
from tests.support.erasure import holders
from tests.support.tables import create, filled, numbers, tuples

pytestmark = pytest.mark.filterwarnings("ignore:.*(failed on|`max_calls` has left)")


def http_error(status, **headers):
    response = requests.Response()
    response.status_code = status
    response.headers.update(headers)
    return requests.HTTPError(f"{status}", response=response)


class Service:
    """Raises for the values in `errors`, and doubles the others."""

    def __init__(self, errors=None):
        self.errors = errors or {}
        self.seen = []

    def __call__(self, given):
        values = [given["v"]] if isinstance(given, dict) else given["v"].to_pylist()
        self.seen.append(values[0] if isinstance(given, dict) else values)
        for value in values:
            if value in self.errors:
                raise self.errors[value]
        return 2 * values[0] if isinstance(given, dict) else [2 * each for each in values]

    def declared(self, table, version="1", batch_format="row", name="w"):
        table.define_column(
            name, self, inputs=["v"], dtype="bigint", batch_format=batch_format, version=version
        )
        return table

    def refresh(self, table, **options):
        self.seen.clear()
        return table.refresh([self], **options)


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize(
    ("error", "on_error"),
    [(de.Permanent("too long"), "fail"), (http_error(400), "keep"), (http_error(400), "null")],
)
def test_a_row_that_fails_for_good_waits_for_new_inputs_or_a_new_version(path, error, on_error, distinct):
    service = Service({1: error})
    table = service.declared(filled(path, 3))
    table.append(numbers([1]))
    options = {"on_error": on_error, "retries": 3, "distinct": distinct}
    assert service.refresh(table, **options).rows_failed == 2
    assert service.seen.count(1) == (1 if distinct else 2)
    table.append(numbers([5]))
    table.delete("_ROW_ID = 3")
    table.materialize_deletion_vectors()
    assert (service.refresh(table, **options).rows_failed, service.seen) == (0, [5])
    assert table.stale_columns() == {"w": de.Staleness(failed_rows=1)}
    assert len(table.backfill_errors("w")) == 1
    assert service.refresh(table, retry_failed=True, **options).calls == 1
    assert service.refresh(table, **options).calls == 0
    assert service.refresh(service.declared(table, "2"), **options).rows_failed == 1
    table.update({"v": "7"}, where="id = 1")
    assert (service.refresh(table, **options).calls, table.stale_columns()) == (1, {})


def test_in_a_batch_only_the_row_that_is_to_blame_fails_for_good(path):
    service = Service({13: de.Permanent()})
    table = service.declared(filled(path, 20), batch_format="arrow")
    assert service.refresh(table).rows_failed == 1
    assert (service.refresh(table).calls, table.count("w = 2 * v")) == (0, 19)


@pytest.mark.parametrize("batch_format", ["row", "arrow"])
@pytest.mark.parametrize("status", [401, 403])
def test_a_wrong_key_stops_the_job_at_once(path, status, batch_format):
    service = Service(dict.fromkeys(range(20), http_error(status)))
    table = service.declared(filled(path, 20), batch_format=batch_format)
    with pytest.raises(de.InvalidInput, match="denied access"):
        service.refresh(table, on_error="keep", retries=5)
    assert len(service.seen) == 1
    service.errors.clear()
    assert service.refresh(table).rows_updated == 20


@pytest.mark.parametrize("options", [{}, {"distinct": True}, {"concurrency": 4}], ids=str)
def test_a_budget_covers_retries_and_all_columns_and_the_next_run_goes_on(path, either_size, options):
    service = Service({3: http_error(500)})
    table = service.declared(service.declared(filled(path, 40, 40, 40)), name="x")
    assert service.refresh(table, max_calls=100, dry_run=True).calls == 100
    result = service.refresh(table, max_calls=100, retries=2, on_error="keep", **options)
    assert result.calls == len(service.seen) == 100
    assert result.rows_updated + result.rows_failed + result.rows_left == 240
    assert table.count("w = 2 * v") == result.rows_updated
    service.errors.clear()
    assert service.refresh(table, max_calls=1000, **options).calls == 240 - result.rows_updated
    assert table.count("w = 2 * v AND x = w") == 120


def test_a_budget_counts_the_batches_of_a_backfill(path):
    table = filled(path, 25, 25)
    service = Service()
    with pytest.warns(UserWarning, match="has left"):
        result = table.backfill("w", service, inputs=["v"], batch_size=10, max_calls=3)
    assert result.calls == len(service.seen) <= 3
    assert table.count("w IS NULL") == result.rows_left == 50 - result.rows_updated > 0
    with pytest.raises(de.InvalidInput, match="overwrites an input"):
        table.backfill("v", service, inputs=["v"], max_calls=3)


def test_old_failures_hold_up_neither_new_rows_nor_other_columns(path):
    service = Service(dict.fromkeys((0, 1), http_error(500)))
    table = service.declared(filled(path, 100))
    table.define_column("next", "w + 1")
    options = {"on_error": "keep", "max_failures": 0.05}
    service.refresh(table, **options)
    table.append(numbers([100]))
    assert (service.refresh(table, **options).rows_failed, service.seen) == (2, [100, 0, 1])
    table.append(numbers([101]))
    with pytest.raises(de.InvalidInput, match="500"):
        service.refresh(table)
    assert tuples(table, "next", where="id > 99") == [(201,), (203,)]
    table.update({"w": "5"}, where="id = 2")
    assert table.refresh_columns().rows_updated == 1


def test_a_pause_in_milliseconds_comes_before_one_in_seconds():
    assert faults.retry_after(http_error(429, **{"Retry-After-Ms": "250", "Retry-After": "1"})) == 0.25
    assert faults.retry_after(SimpleNamespace(headers={"Retry-After": "2"})) == 2
    assert faults.retry_after(ValueError()) == 0


def test_a_client_of_another_event_loop_is_named_and_no_row_is_blamed(path):
    event = asyncio.Event()

    async def first_use():
        asyncio.get_running_loop().call_soon(event.set)
        await event.wait()
        event.clear()

    async def function(row):
        await event.wait()

    asyncio.run(first_use())
    with pytest.raises(de.InvalidInput, match="__init__"):
        filled(path, 2).backfill(
            "w", function, inputs=["v"], batch_format="row", on_error="keep", version="1"
        )


class Mood(enum.Enum):
    GOOD = "good"


@dataclasses.dataclass
class Span:
    start: int
    weight: float | None


class Review(pydantic.BaseModel):
    mood: Mood
    stars: Literal[1, 2]
    spans: list[Span]
    note: str | None = None


def review(row):
    return Review(mood="good", stars=2, spans=[Span(row["v"], None)])


def test_a_model_serves_as_a_type_and_as_a_value(path):
    table = filled(path, 2)
    table.backfill("whole", review, inputs=["v"], dtype=Review, batch_format="row")
    names = list(Review.model_fields)
    table.backfill(names, lambda batch: list(map(review, batch.to_pylist())), inputs=["v"], dtype=Review)
    right = {"mood": "good", "stars": 2, "spans": [{"start": 1, "weight": None}], "note": None}
    assert table.to_arrow(["whole", *names]).to_pylist()[1] == {"whole": right, **right}

    class Vague(pydantic.BaseModel):
        anything: int | str

    with pytest.raises(de.InvalidInput, match="Vague.anything"):
        table.add_column("vague", Vague)


def test_refusals_that_stopped_one_night_do_not_stop_the_next(path):
    service = Service({2: de.Permanent("too long"), 3: http_error(400)})
    table = service.declared(filled(path, 5))
    with pytest.raises(de.InvalidInput, match="max_failures"):
        service.refresh(table, on_error="keep", max_failures=1)
    service.refresh(table, on_error="keep", max_failures=1)
    assert table.to_arrow()["w"].to_pylist() == [0, 2, None, None, 8]
    assert service.refresh(table, on_error="keep", max_failures=1).calls == 0


def test_a_small_budget_throws_no_saved_answer_away(path):
    service = Service({10: http_error(401)})
    table = service.declared(filled(path, 20))
    with pytest.raises(de.InvalidInput, match="denied"):
        service.refresh(table)
    service.errors.clear()
    assert service.refresh(table, max_calls=4).rows_left == 6
    assert service.seen == [10, 11, 12, 13]
    service.refresh(table)
    assert service.seen == list(range(14, 20))


def test_no_call_is_made_on_an_input_that_is_yet_to_be_computed(path):
    service = Service({1: TimeoutError()})
    table = service.declared(filled(path, 3))
    seen = []

    def next_step(row):
        seen.append(row["plus"])
        return row["plus"]

    table.define_column("plus", "w + 1")
    table.define_column("x", next_step, inputs="plus", dtype="bigint", batch_format="row", version="1")
    table.refresh([service, next_step], on_error="keep")
    service.errors.clear()
    table.refresh([service, next_step])
    assert (seen, table.stale_columns()) == ([1, 5, 3], {})


@pytest.mark.filterwarnings("ignore:.*failed on")
def test_a_purge_names_a_value_that_has_outlived_its_input(path):
    def summary(row):
        if not row["body"]:
            raise de.Permanent("empty")
        return f"about {row['body']}"

    table = create(path, "id int, body string")
    table.append({"id": [1, 2], "body": ["secret", ""]})
    table.define_column("s", summary, inputs=["body"], dtype="string", batch_format="row", version="1")
    table.refresh([summary])
    assert table.purge().blockers == ()
    table.update({"body": "''"}, where="id = 1")
    table.refresh([summary])
    for _ in range(2):
        with pytest.raises(de.PurgeBlocked, match="'s': 1 rows have failed for good"):
            table.purge()
    table.refresh([summary], retry_failed=True, on_error="null")
    assert table.purge().blockers == ()
    assert holders(path, "secret") == []
