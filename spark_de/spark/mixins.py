"""Put methods of ours in front of a class of Spark's.

Classic Spark and Spark Connect each have their own classes, so the subclass is made when it is needed.
"""

from __future__ import annotations

from functools import cache


@cache
def mixed(ours: type, sparks: type) -> type:
    return type(sparks.__name__, (ours, sparks), {"__module__": sparks.__module__})
