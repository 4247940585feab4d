# Two replicas that add up, on the ports 8001 and 8002, and nginx for plain HTTP on 8080:
#   REFGAME_DATA=/path/to/images REFGAME_TOKEN=secret docker compose -f docker/compose.yaml up
x-replica: &replica
  build:
    context: ..
    dockerfile: docker/Dockerfile.cpu
  command: ["images=/data"]
  environment:
    REFGAME_TOKEN: ${REFGAME_TOKEN:?set a token}
  volumes:
    - ${REFGAME_DATA:?set the folder of images}:/data:ro
    - cache:/cache
  networks:
    default: {aliases: [replicas]}  # nginx asks for this name, and gets every replica's address.
  restart: unless-stopped
  stop_grace_period: 30s

services:
  replica-1:
    <<: *replica
    ports: ["8001:8000"]
  replica-2:
    <<: *replica
    ports: ["8002:8000"]
  nginx:
    image: nginxinc/nginx-unprivileged:1.28-alpine
    ports: ["8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    restart: unless-stopped
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}

volumes:
  cache:
