"""Real servers with a self-signed certificate for `localhost`."""

import shutil
import subprocess

import psycopg
import pytest

from ftml.service.context import open_service
from ftml.service.queue.broker import Broker
from ftml.service.settings import Settings
from tests.backends import Postgres, Redis, program
from tests.servers import free_port, until


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    request += " -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    request += " -keyout server.key -out server.crt"
    command = [program("openssl"), *request.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "server.crt"


def test_rediss_is_verified_unless_the_url_says_otherwise(certificate, tmp_path):
    port = free_port()
    files = ["--tls-cert-file", certificate, "--tls-key-file", certificate.with_suffix(".key")]

    def ring(host, query=""):
        Broker(Settings(home=tmp_path, broker_url=f"rediss://{host}:{port}/0{query}")).wake("cpu")

    with Redis(tmp_path, ["--tls-port", str(port), "--tls-auth-clients", "no", *files]):
        with pytest.raises(ConnectionError, match=r"self.signed certificate"):
            ring("localhost")
        with pytest.raises(ConnectionError, match="mismatch"):
            ring("127.0.0.1", f"?ssl_ca_certs={certificate}")
        ring("localhost", f"?ssl_ca_certs={certificate}")
        ring("127.0.0.1", "?ssl_cert_reqs=none")


def test_postgres_is_verified_once_an_authority_is_named(certificate, tmp_path, monkeypatch):
    def connect(url):
        open_service(Settings(home=tmp_path, database_url=url)).database.engine.dispose()

    with Postgres() as postgres:
        url = postgres.new_database()
        named = url.replace("127.0.0.1", "localhost")
        with pytest.raises(ConnectionError, match="does not support SSL"):
            connect(f"{named}?sslrootcert={certificate}")
        with psycopg.connect(url, autocommit=True) as connection:
            data = certificate.parent / connection.execute("SHOW data_directory").fetchone()[0]
            for file in certificate.parent.iterdir():
                shutil.chown(shutil.copy(file, data), data.stat().st_uid)
            connection.execute("ALTER SYSTEM SET ssl = on")
            connection.execute("SELECT pg_reload_conf()")
            until(lambda: connection.execute("SHOW ssl").fetchone()[0] == "on")
        connect(f"{named}?sslrootcert={certificate}")
        with pytest.raises(ConnectionError, match="does not match host name"):
            connect(f"{url}?sslrootcert={certificate}")
        with pytest.raises(ConnectionError, match="certificate"):
            connect(f"{named}?sslmode=verify-full")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        connect(f"{named}?sslmode=verify-full")
