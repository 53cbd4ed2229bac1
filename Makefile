TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
MODULE := $(TARGET_DIR)/release/libredis_lock.$(if $(filter Darwin,$(shell uname)),dylib,so)
export REDIS_LOCK_MODULE := $(MODULE)

SERVER_TESTS := cargo test --locked --workspace --test server
# The tests mostly wait for servers, so more of them than there are cores can run at once.
THREADS ?= 8
VALGRIND := --quiet --read-inline-info=no --undef-value-errors=no --child-silent-after-fork=yes --leak-check=full \
	--show-leak-kinds=definite --errors-for-leak-kinds=definite --error-markers=VALGRIND-ERROR
SEED ?= 1
LIVES ?= 200
PREFIX ?= /usr/local

.PHONY: help build run run-ha test test-failovers test-matrix test-valgrind test-clients test-recipes test-alerts test-proxies test-containers test-musl test-packages test-arm64 lint bench chaos chaos-clients model soak fixtures fuzz mutants install dist

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

build: ## Build the module, target/release/libredis_lock.so
	@scripts/need libclang
	cargo build --locked --release --package redis-lock-module

run: build ## Run a server with the module on loopback
	@scripts/need redis-server
	@scripts/run "$(MODULE)"

run-ha: build ## Run a primary, two replicas and three Sentinels on loopback, safe through a failover
	@scripts/need redis-server
	cargo build --locked --package redis-lock
	@exec scripts/run-ha "$(MODULE)" "$(TARGET_DIR)/debug/redis-lock"

test: build ## Run the Rust tests; REDIS_SERVER=path picks the server
	@scripts/need redis-server
	RUST_TEST_THREADS=$(THREADS) cargo test --locked --workspace

# Each test starts servers of its own, and then mostly waits.
test-failovers: build ## Try every row of docs/guarantees.md with the real grace, on Redis and Valkey (needs micromamba)
	old=$$(scripts/released 0.2.0) && for name in redis-server-8.8 valkey-server-9.1; do \
		server=$$(scripts/server $$name) && MODULE_0_2_0=$$old REDIS_SERVER=$$server \
		cargo test --locked --workspace --test failovers -- --ignored --test-threads 64 $(ARGS) || exit; done

test-matrix: build ## Run the server tests on old, new and threaded servers, and beside each release (needs micromamba)
	@scripts/need redis-server systemd-analyze
	RUST_TEST_THREADS=$(THREADS) scripts/matrix $(ARGS)

# The million-lock test would take hours. Redis's own cluster bus sends uninitialised bytes.
test-valgrind: build ## Run the server tests under valgrind (half an hour)
	@scripts/need redis-server valgrind
	REDIS_SERVER_WRAPPER='valgrind $(VALGRIND)' $(SERVER_TESTS) -- --skip million

test-clients: build ## Lint and test the clients (needs Python 3.11, Node 20, Java 17, Maven and Go 1.24)
	clients/test

test-alerts: build ## Raise each alert on a real Prometheus, and follow its runbook
	scripts/test-alerts

test-proxies: build ## Try locks through HAProxy, Envoy and twemproxy
	scripts/test-proxies

test-containers: ## Build the image, start a server from it, and check the Kubernetes files (needs root and micromamba)
	scripts/test-containers

test-musl: ## Build the tarball for Alpine, and try it in a Redis that is built for musl
	scripts/test-musl

test-recipes: build ## Run the code of docs/recipes.md (needs Python 3.11)
	tests/recipes/test

test-packages: ## Try the tarball, the .deb, make install and cargo install
	scripts/test-packages

test-arm64: ## Build the Arm64 packages, and try them under qemu
	scripts/test-arm64

lint: ## Check formatting and run clippy
	@scripts/need libclang
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --all-targets -- -D warnings

bench: build ## Measure the module beside its rivals; ARGS=--help lists the options
	@scripts/need redis-server valgrind
	cargo bench --locked --package bench -- $(ARGS)

chaos: build ## Check the promises under faults; SEED=n, and ARGS=--short for a quick run
	@scripts/need redis-server
	cargo bench --locked --package chaos --bench chaos --profile dev -- --seed $(SEED) $(ARGS)

chaos-clients: build ## The same faults, under the client packages and redis-lock run
	for client in clients/*/build.sh; do $$client || exit; done
	clients/chaos --seed $(SEED) $(ARGS)

model: ## Search for two owners under the rules for failovers; ARGS=--help lists the options
	cargo bench --locked --package model --features check --profile dev \
		--config profile.dev.package.model.opt-level=2 --config profile.dev.package.lock-engine.opt-level=2 -- $(ARGS)

soak: build ## Send random commands to a primary with a replica and an AOF; SEED=n, and LIVES=n of about 2 s each
	@scripts/need redis-server
	SOAK_SEED=$(SEED) SOAK_LIVES=$(LIVES) $(SERVER_TESTS) -- --nocapture soak::

fixtures: build ## Record tests/fixtures: the formats from their releases, the journal from this build (needs micromamba)
	record() { module=$$2 server=$$(scripts/server redis-server-7.0.12) && REDIS_SERVER=$$server REDIS_LOCK_MODULE=$$module \
		cargo run --locked --example record-fixtures tests/fixtures/$$1; } && \
		first=$$(scripts/released 0.1.0) && second=$$(scripts/released 0.2.0) && \
		record format-1 "$$first" && record format-2 "$$second" && record journal-1 "$(MODULE)"

fuzz: ## Fuzz the commands, the decoder and the journal's reader; SECONDS=n each (60)
	scripts/fuzz $(or $(SECONDS),60)

mutants: ## See which changes to the engine its tests miss (needs cargo-mutants, and hours)
	PROPTEST_MAX_SHRINK_ITERS=0 cargo mutants --package lock-engine

install: build ## Install the module and the CLI under PREFIX (/usr/local)
	PREFIX="$(PREFIX)" scripts/install

dist: ## Build a tarball and a .deb for glibc 2.28 and newer
	scripts/dist
