"""One training step: a batch, its synthetic copy, the method's gradients and the update."""

import itertools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edm_train.augment import SourceImages, find_augmentation
from edm_train.base.devices import training_arithmetic, training_precision, tune
from edm_train.base.errors import InputError, warn
from edm_train.base.precision import Precision
from edm_train.base.randomness import derived_seed, stream
from edm_train.config import Config
from edm_train.config.presets import method_values
from edm_train.data.partition import Task
from edm_train.data.run_data import Sources
from edm_train.methods import METHODS, Context, Method, Step, find_method
from edm_train.methods.batch import Batch
from edm_train.networks.classifier import Architecture, classifiers, place
from edm_train.networks.convolutions import guard_small_maps, speed_up_convolutions
from edm_train.networks.extraction import Extractor
from edm_train.networks.head import fit_head
from edm_train.networks.head_problem import weighting_of
from edm_train.networks.runtime import inference_precision
from edm_train.run.model import Model
from edm_train.training.averaging import snapshot
from edm_train.training.batches import Batches, FeatureBatches
from edm_train.training.optimizer import Optimizer, rate_factor
from edm_train.training.processes import Processes
from edm_train.training.solving import SolvedHead
from edm_train.training.warm_start import copy_weights, load_start

SGD_MOMENTUM = 0.9
"""The customary value."""
STEPS_PER_PROBE_BATCH = 10
"""The linear probe reads one batch for this many steps, which costs about 3% of a run."""
PROBE_IMAGES_PER_CLASS = 20
"""However short the run, the probe reads this many images for each class. Set by hand."""
COMPILER_TRIAL_STEPS = 3
"""Code is generated, and CUDA graphs are recorded, during the first few calls."""


def check_method(config: Config, task: Task, processes: Processes) -> None:
    """Refuse what cannot train, before any image is decoded."""
    sources = len(task.training_domains)
    method = find_method(config.method, config.plugin)
    augmentation = find_augmentation(config.augment, config.plugin)
    augmentation.require_sources(sources)
    in_batch = config.batch_domains(sources)
    if sources < method.min_sources:
        raise InputError(
            f"{method.name} needs at least {method.min_sources} source domains, but has {sources}. "
            "Name fewer targets, or choose another method."
        )
    if in_batch < sources and method.network_per_source:
        raise InputError(
            f"{method.name} trains a network for each of the {sources:,} sources at every step, so "
            "it takes no `domains_per_batch`. Use `max_sources`, or choose another method."
        )
    for user in (method, augmentation):
        if in_batch < user.min_sources:
            raise InputError(
                f"{user.name} needs at least {user.min_sources} sources in a batch. "
                "Raise `domains_per_batch`."
            )
    if config.frozen and method.needs_images:
        others = ", ".join(name for name, other in METHODS.items() if not other.needs_images)
        raise InputError(
            f"{method.name} {method.needs_images}, so it cannot train on a frozen encoder's "
            f'features. Fine-tune, as with `preset="small"`, or choose one of {others}.'
        )
    if processes.count > 1 and not method.distributable:
        raise InputError(
            f"{method.name} cannot be split over processes: its update needs the whole batch at "
            "once. Run it without torchrun; `edm-train sweep` can give each GPU its own run."
        )
    if config.batch_size % processes.count:
        raise InputError(f"`batch_size` must be a multiple of the {processes.count} processes.")
    if config.batch_size // processes.count * in_batch < 2:
        raise InputError("BatchNorm needs at least two images in a batch. Raise `batch_size`.")


class Learner:
    def __init__(
        self,
        config: Config,
        task: Task,
        sources: Sources,
        device: torch.device,
        processes: Processes = Processes(),  # noqa: B008
        context: Context | None = None,
        start: Model | None = None,
    ) -> None:
        """`context` is by default that of a new run, and `start` is loaded from `from_run`."""
        tune(device)
        self.config = config
        self.device = device
        self.processes = processes
        compiled = config.compile == "on" or (config.compile == "auto" and device.type == "cuda")
        start = start or load_start(config)
        context = context or method_context(config, task, device, start)
        precision: Precision = "bfloat16" if context.bfloat16 else "float32"
        # A frozen encoder always runs unrounded, and its head has no convolution.
        self.arithmetic = precision if config.frozen else training_arithmetic(precision, device)
        self.method = build_method(config, task, context, start)
        place(self.method, device)
        if device.type == "cpu" and not compiled:
            speed_up_convolutions(self.method)
        if device.type == "cpu" and context.bfloat16:
            guard_small_maps(self.method)
        self.optimizer = Optimizer(build_optimizer(config, self.method, fused=True))
        augmentation = find_augmentation(config.augment, config.plugin)
        self.augmentation = augmentation(config, SourceImages.of(sources, device))
        self.batches: Batches | FeatureBatches
        self.solved = None
        encoder = self.method.network.architecture.encoder
        if encoder:
            extractor = Extractor.of(self.method.network)
            self.batches = FeatureBatches(extractor, sources, config, self.augmentation, processes)
            if config.solve_head:
                self.solved = self._solve(sources, [self.batches.features, *self.batches.views])
        else:
            self.batches = Batches(sources, config, processes, device, compiled)
        self.edm = None if encoder else self.augmentation.state
        """The augmentation's running state, which runs save under this name."""
        if self.edm is not None:
            self.edm.to(device)
        self.replays_graphs = compiled and self.method.compilable and device.type == "cuda"
        if compiled and self.method.compilable:
            mode = "reduce-overhead" if self.replays_graphs else None
            loss = torch.compile(self.method.loss, dynamic=False, mode=mode)
            self.method.loss = loss  # type: ignore[method-assign]
        parts = {
            "input": isinstance(self.batches, Batches),
            "loss": self.method.compilable,
            "CUDA graphs": self.replays_graphs,
        }
        self.compiled = tuple(name for name, applies in parts.items() if applies and compiled)
        """What really runs compiled: nothing, once the compiler has failed."""
        self._trial_steps = COMPILER_TRIAL_STEPS if compiled else 0
        self.phase: Callable[[str], AbstractContextManager[Any]] = nullcontext
        """Entered around each part of a step, for a benchmark to time them."""

    @property
    def needs_steps(self) -> bool:
        """A solved head is all that ERM can reach, unless it has an adapter to train."""
        return not (self.solved and self.config.method == "erm" and not self.config.adapter)

    def _solve(self, sources: Sources, tables: list[np.ndarray]) -> SolvedHead:
        first = classifiers(self.method.network)[0]
        solved = SolvedHead(first, sources, tables, weighting_of(self.config), self.config.penalty)
        for network in classifiers(self.method):
            solved.start(network)
        return solved

    @torch.no_grad()
    def probe(self) -> None:
        """Solve each new head on a sample of real images, with the usual augmentation.

        A random head's first gradients would distort the pretrained features (Kumar et al. 2022).
        """
        config = self.config
        if not config.linear_probe or config.from_run or self.solved:
            return
        classes = self.method.context.num_classes
        least = math.ceil(PROBE_IMAGES_PER_CLASS * classes / sum(self.batches.sampler.sizes))
        count = max(config.steps // STEPS_PER_PROBE_BATCH, least)
        self.seed_torch(config.steps)
        for network in classifiers(self.method.network):
            features = []
            labels = []
            # These batches are numbered past the run's last step, so none is one that it trains on.
            for index in range(config.steps, config.steps + count):
                batch = self.batches.batch(index)
                features.append(network.features(batch.images))
                labels.append(batch.labels)
            head = fit_head(
                torch.cat(features).cpu().numpy(), torch.cat(labels).cpu().numpy(), classes
            )
            network.set_head(head)
            self.processes.average(network.head.parameters())

    def step(self, index: int) -> Tensor:
        """Take step `index`, and return its loss without waiting for the device."""
        if not self._trial_steps:
            return self._step(index)
        self._trial_steps -= 1
        skipped = _skipped_graphs()
        before = [(module, snapshot(module)) for module in (self.method, self.edm) if module]
        try:
            loss = self._step(index)
            # Inductor gives up on a graph that it cannot record, and only logs it.
            if self.replays_graphs and _skipped_graphs() > skipped:
                self.compiled = tuple(name for name in self.compiled if name != "CUDA graphs")
            return loss
        except Exception as error:  # Any fault but the compiler's comes again below.
            first_line = str(error).strip().partition("\n")[0]
            cause = f"{type(error).__name__}: {first_line}"
            warn(f"The compiled step failed ({cause}); running without compiling.")
        for module, state in before:
            module.load_state_dict(state)
        vars(self.method).pop("loss", None)
        if isinstance(self.batches, Batches):
            self.batches.use_compiler(False)
        self.replays_graphs = False
        self._trial_steps = 0
        self.compiled = ()
        return self._step(index)

    def _step(self, index: int) -> Tensor:
        config = self.config
        method = self.method
        length = config.steps if index >= 0 else method.preparation_steps
        factor = rate_factor(index % length, length, config.warmup, config.decay_at)
        draws = itertools.count()
        self.seed_torch(index)
        rng = stream(config.seed, "method", index, self.processes.rank)
        method.step = Step(index, factor * config.lr, rng, lambda: self.batch(index, next(draws)))
        method.zero_grad()
        if self.replays_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        if method.resets_optimizer():
            self.optimizer.reset()
        batch = method.step.draw_batch()
        with self.phase("model"):
            loss = method.backward(batch).detach().float()
        with self.phase("optimiser"):
            self.processes.average(self.optimizer.gradients())
            if self.solved:
                self.solved.penalise(config.lr)
            self.optimizer.step(factor)
        return loss

    def batch(self, index: int, draw: int = 0) -> Batch:
        augmentation = self.augmentation
        with self.phase("input"):
            batch = self.batches.batch(index, draw)
            if not augmentation.adds_domain or isinstance(self.batches, FeatureBatches):
                return batch
            copy = self.batches.batch(index, draw, version=1) if augmentation.recrops else batch
        with self.phase("edm"):
            # No rank in the stream, so that all processes draw the same synthetic domain.
            rng = stream(self.config.seed, "synthetic domain", index, draw)
            return batch.with_synthetic(augmentation.in_training(copy.images, copy.domains, rng))

    def seed_torch(self, index: int) -> None:
        """Make dropout and the like depend on the step alone, so that a resumed run matches."""
        seed = derived_seed(self.config.seed, "torch", index, self.processes.rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def _skipped_graphs() -> int:
    return torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def method_settings(config: Config) -> Method.Settings:
    """The user's, then the preset's, then the method's own defaults."""
    schema = find_method(config.method, config.plugin).Settings
    return schema(**method_values(config.preset, schema.model_fields) | config.method_settings)


def method_context(
    config: Config,
    task: Task,
    device: torch.device,
    start: Model | None,
    stored: Architecture | None = None,
    began_in: Precision | None = None,
) -> Context:
    """A run in progress keeps its `stored` encoder, and the precision that it `began_in`."""
    if config.frozen and find_method(config.method, config.plugin).shapes_features:
        config = config.replace(adapter=True)
    inherited = start.architecture if start else None
    if stored and stored.encoder:
        inherited = stored
    # A head is too small to gain from rounding.
    wanted = began_in or ("float32" if config.frozen else config.precision)
    answers_in = inference_precision(config.precision, config.backbone, device)
    return Context(
        config,
        num_classes=len(task.classes),
        num_sources=len(task.training_domains),
        bfloat16=training_precision(wanted, device) == "bfloat16",
        start=inherited,
        inference_precision=stored.precision if stored else answers_in,
    )


def build_method(config: Config, task: Task, context: Context, start: Model | None) -> Method:
    method = find_method(config.method, config.plugin)
    torch.default_generator.manual_seed(derived_seed(config.seed, "weights"))
    built = method(method_settings(config), context)
    if start:
        copy_weights(start, built, task.classes)
    return built.train()  # A method applies its BatchNorm policy in `train`.


def build_optimizer(config: Config, method: Method, fused: bool | None) -> torch.optim.Optimizer:
    groups = method.parameter_groups()
    shared: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay, "fused": fused}
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=SGD_MOMENTUM, nesterov=config.nesterov, **shared)
    return torch.optim.AdamW(groups, **shared)
