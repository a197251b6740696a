# Each rule has an entry in docs/runbook.md. They expect the scrape job to be named gyrec.
groups:
  - name: gyrec
    rules:
      - alert: GyrecNoTrainer
        expr: max by (job, store) (gyrec_trainer_active) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process is learning, so recommendations are growing old.
          runbook: docs/runbook.md#gyrecnotrainer
      - alert: GyrecDown
        expr: up{job="gyrec"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape a gyrec process.
          runbook: docs/runbook.md#gyrecdown
      - alert: GyrecLag
        expr: gyrec_lag_events > 60 * sum without (outcome) (rate(gyrec_events_total[5m])) and gyrec_lag_events > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The trainer has more than a minute of work waiting.
          runbook: docs/runbook.md#gyreclag
      - alert: GyrecStalled
        expr: >-
          gyrec_source_connected == 0
          or gyrec_trainer_silent_seconds > 60
          or (gyrec_lag_events > 0 and sum without (outcome) (increase(gyrec_events_total[5m])) == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Kafka does not answer, or records wait and none is learned.
          runbook: docs/runbook.md#gyrecstalled
      - alert: GyrecStaleIndex
        expr: >-
          (
            time() - gyrec_index_published_timestamp_seconds{index="recommend"} > 600
            and ignoring (index, outcome) increase(gyrec_events_total{outcome="learned"}[5m]) > 0
          )
          or gyrec_serving_current == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Events are learned, but what is served does not follow.
          runbook: docs/runbook.md#gyrecstaleindex
      - alert: GyrecCollapsedVectors
        expr: gyrec_uniformity > -0.5 and gyrec_pairs_total > 100000 and gyrec_trainer_active == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The vectors all point one way, so they tell no items apart.
          runbook: docs/runbook.md#gyreccollapsedvectors
      - alert: GyrecWorseThanTrending
        expr: >-
          gyrec_quality_ratio{ranker="model", measure="mrr"}
          < ignoring (ranker) 0.9 * gyrec_quality_ratio{ranker="trending", measure="mrr"}
          and ignoring (ranker, measure) gyrec_trainer_active == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A list of trending items predicts clicks better than the model.
          runbook: docs/runbook.md#gyrecworsethantrending
      - alert: GyrecRejecting
        expr: >-
          sum without (outcome) (rate(gyrec_events_total{outcome="rejected"}[10m]))
          > 0.05 * sum without (outcome) (rate(gyrec_events_total[10m]))
          and gyrec_trainer_active == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one record in twenty is rejected.
          runbook: docs/runbook.md#gyrecrejecting
