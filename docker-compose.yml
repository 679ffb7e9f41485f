# Kafka, two workers of the auction example, and the vendors' totals in PostgreSQL.
# Programs on the host use 127.0.0.1:9092.
x-worker: &worker
  build: .
  command: ["-A", "examples.auction", "worker", "-l", "info"]
  environment:
    BROKER_URL: kafka://kafka:19092
  depends_on:
    kafka:
      condition: service_healthy
  restart: on-failure

services:
  kafka:
    image: apache/kafka:4.3.1
    ports:
      - "127.0.0.1:9092:9092"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,DOCKER://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,DOCKER://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,DOCKER:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: DOCKER
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 8
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-topics.sh", "--bootstrap-server", "kafka:19092", "--list"]
      interval: 5s
      timeout: 15s
      retries: 20

  worker-1:
    <<: *worker
    volumes:
      - worker-1:/data

  worker-2:
    <<: *worker
    volumes:
      - worker-2:/data

  postgres:
    image: postgres:17
    environment:
      POSTGRES_HOST_AUTH_METHOD: trust # it publishes no port
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./examples/vendors.sql:/docker-entrypoint-initdb.d/vendors.sql:ro

  vendors:
    <<: *worker
    command: ["-A", "examples.vendors", "worker", "-l", "info"]
    environment:
      BROKER_URL: kafka://kafka:19092
      DATABASE_URL: postgresql://postgres@postgres/postgres

volumes:
  postgres:
  kafka:
  worker-1:
  worker-2:
