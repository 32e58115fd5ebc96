"""Keeps every released import working after its code has moved or been renamed."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

MOVES: dict[str, list[str]] = {
    "edm_train.augmentation": ["edm_train.augment.basic"],
    "edm_train.averaging": ["edm_train.training.averaging"],
    "edm_train.backbones": ["edm_train.models.backbones"],
    "edm_train.batch": ["edm_train.methods.batch"],
    "edm_train.batches": ["edm_train.training.batches"],
    "edm_train.cache:FORMAT_VERSION": ["edm_train.cache:FEATURES_VERSION"],
    "edm_train.checkpoint": ["edm_train.runs.checkpoint"],
    "edm_train.commandline": ["edm_train.commands.dispatch"],
    "edm_train.config": ["edm_train.config.settings"],
    "edm_train.config:CIRCUMSTANCES": ["edm_train.config.settings:EXECUTION_SETTINGS"],
    "edm_train.results.roles:DRAGS_ALONG": ["edm_train.results.roles:DEPENDENT_SETTINGS"],
    "edm_train.crops": ["edm_train.augment.crops"],
    "edm_train.data.cache": ["edm_train.cache"],
    "edm_train.data.fetch": ["edm_train.data.download"],
    "edm_train.data.folders": ["edm_train.data.layouts.folders"],
    "edm_train.data.lists": ["edm_train.data.layouts.lists"],
    "edm_train.data.locate": ["edm_train.data.layouts.locate"],
    "edm_train.data.manifest": ["edm_train.data.layouts.manifest"],
    "edm_train.data.parquet": ["edm_train.data.layouts.parquet"],
    "edm_train.devices": ["edm_train.commands.allocator"],
    "edm_train.edm": ["edm_train.augment.edm"],
    "edm_train.evaluation": ["edm_train.inference.evaluate"],
    "edm_train.features.cache": ["edm_train.cache"],
    "edm_train.inference": ["edm_train.inference.logits"],
    "edm_train.learner": ["edm_train.training.step"],
    "edm_train.loop": ["edm_train.training.loop"],
    "edm_train.models": ["edm_train.models.networks"],
    "edm_train.optimization": ["edm_train.training.optimizer"],
    "edm_train.prediction": ["edm_train.inference.predict"],
    "edm_train.preprocessing": ["edm_train.models.preprocessing"],
    "edm_train.presets": ["edm_train.config.presets"],
    "edm_train.processes": ["edm_train.training.processes"],
    "edm_train.result": ["edm_train.runs.result"],
    "edm_train.run_data": ["edm_train.data.run_data"],
    "edm_train.run_folder": ["edm_train.runs.folder"],
    "edm_train.scores": ["edm_train.inference.scores"],
    "edm_train.selection": ["edm_train.training.selection"],
    "edm_train.settings": ["edm_train.config.schema"],
    "edm_train.small_maps": ["edm_train.models.small_maps"],
    "edm_train.styles": ["edm_train.augment.styles"],
    "edm_train.sweeps.comparison": ["edm_train.results.comparison"],
    "edm_train.sweeps.effective": ["edm_train.results.effective"],
    "edm_train.sweeps.estimates": ["edm_train.results.estimates"],
    "edm_train.sweeps.finding": ["edm_train.results.finding"],
    "edm_train.sweeps.report": ["edm_train.results.report"],
    "edm_train.sweeps.roles": ["edm_train.results.roles"],
    "edm_train.sweeps.sheets": ["edm_train.tables", "edm_train.results.entries"],
    "edm_train.sweeps.sheets:Sheet": ["edm_train.tables:Table"],
    "edm_train.sweeps.sheets:print_sheets": ["edm_train.tables:print_tables"],
    "edm_train.sweeps.sheets:write_sheets": ["edm_train.tables:write_tables"],
    "edm_train.results.report:Table": ["edm_train.results.report:Summary"],
    "edm_train.sweeps.wording": ["edm_train.results.wording"],
    "edm_train.tensor_files": ["edm_train.runs.tensor_files"],
    "edm_train.tiny": ["edm_train.models.tiny"],
    "edm_train.training": ["edm_train.training.trainer", "edm_train.training.outcome"],
    "edm_theory.bound": ["edm_theory.bound.__main__"],
    "edm_theory.distances": ["edm_theory.distances.__main__"],
    "edm_theory.estimates": [],
    "edm_theory.estimates.bound": ["edm_theory.bound.estimate"],
    "edm_theory.estimates.certificates": ["edm_theory.bound.certificates"],
    "edm_theory.estimates.distances": ["edm_theory.distances.estimate"],
    "edm_theory.distances.estimate:usable_rows": ["edm_theory.distances.domains"],
    "edm_theory.estimates.draws": ["edm_theory.radius.draws"],
    "edm_theory.estimates.forecast": ["edm_theory.forecast.estimate"],
    "edm_theory.estimates.lipschitz": ["edm_theory.lipschitz.estimate"],
    "edm_theory.estimates.radius": ["edm_theory.radius.estimate"],
    "edm_theory.estimates.style_plane": ["edm_theory.radius.style_plane"],
    "edm_theory.figures": [],
    "edm_theory.figures.estimates": [
        f"edm_theory.{name}.figure" for name in ("distances", "bound", "forecast")
    ],
    "edm_theory.figures.radius": ["edm_theory.radius.figure"],
    "edm_theory.figures.theme": ["edm_theory.theme"],
    "edm_theory.forecast": ["edm_theory.forecast.__main__"],
    "edm_theory.lipschitz": ["edm_theory.lipschitz.__main__"],
    "edm_theory.page": [],
    "edm_theory.page.analysis": ["edm_theory.report.analysis"],
    "edm_theory.page.build": ["edm_theory.report.build"],
    "edm_theory.page.findings": ["edm_theory.report.findings"],
    "edm_theory.page.reuse": ["edm_theory.report.analysis"],
    "edm_theory.report.analysis:Attempts": ["edm_theory.report.parts"],
    "edm_theory.report.analysis:code": ["edm_theory.report.build:versions"],
    "edm_theory.page.samples": ["edm_theory.radius.samples"],
    "edm_theory.radius": ["edm_theory.radius.__main__"],
    "edm_theory.report": ["edm_theory.report.__main__"],
    "edm_theory.report.build": ["edm_theory.report.parts"],
    "edm_theory.report.findings": ["edm_theory.distances.section"],
    "edm_theory.report.findings:on_radius": ["edm_theory.radius.words:radius_findings"],
    "edm_theory.tables": [
        f"edm_theory.{name}.words"
        for name in ("radius", "distances", "bound", "forecast", "lipschitz")
    ],
}
"""A module, to those that now hold its names; or `module:name`, to its new `module:name`."""


class Finder(MetaPathFinder):
    modules = frozenset(old.partition(":")[0] for old in MOVES)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        spec = PathFinder.find_spec(name, path)
        # A folder that an upgrade left with only its __pycache__ has no origin.
        if spec is None or spec.origin is None:
            return ModuleSpec(name, RemovedModule(), is_package=True)
        spec.loader = KeptModule(name, spec.origin)
        return spec


class KeptModule(SourceFileLoader):
    """A path that is still in use, though some of its names have left."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(moved_name, module)


class RemovedModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        places = MOVES[module.__name__]
        if len(places) == 1:  # The very same module, so that patching it has its effect.
            sys.modules[module.__name__] = importlib.import_module(places[0])
        else:
            vars(module)["__getattr__"] = partial(moved_name, module)


def moved_name(module: ModuleType, name: str) -> Any:
    old = module.__name__
    is_submodule = PathFinder.find_spec(name, vars(module).get("__path__", []))
    if not name.startswith("__") and not is_submodule:
        for place in MOVES.get(f"{old}:{name}") or MOVES.get(old, []):
            path, _, new_name = place.partition(":")
            if hasattr(found := importlib.import_module(path), new_name or name):
                return getattr(found, new_name or name)
    raise AttributeError(f"module '{old}' has no attribute '{name}'")


sys.meta_path.insert(0, Finder())
