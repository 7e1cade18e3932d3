"""pypaimon. Argument: the warehouse."""

import sys

from protocol import serve
from pypaimon import CatalogFactory, Schema


def start():
    catalog = CatalogFactory.create({"warehouse": sys.argv[1]})
    catalog.create_database("default", True)

    def commit(builder, messages):
        committer = builder.new_commit()
        try:
            committer.commit(messages)
        finally:
            committer.close()

    return {"catalog": catalog, "Schema": Schema, "commit": commit}


if __name__ == "__main__":
    serve(start)
