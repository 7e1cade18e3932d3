"""As much of the Hugging Face hub's protocol as its client needs to list and read one data set."""

import hashlib
import json
import re
from contextlib import contextmanager
from pathlib import Path

from werkzeug.wrappers import Response

from tests.support.servers.loopback import serving

REPOSITORY = "team/posts"
TOKEN = "hf_dummy_token"
_API = re.compile(
    rf"/api/datasets/{REPOSITORY}(?:/(revision|tree|paths-info)/(refs/convert/\w+|[^/]+)(?:/(.*))?)?"
)
_FILE = re.compile(rf"/datasets/{REPOSITORY}/resolve/([^/]+)/(.*)")


class Hub:
    """The data set is private."""

    def __init__(self):
        self.commits = {}
        self.refs = {}
        self.bytes_sent = 0
        self.storage_options = {}

    def push(self, folder, ref="main"):
        files = (file for file in Path(folder).rglob("*") if file.is_file())
        commit = hashlib.sha1(f"{self.refs}{len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = {str(file.relative_to(folder)): file.read_bytes() for file in files}
        self.refs[ref] = commit
        return commit

    def squash(self):
        """The latest files, under another commit, are all that is left."""
        commit = self.refs["main"][::-1]
        self.commits = {commit: self.commits[self.refs["main"]]}
        self.refs = {"main": commit}

    def answer(self, request):
        api, file = _API.fullmatch(request.path), _FILE.fullmatch(request.path)
        if not (api or file) or request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return _missing("RepoNotFound")
        call, revision, path = api.groups() if api else ("resolve", *file.groups())
        commit = self.refs.get(revision or "main", revision)
        if commit not in self.commits:
            return _missing("RevisionNotFound")
        files = self.commits[commit]
        if call == "resolve":
            return self._bytes(request, files.get(path))
        if call == "paths-info":
            return _json([each for each in _entries(files) if each["path"] in request.form.getlist("paths")])
        if call == "tree":
            return _tree(
                files, f"{path}/" if path else "", request.args.get("recursive", "").lower() == "true"
            )
        return _json({"id": REPOSITORY, "sha": commit})

    def _bytes(self, request, data):
        if data is None:
            return _missing("EntryNotFound")
        span = request.range.range_for_length(len(data)) if request.range else (0, len(data))
        if span is None:
            return Response(status=416)
        self.bytes_sent += span[1] - span[0]
        return Response(data[slice(*span)], 206 if request.range else 200)


def _entries(files):
    folders = {str(parent) for path in files for parent in Path(path).parents[:-1]}
    return [{"type": "directory", "path": path, "oid": "0"} for path in sorted(folders)] + [
        {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        for path, data in files.items()
    ]


def _tree(files, prefix, is_recursive):
    below = [each for each in _entries(files) if each["path"].startswith(prefix)]
    if not below:
        return _missing("EntryNotFound")
    return _json([each for each in below if is_recursive or "/" not in each["path"].removeprefix(prefix)])


def _json(value):
    return Response(json.dumps(value), mimetype="application/json")


def _missing(code):
    return Response("{}", 404, {"X-Error-Code": code}, mimetype="application/json")


@contextmanager
def serving_hub():
    hub = Hub()
    with serving(hub.answer) as endpoint:
        hub.storage_options = {"endpoint": endpoint, "token": TOKEN}
        yield hub
