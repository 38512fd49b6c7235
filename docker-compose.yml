# With a GPU:     docker compose up
# Without one:    docker compose up worker-cpu
# One host, on SQLite. docs/how-to/deploy.md says how to set the secrets first.
name: kerneljudge

x-queue: &queue
  KERNELJUDGE_REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/how-to/deploy.md}@redis:6379
  KERNELJUDGE_WORKER_TOKEN: ${KERNELJUDGE_WORKER_TOKEN:?see docs/how-to/deploy.md}

x-hardened: &hardened
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *hardened
  build: { context: ., target: worker }
  environment:
    <<: *queue
    KERNELJUDGE_URL: http://api:8000
    KERNELJUDGE_DRAIN_S: 100
  depends_on:
    api: { condition: service_healthy }
  pids_limit: 4096
  stop_grace_period: 2m

services:
  redis:
    <<: *hardened
    image: redis:7.2-alpine
    user: redis
    command: ["sh", "-c", 'exec redis-server --appendonly yes --requirepass "$$REDISCLI_AUTH"']
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/how-to/deploy.md}
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
    volumes: ["queue:/data"]

  api:
    <<: *hardened
    build: { context: ., target: api }
    command: ["api", "--host", "0.0.0.0"]
    environment:
      <<: *queue
      KERNELJUDGE_TOKEN: ${KERNELJUDGE_TOKEN:?see docs/how-to/deploy.md}
      KERNELJUDGE_MAINTAINER_TOKEN: ${KERNELJUDGE_MAINTAINER_TOKEN:-}
      KERNELJUDGE_SUBMITTER_TOKENS: ${KERNELJUDGE_SUBMITTER_TOKENS:-}
      KERNELJUDGE_PUBLIC_BOARDS: ${KERNELJUDGE_PUBLIC_BOARDS:-}
      KERNELJUDGE_CONTACT: ${KERNELJUDGE_CONTACT:-}
    depends_on:
      redis: { condition: service_healthy }
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["record:/data"]

  worker:
    <<: *worker
    command: ["worker", "--device", "cuda"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }

  worker-cpu:
    <<: *worker
    command: ["worker", "--device", "cpu"]
    profiles: [cpu]

volumes:
  queue:
  record:
