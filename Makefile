PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST := .venv/lowest
EXTRAS := dicom heic slurm tensorboard wandb
# For `make gpu-check` and `make reproduce`, which also take DATA.
DEVICE ?= cuda
RECORD ?= runs/gpu-check.json
RUNS ?= runs/reproduce
OUT ?= $(RUNS)/figures
JOBS ?= 4
RUN_PYTHON := $(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON))

.PHONY: install demo test test-lowest lint figures reproduce gpu-check slurm-trial

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/edm-theory demo

# The models in the tests are too small to gain from threads, so files run side by side instead.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests with the oldest release of each dependency that pyproject.toml allows. It builds a second
# environment, with a second torch. The tools that run the tests are the newest that fit.
test-lowest: install
	$(BIN)/uv venv --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct pyproject.toml \
		$(addprefix --extra ,$(EXTRAS)) --output-file $(LOWEST)/lowest.txt
	$(BIN)/uv pip install --python $(LOWEST) --requirements $(LOWEST)/lowest.txt --editable . \
		httpx hypothesis playwright pytest pytest-xdist
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

figures: install
	$(BIN)/python -m analysis
	for study in certifying colour forecasts grid monitoring open_set recipe teaching writers; do \
		$(BIN)/python -m analysis.$$study || exit; \
	done
	$(BIN)/edm-train results paper_figs/settings/records --out paper_figs/settings \
		--metric val_accuracy --rows dann.alpha mixstyle.stages >/dev/null
	$(BIN)/edm-train results paper_figs/recipe/office/records --out paper_figs/recipe/office \
		--rows lr linear_probe trivial_augment >/dev/null
	for study in paper_figs/frozen/*/; do \
		$(BIN)/edm-train results $${study}records --out $$study >/dev/null || exit; \
	done

# Run again, it resumes. It installs nothing, so PYTHON may be any that has the dependencies.
reproduce:
	$(RUN_PYTHON) -m edm_train sweep sweeps/paper/reproduce.toml --out "$(RUNS)" --jobs $(JOBS) \
		$(if $(DATA),--data "$(DATA)") --set device=$(DEVICE) $(SET)
	$(RUN_PYTHON) -m edm_train results "$(RUNS)"
	$(RUN_PYTHON) -m analysis --runs "$(RUNS)" --out "$(OUT)" --only table_1 figure_3

# Installs and downloads nothing, so it runs offline with any Python that has the dependencies.
# It makes pictures of its own unless DATA and TARGET are given.
gpu-check:
	$(RUN_PYTHON) -m scripts.gpu_check --device $(DEVICE) --record $(RECORD) \
		$(if $(DATA),--data "$(DATA)") $(if $(TARGET),--target "$(TARGET)")

slurm-trial: install
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/with-slurm.sh scripts/slurm-trial.sh
