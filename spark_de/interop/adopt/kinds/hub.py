"""The Parquet files of a Hugging Face data set. Each is read at a commit, so it never changes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import unquote

from spark_de.errors import Error, InvalidInput, NotFound, StorageError, Unsupported
from spark_de.interop.adopt.kinds import folder
from spark_de.interop.adopt.kinds.patterns import split_pattern
from spark_de.interop.adopt.kinds.request import Request
from spark_de.interop.adopt.listing import TIMELESS, Listing, SourceFile

_URL = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(.*))?")


class _Place(NamedTuple):
    repository: str
    revision: str
    path: str

    @classmethod
    def of(cls, url: str) -> _Place:
        if not (match := _URL.fullmatch(url)):
            raise InvalidInput(f"{url} names no data set. Write hf://datasets/owner/name[@revision][/path].")
        return cls(match[1], unquote(match[2] or "main"), match[3] or "")

    @property
    def url(self) -> str:
        return f"hf://datasets/{self.repository}@{self.revision}/{self.path}"


def list_hub(request: Request) -> Listing:
    """A file keeps the URL at which it was first seen, for as long as its bytes and that commit stay."""
    source = request.origin.url
    place = _Place.of(source)
    if request.version is not None:
        place = place._replace(revision=str(request.version))
    path, is_chosen = split_pattern(place.path)
    known = {(_Place.of(each.file.url).path, each.file.stamp): each.file.url for each in request.known}
    files = {}
    with _client(request) as api:
        commit_of = cache(partial(_commit_of, api, place.repository))
        if (commit := commit_of(place.revision)) is None:
            raise NotFound(
                f"The data set {place.repository} has no revision {place.revision!r}. Check its name."
            )
        for below, file in _files(api, place._replace(revision=commit, path=path), is_chosen):
            url = known.get((file.path, file.blob_id))
            if url is None or commit_of(_Place.of(url).revision) is None:
                url = _Place(place.repository, commit, file.path).url
            files[below] = SourceFile(url, file.size, TIMELESS, stamp=file.blob_id)
    folder.check_no_table(source, files)
    paths = sorted(each for each in files if folder.is_visible(each) and each.lower().endswith(".parquet"))
    if not paths:
        raise NotFound(
            f"There are no Parquet files in {source}. Check the path. The hub converts most other data sets to "
            "Parquet, under the revision refs/convert/parquet."
        )
    return Listing([files[each] for each in paths], folder.partitions_of(f"{source}/", paths))


@contextmanager
def _client(request: Request) -> Iterator[Any]:
    if not find_spec("huggingface_hub"):
        raise Unsupported("The driver for hf:// is not installed here: pip install 'spark-de[huggingface]'")
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    source = request.origin.url
    options = request.store.options_for(source)
    try:
        yield HfApi(endpoint=options.get("endpoint"), token=options.get("token"))
    except Error:
        raise
    except RepositoryNotFoundError:
        raise NotFound(
            f"The hub shows no data set {source}. Check its name. If it is private or gated, set HF_TOKEN."
        ) from None
    except Exception as error:
        cause = request.store.scrub(f"{type(error).__name__}: {error}")
        raise StorageError(f"Cannot list {source}: {cause}") from None


def _commit_of(api: Any, repository: str, revision: str) -> str | None:
    from huggingface_hub.errors import RevisionNotFoundError

    try:
        return str(api.dataset_info(repository, revision=revision).sha)
    except RevisionNotFoundError:
        return None


def _files(api: Any, place: _Place, is_chosen: Callable[[str], bool]) -> Iterator[tuple[str, Any]]:
    """Each with its path below the place, or its name if it is the place."""
    from huggingface_hub.hf_api import RepoFile

    at = {"revision": place.revision, "repo_type": "dataset"}
    found = api.get_paths_info(place.repository, [place.path], **at) if place.path else [None]
    if found and isinstance(found[0], RepoFile):
        yield place.path.rpartition("/")[2], found[0]
    elif found:
        for file in api.list_repo_tree(place.repository, place.path or None, recursive=True, **at):
            below = file.path.removeprefix(place.path).lstrip("/")
            if isinstance(file, RepoFile) and is_chosen(below):
                yield below, file
