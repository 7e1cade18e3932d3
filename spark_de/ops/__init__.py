"""The statements. None of them needs a JVM."""
