# Set POSTGRES_PASSWORD, REDIS_PASSWORD and FTML_TOKEN in .env first: see docs/deployment.md.
name: ftml

x-ftml: &ftml
  build: .
  init: true
  restart: unless-stopped
  env_file:
    - path: .env
      required: false
  environment: &connections
    FTML_HOME: /var/lib/ftml
    FTML_DATABASE_URL: ${FTML_DATABASE_URL:-postgresql://ftml:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/ftml}
    FTML_BROKER_URL: ${FTML_BROKER_URL:-redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0}
    FTML_STORE_URL: ${FTML_STORE_URL:-/var/lib/ftml/store}
    FTML_TOKEN: ""
  volumes:
    - store:/var/lib/ftml/store
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *ftml
  stop_grace_period: 15s
  healthcheck:
    test: [CMD, python, -m, ftml_worker.health]
    interval: 30s
    timeout: 15s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256m
    environment:
      POSTGRES_USER: ftml
      POSTGRES_DB: ftml
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ftml]
      interval: 5s
      start_period: 30s

  # Messages only wake workers, so Redis needs no disk.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  migrate:
    <<: *ftml
    command: [ftml, migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *ftml
    command: [ftml, serve, --host, 0.0.0.0, --port, "8000", --workers, "0"]
    environment:
      <<: *connections
      FTML_TOKEN: ${FTML_TOKEN:?set it in .env}
    ports:
      - ${FTML_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      timeout: 8s
      start_period: 30s

  worker:
    <<: *worker
    command: [ftml, worker, --device, cpu]
    deploy:
      replicas: ${FTML_WORKERS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args:
        DEVICE: cuda
    command: [ftml, worker, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  postgres:
  store:
