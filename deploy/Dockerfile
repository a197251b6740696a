# From the repository's root: docker build -f deploy/Dockerfile -t gyrec .
FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv && uv venv /opt/gyrec
COPY . /src
# The image is read-only when it runs, so Python could never cache its bytecode later.
RUN uv pip install --python /opt/gyrec --no-cache --compile-bytecode --torch-backend cpu \
    "/src[avro,protobuf]"

FROM python:3.12-slim
RUN useradd --uid 10001 gyrec && install -d -o gyrec /data
COPY --from=build /opt/gyrec /opt/gyrec
ENV PATH=/opt/gyrec/bin:$PATH NUMBA_CACHE_DIR=/data/.kernels GYREC_LOG_FORMAT=json
USER 10001
# The store is a folder inside the volume, since a replay builds its successor beside it.
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["gyrec"]
CMD ["run", "--store", "/data/store", "--host", "0.0.0.0"]
