#!/bin/sh
# Usage: run.sh PYTEST [ARGUMENT...]
# Installs the pinned agents and libraries beside this file, then runs pytest with only loopback.
set -eu
here=$(dirname "$0")

for options in --net '--net --map-root-user'; do
    if unshare $options ip link set lo up 2>/dev/null; then
        npm install --prefix "$here" --no-package-lock --ignore-scripts --no-audit \
            --no-fund --loglevel error
        [ -x "$here/.venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$here/.venv"
        "$here/.venv/bin/pip" install --quiet --requirement "$here/requirements.txt"
        exec unshare $options sh -c 'ip link set lo up && exec "$@" -rs' sh "$@"
    fi
done
exec "$@" -rs # with no namespace to be had, the tests skip and say so
