# PostgreSQL, Redis and two workers. See docs/fleet.md.
name: relevo

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: relevo
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - ledger:/var/lib/postgresql/data

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]  # it holds nothing that cannot be lost

  worker:
    build: .
    restart: unless-stopped
    init: true
    stop_grace_period: 5m  # for calls in flight to finish
    depends_on: [postgres, redis]
    deploy:
      replicas: 2
    user: ${WORKER_USER:-1000:1000}
    environment:
      RELEVO_DATABASE_URL: postgresql://relevo:${POSTGRES_PASSWORD}@postgres/relevo
      RELEVO_REDIS_URL: redis://redis:6379/0
      RELEVO_MODEL:
      ANTHROPIC_API_KEY:
      GEMINI_API_KEY:
      OPENAI_API_KEY:
    # A run names its workspace by path, so the path is the same inside and outside.
    working_dir: ${WORKSPACE:?set it to the absolute path of your project}
    volumes:
      - ${WORKSPACE}:${WORKSPACE}
      - home:/home/relevo  # shared, since worktrees are kept there

volumes:
  ledger:
  home:
