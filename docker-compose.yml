# Needs three secrets, from the environment or a .env file: see docs/deployment.md.
x-earmark: &earmark
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    EARMARK_DATABASE_URL: postgresql://earmark:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}@postgres:5432/earmark
    EARMARK_REDIS_URL: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis:6379
    EARMARK_KAFKA_BROKERS: kafka:9092
    EARMARK_ADMIN_KEY: ${EARMARK_ADMIN_KEY:?set EARMARK_ADMIN_KEY}
    EARMARK_WEBHOOK_URL: ${EARMARK_WEBHOOK_URL:-}
    EARMARK_WEBHOOK_SECRET: ${EARMARK_WEBHOOK_SECRET:-}
    EARMARK_LOG_LEVEL: ${EARMARK_LOG_LEVEL:-}
  # Not Kafka: admission does not wait for it, and the relay catches up.
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
  healthcheck:
    test: [CMD, node, -e, "fetch('http://127.0.0.1:7070/readyz').then((r) => process.exit(r.ok ? 0 : 1))"]
    interval: 10s
    start_period: 30s

services:
  api:
    <<: *earmark
    command: [serve, --role, api, --host, 0.0.0.0]
    ports:
      - ${EARMARK_PUBLISH:-127.0.0.1:7070}:7070

  worker:
    <<: *earmark
    command: [serve, --role, worker]

  postgres:
    image: postgres:17
    restart: unless-stopped
    stop_grace_period: 60s
    shm_size: 256mb
    command: >-
      postgres -c fsync=on -c synchronous_commit=on -c full_page_writes=on -c max_connections=300
      -c shared_buffers=256MB -c max_wal_size=2GB -c checkpoint_timeout=15min -c jit=off
      -c autovacuum_naptime=10s
    environment:
      POSTGRES_USER: earmark
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP: while the image sets the database up, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=earmark]
      interval: 5s
      start_period: 60s

  redis:
    image: redis:7.4
    restart: unless-stopped
    user: redis
    # The password goes in on standard input, since the host's users can read a container's arguments.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<CONFIG
        requirepass "$$REDISCLI_AUTH"
        save ""
        CONFIG
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  # Unauthenticated, and so reachable only on this project's network.
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, 'localhost:9092']
      interval: 30s
      timeout: 20s
      start_period: 60s

volumes:
  postgres:
  kafka:
