"""A real S3 server, MinIO from conda-forge, and a real Schema Registry, Apicurio from Maven."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.broker import JAVA, free_ports, installed, kafka_jars, run

S3_KEY, S3_SECRET = "gyrec", "secret-of-the-test"
APICURIO = "2.3.1.Final"


@contextmanager
def running_s3():
    """Yields its endpoint."""
    [port] = free_ports(1)
    settings = {"ROOT_USER": S3_KEY, "ROOT_PASSWORD": S3_SECRET, "BROWSER": "off", "UPDATE": "off"}
    command = [_minio(), "server", "--certs-dir", "certs", "--address", f"127.0.0.1:{port}", "data"]
    environment = {f"MINIO_{name}": value for name, value in settings.items()}
    with _running(command, f"http://127.0.0.1:{port}/minio/health/cluster", environment):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def running_registry():
    """Yields the URL under which it speaks Confluent's protocol."""
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    environment = {"QUARKUS_HTTP_HOST": "127.0.0.1", "QUARKUS_HTTP_PORT": str(port)}
    with _running([*JAVA, "-jar", _apicurio()], f"{url}/subjects", environment):
        yield url


def _minio():
    return shutil.which("minio") or installed("minio", _install_minio) / "bin" / "minio"


def _apicurio():
    [jar] = installed(f"apicurio-{APICURIO}", _install_apicurio).glob("*.jar")
    return jar


def _install_minio(folder):
    if not (conda := shutil.which("micromamba") or shutil.which("conda")):
        pytest.skip("it needs minio, micromamba or conda")
    run([conda, "create", "-qy", "-p", folder, "--override-channels", "-c", "conda-forge", "minio-server"])


def _install_apicurio(folder):
    if not (shutil.which("java") and shutil.which("mvn")):
        pytest.skip("it needs Java 17 and Maven")
    artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{APICURIO}:tar.gz:all"
    run(["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."], cwd=folder.parent)
    [archive] = folder.parent.glob("*.tar.gz")
    shutil.unpack_archive(archive, folder)


@contextmanager
def _running(command, ready_url, environment):
    with tempfile.TemporaryDirectory(prefix="gyrec-server-") as folder:
        with (log := Path(folder, "log")).open("w") as output:
            options = {"cwd": folder, "env": os.environ | environment, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, **options)
        try:
            while not _answers(ready_url):  # the test's timeout ends the wait
                assert process.poll() is None, log.read_text()[-4000:]
                time.sleep(0.1)
            yield
        finally:
            process.kill()
            process.wait()


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, timeout=60).is_success
    return False


if __name__ == "__main__":  # downloads them all, so that no test has to wait for that
    for fetch in (kafka_jars, _apicurio, _minio):
        fetch()
