"""How our methods get in front of Spark's: an object is given a subclass of its own class."""

from __future__ import annotations

from typing import Any

from spark_de.format.options import as_text
from spark_de.sessions.sql.names import FORMAT
from spark_de.spark.mixins import mixed


def hooked(plain: Any, ours: type, **state: Any) -> Any:
    """The same object. `state` becomes its attributes."""
    if not isinstance(plain, ours):
        plain.__class__ = mixed(ours, plain.__class__)
    vars(plain).update(state)
    return plain


class RecordedOptions:
    """The format, options and mode that a reader or a writer was given. Spark's own do not give them back."""

    def __init__(self, spark: Any, frame: Any = None) -> None:
        self.spark = spark
        self.frame = frame
        self.format: str | None = None
        self.options: dict[str, str] = {}
        self.has_schema = False
        self.mode = "error"
        self.partition_by: list[str] = []
        #: The calls that no table of ours can honour.
        self.layout_calls: list[str] = []

    @property
    def is_ours(self) -> bool:
        return self.format == FORMAT

    def add(self, options: dict[str, Any]) -> None:
        for key, value in options.items():
            if value is None:
                self.options.pop(key.lower(), None)
            else:
                self.options |= as_text({key.lower(): value})


class Recorder:
    """Records the calls of a reader or a writer, and passes each on to Spark's own."""

    _recorded: RecordedOptions

    def format(self, source: str) -> Any:
        self._recorded.format = str(source).lower()
        return super().format(source)  # type: ignore[misc]

    def option(self, key: str, value: Any) -> Any:
        self._recorded.add({key: value})
        return super().option(key, value)  # type: ignore[misc]

    def options(self, **options: Any) -> Any:
        self._recorded.add(options)
        return super().options(**options)  # type: ignore[misc]


def column_names(given: Any) -> list[Any]:
    """Spark takes them one by one, or as one list."""
    return list(given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given)
