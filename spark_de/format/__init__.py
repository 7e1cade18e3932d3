"""Paimon's files as frozen dataclasses, and their codecs."""
