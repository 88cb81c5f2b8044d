PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo explore test test-quick lint export guides site docs serve-docs bench distill demo-replies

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

# Leaves out the notebooks, and the tests that tests/conftest.py lists as slow.
test-quick: .venv/.dev
	$(BIN)/pytest -n 2 -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# After editing a notebook. Generated modules are deleted first, so that none is left without its notebook.
export: .venv/.dev
	$(BIN)/ruff format nbs
	find agenteval -name '*.py' -delete
	$(BIN)/nbdev-clean
	$(BIN)/nbdev-export
	$(BIN)/python scripts/write_cli_page.py

# Runs the code in the guides, and writes its output into them. It needs git and bubblewrap.
guides: .venv/.dev
	$(BIN)/python scripts/run_guides.py

site: .venv/.dev
	@command -v quarto > /dev/null || { echo "This needs Quarto on the PATH."; exit 1; }
	$(BIN)/python scripts/build_site.py

docs: site
	$(BIN)/python scripts/check_site.py

serve-docs: site
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory _docs 8000

# The tutorial's training, in build/distill. It needs `vllm` on the PATH, and has an environment of its own for torch.
distill:
	$(PYTHON) -m venv build/distill-env
	build/distill-env/bin/pip install --quiet -e . torch==2.13.0 trl==1.20.0 tensorboard
	rm -rf build/distill && mkdir build/distill
	cd build/distill && ../distill-env/bin/python ../../scripts/distill.py

bench: .venv/.dev
	$(BIN)/python bench/run.py

# After `make distill`.
demo-replies: install
	$(BIN)/python scripts/record_distillation.py
	scripts/record_demo_replies.sh
