# To try gyrec on one machine: GYREC_API_KEY=$(openssl rand -hex 16) docker compose -f deploy/compose.yml up
name: gyrec
services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      retries: 12
  topics:
    image: apache/kafka:4.1.0
    depends_on: {kafka: {condition: service_healthy}}
    entrypoint: [sh, -ec]
    command:
      - |
        create="/opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic"
        $$create impressions --partitions 4
        $$create catalog --config cleanup.policy=compact
        $$create dead-letters
  gyrec:
    build: {context: .., dockerfile: deploy/Dockerfile}
    depends_on: {topics: {condition: service_completed_successfully}}
    command: [run, "kafka://kafka:19092/impressions", --store, /data/store, --host, 0.0.0.0, --api-key-file, /run/secrets/api_key]
    environment:
      GYREC_KAFKA__CATALOG: kafka://kafka:19092/catalog
      GYREC_KAFKA__DEAD_LETTERS: kafka://kafka:19092/dead-letters
    secrets: [api_key]
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["store:/data"]
    restart: unless-stopped
    stop_grace_period: 1m
  prometheus:
    image: prom/prometheus:v3.5.0
    secrets: [api_key]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/api_key
    secrets: [api_key]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/gyrec.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/gyrec.yml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/gyrec.json:ro
secrets:
  api_key: {environment: GYREC_API_KEY}
volumes:
  kafka:
  store:
