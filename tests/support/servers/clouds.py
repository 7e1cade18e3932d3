"""Stand-ins for OSS, GCS and Databricks' Files API, for their real client libraries to talk to.

Each follows the service's documented protocol, and keeps its objects as the files of a folder.
"""

import json
import os
import re
import threading
import uuid
from datetime import datetime, timezone
from email.utils import formatdate
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from werkzeug.wrappers import Response

#: Small, so that clients must ask for further pages.
_PAGE = 5


class _Service:
    """Requests take turns, which makes a conditional put atomic."""

    def __init__(self, folder):
        self.folder = folder
        self._uploads = {}
        self._lock = threading.Lock()

    def __call__(self, request):
        body = request.get_data()
        with self._lock:
            return self.answer(request, body)

    def put(self, key, data):
        file = self.folder / key
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)

    def has(self, key):
        return (self.folder / key).is_file()

    def remove(self, key):
        if self.has(key):
            (self.folder / key).unlink()

    def page(self, prefix, delimiter, after):
        """The keys, and the prefixes that end in a slash; and the last of them if there are more."""
        top = self.folder / prefix.rpartition("/")[0]
        keys = (str(file.relative_to(self.folder)) for file in top.rglob("*") if file.is_file())
        rests = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
        names = {prefix + ("".join(rest.partition("/")[:2]) if delimiter else rest) for rest in rests}
        later = sorted(name for name in names if name > after)
        return later[:_PAGE], later[_PAGE - 1] if len(later) > _PAGE else None

    def download(self, request, key, *, ignore_bad_range=False):
        """None if the range starts past the end."""
        data = (self.folder / key).read_bytes()
        headers = {"Last-Modified": formatdate(self.modified(key).timestamp(), usegmt=True), "ETag": '"1"'}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        if not wanted or (ignore_bad_range and int(wanted[2] or wanted[1]) >= len(data)):
            return Response(data, 200, headers)
        start = int(wanted[1])
        part = data[start : int(wanted[2]) + 1 if wanted[2] else None]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return Response(part, 206, headers) if part else None

    def modified(self, key):
        return datetime.fromtimestamp((self.folder / key).stat().st_mtime, timezone.utc)


class Oss(_Service):
    """The bucket `tables`. With `tokens`, only those security tokens are let in."""

    KEY = "dummy-oss-key"
    SECRET = "dummy-oss-secret"

    def __init__(self, folder):
        super().__init__(folder)
        self.tokens = None
        self.tokens_seen = set()
        #: With versioning, OSS ignores x-oss-forbid-overwrite.
        self.is_versioned = False

    def answer(self, request, body):
        token = request.headers.get("x-oss-security-token")
        if self.KEY not in request.headers.get("Authorization", ""):
            return self._error(403, "AccessDenied")
        if self.tokens is not None and token not in self.tokens:
            return self._error(403, "SecurityTokenExpired", f"The token {token} has expired.")
        self.tokens_seen.add(token)
        key = request.path.removeprefix("/tables").removeprefix("/")
        if not key:
            return self._delete_many(body) if "delete" in request.args else self._list(request.args)
        if "uploads" in request.args or "uploadId" in request.args:
            return self._multipart(request, key, body)
        if request.method == "PUT":
            if (
                request.headers.get("x-oss-forbid-overwrite") == "true"
                and self.has(key)
                and not self.is_versioned
            ):
                return self._error(409, "FileAlreadyExists")
            self.put(key, body)
            return Response(headers={"ETag": '"1"'})
        if request.method == "DELETE":
            self.remove(key)
            return Response(status=204)
        if not self.has(key):
            return self._error(404, "NoSuchKey")
        is_lenient = request.headers.get("x-oss-range-behavior") != "standard"
        return self.download(request, key, ignore_bad_range=is_lenient) or self._error(416, "InvalidRange")

    def _list(self, query):
        names, last = self.page(query.get("prefix", ""), query.get("delimiter"), query.get("marker", ""))
        parts = [f"<EncodingType>url</EncodingType><IsTruncated>{str(bool(last)).lower()}</IsTruncated>"]
        parts += [f"<NextMarker>{quote(last)}</NextMarker>"] if last else []
        for name in names:
            if name.endswith("/"):
                parts.append(f"<CommonPrefixes><Prefix>{quote(name)}</Prefix></CommonPrefixes>")
            else:
                parts.append(
                    f"<Contents><Key>{quote(name)}</Key><Size>{(self.folder / name).stat().st_size}</Size>"
                    f"<LastModified>{self.modified(name):%Y-%m-%dT%H:%M:%S}.000Z</LastModified>"
                    "<ETag>1</ETag><Type>Normal</Type><StorageClass>Standard</StorageClass></Contents>"
                )
        return Response(f"<ListBucketResult>{''.join(parts)}</ListBucketResult>")

    def _delete_many(self, body):
        keys = [key.text for key in ElementTree.fromstring(body).iter("Key")]
        for key in keys:
            self.remove(key)
        deleted = "".join(f"<Deleted><Key>{escape(key)}</Key></Deleted>" for key in keys)
        return Response(f"<DeleteResult>{deleted}</DeleteResult>")

    def _multipart(self, request, key, body):
        if "uploads" in request.args:
            self._uploads[key] = {}
            return Response(
                "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
            )
        if request.method == "PUT":
            self._uploads[key][request.args["partNumber"]] = body
        elif request.method == "POST":
            parts = self._uploads.pop(key)
            self.put(
                key,
                b"".join(parts[number.text] for number in ElementTree.fromstring(body).iter("PartNumber")),
            )
        return Response(headers={"ETag": '"1"'})

    def _error(self, status, code, message=""):
        return Response(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)


class Gcs(_Service):
    """The JSON API, for the bucket `tables`."""

    TOKEN = "dummy-gcs-token"

    @classmethod
    def storage_options(cls, endpoint):
        os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"  # or gcsfs also talks gRPC
        import gcsfs
        from google.oauth2.credentials import Credentials

        assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem
        return {"endpoint_url": endpoint, "project": "dummy", "token": Credentials(cls.TOKEN)}

    def answer(self, request, body):
        if request.headers.get("Authorization") != f"Bearer {self.TOKEN}":
            return self._error(401, "Invalid Credentials")
        if request.path.startswith("/upload/"):
            return self._upload(request, body)
        path = request.environ["RAW_URI"].partition("?")[0].partition("/b/tables/o")[2]
        key, _, target = map(unquote, path.removeprefix("/").partition("/rewriteTo/b/tables/o/"))
        if not key:
            return self._list(request.args)
        if not self.has(key):
            return self._error(404, "No such object")
        if target:
            self.put(target, (self.folder / key).read_bytes())
            return _json({"done": True})
        if request.method == "DELETE":
            self.remove(key)
            return Response(status=204)
        if request.args.get("alt") == "media":
            return self.download(request, key) or self._error(416, "The requested range cannot be satisfied.")
        return _json(self._described(key))

    def _upload(self, request, body):
        if upload_id := request.args.get("upload_id"):
            key, data = self._uploads[upload_id]
            if request.method == "DELETE":
                return Response(status=204)
            data += body
            if request.headers["Content-Range"].endswith("/*"):
                return Response(status=308, headers={"Range": f"bytes=0-{len(data) - 1}"})
        elif request.args["uploadType"] == "resumable":
            upload_id = uuid.uuid4().hex
            self._uploads[upload_id] = (json.loads(body)["name"], bytearray())
            return Response(
                headers={"Location": f"{request.base_url}?uploadType=resumable&upload_id={upload_id}"}
            )
        else:
            parts = body.split(b"--" + request.mimetype_params["boundary"].encode())
            metadata, data = (part.partition(b"\n\n")[2].removesuffix(b"\n") for part in parts[1:3])
            key = json.loads(metadata)["name"]
        if request.args.get("ifGenerationMatch") == "0" and self.has(key):
            return self._error(412, "At least one of the pre-conditions you specified did not hold.")
        self.put(key, data)
        return _json(self._described(key))

    def _list(self, query):
        names, last = self.page(query.get("prefix", ""), query.get("delimiter"), query.get("pageToken", ""))
        items = [self._described(name) for name in names if not name.endswith("/")]
        page = {
            "kind": "storage#objects",
            "items": items,
            "prefixes": [name for name in names if name.endswith("/")],
        }
        return _json(page | ({"nextPageToken": last} if last else {}))

    def _described(self, key):
        moment = f"{self.modified(key):%Y-%m-%dT%H:%M:%S}.000Z"
        size = str((self.folder / key).stat().st_size)
        return {"kind": "storage#object", "bucket": "tables", "name": key, "size": size, "updated": moment}

    def _error(self, status, message):
        return _json({"error": {"code": status, "message": message}}, status)


class FilesApi(_Service):
    """A workspace whose paths are those below `folder`, whether or not they start with it."""

    TOKEN = "dummy-databricks-token"

    def answer(self, request, body):
        route = re.fullmatch(r"/api/2.0/fs/(files|directories)/(.*)", request.path, re.DOTALL)
        if not route:  # the SDK asks the host about itself
            return _json({})
        if request.headers.get("Authorization") != f"Bearer {self.TOKEN}":
            return self._error(403, "PERMISSION_DENIED")
        kind, path = route.groups()
        key = f"/{path}".removeprefix(str(self.folder)).removeprefix("/")
        if kind == "directories":
            return self._directory(request, self.folder / key)
        if request.method == "PUT":
            if request.args.get("overwrite") == "false" and self.has(key):
                return self._error(409, "ALREADY_EXISTS")
            self.put(key, body)
            return Response(status=204)
        if not self.has(key):
            return self._error(404, "NOT_FOUND")
        if request.method == "DELETE":
            self.remove(key)
            return Response(status=204)
        return self.download(request, key) or self._error(416, "OUT_OF_RANGE")

    def _directory(self, request, folder):
        if not folder.is_dir():
            return self._error(404, "NOT_FOUND")
        entries = sorted(
            entry for entry in folder.iterdir() if entry.name > request.args.get("page_token", "")
        )
        if request.method == "DELETE":
            if entries:
                return self._error(400, "BAD_REQUEST")
            folder.rmdir()
            return Response(status=204)
        contents = [
            {"name": entry.name, "is_directory": entry.is_dir()}
            | {"file_size": entry.stat().st_size, "last_modified": int(entry.stat().st_mtime * 1000)}
            for entry in entries[:_PAGE]
        ]
        more = {"next_page_token": contents[-1]["name"]} if len(entries) > _PAGE else {}
        return _json({"contents": contents} | more)

    def _error(self, status, code):
        return _json({"error_code": code, "message": code.lower()}, status)


def _json(value, status=200):
    return Response(json.dumps(value), status, content_type="application/json")
