# From the repository's root: docker build -f docker/Dockerfile -t priorwatch .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY monitor monitor
COPY connectors connectors
RUN python -m venv /opt/priorwatch && /opt/priorwatch/bin/pip install --no-cache-dir ".[avro,protobuf]"

FROM python:3.13-slim
COPY --from=build /opt/priorwatch /opt/priorwatch
RUN useradd --uid 10001 --no-create-home priorwatch \
    && install -d -o priorwatch /data /var/cache/priorwatch
# Code that is compiled for the builder's own processor would be compiled again on any other.
ENV PATH=/opt/priorwatch/bin:$PATH NUMBA_CACHE_DIR=/var/cache/priorwatch NUMBA_CPU_NAME=generic
USER 10001
WORKDIR /data
# Compile the kernels now, so that a new container does not spend seconds on them.
RUN cd "$(mktemp -d)" \
    && priorwatch simulate --out . \
    && priorwatch fit reference.csv \
    && priorwatch estimate stream.csv --reference baseline.json --out estimated \
    && priorwatch replay stream.csv --reference baseline.json --label-delay 1000 --out replayed \
    && priorwatch replay stream.csv --reference reference.csv --segment label --out segmented \
    && rm -r "$PWD"
ENTRYPOINT ["priorwatch"]
CMD ["--help"]
