# A sample shop on Postgres, Redis and the proxy. See docs/deploying.md.
#   docker compose up --build
#   redis-cli -p 6380 -a throughline GET user:1

name: throughline

x-throughline: &throughline
  build: .
  environment:
    THROUGHLINE_CONFIG: /etc/throughline/mapping.yaml
    THROUGHLINE_ADMIN: ":6381"
    APP_PASSWORD: ${APP_PASSWORD:-throughline}
    PGPASSWORD: ${POSTGRES_PASSWORD:-throughline}
  volumes:
    - ./deploy/compose:/etc/throughline:ro
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  proxy:
    <<: *throughline
    command: [serve]
    ports:
      - 127.0.0.1:6380:6380
      - 127.0.0.1:6381:6381
    depends_on:
      install: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    stop_grace_period: 45s # for commands in flight and queued writes
    restart: unless-stopped

  # Creates the change feed, then exits.
  install:
    <<: *throughline
    command: [install]
    healthcheck: {disable: true}
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    # The change feed needs the first setting. The second bounds the WAL that any slot holds back.
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=1GB]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-throughline}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/compose/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
    healthcheck:
      # Over TCP, which the image opens only once shop.sql has run.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 2s
      start_period: 1m
    restart: unless-stopped

  redis:
    image: redis:8
    # volatile-lru evicts cached rows, but never queued writes or other keys without an expiry.
    command: [redis-server, --maxmemory, 256mb, --maxmemory-policy, volatile-lru, --appendonly, "yes", --save, ""]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      start_period: 1m
    restart: unless-stopped

volumes:
  postgres:
  redis:
