"""A real S3-compatible server: SeaweedFS, on loopback."""

import json
from contextlib import contextmanager, suppress
from pathlib import Path

import s3fs

from tests.sessions import free_port, serving, wait_until

SECRET = "hunter2hunter2"


@contextmanager
def s3_server(folder):
    """Gives the variables under which `s3://bucket` is there."""
    keys = [{"accessKey": "dnm", "secretKey": SECRET}]
    users = {"identities": [{"name": "dnm", "credentials": keys, "actions": ["Admin"]}]}
    Path(folder, "users.json").write_text(json.dumps(users))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-s3"]
    command += ["-s3.config=users.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
    command += ["-volume.max=0", "-volume.minFreeSpace=0"]
    for part in "master", "volume", "filer", "s3":
        command += [f"-{part}.port.grpc={free_port()}", f"-{part}.port={(port := free_port())}"]
    url = f"http://127.0.0.1:{port}"

    def has_bucket():
        with suppress(OSError):
            s3fs.S3FileSystem(key="dnm", secret=SECRET, endpoint_url=url).mkdir("bucket")
            return True

    with serving(command, port, folder):
        wait_until(has_bucket)
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "dnm",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
