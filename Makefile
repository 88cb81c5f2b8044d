PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo explore test lint export site docs bench demo-replies

install: .venv/.installed

.venv/.installed: settings.ini constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,notebook,ssh,ray]'
	touch $@

demo: install
	$(BIN)/agenteval demo

# Works on a copy, so that running it leaves the source notebook as it is.
explore: .venv/.dev
	mkdir -p agenteval-demo
	cp nbs/explore.ipynb agenteval-demo/
	$(BIN)/jupyter lab --ip=127.0.0.1 --notebook-dir=agenteval-demo agenteval-demo/explore.ipynb

test: .venv/.dev
	$(BIN)/pytest -n 2
	$(BIN)/nbdev-test --n-workers 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# After editing a notebook. Generated modules are deleted first, so that none is left without its notebook.
export: .venv/.dev
	$(BIN)/ruff format nbs
	find agenteval -name '*.py' -delete
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export
	$(BIN)/python scripts/write_cli_page.py

site: .venv/.dev
	@command -v quarto > /dev/null || { echo "This needs Quarto on the PATH."; exit 1; }
	$(BIN)/python scripts/build_site.py

docs: site
	$(BIN)/python scripts/check_site.py

bench: .venv/.dev
	$(BIN)/python bench/run.py

demo-replies: install
	scripts/record_demo_replies.sh
