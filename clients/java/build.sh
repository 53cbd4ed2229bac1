#!/bin/sh
# Lints, builds and installs the jar and its driver, with the newest Lettuce.
set -eu

root=$(CDPATH='' cd "$(dirname "$0")/../.." && pwd)
. "$root/clients/conformance/setup.sh"
command -v mvn >/dev/null || "$root/scripts/need" maven
command -v javac >/dev/null || "$root/scripts/need" default-jdk-headless
cd "$root/clients/java"
stop_if_built target/stamp

rm -rf target
MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS:-}" mvn --batch-mode --quiet checkstyle:check install \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath -DskipTests -Dmdep.outputFile=target/dependencies
echo "$PWD/target/leaselock-0.3.0.jar:$PWD/target/test-classes:$(cat target/dependencies)" >target/newest.classpath
mark_built
