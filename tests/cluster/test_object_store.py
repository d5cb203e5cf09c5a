"""Tables at s3:// URIs, against moto's server and a stub of the instance metadata service."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import boto3
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

import sweeper
from sweeper.remote.head import HeadCommand
from sweeper.table.source import open_table
from tests.cluster.sealed import sealed
from tests.helpers import command, free_port, image_table, write
from tests.http_stub import serve_http

READ_TABLE = """
import os, subprocess, sys
from sweeper.table.source import open_table

def read_environment():
    return dict(os.environ), sorted(subprocess.check_output(["env", "-0"]).split(b"\\0"))

initial_environment = read_environment()
assert open_table(sys.argv[1]).table().num_rows
assert read_environment() == initial_environment
"""


class JobStarted(Exception):
    pass


@contextmanager
def serve_bucket(paths_by_key):
    """Yield the URL of an S3 server whose public bucket `logs` holds the files of `paths_by_key`."""
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        url = f"http://127.0.0.1:{port}"
        client = boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b")
        client.create_bucket(Bucket="logs")
        for key, path in paths_by_key.items():
            client.put_object(Bucket="logs", Key=key, Body=path.read_bytes(), ACL="public-read")
        yield url
    finally:
        server.stop()


@sealed
def test_reading_a_uri_keeps_the_environment_and_skips_the_metadata_service(tmp_path):
    write(tmp_path)
    metadata_requests = []

    def record_request(request, body):
        metadata_requests.append(request.path)
        return 404, {}, b""

    with serve_bucket({"t.parquet": tmp_path / "answers.parquet"}) as url, serve_http(record_request) as metadata_url:

        def read_table(uri, **variables):
            environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
            environment |= {"HOME": str(tmp_path), "AWS_EC2_METADATA_SERVICE_ENDPOINT": metadata_url} | variables
            subprocess.run([sys.executable, "-c", READ_TABLE, uri], env=environment, check=True)

        read_table("s3://logs/t.parquet", AWS_ENDPOINT_URL=url)
        read_table(f"s3://logs/t.parquet?endpoint_override={url}")
        assert metadata_requests == []
        read_table("s3://logs/t.parquet", AWS_ENDPOINT_URL=url, AWS_EC2_METADATA_DISABLED="false")
        assert metadata_requests


@sealed
def test_head_gets_the_table_of_a_uri_with_credentials_and_not_the_credentials(tmp_path, monkeypatch):
    config_path = write(tmp_path)
    image_table(tmp_path / "images.parquet")
    head_directory = tmp_path / "head"
    ray_arguments = []

    def run_ray_command(head_command, verb, *arguments, timeout):
        ray_arguments.extend(arguments)
        if verb == "rsync-up":
            source, destination = Path(arguments[0]), head_directory.joinpath(*Path(arguments[1]).parts[2:])
            destination.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, destination)
        elif "setsid" in arguments[0]:
            raise JobStarted

    def submit_job(*arguments):
        """Return the config that the head receives."""
        shutil.rmtree(head_directory, ignore_errors=True)
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        with pytest.raises(JobStarted):
            command(*arguments, "--cluster", config_path, "--out", tmp_path / "out")
        assert not any(b"hunter2" in path.read_bytes() for path in head_directory.rglob("*") if path.is_file())
        assert "hunter2" not in " ".join(ray_arguments)
        return json.loads((head_directory / "spec.yaml").read_text())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(HeadCommand, "_ray", run_ray_command)
    monkeypatch.setattr("sweeper.cli.run_as_batch_job", lambda: None)
    paths_by_key = {
        "march/part-0.parquet": tmp_path / "answers.parquet",
        "images/a/0.parquet": tmp_path / "images.parquet",
    }
    with serve_bucket(paths_by_key) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        for uri in (
            "s3://KEY:hunter2@logs/march/part-0.parquet?region=us-east-1",
            "s3://KEY:hunter2@logs/march/",
            (tmp_path / "answers.parquet").as_uri(),
        ):
            config = submit_job("--space", config_path, "--set", f"data.table={uri}")
            assert open_table(str(head_directory / config["data"]["table"])).table() == pq.read_table("answers.parquet")
            assert sweeper.run(head_directory / "spec.yaml", head_directory / "out", dry_run=True, quiet=True)

        uri = "s3://logs/march/part-0.parquet"
        assert submit_job("--space", config_path, "--set", f"data.table={uri}")["data"]["table"] == uri

        models = {"dataset": "s3://KEY:hunter2@logs/images", "predictor": "resnet4", "experts": ["resnet10"]}
        (tmp_path / "models.yaml").write_text(json.dumps(models))
        config = submit_job("precompute", "--models", "models.yaml")
        assert open_table(str(head_directory / config["dataset"])).table() == pq.read_table("images.parquet")
