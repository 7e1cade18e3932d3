"""Run a command, and turn its failure into one line and an exit code."""

from __future__ import annotations

import io
import json
import os
import sys
import warnings
from importlib import import_module

from spark_de import errors
from spark_de.cli.arguments import parser

_EXIT_CODES: dict[type[Exception], int] = {
    errors.InvalidInput: 2,
    errors.NotFound: 3,
    errors.Unsupported: 4,
    errors.CorruptTable: 5,
    errors.StorageError: 6,
    errors.CommitConflict: 7,
    errors.Error: 1,
    OSError: 6,
}
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    print(f"spark-de: {message}", file=sys.stderr)


def main(argv: list[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    module, _, function = arguments.run.partition(":")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 whatever the locale. A terminal may lack some characters.
        sys.stdout.reconfigure(encoding="utf-8" if arguments.json else None, errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            exit_code = getattr(import_module(f"spark_de.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("spark-de: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again on exit
        return _PIPE_CLOSED
    except (errors.Error, OSError) as error:
        kind = next(kind for kind in _EXIT_CODES if isinstance(error, kind))
        report = {"error": kind.__name__, "message": str(error)}
        print(json.dumps(report) if arguments.json else f"spark-de: {error}", file=sys.stderr)
        return _EXIT_CODES[kind]
    return exit_code or 0
