PYTHON ?= python3
BIN := .venv/bin
# A machine without a desktop may lack the libGL that opencv-python links to.
ENSURE_OPENCV = $(BIN)/python -c 'import cv2' 2>/dev/null || \
	{ $(BIN)/pip uninstall -qy opencv-python && $(BIN)/pip install -q --force-reinstall --no-deps opencv-python-headless; }

.PHONY: demo test lint

demo: .venv/with-base
	$(BIN)/bgmix run samples/courtyard.mp4 --masks courtyard-masks.mkv --overlay courtyard-overlay.mp4 --overwrite

test: .venv/with-test
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e '.$(if $(filter base,$*),,[$*])'
	@$(ENSURE_OPENCV)
	@touch $@

.PRECIOUS: .venv/with-%
