# Everything is installed into this folder, in .venv and .tools, but for what only apt can provide.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/bin
# The tests start Python hundreds of times, and each start would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick lint format install tools support

demo: install
	-@sh scripts/install-tools.sh
	.venv/bin/kerneljudge demo

# Many tests wait for other processes, so there are two more workers than there are cores.
PYTEST = .venv/bin/pytest -n $$(($$(nproc) + 2)) --maxprocesses 8 --dist loadgroup --no-loadscope-reorder

test: install tools
	$(PYTEST)

test-quick: install tools
	$(PYTEST) -m "not slow and not gpu"

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

format: install
	.venv/bin/ruff check --fix-only .
	.venv/bin/ruff format .

install: .venv/installed

tools:
	@sh scripts/install-tools.sh --browser

# The tests would build it themselves, but their workers would stand waiting for minutes.
support: install tools
	KERNELJUDGE_SUPPORT_DIR=.support .venv/bin/kerneljudge build-support

# pip would compile on one core, and much that the tests hardly import. A few files need a later Python.
PIP_INSTALL = .venv/bin/python -m pip install --quiet --no-compile
COMPILE = .venv/bin/python -W ignore -m compileall -qq -x '/(tests|testing|pip|setuptools|mypyc?|fontTools|selenium)/'

# torch comes first, so that it is compiled while the rest is installed.
.venv/installed: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	echo 'export PATH="$$PATH:$$VIRTUAL_ENV/../.tools/bin"' >> .venv/bin/activate
	$(PIP_INSTALL) $$(grep '^torch==' requirements-dev.txt)
	$(COMPILE) .venv/lib/*/site-packages/torch .venv/lib/*/site-packages/sympy & \
		$(PIP_INSTALL) --requirement requirements-dev.txt && wait
	$(COMPILE) -j 0 .venv/lib || true
	touch $@
