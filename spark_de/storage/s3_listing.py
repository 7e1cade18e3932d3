"""List a directory on S3 in parts, by the letters with which its names start.

S3 gives a thousand keys a request, each request after the last. But a listing can start anywhere, so many tasks can
share a directory of millions of files.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from spark_de.storage.backend import FileInfo, Level

_PAGE_KEYS = 1000
#: A folder that ends within so many is not split, which would take some hundred requests.
_MOST_PAGES = 32
_LAST_LETTER = "\U0010ffff"


class _Page(NamedTuple):
    #: One whose path ends in a slash stands for a folder.
    objects: list[FileInfo]
    folders: list[str]
    is_last: bool

    @property
    def files(self) -> list[FileInfo]:
        return [each for each in self.objects if not each.path.endswith("/")]


class S3Directory:
    """Paths and prefixes are relative to it."""

    def __init__(self, s3fs: Any, bucket: str, directory: str) -> None:
        self._s3fs = s3fs
        self._bucket = bucket
        self._root = f"{directory}/".removeprefix("/")

    def level(self, prefix: str) -> Level:
        """For a large folder, or a part of one, that is the prefixes that are a letter longer."""
        pages = self._pages(prefix, Delimiter="/", MaxKeys=_PAGE_KEYS)
        is_folder = prefix == _folder_of(prefix)
        first = list(islice(pages, _MOST_PAGES)) if is_folder else []
        may_split = not is_folder or (not first[-1].is_last and _are_in_order(first))
        if may_split and (split := self._split(prefix)):
            return split
        found = Level([], [])
        for page in chain(first, pages):
            found.files.extend(page.files)
            found.prefixes.extend(page.folders)
        return found

    def below(self, prefix: str) -> Iterator[FileInfo]:
        for page in self._pages(prefix, MaxKeys=_PAGE_KEYS):
            yield from page.files

    def _split(self, prefix: str) -> Level | None:
        """Each letter takes one request, which skips the keys of the one before. None if that is not safe here."""
        found = Level([], [])
        after = prefix
        while first := self._first_after(prefix, after):
            longer = first.path[: len(prefix) + 1]
            if first.path <= after or longer in found.prefixes:  # the server does not skip
                return None
            if first.path.startswith(f"{longer}/"):  # a server with real folders lists `a/` before `a.jpg`
                return None
            if first.path == longer and not longer.endswith("/"):
                found.files.append(first)
            found.prefixes.append(longer)
            after = longer + _LAST_LETTER
        return found

    def _first_after(self, prefix: str, after: str) -> FileInfo | None:
        """A page can be empty and have a next one, as where many versions are deleted."""
        pages = self._pages(prefix, StartAfter=self._root + after, MaxKeys=1)
        return next((each for page in pages for each in page.objects), None)

    def _pages(self, prefix: str, **request: Any) -> Iterator[_Page]:
        """Of the paths that start with `prefix` and are longer.

        The request names only their folder, since SeaweedFS loses keys between the pages of any other prefix.
        """
        folder = _folder_of(prefix)
        start = {} if prefix == folder else {"StartAfter": self._root + prefix}
        for page in self._answers(start | request | {"Prefix": self._root + folder}):
            names = [*(each.path for each in page.objects), *page.folders]
            is_past = any(name > prefix and not name.startswith(prefix) for name in names)
            yield _Page(
                [each for each in page.objects if _continues(each.path, prefix)],
                [each for each in page.folders if _continues(each, prefix)],
                is_last=page.is_last or is_past,
            )
            if is_past:
                return

    def _answers(self, request: dict[str, Any]) -> Iterator[_Page]:
        while True:
            answer = self._s3fs.call_s3(
                "list_objects_v2", Bucket=self._bucket, **self._s3fs.req_kw, **request
            )
            yield _Page(
                [self._described(each) for each in answer.get("Contents", ())],
                [each["Prefix"].removeprefix(self._root) for each in answer.get("CommonPrefixes", ())],
                is_last=not answer["IsTruncated"],
            )
            if not answer["IsTruncated"]:
                return
            request.pop("StartAfter", None)
            request["ContinuationToken"] = answer["NextContinuationToken"]

    def _described(self, entry: dict[str, Any]) -> FileInfo:
        path = entry["Key"].removeprefix(self._root)
        return FileInfo(path, entry["Size"], entry["LastModified"].timestamp(), entry.get("ETag"))


def _continues(path: str, prefix: str) -> bool:
    return path.startswith(prefix) and path != prefix


def _folder_of(prefix: str) -> str:
    return prefix[: prefix.rfind("/") + 1]


def _are_in_order(pages: list[_Page]) -> bool:
    """Skipping keys needs that, and a directory bucket does not promise it."""
    paths = [each.path for page in pages for each in page.objects]
    folders = [each for page in pages for each in page.folders]
    return all(a < b for names in (paths, folders) for a, b in pairwise(names))
