#!/bin/sh
# Installs what the package needs, and builds it and its driver.
set -eu

root=$(CDPATH='' cd "$(dirname "$0")/../.." && pwd)
. "$root/clients/conformance/setup.sh"
"$root/scripts/need" npm
cd "$root/clients/node"
stop_if_built build/stamp

if ! cmp -s package-lock.json node_modules/.pins; then
    echo "Installing clients/node/package-lock.json from npm into clients/node/node_modules" >&2
    npm ci --include=dev --ignore-scripts --no-audit --no-fund
    cp package-lock.json node_modules/.pins
fi

rm -rf build dist
# shellcheck disable=SC2016 # The backquotes are Markdown's.
sed -n '/^```ts$/,/^```$/{/^```/!p;}' README.md | cat tests/readme-prelude.txt - >tests/readme.generated.mts
node_modules/.bin/tsc
node_modules/.bin/tsc --project tests
mark_built
