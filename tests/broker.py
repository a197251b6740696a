"""A real Kafka broker: from Maven's jars where there is Java, else in a container."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka.errors import KafkaError

VERSION = "4.1.0"
CACHE = Path(__file__).parent.parent / ".cache"
JARS = CACHE / f"kafka-{VERSION}"
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>gyrec</groupId><artifactId>broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
<version>{VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId>
<version>1.7.36</version></dependency>
</dependencies></project>"""
PROPERTIES = """process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{controller}
controller.listener.names=CONTROLLER
listeners={listeners}
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL
listener.name.mutual.ssl.client.auth=required
listener.name.sasl.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required user_{user}="{password}";
listener.name.sasl.scram-sha-256.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.sasl.oauthbearer.sasl.jaas.config={login}.oauthbearer.OAuthBearerLoginModule required \
unsecuredLoginStringClaim_sub="broker";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
super.users=User:ANONYMOUS
ssl.keystore.type=PEM
ssl.keystore.location={folder}/broker.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/ca.pem
broker.heartbeat.interval.ms=500
group.min.session.timeout.ms=1000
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
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
LISTENERS = ("PLAINTEXT", "TLS", "MUTUAL", "SASL", "CONTROLLER")
USER, PASSWORD, KEY_PASSWORD = "gyrec", "hunter2-of-the-test", "for-the-key"


class Broker:
    """`folder` holds ca.pem, client.pem and client.key for its secure `listeners`."""

    def __init__(self, folder):
        self.folder, self._java = folder, [*JAVA, "-cp", f"{kafka_jars()}/*"]
        ports = free_ports(len(LISTENERS))
        self.listeners = {name: f"127.0.0.1:{port}" for name, port in zip(LISTENERS, ports, strict=True)}
        self.address, self._config = self.listeners["PLAINTEXT"], folder / "server.properties"
        _write_certificates(folder)
        properties = PROPERTIES.format(
            listeners=",".join(f"{name}://{address}" for name, address in self.listeners.items()),
            controller=self.listeners["CONTROLLER"],
            folder=folder,
            login="org.apache.kafka.common.security",
            user=USER,
            password=PASSWORD,
        )
        self._config.write_text(properties)
        cluster = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        logins = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        tool = [*self._java, "kafka.tools.StorageTool", "format"]
        run([*tool, f"--cluster-id={cluster}", "-c", self._config, *logins])
        self._process = None

    def start(self):
        with (log := self.folder / "broker.log").open("w") as output:
            # A restart waits out the last session. At first it is long, so that no stall fences the broker.
            session = f"broker.session.timeout.ms={2000 if self._process else 60_000}"
            command = [*self._java, "kafka.Kafka", self._config, "--override", session]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        _wait_until_ready(self.address, self._process, log)

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@contextmanager
def running_broker():
    """Yields HOST:PORT."""
    with running_cluster() as cluster:
        yield cluster.address


@contextmanager
def running_cluster():
    """Yields something with an `address`. In a container it has no secure listeners, and cannot be killed."""
    if not (shutil.which("java") and (JARS.exists() or shutil.which("mvn"))) and shutil.which("docker"):
        from testcontainers.kafka import KafkaContainer

        with KafkaContainer().with_kraft().with_env("KAFKA_LOG_RETENTION_MS", "-1") as container:
            yield SimpleNamespace(address=container.get_bootstrap_server())
        return
    with tempfile.TemporaryDirectory(prefix="gyrec-kafka-") as folder:
        broker = Broker(Path(folder))
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


def _write_certificates(folder):
    def key_of(certificate, encryption):
        key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
        return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)

    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("gyrec.test")
    files = {
        "ca.pem": authority.cert_pem.bytes(),
        "broker.pem": key_of(server, serialization.NoEncryption()) + server.cert_chain_pems[0].bytes(),
        "client.pem": client.cert_chain_pems[0].bytes(),
        "client.key": key_of(client, serialization.BestAvailableEncryption(KEY_PASSWORD.encode())),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)


def installed(name, install):
    """The folder `name` in the cache. The first time, `install` makes it at a path in a temporary folder."""
    CACHE.mkdir(exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock, tempfile.TemporaryDirectory(dir=CACHE) as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the tests run in several processes
        if not (CACHE / name).exists():
            install(Path(folder, name))
            Path(folder, name).rename(CACHE / name)
    return CACHE / name


def kafka_jars():
    return installed(JARS.name, _install_jars)


def _install_jars(folder):
    (folder.parent / "pom.xml").write_text(POM)
    run(["mvn", "-q", "-B", "dependency:copy-dependencies", f"-DoutputDirectory={folder}"], cwd=folder.parent)


def run(command, cwd=None):
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    except FileNotFoundError:
        raise RuntimeError("a test broker needs Docker, or Java 17 and Maven") from None
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def free_ports(count):
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _wait_until_ready(address, process, log):
    for _ in range(600):
        if process.poll() is not None:
            break
        if "Kafka Server started" in log.read_text():
            with suppress(KafkaError), closing(KafkaAdminClient(bootstrap_servers=address)) as admin:
                admin.list_group_offsets("none")  # the first to ask is refused, while that topic is made
                return
        time.sleep(0.2)
    raise RuntimeError(f"the broker did not start:\n{log.read_text()[-4000:]}")


if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit())
    with running_broker() as bootstrap:
        print(f"bootstrap: {bootstrap}", flush=True)
        signal.pause()
