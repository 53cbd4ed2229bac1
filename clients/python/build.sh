#!/bin/sh
# Installs the tools and two versions of redis-py, and builds and installs the wheel that the driver uses.
set -eu

root=$(CDPATH='' cd "$(dirname "$0")/../.." && pwd)
. "$root/clients/conformance/setup.sh"
cd "$root/clients/python"

installed=$root/target/clients/python
stop_if_built "$installed/stamp"
newest=8.2.1 oldest=4.6.0 hiredis=3.5.0
pip="$installed/venv/bin/pip --quiet --disable-pip-version-check"

make_venv "$installed/venv" requirements.txt
for pin in newest:$newest oldest:$oldest; do
    folder=$installed/${pin%:*} version=${pin#*:}
    [ -d "$folder/redis-$version.dist-info" ] || $pip install --upgrade --target "$folder" "redis==$version"
done
[ -d "$installed/hiredis/hiredis-$hiredis.dist-info" ] || $pip install --upgrade --target "$installed/hiredis" "hiredis==$hiredis"

rm -rf "$installed/leaselock" "$installed/wheel"
$pip wheel --no-build-isolation --no-deps --wheel-dir "$installed/wheel" .
$pip install --no-deps --target "$installed/leaselock" "$installed"/wheel/leaselock-*.whl
mark_built
