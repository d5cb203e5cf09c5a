import doctest

import pytest

from sweeper import credentials
from sweeper.credentials import stored_location, without_credentials

STRIPPED = {
    "postgresql://ann:hunter2@db/runs": "postgresql://db/runs",
    "postgresql://ann:hun@ter/2#x?y@db:5432/runs": "postgresql://db:5432/runs",
    "postgresql://ann:hun ter2@db/runs": "postgresql://db/runs",
    "postgresql://ann:12/hunter2@db/runs": "postgresql://db/runs",
    "postgresql://ann:hun?ter=2@db/runs": "postgresql://db/runs",
    "postgresql://ann@corp:hun/ter2@db/runs": "postgresql://db/runs",
    "postgresql://db/runs?user=ann&password=hun@ter2&sslmode=require": "postgresql://db/runs?sslmode=require",
    "postgresql://ann:pw@db:5432/runs?password=hun@ter2": "postgresql://db:5432/runs",
    "postgresql:///runs?host=db&password=hunter2": "postgresql:///runs?host=db",
    "mssql+pyodbc:///?odbc_connect=DRIVER%3Dx%3BPWD%3Dhunter2": "mssql+pyodbc:///",
    "mssql://db/runs?driver=x;PWD=hunter2": "mssql://db/runs",
    "mssql://db;password=hunter2": "mssql://db",
    "sqlite:////data/mlflow.db?Password=hunter2": "sqlite:////data/mlflow.db",
    "https://hunter2@host/mlflow": "https://host/mlflow",
    "https://[::1]:5000?any_name=hunter2": "https://[::1]:5000",
    "https://host/#access_token=hunter2": "https://host/",
    "s3://KEY:hun/ter+2@logs/a.csv?region=eu-west-1&X-Amz-Signature=f00": "s3://logs/a.csv?region=eu-west-1",
}


@pytest.mark.parametrize(("uri", "shown"), STRIPPED.items())
def test_a_uri_loses_its_credentials_alone_and_in_a_message(uri, shown):
    assert without_credentials(uri) == shown
    for message in ("{}: not found.", "Cannot open '{}', so it stops.", "Tried {0} and {0}."):
        assert without_credentials(message.format(uri)) == message.format(shown)


@pytest.mark.parametrize(
    "text",
    [
        "answers@2.csv",
        "sqlite:////home/ann@corp/my runs;v=2/mlflow.db",
        "s3://logs/day=3/token=a/ann@corp.csv",
        "hf://datasets/org/name@main/train.parquet",
        "abfss://logs@account.example/a.csv",
        "No answer from http://host:5000 today. Write to ann@corp.",
    ],
)
def test_what_holds_no_credential_is_unchanged(text):
    assert without_credentials(text) == text


@pytest.mark.parametrize(
    ("message", "uri"),
    [
        ('could not translate host name "hunter2@db"', "postgresql://ann:my@hunter2@db/runs"),
        ("invalid literal for int(): 'hunter2!'", "mysql://ann:hunter2%21@db/runs"),
        ("Max retries exceeded with url: /?k=hunter2/api/2.0/mlflow", "http://host?k=hunter2"),
        ("Max retries exceeded with url: /?access_token=hunter2/api/2.0/mlflow", ""),
    ],
)
def test_a_secret_that_a_library_quotes_by_itself_is_hidden(message, uri):
    assert "hunter2" not in without_credentials(message, uri)


def test_the_docstrings_examples():
    assert doctest.testmod(credentials) == (0, 2)


@pytest.mark.parametrize(
    ("location", "stored"),
    [
        ("hdfs://node:8020/user/ann@example.com/t.parquet", None),
        ("s3://bucket/day=3;part=1/t.parquet", None),
        ("s3://KEY:se/cret@bucket/t.parquet", "s3://bucket/t.parquet"),
    ],
)
def test_a_tables_location_loses_only_its_credentials(location, stored):
    assert stored_location(location) == (stored or location)
