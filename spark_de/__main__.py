"""`python -m spark_de` is the `spark-de` command."""

import sys

from spark_de.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
