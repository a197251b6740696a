"""Settings as a library's options."""

import ssl
from pathlib import Path
from typing import Any

from ....config.secrets import reveal
from ....config.stream import KafkaSettings
from ....errors import InputError

MAX_MESSAGE_BYTES = 1_000_000
_GYRECS_OWN = {
    *("bootstrap_servers", "metadata_broker_list", "group_id", "isolation_level", "auto_offset_reset"),
    *("enable_auto_commit", "allow_auto_create_topics", "enable_partition_eof"),
    *("acks", "request_required_acks", "enable_idempotence", "transactional_id"),
    *("key_deserializer", "value_deserializer", "key_serializer", "value_serializer"),
}


def raw_options(settings: KafkaSettings, separator: str) -> dict[str, Any]:
    """`fetch.max.bytes` and `fetch_max_bytes` are one name, since the environment has no dots."""
    options = {}
    for name, value in settings.options.items():
        if (plain := name.replace(".", "_")) in _GYRECS_OWN:
            raise InputError(f"kafka.options cannot set {name}: learning each event once depends on it")
        options[plain.replace("_", separator)] = reveal(value) if isinstance(value, str) else value
    return options


def security(settings: KafkaSettings, names: tuple[str, ...]) -> dict[str, str]:
    """`names` are the library's, for the protocol, mechanism, user, password, and TLS files and password."""
    paths = settings.ca_file, settings.cert_file, settings.key_file or settings.cert_file
    authority, certificate, key = (path and str(Path(path).expanduser()) for path in paths)
    key_password = reveal(settings.key_password)
    _check_files(authority, certificate, key, key_password)
    login = settings.sasl, reveal(settings.username), reveal(settings.password)
    values = settings.protocol, *login, authority, certificate, key, key_password
    return {name: value for name, value in zip(names, values, strict=True) if value}


def _check_files(authority: str, certificate: str, key: str, password: str) -> None:
    """Both libraries would only go on retrying, or ask the terminal for the password."""
    context, setting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"kafka.ca_file {authority}"
    try:
        if authority:
            context.load_verify_locations(authority)
        setting = f"kafka.cert_file {certificate} with its key and kafka.key_password"
        if certificate:
            context.load_cert_chain(certificate, key, lambda: password)
    except OSError as error:
        raise InputError(f"cannot use {setting}: {error.strerror}") from error
