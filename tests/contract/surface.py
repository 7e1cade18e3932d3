"""The public surface, one line for each name, argument and flag. Run this module to record additions."""

import dataclasses
import inspect
from pathlib import Path

import spark_de as de
from spark_de.backfill.run_options import NOT_FOR_A_PREVIEW, NOT_FOR_A_SHARD, Settings
from spark_de.cli.arguments import parser
from spark_de.spark.source.options import OPTIONS

RECORD = Path(__file__).with_name("surface.txt")


def run_options(name):
    """The `RunOptions` that a method takes, with their defaults."""
    refused = {"Table.preview": NOT_FOR_A_PREVIEW, "Table.backfill_shard": NOT_FOR_A_SHARD}.get(name, ())
    defaults = vars(Settings()) | vars(Settings().policy)
    return (
        f"{name} * {each}={defaults[each]!r}" for each in de.RunOptions.__annotations__ if each not in refused
    )


def arguments(name, function):
    """Each argument with its position, unless it is keyword-only, and its default."""
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    if given and given[-1].annotation == "Unpack[RunOptions]":
        given.pop()
        yield from run_options(name)
    required = [each.name for each in given if each.default is each.empty]
    yield f"{name}({', '.join(required)})"
    for position, each in enumerate(given):
        if each.default is not each.empty:
            yield f"{name} {'*' if each.kind is each.KEYWORD_ONLY else position} {each.name}={each.default!r}"


def commands():
    """Each command with its positional arguments, and each flag with its default and its choices."""
    (group,) = parser()._subparsers._group_actions
    for name, command in group.choices.items():
        places = [
            each.dest + "?" * (each.nargs == "?") for each in command._actions if not each.option_strings
        ]
        yield " ".join(["spark-de", name, *places])
        for action in (each for each in command._actions if each.dest != "help"):
            for flag in action.option_strings:
                yield f"spark-de {name} {flag}={action.default!r}"
                yield from (f"spark-de {name} {flag} {choice}" for choice in action.choices or ())


def surface():
    yield from commands()
    yield from (f"de.{name}" for name in de.__all__)
    yield from (f"option {name}" for name in OPTIONS)
    yield from (f"WriteResult.{field.name}" for field in dataclasses.fields(de.WriteResult))
    for function in (
        de.doctor,
        de.extend,
        de.import_files,
        de.register,
        de.session,
        de.sql,
        de.Table,
        de.Catalog,
    ):
        yield from arguments(f"de.{function.__name__}", function)
    for kind in (de.Table, de.Catalog, de.MergeBuilder, de.Transaction):
        for name in (name for name in dir(kind) if not name.startswith("_")):
            member, label = getattr(kind, name), f"{kind.__name__}.{name}"
            own = kind is not de.Transaction or name in ("commit", "abort")
            yield from arguments(label, member) if callable(member) and own else [label]


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in surface()))
