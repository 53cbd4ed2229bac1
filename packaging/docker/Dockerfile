# A Redis or Valkey image with the module and the redis-lock command. docs/containers.md says what is tested.
#
# From the repository's root:
#     docker build --file packaging/docker/Dockerfile --tag redis-lock .
ARG REDIS_IMAGE=redis:8

# The module needs a glibc no older than the one that it was built with.
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN DESTDIR=/stage scripts/install

FROM ${REDIS_IMAGE}
COPY --from=build /stage/usr/local /usr/local
# The journal of the locks is in the server's dir, and must outlast the container.
WORKDIR /data
VOLUME /data
# The base's entrypoint puts its own server's name before these.
CMD ["--loadmodule", "/usr/local/lib/redis-lock/libredis_lock.so"]
