import json
import re
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme
from confluent_kafka import admin

from gyrec.config.layers import gather, resolve
from gyrec.config.stream import KafkaSettings
from gyrec.errors import InputError
from gyrec.stream.kafka.clients import connect, oauth
from gyrec.stream.kafka.clients.confluent import ConfluentClient
from gyrec.stream.kafka.clients.python import PythonClient
from tests.broker import KEY_PASSWORD, PASSWORD, USER
from tests.running import eventually
from tests.stream.reading import Reader, events, messages


@pytest.fixture
def read(own_broker, make_topic, kafka_client):
    topic = make_topic()
    topic.produce(messages(0, 3))

    def through(listener, **settings):
        trusted = {} if listener == "PLAINTEXT" else {"ca_file": str(own_broker.folder / "ca.pem")}
        kafka = resolve(gather(kafka={"client": kafka_client, **trusted, **settings})).kafka
        return Reader(kafka).read(f"kafka://{own_broker.listeners[listener]}/{topic.name}")

    return through


def refusal(attempt, cause):
    """An attempt that times out before the broker has refused it is made again."""

    def named():
        with pytest.raises(InputError) as refused:
            attempt()
        return re.search(cause, str(refused.value)) and refused.value

    return eventually(named)


def test_tls_and_mutual_tls(read, own_broker):
    assert read("TLS") == events(0, 3)
    own = {"cert_file": f"{own_broker.folder}/client.pem", "key_file": f"{own_broker.folder}/client.key"}
    assert read("MUTUAL", key_password=KEY_PASSWORD, **own) == events(0, 3)
    with pytest.raises(InputError, match="key_password"):
        read("MUTUAL", **own)
    with pytest.raises(InputError, match="cannot reach"):
        read("MUTUAL", timeout=0.5)


def test_a_broker_of_another_authority_is_not_trusted(read, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    refusal(lambda: read("TLS", ca_file=str(tmp_path / "other.pem"), timeout=1), "certificate verify failed")


def test_sasl_with_secrets_from_a_file_and_the_environment(read, tmp_path, monkeypatch):
    (tmp_path / "secret").write_text(f"{PASSWORD}\n")
    monkeypatch.setenv("SECRET", PASSWORD)
    for sasl, password in (("PLAIN", f"${{file:{tmp_path}/secret}}"), ("SCRAM-SHA-256", "${env:SECRET}")):
        assert read("SASL", sasl=sasl, username=USER, password=password) == events(0, 3)
    monkeypatch.setenv("GYREC_KAFKA__PASSWORD", PASSWORD)
    assert read("SASL", sasl="SCRAM-SHA-512", username=USER) == events(0, 3)


def unsigned_token(subject):
    """A JSON Web Token of the kind that a broker without an identity provider takes."""
    parts = {"alg": "none"}, {"sub": subject, "iat": int(time.time()) - 1, "exp": int(time.time()) + 600}
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.forms.append(self.rfile.read(int(self.headers["Content-Length"])))
        is_known = self.headers["Authorization"] == f"Basic {b64encode(b'shop:s%26cret').decode()}"
        self.send_response(200 if is_known and self.server.is_up else 401)
        self.end_headers()
        token = unsigned_token(f"shop{len(self.server.forms)}")
        self.wfile.write(json.dumps({"access_token": token, "expires_in": 600}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with HTTPServer(("127.0.0.1", 0), TokenEndpoint) as server:
        server.forms, server.is_up = [], True
        where = {"token_url": f"http://127.0.0.1:{server.server_port}/token", "scope": "kafka"}
        server.login = {"sasl": "OAUTHBEARER", "username": "shop", "password": "s&cret", "oauth": where}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_oauthbearer_with_client_credentials(read, endpoint):
    assert read("SASL", **endpoint.login) == events(0, 3)
    assert endpoint.forms == [b"grant_type=client_credentials&scope=kafka"]
    with pytest.raises(InputError, match=r"cannot get a token.*401"):
        read("SASL", **endpoint.login | {"password": "wrong"})


def test_a_token_is_renewed_and_outlasts_its_endpoint(endpoint, monkeypatch):
    monkeypatch.setattr(oauth, "RENEW_AFTER", 0)
    tokens = oauth.TokenSource(resolve({"kafka": endpoint.login}).kafka)
    first, second = tokens.token(), tokens.token()
    endpoint.is_up = False
    assert first.text != second.text == tokens.token().text


def test_acls_that_forbid_every_group_but_the_users_own(read, broker):
    client, permission = admin.AdminClient({"bootstrap.servers": broker}), admin.AclPermissionType
    group = admin.ResourceType.GROUP, "gyrec", admin.ResourcePatternType.LITERAL
    acls = [
        admin.AclBinding(*group, user, "*", admin.AclOperation.ALL, verdict)
        for user, verdict in (("User:*", permission.ALLOW), ("User:tenant", permission.DENY))
    ]
    for created in client.create_acls(acls).values():
        created.result()
    login = {"sasl": "OAUTHBEARER", "oauth": {"token": unsigned_token("tenant"), "extensions": {"a": "b"}}}
    for own_group in ("tenants-own", ""):
        assert read("SASL", **login, group=own_group) == events(0, 3)


def test_a_wrong_password_is_named_but_never_shown(read, caplog, capfd):
    login = {"sasl": "PLAIN", "username": USER, "password": "not-that-one"}
    error = refusal(lambda: read("SASL", **login, timeout=1), "[Aa]uthentication fail")
    assert "not-that-one" not in f"{error}{caplog.text}{capfd.readouterr()}"


def test_raw_options_reach_the_client(read, own_broker, kafka_client, monkeypatch):
    authority = {"kafka-python": "ssl_cafile", "confluent": "ssl.ca.location"}[kafka_client]
    options = {"security.protocol": "SSL", authority: f"{own_broker.folder}/ca.pem"}
    monkeypatch.setenv("GYREC_KAFKA__OPTIONS__FETCH_MIN_BYTES", "2")
    assert read("TLS", ca_file="", options=options) == events(0, 3)
    with pytest.raises(InputError, match=r"fetch.min.byte\b"):
        read("PLAINTEXT", options={"fetch.min.byte": 1})
    with pytest.raises(InputError, match="cannot set isolation"):
        read("PLAINTEXT", options={"isolation.level": "read_uncommitted"})


def test_options_choose_the_client_that_takes_them(make_topic):
    url = make_topic().url
    for options, kind in (
        ({}, ConfluentClient),
        ({"client_rack": "a"}, ConfluentClient),
        ({"ssl_check_hostname": True}, PythonClient),
        ({"fetch_max_bytes": 500_000}, PythonClient),
    ):
        with closing(connect(url, KafkaSettings(options=options))) as client:
            assert type(client) is kind
    with pytest.raises(InputError, match=r"ssl\.check\.hostname"):
        connect(url, KafkaSettings(client="confluent", options={"ssl_check_hostname": True}))


def test_the_environment_names_the_systems_authorities(read, own_broker, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", f"{own_broker.folder}/ca.pem")
    assert read("TLS", ca_file="", tls=True) == events(0, 3)


def test_a_password_travels_encrypted_unless_told_otherwise():
    login = {"sasl": "PLAIN", "username": "u", "password": "p"}
    assert resolve({"kafka": login}).kafka.protocol == "SASL_SSL"
    assert resolve({"kafka": login | {"tls": False}}).kafka.protocol == "SASL_PLAINTEXT"
    with pytest.raises(InputError, match="go together"):
        resolve({"kafka": {"password": "p"}})


@pytest.mark.parametrize(
    ("kafka", "meant"),
    [({"pasword": "p"}, "kafka.password"), ({"topics": {"a": {"lable": True}}}, "kafka.topics.a.label")],
)
def test_a_mistyped_key_suggests_the_right_one(kafka, meant):
    with pytest.raises(InputError, match=f"did you mean {meant}"):
        resolve({"kafka": kafka})
