# Needs PROMPTMILL_API_KEY, POSTGRES_PASSWORD and REDIS_PASSWORD, as variables or in .env: see docs/deployment.md.
name: promptmill

x-promptmill: &promptmill
  build: .
  init: true
  restart: unless-stopped
  environment: &environment
    PROMPTMILL_DATABASE_URL: postgresql://promptmill:${POSTGRES_PASSWORD:?see docs/deployment.md}@postgres/promptmill
    PROMPTMILL_REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deployment.md}@redis:6379/0
    PROMPTMILL_MODEL: "${PROMPTMILL_MODEL:-}"
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *promptmill
  command: [worker]
  environment:
    <<: *environment
    HF_TOKEN: "${HF_TOKEN:-}"
  volumes: ["models:/cache"]
  healthcheck:
    test: [CMD, promptmill, worker, --check]
    interval: 60s
    timeout: 20s
    start_period: 15m # the first start downloads the model

services:
  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # Nothing is saved, because Postgres has everything.
    command: [redis-server, --requirepass, "${REDIS_PASSWORD}", --save, "", --maxmemory, 512mb, --maxmemory-policy, noeviction]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: promptmill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the temporary server of the first start answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, promptmill]
      interval: 5s
      start_period: 60s

  migrate:
    <<: *promptmill
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *promptmill
    command: [api, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      PROMPTMILL_API_KEY: ${PROMPTMILL_API_KEY:?see docs/deployment.md}
    ports: ["${API_ADDRESS:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
      interval: 15s
      start_period: 30s

  worker-1:
    <<: *worker
    cpuset: ${WORKER_1_CPUS:-0}

  worker-2:
    <<: *worker
    cpuset: ${WORKER_2_CPUS:-1}

volumes:
  database:
  models:
