# The system's Python comes first: tests run tasks as other users, who must be able to read it.
PYTHON ?= $(shell for p in /usr/bin/python3 python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$p && break; done)
BIN := .venv/bin
READY := .venv/ready

.PHONY: setup demo test test-slow test-clients test-oldest soak chaos take-overs bench dist dist-standalone lint clean

setup: $(READY)

$(READY): pyproject.toml .ci/requirements.txt hpcnode/start.sh hpcnode/start.py $(wildcard .ci/assets/*.*)
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later with venv is needed (Debian: apt install python3-venv)."; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r .ci/requirements.txt
	$(BIN)/pip install --quiet --no-deps -e .
	$(BIN)/python -m compileall -q hpcnode
	touch $@

demo: $(READY)
	$(BIN)/hpcnode demo $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 4 -m "not slow"

test-slow: $(READY)
	$(BIN)/pytest -n 3 -m slow

# The workflow tools that drive hpcnode through Slurm's commands get an environment of their own.
.venv-clients/ready: .ci/clients.txt
	test -x .venv-clients/bin/python || $(PYTHON) -m venv .venv-clients
	.venv-clients/bin/pip install --quiet -r .ci/clients.txt
	touch $@

test-clients: $(READY) .venv-clients/ready
	tests/clients/run $(BIN)/pytest -n 3 tests/clients

# RHEL 9's SQLite, loaded in place of the system's. Needs micromamba and gcc.
OLD := $(CURDIR)/.venv-sqlite
$(OLD)/calls.so: tests/support/newer_sqlite_calls.c
	micromamba create --quiet --yes --always-copy -p $(OLD) -c conda-forge sqlite=3.34
	gcc -shared -fPIC -o $@ $<

test-oldest: $(READY) $(OLD)/calls.so
	LD_PRELOAD=$(OLD)/lib/libsqlite3.so.0:$(OLD)/calls.so HPCNODE_TESTS_SQLITE=3.34 \
		$(BIN)/pytest -n 4 -m "not slow" \
		tests/appliance/test_oldest.py tests/cli/test_jobs.py tests/client/test_api.py \
		tests/faults/test_backup.py tests/faults/test_database.py tests/faults/test_full_disk.py \
		tests/faults/test_earlier_releases.py tests/faults/test_quotas.py \
		tests/grid/test_usage.py tests/staging

FIRST ?= 0
SEEDS ?= 2000
soak: $(READY)
	$(BIN)/python -m tests.simulation --first $(FIRST) --seeds $(SEEDS) $(if $(GRID),--grid) $(if $(STANDBY),--standby)

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)

COUNT ?= 50
take-overs: $(READY)
	$(BIN)/python -m tests.chaos.take_overs --count $(COUNT) $(ARGS)

dist: $(READY)
	$(BIN)/python .ci/dist.py pex

dist-standalone: $(READY)
	$(BIN)/python .ci/dist.py standalone

# Needs root, and Slurm (see docs/performance.md).
bench: $(READY)
	$(BIN)/pip install --quiet -r .ci/bench.txt
	$(BIN)/python -m tests.bench $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv* dist build
