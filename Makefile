# Needs Python 3.11+ and make. Each target builds the virtual environment that it uses.

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
NEWER_PYTHON ?= $$(scripts/newest-python)
VENV ?= .venv
# More workers than cores, because most tests wait on other processes.
WORKERS ?= 6
BENCHMARKS ?= compare long-lived network network-batches
ARGS ?=

create = test -x $(@D)/bin/pip || $(or $(PYTHON),$(error Onward needs Python 3.11 or newer: set PYTHON)) -m venv $(@D)
install = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check
programs = PYTHON=$(PYTHON) scripts/install-programs

.PHONY: demo quick test test-newer test-django-tasks torture upgrade programs fuzz failover lint bench

demo: .venv-demo/.installed
	@.venv-demo/bin/onward demo

# Lint, types, and the tests that need no process or server. tests/support/quick.py selects them.
quick: lint
	$(VENV)/bin/python -m pytest --quick -q -n auto --dist worksteal $(ARGS)

# Where a program cannot be installed, the tests say what they skipped.
test: $(VENV)/.installed
	@$(programs) postgres pgbouncer chromium npm || true
	$(VENV)/bin/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

# The same suite on another Python: the newest that is installed, or NEWER_PYTHON=PATH.
test-newer:
	@python=$(NEWER_PYTHON) && $(MAKE) --no-print-directory test PYTHON="$$python" \
		VENV=".venv-$$("$$python" -c 'import platform; print(platform.python_version())')"

# Only what needs Python 3.12 or later, as Django 6 does, or pytest-django, which would block other tests' queries.
test-django-tasks: .venv-django/.installed
	@$(programs) postgres || true
	.venv-django/bin/python -m pytest tests/contrib/test_django_tasks.py tests/contrib/test_django_tests.py $(ARGS)
	.venv-django/bin/python -m pytest -p no:django \
		tests/store/db/test_callers_transaction.py::test_aiosqlite_with_autocommit_set_loses_nothing

torture: $(VENV)/.installed
	@$(programs) postgres ip || true
	$(VENV)/bin/python -m torture $(ARGS)

upgrade: $(VENV)/.installed
	@$(programs) postgres || true
	$(VENV)/bin/python -m torture.upgrade $(ARGS)

programs: $(VENV)/.installed
	@$(programs) postgres || true
	$(VENV)/bin/python -m torture.programs $(ARGS)

fuzz: $(VENV)/.installed
	$(VENV)/bin/python -m torture.fuzz $(ARGS)

failover: $(VENV)/.installed .venv-patroni/.installed
	@$(programs) postgres etcd
	$(VENV)/bin/python -m torture.failover $(ARGS)

lint: $(VENV)/.installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

bench: .venv-bench/.installed .venv-peers/.installed
	@$(programs) postgres redis-server
	for name in $(BENCHMARKS); do .venv-bench/bin/python -m benchmarks $$name $(ARGS) || exit; done

$(VENV)/.installed: EXTRAS = [dev]
.venv-bench/.installed: EXTRAS = [postgres,dashboard]
$(VENV)/.installed .venv-demo/.installed .venv-bench/.installed: pyproject.toml constraints.txt
	@echo "Setting up $(@D)"
	@$(create)
	@$(install) --constraint constraints.txt --editable '.$(EXTRAS)'
	@touch $@

.venv-django/.installed: pyproject.toml constraints.txt
	@echo "Setting up $(@D)"
	@python=$(NEWER_PYTHON) && "$$python" -m venv $(@D)
	@$(install) --constraint constraints.txt --editable '.[postgres]' django pytest pytest-django pytest-timeout \
		'sqlalchemy[asyncio]' aiosqlite asyncpg
	@touch $@

# Under root, Patroni runs as `nobody`, who may not be able to read a Python in root's home folder.
.venv-patroni/.installed: torture/failover/requirements.txt | $(VENV)/.installed
	@echo "Setting up $(@D)"
	@$(or $(wildcard /usr/bin/python3),$(PYTHON)) -m venv --without-pip $(@D)
	@$(VENV)/bin/python -m pip --python $(@D)/bin/python install --quiet --disable-pip-version-check --requirement $<
	@touch $@

.venv-peers/.installed: benchmarks/peers.txt
	@echo "Setting up $(@D)"
	@$(create)
	@$(install) --requirement $<
	@touch $@
