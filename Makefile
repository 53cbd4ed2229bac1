TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
MODULE := $(TARGET_DIR)/release/libredis_lock.$(if $(filter Darwin,$(shell uname)),dylib,so)
export REDIS_LOCK_MODULE := $(MODULE)

# Debian's Redis 7.0 is the fifth.
MATRIX := redis-server-7.2 redis-server-7.4 redis-server-8.8 valkey-server-9.1
SERVER_TESTS := cargo test --locked --package redis-lock-module --test server
SEED ?= 1
PREFIX ?= /usr/local

.PHONY: help build run test test-matrix test-valgrind lint install dist

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

build: ## Build the module, target/release/libredis_lock.so
	@scripts/need libclang
	cargo build --locked --release --package redis-lock-module

run: build ## Run a server with the module on loopback
	@scripts/need redis-server
	@scripts/run "$(MODULE)"

test: build ## Run the Rust tests; REDIS_SERVER=path picks the server
	@scripts/need redis-server faketime
	cargo test --locked --workspace

test-matrix: build ## Run the server tests on Redis 7.0, 7.2, 7.4 and 8.8 and Valkey 9.1 (needs micromamba)
	@scripts/need redis-server faketime
	server=$$(scripts/server redis-server-6.2) && OLD_REDIS_SERVER=$$server $(SERVER_TESTS) -- --include-ignored
	for name in $(MATRIX); do server=$$(scripts/server $$name) && REDIS_SERVER=$$server $(SERVER_TESTS) || exit; done

lint: ## Check formatting and run clippy
	@scripts/need libclang
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings

install: build ## Install the module and the CLI under PREFIX (/usr/local)
	PREFIX="$(PREFIX)" packaging/install

dist: ## Build a tarball for glibc 2.28 and newer
	packaging/dist
