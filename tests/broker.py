"""A real Kafka broker: in a container where Docker runs, else from Maven's jars."""

import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import docker
from kafka import KafkaAdminClient
from kafka.errors import KafkaError

VERSION = "4.1.0"
JARS = Path(__file__).parent.parent / ".cache" / f"kafka-{VERSION}"
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>gyrec</groupId><artifactId>broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
<version>{VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId>
<version>1.7.36</version></dependency>
</dependencies></project>"""
PROPERTIES = """process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
log.dirs={folder}/data
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.dedupe.buffer.size=8388608
log.retention.ms=-1
"""


def running_broker():
    """A context manager that yields HOST:PORT."""
    try:
        docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return _from_jars()
    return _in_container()


@contextmanager
def _in_container():
    from testcontainers.kafka import KafkaContainer

    with KafkaContainer().with_kraft().with_env("KAFKA_LOG_RETENTION_MS", "-1") as container:
        yield container.get_bootstrap_server()


@contextmanager
def _from_jars():
    java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{_jars()}/*"]
    port, controller = _free_ports(2)
    with tempfile.TemporaryDirectory(prefix="gyrec-kafka-") as folder:
        config, log = Path(folder, "server.properties"), Path(folder, "broker.log")
        config.write_text(PROPERTIES.format(port=port, controller=controller, folder=folder))
        cluster = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        _run([*java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", "-c", config])
        with log.open("w") as output:
            process = subprocess.Popen([*java, "kafka.Kafka", config], stdout=output, stderr=output)
        try:
            _wait_until_ready(f"127.0.0.1:{port}", process, log)
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()
            process.wait()


def _jars():
    if not JARS.exists():
        JARS.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=JARS.parent) as folder:
            Path(folder, "pom.xml").write_text(POM)
            _run(["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"], cwd=folder)
            Path(folder, "jars").rename(JARS)
    return JARS


def _run(command, cwd=None):
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    except FileNotFoundError:
        raise RuntimeError("a test broker needs Docker, or Java 17 and Maven") from None
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def _free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _wait_until_ready(address, process, log):
    deadline = time.monotonic() + 120
    while process.poll() is None and time.monotonic() < deadline:
        if "Kafka Server started" in log.read_text():
            with suppress(KafkaError):
                KafkaAdminClient(bootstrap_servers=address).close()
                return
        time.sleep(0.2)
    raise RuntimeError(f"the broker did not start:\n{log.read_text()[-4000:]}")


if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit())
    with running_broker() as bootstrap:
        print(f"bootstrap: {bootstrap}", flush=True)
        signal.pause()
