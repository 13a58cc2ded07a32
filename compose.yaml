# PostgreSQL, Redis and two workers that share no files. Send them runs with --repo: see docs/fleet.md.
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
    environment:
      RELEVO_DATABASE_URL: postgresql://relevo:${POSTGRES_PASSWORD}@postgres/relevo
      RELEVO_REDIS_URL: redis://redis:6379/0
      RELEVO_REPOS: ${RELEVO_REPOS:?set it to the URL of your repository}
      # The rest are passed on if your shell has them.
      RELEVO_MODEL:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      GEMINI_API_KEY:
      GEMINI_BASE_URL:
      GROQ_API_KEY:
      GROQ_BASE_URL:
      OLLAMA_API_KEY:
      OLLAMA_HOST:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OPENROUTER_API_KEY:
      OPENROUTER_BASE_URL:
    secrets:
      - source: git-credentials
        target: /home/relevo/.git-credentials  # where the sandbox hides it from agents
    # The owner of that file, who can therefore read it.
    user: ${WORKER_USER:-1000:1000}

secrets:
  git-credentials:
    file: ${GIT_CREDENTIALS_FILE:?set it to a file with a line such as https://USER:TOKEN@HOST}

volumes:
  ledger:
