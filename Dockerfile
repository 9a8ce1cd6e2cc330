# The official PostgreSQL image with pg_outlast installed and preloaded.
#
#   docker build --build-arg PG_MAJOR=18 --tag pg_outlast .
#   docker run --env POSTGRES_PASSWORD=secret --publish 127.0.0.1:5432:5432 pg_outlast
ARG PG_MAJOR=18

FROM rust:1.95-slim-bookworm AS rust
# pgrx formats the bindings that it generates.
RUN rustup component add rustfmt

FROM postgres:${PG_MAJOR}-bookworm AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential ca-certificates
WORKDIR /src
COPY . .
RUN make package PG_CONFIG=/usr/lib/postgresql/${PG_MAJOR}/bin/pg_config

FROM postgres:${PG_MAJOR}-bookworm
RUN --mount=from=build,source=/src/target/package,target=/packages \
    apt-get update && apt-get install --yes --no-install-recommends /packages/*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && echo "shared_preload_libraries = 'pg_outlast'" >> /usr/share/postgresql/postgresql.conf.sample \
    && echo "CREATE EXTENSION pg_outlast;" > /docker-entrypoint-initdb.d/00-pg_outlast.sql
