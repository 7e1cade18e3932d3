"""spark-de beside its peers, on the same data in one run. See docs/performance.md."""
