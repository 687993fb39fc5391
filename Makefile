PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALLED = $(VENV)/installed
COMPILE = $(BIN)/python -m compileall -qq -j 0

.PHONY: demo test test-slow test-opencv test-node test-gpu lint install bindings

demo: $(INSTALLED)
	$(BIN)/python -m examples.demo $(if $(SEED),--seed $(SEED))

# Compiles first, since under PYTHONDONTWRITEBYTECODE every command that a test starts would compile pstn anew.
test: $(INSTALLED)
	$(COMPILE) runtime train calibration export || true
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Long trainings, a Ray cluster, and every command of the manual.
test-slow: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m slow

# The video and camera tests on each OpenCV that a node may have.
test-opencv: $(INSTALLED)
	tests/system_packages.sh opencv
	$(BIN)/python -m tests.opencv_versions

# A V4L2 camera in a virtual machine, the installs, and the slow RTSP cases. docs/architecture.md says what they need.
test-node: $(INSTALLED)
	tests/system_packages.sh node
	$(BIN)/python -m pytest -p tests.no_skips -m node --verbose tests/node tests/runtime/test_rtsp.py

# Installs nothing, so that it needs no network. BUNDLE=ours.pstn checks your own model. See docs/gpu-check.md.
test-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.gpu_check $(if $(BUNDLE),--bundle "$(BUNDLE)")

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.typing $(BIN)/lint-imports

install: $(INSTALLED)

# Needs a C compiler. Without it, `make test` skips the checks against the real TensorRT and pycuda.
bindings: $(INSTALLED)
	tests/bindings/fetch.sh $(BIN)/python build/bindings

# pip would compile on one core. A few of the packages' files are templates, which do not compile.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable '.[train,export,cpu,dev]'
	$(COMPILE) $(VENV)/lib || true
	touch $@
