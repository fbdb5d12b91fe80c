#!/bin/sh
# Makes a virtual environment for the engine tests and benchmarks, with no CUDA in it.
# `make test-engines` runs it, then adds this package. $PYTHON names the interpreter.
set -eu

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

[ $# -eq 1 ] || fail "usage: tests/engines/install.sh VENV_DIR"
here=tests/engines
[ -f $here/requirements.txt ] || fail "run this from the root of the repository"
venv=$1
python=$venv/bin/python
# Only a CPU build has this suffix, so pip cannot choose a CUDA one.
torch=torch==2.13.0+cpu

if [ ! -x "$python" ]; then
    "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.platform != "linux" or sys.hexversion < 0x30b0000)' ||
        fail "vLLM needs Linux and Python 3.11 or later; set PYTHON to such an interpreter"
    "${PYTHON:-python3}" -m venv "$venv"
fi

pip_install() {
    # The engines lack their GPU requirements on purpose.
    "$python" -m pip install --quiet --no-warn-conflicts "$@"
}

install_engines() {
    pip_install $torch || fail "could not install $torch, and no CUDA build will be used instead.
Set PIP_EXTRA_INDEX_URL to PyTorch's index of CPU wheels, or PIP_FIND_LINKS to a folder
that holds the wheel, and run this again."
    pip_install $torch --requirement $here/requirements.txt ./$here/cpu_platform
    pip_install --no-deps vllm==0.36.0 xgrammar==0.2.9 compressed-tensors==0.21.0 sglang==1.0.1
}

# Only if what it installs has changed since the last run.
sum=$(cat $here/install.sh $here/requirements.txt $here/cpu_platform/pyproject.toml \
    $here/cpu_platform/dsv4_stream_cpu_platform/*.py | cksum)
if [ "$sum" != "$(cat "$venv/engines.done" 2>/dev/null)" ]; then
    rm -f "$venv/engines.done"
    install_engines
    echo "$sum" >"$venv/engines.done"
fi
