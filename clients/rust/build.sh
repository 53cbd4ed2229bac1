#!/bin/sh
# Builds the driver.
set -eu

root=$(CDPATH='' cd "$(dirname "$0")/../.." && pwd)
. "$root/clients/conformance/setup.sh"
cd "$root"
cargo build --quiet --locked --workspace --example driver
