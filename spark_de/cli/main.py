"""Parse the command line."""

from __future__ import annotations

import argparse
import sys

from spark_de.errors import Error


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="spark-de")
    demo = parser.add_subparsers(required=True).add_parser(
        "demo", help="add columns to a table of real flights"
    )
    demo.add_argument("path", nargs="?", help="where to keep the table; by default a temporary folder")
    arguments = parser.parse_args(argv)
    from spark_de.cli.demo import run

    try:
        run(arguments.path)
    except Error as error:
        print(f"spark-de: {error}", file=sys.stderr)
        return 1
    return 0
