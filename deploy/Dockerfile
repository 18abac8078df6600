# Both images come from one build. Run from the repository root:
#   docker build -f deploy/Dockerfile --target server -t sparseveil-server .
#   docker build -f deploy/Dockerfile --target agent -t sparseveil-agent .
ARG BUILD_IMAGE=rust:1.100-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked \
    && install -s -D -t /out target/release/edge-server target/release/local-agent

FROM ${RUNTIME_IMAGE} AS runtime
COPY LICENSE-* /usr/share/doc/sparseveil/
# A new volume inherits the owner and mode of its mount point.
RUN install -d -o 10001 -g 10001 -m 700 /data /credentials /keys /pictures
USER 10001:10001

FROM runtime AS agent
COPY --from=build /out/local-agent /usr/local/bin/
# Public root certificates, used when --ca is not given. The slim image has none.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# The agent stores its key under this directory.
ENV XDG_CONFIG_HOME=/keys
WORKDIR /pictures
ENTRYPOINT ["local-agent"]

FROM runtime AS server
COPY --from=build /out/edge-server /usr/local/bin/
ENV SPARSEVEIL_EDGE_DATA_DIR=/data \
    SPARSEVEIL_EDGE_LISTEN=0.0.0.0:50051 \
    SPARSEVEIL_EDGE_LOG_FORMAT=json
VOLUME /data
EXPOSE 50051
HEALTHCHECK --interval=5s --timeout=10s --start-period=30s CMD ["edge-server", "health"]
ENTRYPOINT ["edge-server"]
