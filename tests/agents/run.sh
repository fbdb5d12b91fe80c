#!/bin/sh
# Usage: run.sh PYTEST [ARGUMENT...]
# Installs the pinned agents beside this file, then runs pytest where there is only loopback.
set -eu

for options in --net '--net --map-root-user'; do
    if unshare $options ip link set lo up 2>/dev/null; then
        npm install --prefix "$(dirname "$0")" --no-package-lock --ignore-scripts --no-audit \
            --no-fund --loglevel error
        exec unshare $options sh -c 'ip link set lo up && exec "$@" -rs' sh "$@"
    fi
done
exec "$@" -rs # with no namespace to be had, the tests skip and say so
