# `docker compose up` starts a server, runs the demo against it over TLS from another container,
# and writes the output images to ./sparseveil-demo. See docs/operations.md.
# `--profile cluster` adds three workers. See docs/scaling.md.

x-build: &build
  context: .
  dockerfile: deploy/Dockerfile
  args:
    BUILD_IMAGE: ${BUILD_IMAGE:-rust:1.100-bookworm}
    RUNTIME_IMAGE: ${RUNTIME_IMAGE:-debian:bookworm-slim}

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *hardened
  profiles: [cluster]
  build: { <<: *build, target: server }
  command: [worker, --join, "server:50052", --credentials, /credentials]
  depends_on:
    invite: { condition: service_completed_successfully }
  environment:
    # The workers share one host, so the default limit (80 % of its memory) is too high.
    SPARSEVEIL_EDGE_LIMITS__MEMORY_MIB: ${WORKER_MEMORY_MIB:-1024}
  healthcheck: { disable: true }
  networks: [cluster]
  restart: unless-stopped
  volumes:
    - worker-credentials:/credentials:ro

services:
  # Creates the certificates and a token on the first start. Idempotent.
  init:
    <<: *hardened
    build: { <<: *build, target: server }
    command: [init, --host, server, --host, "${SERVER_HOST:-localhost}", --output, /credentials]
    healthcheck: { disable: true }
    network_mode: none
    volumes:
      - server-data:/data
      - credentials:/credentials

  server:
    <<: *hardened
    build: { <<: *build, target: server }
    depends_on:
      init: { condition: service_completed_successfully }
    environment:
      # This port is not published, and requires a worker's client certificate.
      SPARSEVEIL_EDGE_WORKERS_LISTEN: 0.0.0.0:50052
      SPARSEVEIL_EDGE_LIMITS__MEMORY_MIB: ${SERVER_MEMORY_MIB:-}
    networks: [default, cluster]
    ports: ["${SERVER_ADDRESS:-127.0.0.1:50051}:50051"]
    restart: unless-stopped
    # Longer than limits.drain_seconds.
    stop_grace_period: 30s
    volumes:
      - server-data:/data

  agent:
    <<: *hardened
    build: { <<: *build, target: agent }
    command: [demo, --output, /pictures]
    depends_on:
      server: { condition: service_healthy }
    environment:
      SPARSEVEIL_SERVER: https://server:50051
      SPARSEVEIL_CA: /credentials/ca.pem
      SPARSEVEIL_TOKEN_FILE: /credentials/token
    tmpfs: [/tmp]
    volumes:
      # The key. No other service mounts this volume.
      - agent-key:/keys
      - credentials:/credentials:ro
      - pictures:/pictures

  # Copies the output to the host and assigns it to the owner of the checkout. Decrypted files have
  # mode 0600 and chown requires root, so this runs as root, without network, key or token.
  deliver:
    <<: *hardened
    build: { <<: *build, target: runtime }
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    command: [sh, -c, "cp -R /pictures/. /host && chown -R --reference=/owner /host"]
    depends_on:
      agent: { condition: service_completed_successfully }
    network_mode: none
    volumes:
      - pictures:/pictures:ro
      - ./docker-compose.yml:/owner:ro
      - ./sparseveil-demo:/host

  # Copies the worker credentials to their own volume, so that workers do not mount server-data.
  invite:
    <<: *hardened
    profiles: [cluster]
    build: { <<: *build, target: runtime }
    command: [cp, -R, /data/cluster/worker/., /credentials]
    depends_on:
      server: { condition: service_healthy }
    network_mode: none
    volumes:
      - server-data:/data:ro
      - worker-credentials:/credentials

  worker-1: *worker
  worker-2: *worker
  worker-3: *worker

networks:
  cluster: { internal: true }

volumes:
  server-data:
  worker-credentials:
  credentials:
  agent-key:
  pictures:
