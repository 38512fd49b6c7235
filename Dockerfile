FROM python:3.12-slim AS wheel
WORKDIR /source
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:3.12-slim AS api
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --no-cache-dir "$(ls /wheel/*.whl)[postgres]"
RUN useradd --uid 10001 --create-home kerneljudge \
    && install --directory --owner kerneljudge --mode 700 /data
USER 10001
ENV KERNELJUDGE_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz', timeout=5)"]
ENTRYPOINT ["kerneljudge"]
CMD ["api", "--host", "0.0.0.0"]

# The devel image has nvcc. Its major version of CUDA must be the one that torch was built for.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS worker
ARG TORCH=2.11.0
# To add back ends, list their extras too, as in "worker,cutlass,tilelang".
ARG EXTRAS=worker
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libseccomp2 python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    python3 -m venv /opt/kerneljudge \
    && /opt/kerneljudge/bin/pip install --no-cache-dir "torch==$TORCH" "$(ls /wheel/*.whl)[$EXTRAS]"
RUN useradd --uid 10001 --create-home kerneljudge
USER 10001
ENV PATH=/opt/kerneljudge/bin:$PATH KERNELJUDGE_HEALTH_FILE=/tmp/worker-alive
RUN kerneljudge build-support
HEALTHCHECK --interval=10s --start-period=120s \
    CMD ["sh", "-c", "find $KERNELJUDGE_HEALTH_FILE -newermt '20 seconds ago' | grep -q ."]
ENTRYPOINT ["kerneljudge"]
CMD ["worker"]
