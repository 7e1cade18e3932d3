"""One JSON message a line between a test and a peer. Arrow tables and bytes may appear anywhere in it."""

import base64
import json
import os
import queue
import threading
import traceback

import pyarrow as pa


def encode(message):
    return json.dumps(message, default=_pack).encode() + b"\n"


def decode(line):
    return json.loads(line, object_hook=_unpack)


def _pack(value):
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, pa.Table | pa.RecordBatch):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write(value)
        return {"$table": sink.getvalue().to_pybytes()}
    if hasattr(value, "tolist"):  # numpy
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} cannot be sent. Use JSON values, bytes and Arrow tables.")


def _unpack(value):
    if "$bytes" in value:
        return base64.b64decode(value["$bytes"])
    return pa.ipc.open_stream(value["$table"]).read_all() if "$table" in value else value


def serve(start):
    """The peer's side: run each request's code with the names that `start()` returns in scope."""
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever the peer prints goes to its log
    requests = queue.SimpleQueue()

    def listen():
        for line in incoming:
            requests.put(line)
        os._exit(0)  # the test process has gone, even if in mid-call; a JVM follows its Python

    threading.Thread(target=listen, daemon=True).start()
    names, reply = start(), encode({"result": "ready"})
    while True:
        replies.write(reply)
        replies.flush()
        line = requests.get()
        try:
            request = decode(line)
            scope = {"pa": pa, **names, **request["values"], "result": None}
            exec(compile(request["code"], "<snippet>", "exec"), scope)
            reply = encode({"result": scope["result"]})
        except Exception as error:
            reply = encode({"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()})
