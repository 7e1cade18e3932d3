"""BM25 search with paimon-ftindex."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from spark_de.errors import CorruptTable, InvalidInput
from spark_de.format.index.btree import encode_bitmap
from spark_de.format.metadata.index_manifest import IndexFile
from spark_de.internals.ftindex import safe_to_collect
from spark_de.search.libraries import Hits, library, opened
from spark_de.storage import Store

#: Text without blanks and punctuation, but for those inside words such as 3.14, AT&T and C++.
_WORDS = re.compile(r"[^\W_]+(?:[._-][0-9][^\W_]*|&[^\W_]+)*[+#%]*")


def _native(name: str) -> Any:
    return safe_to_collect(getattr(library("paimon_ftindex", "full-text"), name))


def as_query(query: Any, settings: Mapping[str, str]) -> str:
    """Text is words to match, never syntax. A dict is a query in the library's JSON language."""
    if not isinstance(query, str | Mapping):
        raise InvalidInput(
            'The query of a text column is text, or a dict such as {"match_phrase": {"query": ...}}.'
        )
    try:
        spec = {"match": {"query": query.replace("\0", " ")}} if isinstance(query, str) else dict(query)
        if not isinstance(query, str):  # so that an error in it is not taken for a damaged file
            search_texts([(0, "a")], settings, [json.dumps(spec)], 1, None)
        return json.dumps(_by_words(spec) if settings.get("tokenizer", "").lower() == "jieba" else spec)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InvalidInput(f"The full-text query is not valid: {error}") from error


def _by_words(spec: Any) -> Any:
    """To jieba, blanks and punctuation are words. So each match becomes matches of the text between them."""
    if isinstance(spec, list | tuple):
        return [_by_words(each) for each in spec]
    if not isinstance(spec, Mapping):
        return spec
    kind = next((each for each in ("match", "multi_match") if each in spec), None)
    if kind is None:
        return {key: _by_words(value) for key, value in spec.items()}
    match = spec[kind]
    key = "query" if "query" in match else "terms"
    matches = [{kind: {**match, key: words}} for words in _WORDS.findall(match[key]) or [""]]
    needs_all = str(match.get("operator")).lower() == "and"
    return {"boolean": {"must" if needs_all else "should": matches}}


def settings_of(file: IndexFile) -> dict[str, str]:
    try:
        raw = json.loads((file.covers and file.covers.index_meta) or b"{}")
        return {str(key): str(value) for key, value in raw.items()}
    except (ValueError, AttributeError):
        raise CorruptTable(f"The options of {file.name} are not JSON. Drop the index.") from None


def build(documents: Iterable[tuple[int, str | None]], settings: Mapping[str, str]) -> tuple[bytes, bytes]:
    """The file, and its entry in the index manifest."""
    out = io.BytesIO()
    try:
        with _native("FullTextIndexWriter")(dict(settings)) as writer:
            for position, text in documents:
                if text is not None:
                    writer.add_document(position, text.replace("\0", " "))  # the library would stop there
            writer.write(out)
    except RuntimeError as error:
        raise InvalidInput(f"Cannot build the full-text index: {error}. Check its options.") from error
    return out.getvalue(), json.dumps(dict(settings), separators=(",", ":")).encode()


def _search(index: Any, queries: Sequence[str], k: int, allowed: np.ndarray | None) -> list[Hits]:
    bitmap = None if allowed is None else encode_bitmap(allowed)
    answers = (index.search(query, k, bitmap) for query in queries)
    return [
        Hits(np.array(positions, np.int64), np.array(scores, np.float64)) for positions, scores in answers
    ]


def probe(store: Store, path: str, queries: Sequence[str], k: int, allowed: np.ndarray | None) -> list[Hits]:
    """For each query, the best of one file's rows, counted from its start."""
    with opened(_native("FullTextIndexReader"), store, path) as index:
        return _search(index, queries, k, allowed)


def search_texts(
    documents: Iterable[tuple[int, str | None]],
    settings: Mapping[str, str],
    queries: Sequence[str],
    k: int,
    allowed: np.ndarray | None,
) -> list[Hits]:
    """Search rows that no file covers, through an index made for these queries."""
    data, _ = build(documents, settings)
    source = SimpleNamespace(pread=lambda offset, length: data[offset : offset + length])
    with _native("FullTextIndexReader")(source) as index:
        return _search(index, queries, k, allowed)
