# A fraud model whose base rate moves between 2% and 6%, watched live:
#   docker compose -f docker/compose.yaml up --build
# then open http://localhost:3000. Nothing here has a password, so every port is on loopback.
name: priorwatch

x-priorwatch: &priorwatch
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  cap_drop: [ALL]

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # The producer never stops, so bound what each partition keeps.
      KAFKA_LOG_RETENTION_BYTES: 500000000
      KAFKA_LOG_SEGMENT_BYTES: 100000000
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  producer:
    <<: *priorwatch
    command: simulate --brokers kafka:9092 --topic scores --rate 500 --repeat --out /data
    volumes: ["reference:/data"]
    depends_on:
      kafka: {condition: service_healthy}
    healthcheck:
      test: [CMD, test, -f, /data/reference.csv]
      interval: 5s
      retries: 24

  priorwatch:
    <<: *priorwatch
    command: >-
      run --reference /data/reference.csv --brokers kafka:9092 --topic scores
      --cost-fp 1 --cost-fn 10 --http 0.0.0.0:9464
    volumes: ["reference:/data:ro"]
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 20s
    depends_on:
      producer: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:9464/healthz", timeout=5)
      interval: 15s
      start_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./rules.yml:/etc/prometheus/rules.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/priorwatch.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/priorwatch.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/priorwatch.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/priorwatch.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  reference:
