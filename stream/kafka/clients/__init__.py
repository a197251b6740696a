"""kafka-python and confluent-kafka behind one contract."""

import logging
import re

from ....config.stream import KafkaSettings
from ....errors import InputError
from .contract import BadOptionsError, Client

_URL = re.compile(r"kafka://((?:[^/@,\s]+:\d{1,5},?)+)/([\w.-]{1,249})/?", re.ASCII | re.IGNORECASE)
_log = logging.getLogger(__name__)


def connect(url: str, settings: KafkaSettings) -> Client:
    """A client for the topic at `url`. It has not yet been asked whether that exists."""
    if not (match := _URL.fullmatch(url)):
        raise InputError("a topic is written kafka://HOST:PORT/TOPIC")
    servers = match[1].strip(",")
    topic = match[2]
    if settings.client != "kafka-python":
        from .confluent import ConfluentClient

        try:
            return ConfluentClient(servers, topic, settings)
        except BadOptionsError as error:
            if settings.client == "confluent":
                raise
            _log.info("using kafka-python, since confluent-kafka says: %s", error)
    from .python import PythonClient

    return PythonClient(servers, topic, settings)
