"""Which keys of its configuration a job does not read, each with the reason to give the user."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from inspect import isfunction, unwrap
from types import CodeType

import torch
from torch import nn

from retta import records
from retta.config.idle import READ, Unread
from retta.config.targets import as_path
from retta.config.trees import Config, omit
from retta.data.arrays import Cifar, CifarC, Pocket
from retta.data.domain import CLEAN
from retta.data.domains import FOLDERS, Domains
from retta.data.folder import Folder
from retta.data.imagenet import ImageNet
from retta.data.samples import DataSet
from retta.learner.norms import batch_norms
from retta.methods.method import Method
from retta.runs.experiment import Experiment
from retta.runs.lane import trial_lane
from retta.runs.method_factory import MethodFactory
from retta.runs.resources import Resources
from retta.score.estimators import DRAWS_PER_PASS
from retta.streams.orders import ORDERS
from retta.streams.scenario import Scenario
from retta.system.calls import open_parameters

_OF_SCORE_MATCHING = (
    *("estimator", "directions", "balance", "ssm_fraction", "lambda1", "fade_below", "chunk"),
    "fuse",
)
_READ_BY_LAUNCHER = {
    "local": ("jobs", "jobs_per_gpu", "split"),
    "slurm": ("gpus", "gpu_type", "jobs_per_gpu", "split", "setup", "wait", "poll_seconds"),
}


@dataclass(frozen=True)
class Adapting:
    """A job's method. Its network is loaded, and it is built, only if a question needs that."""

    config: Config
    recipe: MethodFactory
    network: Callable[[], nn.Module]
    built: Callable[[], Method]

    @classmethod
    def of(cls, config: Config, experiment: Experiment, resources: Resources) -> "Adapting":
        def built() -> Method:
            return trial_lane(experiment, resources).method

        return cls(
            config, experiment.method, lambda: resources.classifier(experiment).network, built
        )

    @property
    def adapts_nothing(self) -> bool:
        return (self.config["method"].get("learner") or {}).get("adapt") == "none"

    @property
    def is_baseline(self) -> bool:
        node = self.config["method"]
        return not records.uses_rate(node.get("described") or node)

    def uses_rate(self) -> bool:
        """A user's method may adapt tensors of its own, or take `learner.lr` for its own steps."""
        if self.is_baseline or not self.adapts_nothing:
            return not self.is_baseline
        method = self.built()
        members = (member for cls in type(method).__mro__ for member in vars(cls).values())
        functions = (unwrap(member) for member in members if isfunction(member))
        return bool(method.learner.parameters) or any("lr" in _names(f.__code__) for f in functions)


def by_job(config: Config, experiment: Experiment, resources: Resources, launcher: str) -> Unread:
    data = resources.data(experiment.data)
    yield from _by_method(Adapting.of(config, experiment, resources))
    yield from _by_stream(config, experiment, data)
    yield from _by_data(data, experiment.method, config["data"])
    yield from _by_model(config, data)
    yield from _by_launcher(config, launcher)


def by_make_method(adapting: Adapting) -> Unread:
    """It builds a method around a given model, and runs nothing."""
    why = "make_method only builds the method, on the model and inputs that you give it."
    yield ["method.fisher_samples", "method.base.fisher_samples"], why
    yield from _by_method(adapting)
    yield ["method", "lr", "precision", "fuse", "seed", "hydra.searchpath"], READ
    yield ["model.input.mean", "model.input.std", "model.output"], READ
    # Choosing a model or a scenario can still set the rate.
    config, lenders = adapting.config, ("model", "scenario")
    inner = [f"{group}.{key}" for group in lenders for key in config[group]]
    yield [*omit(config, lenders), *inner, "hydra"], why


def _by_method(adapting: Adapting) -> Unread:
    config, recipe = adapting.config, adapting.recipe
    node = config["method"]
    if not adapting.uses_rate():
        yield ["lr", "method.learner.optimizer"], "this method takes no gradient step."
    if adapting.is_baseline or adapting.adapts_nothing:
        whole = "method.learner" if adapting.is_baseline else "method.learner.frozen"
        yield [whole], "this method adapts no layer."
        yield ["cosines"], "this method adapts no layer, so it has no gradients to compare."
    yield from _by_built_in_method(adapting)
    for key, own in (("method", node), ("method.base", node.get("base") or {})):
        if own.get("_target_") in ("retta.ROID", "retta.CMF") and config["batch_size"] > 1:
            yield [f"{key}.window"], "it gathers single inputs, so it goes with batch_size=1."
    takers = (make for make in recipe.makers if "fuse" in getattr(make, "keywords", {}))
    if "fuse" in node:
        yield ["fuse"], "method.fuse takes its place."
    elif not any(takers):
        how = "Give it in the function" if "described" in node else "Only ReTTA has them"
        yield ["fuse"], f"it compiles the rules of score matching. {how}."
    if "base" in node or not {"fisher", "source_batches"} & set(open_parameters(recipe.makers[0])):
        yield ["method.fisher_samples"], "this method has no Fisher term of its own."

    # These only lend their values to other keys.
    yield (
        ["model.lr", "method.default_lr", "method.base.default_lr"],
        "the rate comes from lr=, or from the method's own default. Set it as lr=RATE.",
    )
    yield (
        ["model.top_layers", "method.base.learner"],
        "this method's layers come from method.learner.frozen. Name those to leave alone there.",
    )
    yield ["model.tuned"], "this method does not take that value from the model."
    yield ["model.pocket"], "it names the model's twin for pocket=true."
    yield ["scenario.batch_size"], "batch_size= takes its place."
    yield ["scenario.wild"], "it only chooses DeYO's plpd_threshold, where nothing else sets that."
    yield ["base"], "only ReTTA has a base."


def _by_built_in_method(adapting: Adapting) -> Unread:
    node, alone = adapting.config["method"], adapting.config["batch_size"] == 1
    match node.get("_target_"):
        case "retta.ReTTA":
            if node.get("ssm") is False:
                keys = ["fuse", *(f"method.{key}" for key in _OF_SCORE_MATCHING)]
                yield keys, "method.ssm=false turns score matching off."
            if node.get("tcc") is False:
                yield ["method.lambda2"], "method.tcc=false turns its term off."
            if node.get("lambda1") is not None:
                yield ["method.balance"], "a fixed method.lambda1 takes its place."
            if node.get("balance") != "match_norm":
                yield ["method.ssm_fraction"], "it goes with method.balance=match_norm."
            if node.get("estimator") in DRAWS_PER_PASS:
                yield ["method.directions"], "this estimator slices along no directions."
            if node.get("estimator") == "cd":
                yield ["fuse", "method.fuse"], "method.estimator=cd has no rules to compile."
            if node.get("chunk") and batch_norms(adapting.network()):
                yield ["method.chunk"], "a model with BatchNorm takes each batch whole."
        case "retta.MEMO" if not batch_norms(adapting.network()):
            yield ["method.prior_strength"], "this model has no BatchNorm layer."
        case "retta.RoTTA" if not batch_norms(adapting.network()):
            yield ["method.statistics_rate"], "this model has no BatchNorm layer."
        case "retta.LAME":
            if node.get("affinity") == "linear":
                yield ["method.neighbours"], "method.affinity=linear joins every pair of inputs."
            if node.get("affinity") != "knn":
                yield ["method.symmetric"], "it goes with method.affinity=knn."
        case "retta.FOA" if alone:
            keys = ["method.population", "method.discrepancy_weight"]
            yield keys, "FOA searches only on batches of more than one input."


def _by_stream(config: Config, experiment: Experiment, data: DataSet) -> Unread:
    scenario = experiment.scenario
    order = ORDERS[scenario.order] if isinstance(scenario.order, str) else scenario.order
    if type(scenario) is Scenario and "imbalance" not in open_parameters(order):
        yield ["scenario.imbalance"], "this order has no label shift. Use scenario=label_shift."
    if type(scenario) is Scenario and "concentration" not in open_parameters(order):
        yield ["scenario.concentration"], "this order has none. Use scenario=dirichlet."
    if isinstance(scenario.schedule, str) and scenario.schedule != "recurring":
        yield ["scenario.rounds"], "this schedule has none. Use scenario=recurring."
    if config.get("domain") is not None and not data.natural:
        yield ["corruption"], "domain= chooses the domains in its place."
    yield (
        [f"corruption.{k}" for k, on in config["corruption"].items() if on and on is not True],
        "a corruption is switched by true or false, and its strength is severity=.",
    )
    if not data.natural:
        yield ["held_out"], "it names natural domains. The held-out corruptions are fixed."
    if all(each.name == CLEAN or each.is_natural for each in experiment.domains):
        yield ["severity"], "it is the strength of a corruption, and these inputs have none."


def _by_data(data: DataSet, recipe: MethodFactory, node: Config) -> Unread:
    if type(data) in (Folder, ImageNet, Cifar) and not recipe.needs_source:
        yield ["data.clean"], "this method needs no clean inputs, as EATA does."
    if type(data) is Folder and data.manifest == as_path(node["root"]):
        yield ["data.manifest"], "data.root names a manifest already. Make it the images' folder."
    if type(data) is Domains and data.split == FOLDERS:
        yield (
            ["data.lists"],
            "the class folders are read. For DOMAIN_list.txt, set data.split=list.",
        )


def _by_model(config: Config, data: DataSet) -> Unread:
    model = config["model"]
    given = model.get("input") or {}
    if str(model.get("_target_")).endswith(".from_text_hub"):
        yield ["model.input", "model.normalization"], "this model reads text."
    if given.get("mean") is not None and given.get("std") is not None:
        yield ["model.normalization"], "model.input.mean and model.input.std take its place."
    if model.get("checkpoint"):
        yield ["model.robustbench_dir"], "model.checkpoint takes its place."
    if data.example is not None:
        keys = [f"model.input.{key}" for key in omit(given, ("mean", "std"))]
        yield keys, "a Dataset's tensors reach the model as they are."
    if type(data) in (Pocket, Cifar, CifarC):
        yield ["model.input.resize"], "these images are scaled to model.input.size, and not cut."
    if not str(model.get("_target_")).endswith(".from_pocket"):
        yield ["pocket"] * config["pocket"], "this model has no pocket twin, so it runs as it is."


def _by_launcher(config: Config, kind: str) -> Unread:
    device, own = config["device"], config["launcher"]
    finds_no_gpu = device == "auto" and kind != "slurm" and not torch.cuda.is_available()
    if config["precision"] == "tf32" and (device == "cpu" or finds_no_gpu):
        yield ["precision"], "tf32 is for a GPU's tensor cores, and this runs on the CPU."
    if kind == "slurm" and own.get("wait") is False:
        yield ["launcher.poll_seconds"], "launcher.wait=false does not wait for the jobs."
    yield (
        [f"launcher.{key}" for key in omit(own, _READ_BY_LAUNCHER.get(kind, ()))],
        f"the {kind} launcher does not read it, or a hydra.launcher setting takes its place.",
    )
    if not config["dry_run"]:
        yield ["estimate"], "it goes with dry_run=true."
    yield ["rows"], "rows belong in a sweep's file, which -cn names."
    yield (
        ["hydra.run", "hydra.sweep.dir", "hydra.output_subdir", "hydra.launcher.submitit_folder"],
        "records and logs go to the folder that output=DIR names.",
    )
    yield ["hydra.sweeper", "hydra.mode"], "retta runs every combination of the values itself."
    if kind == "local":
        keys = [f"hydra.launcher.{key}" for key in ("cpus_per_task", "mem_gb", "name")]
        yield keys, "the local launcher reserves nothing. Set launcher.jobs."
    if kind == "serial":
        yield ["hydra.launcher"], "the jobs run in this process. Choose launcher=local or slurm."
    if kind != "plugin":  # which starts its jobs by Hydra's own code
        yield ["hydra.launcher", "hydra.searchpath"], READ
        yield ["hydra"], "retta uses Hydra only to compose its settings and to choose a launcher."


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
