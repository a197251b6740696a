import re
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
RULES = ROOT / "monitoring" / "alerts.yml"
ALERTS = [rule["alert"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]
LEARNED, REJECTED = 'gyrec_events_total{outcome="learned"}', 'gyrec_events_total{outcome="rejected"}'
PUBLISHED = 'gyrec_index_published_timestamp_seconds{index="recommend"}'
MODEL, TRENDING = (f'gyrec_quality_ratio{{ranker="{name}",measure="mrr"}}' for name in ("model", "trending"))
# Values a minute, as a start and a step.
HEALTHY = {
    "up{}": "1+0",
    "gyrec_trainer_active{}": "1+0",
    "gyrec_source_connected{}": "1+0",
    "gyrec_serving_current{}": "1+0",
    "gyrec_trainer_silent_seconds{}": "0+0",
    "gyrec_lag_events{}": "20000+0",
    LEARNED: "0+60000",
    REJECTED: "0+100",
    PUBLISHED: "0+60",
    "gyrec_uniformity{}": "-3+0",
    "gyrec_pairs_total{}": "0+500000",
    MODEL: "0.2+0",
    TRENDING: "0.1+0",
}
STILL = {LEARNED: "5+0", REJECTED: "0+0", PUBLISHED: "0+0"}
CASES = {
    "healthy": ({}, None),
    "a quiet night": (STILL | {"gyrec_lag_events{}": "0+0"}, None),
    "a new store": ({"gyrec_uniformity{}": "0+0", "gyrec_pairs_total{}": "0+0"}, None),
    "down": ({"up{}": "0+0"}, "GyrecDown"),
    "only servers": ({"gyrec_trainer_active{}": "0+0"}, "GyrecNoTrainer"),
    "behind": ({"gyrec_lag_events{}": "0+10000"}, "GyrecLag"),
    "no progress": (STILL | {"gyrec_lag_events{}": "7+0"}, "GyrecStalled"),
    "broker away": (STILL | {"gyrec_lag_events{}": "0+0", "gyrec_source_connected{}": "0+0"}, "GyrecStalled"),
    "stuck": ({"gyrec_trainer_silent_seconds{}": "0+60"}, "GyrecStalled"),
    "not published": ({PUBLISHED: "0+0"}, "GyrecStaleIndex"),
    "not loaded": ({"gyrec_serving_current{}": "0+0"}, "GyrecStaleIndex"),
    "collapsed": ({"gyrec_uniformity{}": "-0.01+0"}, "GyrecCollapsedVectors"),
    "beaten": ({MODEL: "0.05+0"}, "GyrecWorseThanTrending"),
    "rejecting": ({REJECTED: "0+10000"}, "GyrecRejecting"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_fault_fires_its_alert_and_no_other(case, tmp_path):
    changes, alert = CASES[case]
    series = [
        {"series": name.replace("{", '{job="gyrec",instance="a",'), "values": f"{values}x45"}
        for name, values in (HEALTHY | changes).items()
    ]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "40m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    done = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_is_tested_and_in_the_runbook():
    assert set(ALERTS) == {alert for _, alert in CASES.values() if alert}
    assert sorted(re.findall(r"^## (Gyrec\w+)", (ROOT / "docs" / "runbook.md").read_text(), re.M)) == sorted(
        ALERTS
    )
