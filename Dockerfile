# A worker, with git and ripgrep for its tools. Add your project's toolchain in an image built on this one.
FROM python:3.12-slim

# Git reads ~/.git-credentials and never writes it, since compose.yaml mounts it read-only.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git ripgrep \
    && git config --system credential.helper '!f() { test "$1" != get || git credential-store get; }; f' \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/relevo
RUN pip install --no-cache-dir "/opt/relevo[postgres,server]"

# Any user id can use this home, so that the container can run as the owner of the credentials.
RUN install --directory --mode 1777 /home/relevo
ENV HOME=/home/relevo RELEVO_HOME=/home/relevo/data
USER 1000:1000

ENTRYPOINT ["relevo"]
CMD ["worker"]
