# sendonce with PostgreSQL and Kafka, on one machine. See docs/deployment.md.
name: sendonce

services:
  sendonce:
    build: ..
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 75s # Longer than smtp.timeout, so that a stop leaves nothing in doubt.
    ports: ["127.0.0.1:8090:8090"]
    environment:
      SENDONCE_CONFIG: /etc/sendonce.toml
      SENDONCE_DATABASE_URL: postgresql://sendonce:${POSTGRES_PASSWORD:?}@postgres/sendonce
      SENDONCE_ENCRYPTION_KEYS: ${ENCRYPTION_KEYS:?make one with openssl rand -base64 32}
      SENDONCE_ADMIN_TOKEN: ${ADMIN_TOKEN:?make one with openssl rand -hex 32}
      SENDONCE_KAFKA__BOOTSTRAP_SERVERS: kafka:9092
    configs:
      - { source: settings, target: /etc/sendonce.toml }
    depends_on:
      postgres: { condition: service_healthy }
      topic: { condition: service_completed_successfully }

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: sendonce
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make one with openssl rand -hex 32}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which the server that only sets the database up does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sendonce]
      interval: 5s
      retries: 20

  kafka:
    image: apache/kafka:4.0.0
    restart: unless-stopped
    ports: ["127.0.0.1:9094:9094"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]

  # sendonce never creates its topic. This waits for the broker, and is safe to repeat.
  topic:
    image: apache/kafka:4.0.0
    entrypoint: /opt/kafka/bin/kafka-topics.sh
    command: >
      --bootstrap-server kafka:9092 --create --if-not-exists
      --topic marketplace.orders.v1 --partitions 4
    depends_on: [kafka]

configs:
  settings:
    file: sendonce.toml

volumes:
  postgres:
  kafka:
