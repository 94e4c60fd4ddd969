# The checkout example on Kafka, for one machine. docs/deploying.md explains it.
#
#   docker compose up --build --detach
#   docker compose exec console sagastream produce /app/orders.jsonl --wait
#   docker compose exec console cat token        # for the console at http://127.0.0.1:8470

name: sagastream

x-settings: &settings
  SAGASTREAM_URL: kafka://kafka:19092
  SAGASTREAM_WAREHOUSE: postgresql://sagastream:${POSTGRES_PASSWORD:-unpublished}@postgres:5432/warehouse

x-pod: &pod
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args:
      APP: ${APP:-examples/checkout}
  environment: *settings
  restart: unless-stopped
  stop_grace_period: 40s # longer than SAGASTREAM_DRAIN_TIMEOUT
  depends_on:
    kafka: { condition: service_healthy }
    postgres: { condition: service_healthy }

services:
  processor-1:
    <<: *pod
    command: [serve, --role, "processor,worker,listener,agents"]
    volumes: ["processor-1:/var/lib/sagastream"]

  processor-2:
    <<: *pod
    command: [serve, --role, "processor,worker,listener,agents"]
    volumes: ["processor-2:/var/lib/sagastream"]

  sink:
    <<: *pod
    command: [serve, --role, sink]

  console:
    <<: *pod
    environment:
      <<: *settings
      SAGASTREAM_GATEWAY: 0.0.0.0:8470
      SAGASTREAM_TOKEN: ${SAGASTREAM_TOKEN:-}
    # There is no default token. Unless one is given, each start makes a new one.
    entrypoint:
      - sh
      - -ec
      - |
        export SAGASTREAM_TOKEN="$${SAGASTREAM_TOKEN:-$$(python -c 'import secrets; print(secrets.token_urlsafe())')}"
        (umask 077; echo "$$SAGASTREAM_TOKEN" > token)
        exec sagastream "$$@"
      - sagastream
    command: [serve, --role, gateway]
    ports: ["127.0.0.1:8470:8470"]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PODS://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PODS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PODS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: PODS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  postgres: # its port isn't published: docker compose exec postgres psql -U sagastream warehouse
    image: postgres:17
    environment:
      POSTGRES_USER: sagastream
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-unpublished}
      POSTGRES_DB: warehouse
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sagastream, --dbname, warehouse]
      interval: 2s
      retries: 30

volumes:
  kafka:
  postgres:
  processor-1:
  processor-2:
