# From the repository's root: docker build -f docker/Dockerfile -t priorwatch .
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY monitor monitor
COPY connectors connectors
RUN python -m venv /opt/priorwatch && /opt/priorwatch/bin/pip install --no-cache-dir ".[avro]"

FROM python:3.13-slim
COPY --from=build /opt/priorwatch /opt/priorwatch
RUN useradd --uid 10001 --no-create-home priorwatch \
    && install -d -o priorwatch /data /var/cache/priorwatch
ENV PATH=/opt/priorwatch/bin:$PATH NUMBA_CACHE_DIR=/var/cache/priorwatch
USER 10001
WORKDIR /data
# Compile the kernels now, so that a new container does not spend seconds on them.
RUN priorwatch demo --out /tmp/demo && rm -r /tmp/demo
ENTRYPOINT ["priorwatch"]
CMD ["--help"]
