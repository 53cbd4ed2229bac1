#!/bin/sh
# Builds the drivers.
set -eu

root=$(CDPATH='' cd "$(dirname "$0")/../.." && pwd)
. "$root/clients/conformance/setup.sh"
cd "$root"
cargo build --quiet --locked --workspace --example driver --example async-driver
