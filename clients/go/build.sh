#!/bin/sh
# Builds the driver.
set -eu

root=$(CDPATH='' cd "$(dirname "$0")/../.." && pwd)
. "$root/clients/conformance/setup.sh"
command -v go >/dev/null || "$root/scripts/need" golang-go
cd "$root/clients/go"
go build -o "$root/target/clients/go/plain" ./cmd/driver
