"""The private and undocumented names of other packages that spark-de uses, in one module for each package.

`tests/contract/test_internals.py` has a test for each, which fails by name when a new release changes it.
"""
