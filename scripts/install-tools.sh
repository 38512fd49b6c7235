#!/bin/sh
# Installs whichever of a Redis server, a C++ compiler and libseccomp is missing.
# With --browser also what only the tests need: Chromium and its driver, PostgreSQL, and iproute2.
set -eu
cd "$(dirname "$0")/.."
PATH="$PATH:$PWD/.tools/bin:/sbin"

has() { command -v "$1" >/dev/null 2>&1; }
has_redis() { has redis-server || has valkey-server; }
has_postgres() { has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; }
option=${1:-}

# From conda-forge if possible: that needs no root, and starts no system service.
for conda in micromamba mamba conda; do
    if ! has_redis && has "$conda"; then
        echo "Installing valkey-server into .tools"
        "$conda" create --yes --quiet --prefix "$PWD/.tools" --channel conda-forge valkey-server >/dev/null || true
    fi
    if [ "$option" = --browser ] && ! has_postgres && has "$conda"; then
        echo "Installing postgresql into .tools"
        verb=create
        [ ! -d .tools/conda-meta ] || verb=install
        "$conda" "$verb" --yes --quiet --prefix "$PWD/.tools" --channel conda-forge postgresql >/dev/null || true
    fi
done

set --
[ "$option" != --browser ] || has chromedriver || set -- chromium chromium-driver
[ "$option" != --browser ] || has_postgres || set -- "$@" postgresql
[ "$option" != --browser ] || has ip || [ "$(id -u)" -ne 0 ] || set -- "$@" iproute2
has_redis || set -- "$@" redis-server
has c++ || set -- "$@" g++
ldconfig -p | grep -q libseccomp || set -- "$@" libseccomp2
[ $# -gt 0 ] || exit 0

sudo=sudo
[ "$(id -u)" -ne 0 ] || sudo=env
if ! has apt-get || ! has "$sudo"; then
    echo "Please install: $* (or your system's equivalents)" >&2
    exit 1
fi
echo "Installing with apt: $*"
"$sudo" apt-get update -qq
"$sudo" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null
