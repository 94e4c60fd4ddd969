PYTHON ?= python3
BIN := .venv/bin
DEMO := $(BIN)/sagastream --app examples/checkout --url .sagastream/demo
# The install is redone when dependencies change.
STAMP := $(shell cat pyproject.toml constraints.txt | cksum | cut -d' ' -f1)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-oldest-kafka lint kafka bench soak chaos fuzz

demo: .venv/run-$(STAMP)
	@rm -rf .sagastream/demo
	$(DEMO) produce examples/checkout/orders.jsonl --wait
	$(DEMO) show order-7

test: .venv/dev-$(STAMP)
	$(BIN)/pytest $(ARGS)

test-oldest-kafka: .venv/dev-$(STAMP)
	KAFKA_VERSION=$$($(BIN)/python -c 'from scripts.kafka import OLDEST; print(OLDEST)') SAGASTREAM_TEST_KAFKA= \
		$(BIN)/pytest tests/chaos/test_main_jobs.py $(ARGS)

lint: .venv/dev-$(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p sagastream
	$(BIN)/lint-imports

kafka: .venv/run-$(STAMP)
	@exec $(BIN)/python scripts/kafka.py

bench: .venv/dev-$(STAMP)
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/dev-$(STAMP)
	$(BIN)/python tests/simulation/soak.py $(ARGS)

chaos: .venv/dev-$(STAMP)
	$(BIN)/python tests/chaos/run.py $(ARGS)

fuzz: .venv/dev-$(STAMP)
	@$(INSTALL) '.[fuzz]'
	$(BIN)/python tests/fuzz/run.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sagastream needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/run-$(STAMP): | $(BIN)/python
	@echo "Installing into .venv ..."
	@$(INSTALL) .
	@rm -f .venv/run-* .venv/dev-* && touch $@

.venv/dev-$(STAMP): | $(BIN)/python
	@echo "Installing into .venv, with the development tools ..."
	@$(INSTALL) '.[dev]'
	@rm -f .venv/run-* .venv/dev-* && touch .venv/run-$(STAMP) $@
