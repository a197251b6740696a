"""Logs as one JSON object a line, when GYREC_LOG_FORMAT is `json`."""

import json
import logging
import os
from datetime import UTC, datetime


def wants_json() -> bool:
    return os.environ.get("GYREC_LOG_FORMAT", "").strip().lower() == "json"


def handler() -> logging.Handler:
    """For standard error."""
    made = logging.StreamHandler()
    made.setFormatter(_JsonFormatter() if wants_json() else None)
    return made


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)
