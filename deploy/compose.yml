# Two API processes on PostgreSQL, behind TLS. Workers join from their own hosts.
# docs/how-to/deploy.md says how to set the secrets and make the first keys.
name: kerneljudge-lab

x-hardened: &hardened
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    <<: *hardened
    image: postgres:15-alpine
    user: postgres
    environment:
      POSTGRES_USER: kerneljudge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/how-to/deploy.md}
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "kerneljudge"]
      interval: 5s
    shm_size: 256mb
    volumes: ["record:/var/lib/postgresql/data"]

  redis:
    <<: *hardened
    image: redis:7.2-alpine
    user: redis
    # It holds only ids, which the API puts back, so it saves nothing.
    command: ["sh", "-c", 'exec redis-server --save "" --requirepass "$$REDISCLI_AUTH"']
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/how-to/deploy.md}
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
    ports: ["${REDIS_ADDRESS:-127.0.0.1}:6379:6379"]

  api:
    <<: *hardened
    build: { context: .., target: api }
    command: ["api", "--host", "0.0.0.0"]
    environment:
      KERNELJUDGE_DATABASE_URL: postgresql://kerneljudge:${POSTGRES_PASSWORD}@postgres/kerneljudge
      KERNELJUDGE_REDIS_URL: redis://:${REDIS_PASSWORD}@redis:6379
      KERNELJUDGE_LOG_FORMAT: json
      KERNELJUDGE_PUBLIC_BOARDS: ${KERNELJUDGE_PUBLIC_BOARDS:-}
      KERNELJUDGE_CONTACT: ${KERNELJUDGE_CONTACT:-}
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
    deploy: { replicas: 2 }
    stop_grace_period: 15s
    volumes: ["problems:/data"]

  proxy:
    <<: *hardened
    image: caddy:2-alpine
    cap_add: [NET_BIND_SERVICE]
    environment:
      DOMAIN: ${DOMAIN:?see docs/how-to/deploy.md}
    depends_on: [api]
    ports: ["80:80", "443:443"]
    volumes: ["./Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]

volumes:
  record:
  problems:
  certificates:
