"""Prometheus metrics. Counts come from the store's last commit, so they survive a restart."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
Status = Mapping[str, Any]


class Metrics:
    def __init__(self, status: Callable[[], Status]) -> None:
        self.registry = registry = CollectorRegistry()
        self.cache_lookups: dict[tuple[str, str], int] = {}
        """By table, and `hit` or `miss`."""
        registry.register(_Counts(lambda: {**status(), "lookups": self.cache_lookups.copy()}))
        ProcessCollector(registry=registry)
        self.lag = Gauge("gyrec_lag_events", "Records not yet read", registry=registry)
        self.commit_seconds = Histogram(
            "gyrec_commit_seconds", "Time for a commit to become durable", buckets=SECONDS, registry=registry
        )
        self.request_seconds = Histogram(
            "gyrec_request_seconds", "Time to answer", ["route", "status"], buckets=SECONDS, registry=registry
        )

    def render(self) -> bytes:
        return generate_latest(self.registry)


class _Counts(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        s = self._status()
        tables, indices = s["tables"].items(), s["indices"].items()
        outcomes = {(name,): s[f"events_{name}"] for name in ("learned", "rejected", "erased")}
        exits = {(name, why): t[why] for name, t in tables for why in ("evicted", "expired", "erased")}
        reasons = {(reason,): count for reason, count in s["rejected"].items()}
        quality = {
            ("trending" if "_" in key else "model", key.split("_")[-1]): v for key, v in s["quality"].items()
        }

        def each(parts: Any, field: str) -> dict[tuple[str, ...], float]:
            return {(name,): part[field] for name, part in parts if part[field] is not None}

        held_back = {(name,): index["held_back"] is not None for name, index in indices}
        for name, text, labels, values in (
            ("events_total", "Records read, by outcome", ["outcome"], outcomes),
            ("rejects_total", "Rejected records, by reason", ["reason"], reasons),
            ("positives_total", "Positive events learned", [], {(): s["positives"]}),
            ("pairs_total", "Pairs learned, replays included", [], {(): s["pairs"]}),
            ("evictions_total", "Rows that left the store", ["table", "reason"], exits),
            ("not_admitted_total", "Ids seen too seldom for a row", ["table"], each(tables, "not_admitted")),
            ("cache_lookups_total", "Rows asked of the RAM cache", ["table", "result"], s["lookups"]),
            ("rows", "Rows in the store", ["table"], each(tables, "rows")),
            ("table_bytes", "Size of the rows, uncompressed", ["table"], each(tables, "bytes")),
            ("alignment", "Mean squared distance within recent pairs", [], {(): s["alignment"]}),
            ("uniformity", "Log mean similarity in recent batches; 0 is collapse", [], {(): s["uniformity"]}),
            ("quality_ratio", "Test-then-train MRR and recall@20", ["ranker", "measure"], quality),
            ("index_generation", "The generation served", ["index"], each(indices, "generation")),
            (
                "index_published_timestamp_seconds",
                "When it was built",
                ["index"],
                each(indices, "published_at"),
            ),
            ("index_recall_ratio", "Its recall against exact search", ["index"], each(indices, "recall")),
            ("index_pinned", "1 while a rollback holds", ["index"], each(indices, "pinned")),
            ("index_held_back", "1 if the last build was not published", ["index"], held_back),
        ):
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"gyrec_{name}", text, labels=labels)
            for label_values, value in values.items():
                family.add_metric(label_values, value)
            yield family
