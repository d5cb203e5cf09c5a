"""Where a table lies: a path on this machine, or a URI."""

import os
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import pyarrow as pa
from pyarrow import fs

from sweeper.credentials import has_credentials, without_credentials
from sweeper.environment import variables
from sweeper.errors import BadInput, SweepError, first_line

# Those that Arrow reads itself. It would hand any other to whatever plug-in is installed.
SCHEMES = ("file", "s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")


def shown(location: str) -> str:
    """`location` as a message may give it."""
    return without_credentials(location, location) if "://" in location else location


def local_path(location: str) -> Path | None:
    """The path that `location` names, or None if it lies elsewhere."""
    if location.startswith("file://"):
        return Path(unquote(urlsplit(location).path))
    return None if "://" in location else Path(location)


def file_system(location: str, lead: str) -> tuple[fs.FileSystem, str]:
    """What reads `location`, and its path there. `lead` opens a message."""
    scheme, is_uri, _ = location.partition("://")
    if not is_uri:
        return fs.LocalFileSystem(), str(Path(location).absolute())
    if scheme not in SCHEMES:
        raise BadInput(
            f"{lead}{shown(location)}: {scheme}:// is not read. Download the table and give its path, or an s3:// URI."
        )
    # Asking the metadata address for credentials is for machines whose owner says so, as cluster.yaml does.
    # The AWS SDK reads the variable while it constructs the client, so it need not stay set.
    with variables(AWS_EC2_METADATA_DISABLED=os.environ.get("AWS_EC2_METADATA_DISABLED") or "true"):
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if scheme == "s3" and endpoint:  # Then there is no AWS to ask for the bucket's region.
            address, _, query = location.partition("?")
            if not query and not has_credentials(location):
                return fs.S3FileSystem(endpoint_override=endpoint), location.removeprefix("s3://").rstrip("/")
            location = f"{address}?{urlencode({'endpoint_override': endpoint} | dict(parse_qsl(query)))}"
        return fs.FileSystem.from_uri(location)


def download_table(uri: str, destination: Path) -> None:
    """Copy the file or directory at `uri` to the new local path `destination`."""
    try:
        source_file_system, source_path = file_system(uri, "")
        is_directory = source_file_system.get_file_info(source_path).type == fs.FileType.Directory
        (destination if is_directory else destination.parent).mkdir(parents=True, exist_ok=True)
        fs.copy_files(source_path, str(destination.absolute()), source_file_system, fs.LocalFileSystem())
    except (OSError, pa.ArrowException) as error:
        cause = first_line(OSError(without_credentials(str(error), uri)))
        raise SweepError(f"{shown(uri)}: cannot download it to {destination} ({cause}).") from None
