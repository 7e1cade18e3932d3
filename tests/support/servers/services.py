"""Real servers, installed on first use: PostgreSQL and SeaweedFS from conda-forge, and Azurite from npm."""

import base64
import json
import os
import shutil
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from run import cache_directory
from tests.support import environments
from tests.support.servers.loopback import LOOPBACK, Program, free_port, free_ports
from tests.support.servers.s3 import KEY, SECRET

POSTGRES_PASSWORD = "dummy-postgres-password"
_NOBODY = 65534


@contextmanager
def postgres():
    """Gives the JDBC address of a database. The user `paimon` has POSTGRES_PASSWORD."""
    import psycopg

    # PostgreSQL refuses to run as root, and another user may be unable to enter this checkout.
    owner = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    cache = cache_directory()
    is_open = all(folder.stat().st_mode & stat.S_IXOTH for folder in (cache, *cache.parents))
    home = cache if is_open or not owner else Path(tempfile.gettempdir(), "spark-de-cache")
    programs = environments.conda_programs("postgresql=17", home)
    port = free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(POSTGRES_PASSWORD)
        if owner:
            shutil.chown(folder, _NOBODY, _NOBODY)
        init = [programs / "initdb", "-D", "data", "-U", "paimon", "--pwfile=password", "--auth=password"]
        init += ["--no-sync", "--encoding=UTF8", "--locale=C"]
        subprocess.run(init, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=120, **owner)
        with Program(
            *(programs / "postgres", "-D", "data", "-h", LOOPBACK, "-p", port, "-k", "", "-F"),
            log=folder / "log",
            **owner,
        ) as server:
            address = f"postgresql://{LOOPBACK}:{port}/postgres"
            login = {"user": "paimon", "password": POSTGRES_PASSWORD}
            server.wait_until(lambda: psycopg.connect(address, **login).close(), psycopg.OperationalError)
            yield f"jdbc:{address}"


@contextmanager
def seaweedfs(folder):
    """Gives the storage options, as Hadoop spells them, of a server with the bucket `tables`."""
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    identity["actions"] = ["Admin", "Read", "List", "Write"]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    with Program(
        *(
            environments.conda_programs("seaweedfs=4") / "weed",
            "server",
            f"-ip={LOOPBACK}",
            f"-ip.bind={LOOPBACK}",
        ),
        *(f"-{name}={port}" for name, port in ports.items()),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-dir=.", "-master.telemetry=false"),
        *(
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=32",
            "-volume.minFreeSpace=100MiB",
        ),
        log=folder / "log",
    ) as server:
        endpoint = f"{LOOPBACK}:{ports['s3.port']}"
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://{endpoint}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}, read_timeout=20),
        )
        server.wait_until(lambda: client.create_bucket(Bucket="tables"), BotoCoreError, ClientError)
        server.wait_until(
            lambda: client.put_object(Bucket="tables", Key="ready", Body=b"1"), BotoCoreError, ClientError
        )
        yield {
            "s3.endpoint": endpoint,
            "s3.access-key": KEY,
            "s3.secret-key": SECRET,
            "s3.path.style.access": "true",
            "fs.s3a.endpoint.region": "us-east-1",
            "fs.s3a.connection.ssl.enabled": "false",
            "fs.s3a.connection.maximum": "1000",
        }


@contextmanager
def azurite(folder):
    """Gives the storage options of the account `dummy`, which has the container `tables`."""
    from azure.storage.blob import BlobServiceClient

    key = base64.b64encode(SECRET.encode()).decode()
    port = free_port()
    with Program(
        *(
            environments.npm_programs("azurite@3.37.0") / "azurite-blob",
            "--blobHost",
            LOOPBACK,
            "--blobPort",
            port,
        ),
        *("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"),
        log=folder / "log",
        env=environments.node_environment() | {"AZURITE_ACCOUNTS": f"dummy:{key}"},
    ) as server:
        server.wait_for(port)
        endpoint = f"http://{LOOPBACK}:{port}/dummy"
        login = f"DefaultEndpointsProtocol=http;AccountName=dummy;AccountKey={key};BlobEndpoint={endpoint};"
        BlobServiceClient.from_connection_string(login).create_container("tables")
        yield {"connection_string": login}
