# The demo federation. Its settings, the attack among them, are in deploy/demo.toml.
#
#   docker compose up        # the coordinator prints the address of its page
#   docker compose cp coordinator:/results ./runs
#
# `robfed provision` writes a Compose file for a federation of your own.

x-confined: &confined
  image: robfed
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-member: &member
  <<: *confined
  restart: on-failure:5
  healthcheck: &check
    test: [CMD, robfed, status, /kit, --check]
    interval: 20s
    timeout: 30s
    start_period: 2m

x-client: &client
  <<: *member
  command: [join, /kit]
  depends_on: [coordinator]

services:
  coordinator:
    <<: *member
    healthcheck: { <<: *check, interval: 5s }
    pull_policy: build
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.11-slim}
    entrypoint:
      - sh
      - -c
      - exec robfed serve /kit --resume --web 0.0.0.0:${WEB_PORT:-7480} --out "/results/$$(cat /kit/run-name)"
    # The page listens on every interface of its container, and is published on loopback alone.
    ports: ["127.0.0.1:${WEB_PORT:-7480}:${WEB_PORT:-7480}"]
    volumes: ["coordinator:/kit", "results:/results"]
    depends_on:
      provision: { condition: service_completed_successfully }

  client-01: { <<: *client, volumes: ["client-01:/kit"] }
  client-02: { <<: *client, volumes: ["client-02:/kit"] }
  client-03: { <<: *client, volumes: ["client-03:/kit"] }
  client-04: { <<: *client, volumes: ["client-04:/kit"] }
  client-05: { <<: *client, volumes: ["client-05:/kit"] }
  client-06: { <<: *client, volumes: ["client-06:/kit"] }
  client-07: { <<: *client, volumes: ["client-07:/kit"] }
  client-08: { <<: *client, volumes: ["client-08:/kit"] }

  # Runs first, and is the only one to see every kit. The authority's key ends with it.
  provision:
    <<: *confined
    network_mode: none
    entrypoint: [sh, /deploy/demo-kits.sh]
    volumes:
      - ./deploy:/deploy:ro
      - results:/results:ro
      - coordinator:/kits/coordinator
      - client-01:/kits/client-01
      - client-02:/kits/client-02
      - client-03:/kits/client-03
      - client-04:/kits/client-04
      - client-05:/kits/client-05
      - client-06:/kits/client-06
      - client-07:/kits/client-07
      - client-08:/kits/client-08

volumes:
  results:
  coordinator:
  client-01:
  client-02:
  client-03:
  client-04:
  client-05:
  client-06:
  client-07:
  client-08:
