# Sourced by the clients' test scripts, with $root set to the top of the checkout.
# Exports REDIS_SERVER and REDIS_LOCK_MODULE as absolute paths, and builds the module unless that names one.

absolute() {
    case $1 in
        /*) echo "$1" ;;
        *) echo "$PWD/$1" ;;
    esac
}

# Usage: make_venv FOLDER REQUIREMENTS. It ends by keeping a copy of the pins, so it runs again only when they change.
make_venv() {
    if ! cmp -s "$2" "$1/pins"; then
        echo "Installing $2 from PyPI into $1" >&2
        python3 -m venv --clear "$1"
        "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$2"
        cp "$2" "$1/pins"
    fi
}

# Usage: stop_if_built STAMP. It exits if no file in this folder has changed since `mark_built` wrote the stamp.
stop_if_built() {
    stamp=$1 sources=$(git ls-files -z --cached --others --exclude-standard | xargs -0 cksum 2>&1 | cksum)
    [ "$sources" != "$(cat "$stamp" 2>/dev/null)" ] || exit 0
}

mark_built() {
    echo "$sources" >"$stamp"
}

"$root/scripts/need" git redis-server python3 openssl
[ -n "${REDIS_LOCK_MODULE:-}" ] || make --no-print-directory -C "$root" build

target=$(cd "$root" && absolute "${CARGO_TARGET_DIR:-target}")
suffix=so
[ "$(uname)" != Darwin ] || suffix=dylib
REDIS_SERVER=$(absolute "$(command -v "${REDIS_SERVER:-redis-server}")")
REDIS_LOCK_MODULE=$(absolute "${REDIS_LOCK_MODULE:-$target/release/libredis_lock.$suffix}")
export REDIS_SERVER REDIS_LOCK_MODULE

# Runs each argument as a command, side by side, since tests mostly wait for leases. Their output follows at the end.
together() {
    logs=$(mktemp -d) pids='' status=0
    for job; do
        sh -c "echo '== $job'; $job" >"$(mktemp "$logs/XXXXXX")" 2>&1 &
        pids="$pids $!"
    done
    for pid in $pids; do wait "$pid" || status=1; done
    cat "$logs"/* && rm -r "$logs"
    return $status
}

# Installs the shared suite's tools, and the server and the old module that some of its cases start.
prepare_suite() {
    make_venv "$root/target/clients/conformance" "$root/clients/conformance/requirements.txt"
    "$root/scripts/server" valkey-server-9.1 >/dev/null
    "$root/scripts/released" 0.2.0 >/dev/null
}

# Usage: on_every_variant DRIVER..., with five drivers, which may be one client on several versions of its library.
# A driver's first run has every case. Any other leaves out the deployments that its variant does not change.
on_every_variant() {
    prepare_suite
    seen='|' first=$1
    for variant in plain valkey replica confirmed slow; do
        case $variant$seen in
            valkey*) only='' ;;
            *"|$1|"*) only='-m varied' ;;
            *) only='' ;;
        esac
        seen="$seen$1|"
        set -- "$@" "\"$root/clients/conformance/run\" --driver=\"$1\" --variant=$variant $only"
        shift
    done
    together "$@" "\"$root/clients/conformance/run\" --driver=\"$first\" --variant=fake"
}
