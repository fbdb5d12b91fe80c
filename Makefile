# Every target does its own set-up, inside $(VENV). Only Python and make are needed.
PYTHON ?= python3
VENV ?= .venv
ENGINES ?= .venv-engines

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet
PURE := PYTHONPATH=$(abspath $(VENV))/pure
SOURCES := pyproject.toml setup.py MANIFEST.in $(shell find dsv4_stream -name __pycache__ -prune -o -type f -print)
LLAMA_SERVER ?= $(abspath $(ENGINES))/llama/bin/llama-server

.PHONY: demo test lint pytest pytest-installed pytest-pure test-long test-agents test-engines engines fuzz bench bench-load docs site clean

demo: $(VENV)/installed
	$(BIN)/dsv4-stream demo

test: lint pytest

lint: $(VENV)/installed $(VENV)/group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Against the installed package, not the checkout: all tests compiled, then in pure Python
# those of the code that has a way of its own for each build.
pytest: pytest-installed
	$(MAKE) pytest-pure TESTS='$(or $(TESTS),$(OF_EACH_BUILD))'
OF_EACH_BUILD := tests/parsing tests/chat tests/test_vectors.py tests/test_released_api.py

pytest-installed: $(VENV)/installed $(VENV)/group-test
	$(BIN)/pytest $(ON_ALL_CORES) $(TESTS)

pytest-pure: $(VENV)/installed $(VENV)/pure $(VENV)/group-test
	$(PURE) $(BIN)/pytest $(ON_ALL_CORES) $(TESTS)
ON_ALL_CORES := --numprocesses auto --dist loadfile

test-long:
	HYPOTHESIS_PROFILE=long $(MAKE) pytest

# Claude Code and Codex, from npm, through the real gateway.
test-agents: $(VENV)/installed $(VENV)/group-test
	tests/agents/run.sh $(BIN)/pytest tests/agents

test-engines: $(LLAMA_SERVER) $(ENGINES)/installed
	LLAMA_SERVER=$(LLAMA_SERVER) $(ENGINES)/bin/pytest tests/engines

engines:
	PYTHON=$(PYTHON) tests/engines/install.sh $(ENGINES)

fuzz: $(VENV)/pure $(VENV)/group-fuzz
	$(PURE) $(BIN)/python tests/fuzz.py -max_total_time=300 -artifact_prefix=$(VENV)/

# The engines' parsers join in once `make test-engines` has installed them.
bench: $(VENV)/installed $(VENV)/pure $(VENV)/group-test $(VENV)/group-bench
	rm -rf .benchmarks && mkdir .benchmarks
	$(BIN)/pytest benchmarks $(QUIETLY) --benchmark-json .benchmarks/compiled.json
	$(PURE) $(BIN)/pytest benchmarks $(QUIETLY) --benchmark-json .benchmarks/pure.json
	if [ -x $(ENGINES)/bin/pytest ]; then \
	    $(MAKE) $(ENGINES)/installed && \
	    $(BIN)/python -m pip --python $(ENGINES) install --quiet --no-warn-conflicts --group bench && \
	    $(ENGINES)/bin/pytest benchmarks $(QUIETLY) -k 'engine or prompts' --benchmark-json .benchmarks/engines.json; \
	fi
	$(BIN)/python benchmarks/report.py .benchmarks $(if $(CHART),--chart $(CHART))
QUIETLY := --quiet --benchmark-quiet --benchmark-disable-gc

bench-load: $(VENV)/installed $(VENV)/group-test $(VENV)/group-bench
	PYTHONPATH=tests $(BIN)/python benchmarks/load.py

docs: $(VENV)/pure $(VENV)/group-docs
	$(PURE) $(BIN)/python docs/draw_machine.py
	$(BIN)/python docs/write_reference.py

site: $(VENV)/group-site
	$(BIN)/python docs/site/build.py

clean:
	rm -rf $(VENV) $(ENGINES) build *.egg-info .benchmarks tests/agents/node_modules tests/agents/.venv

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	touch $@

# The source archive, and the one wheel that is compiled from it for every environment.
$(VENV)/dist: $(SOURCES) | $(VENV)/group-wheel
	rm -rf $@ $@.new
	$(BIN)/python -m build --quiet --outdir $@.new
	mv $@.new $@

$(VENV)/installed $(ENGINES)/installed: $(VENV)/dist
	$(PIP_THERE) install --quiet --no-deps --force-reinstall $</*.whl
	$(PIP_THERE) install --quiet --no-warn-conflicts "$$(echo $</*.whl)[server]"
	touch $@
$(ENGINES)/installed: | engines
PIP_THERE = $(@D)/bin/python -m pip

$(VENV)/pure: $(SOURCES) $(VENV)/created
	rm -rf $@
	DSV4_STREAM_MUST_COMPILE= DSV4_STREAM_PURE=1 $(INSTALL) --no-deps --target $@ .

$(VENV)/group-%: pyproject.toml $(VENV)/created
	$(INSTALL) --group $*
	touch $@

$(LLAMA_SERVER):
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set LLAMA_SERVER to the path of a llama-server." >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(ENGINES))/llama --channel conda-forge 'llama.cpp=9222=cpu*'
