"""From settings to the cells that can exist, each with the key of its content."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import torch

from cllbench import compat, limits
from cllbench.data.datasets.sources import Source
from cllbench.data.datasets.splits import Task
from cllbench.data.tables.values import Names
from cllbench.errors import InputError, unknown
from cllbench.grid.audit import Auditor
from cllbench.grid.config import RunConfig
from cllbench.grid.rows import Concealment, architecture_of, task_of
from cllbench.grid.sizing import is_convolutional
from cllbench.grid.variations import Variations
from cllbench.identity import content_key
from cllbench.mechanism.design import Design
from cllbench.mechanism.privacy import careless_rate_at
from cllbench.methods.custom import prepared_state
from cllbench.methods.objective import Method
from cllbench.methods.params import ParamGrid, Params, combination_count, combinations, searched_grids
from cllbench.methods.registry import METHODS, method_named
from cllbench.models.registry import BOOSTED_LEAVES, BOOSTED_RATES, NOT_FOR_TREES, model_named
from cllbench.models.trees import lightgbm
from cllbench.study.columns import (
    AXES,
    DERIVED,
    DESIGN,
    FINE_TUNING,
    IDEAL_DESIGN,
    SEARCHED,
    USUAL_RECIPE,
    VARIABLE,
    non_default_axes,
    values_text,
)
from cllbench.study.planning import Planner, class_counts, skip_reason
from cllbench.study.store import Record
from cllbench.training.recipe import OPTIMIZERS

# Raise this when a change to the splits, the trainer or the scoring alters results.
VERSION = 1
_LARGE_IMAGE = 28 * 28
_PROBED_ROWS = 1024


def check_grid(config: RunConfig, sensitive_classes: int | None = None) -> list[RunConfig]:
    """Refuse unknown names and too many cells; it needs no data, so it can come first.

    Return the settings under each combination of those that `--vary` gives.
    """
    for name in config.model:
        if model_named(name).is_boosted:
            lightgbm()
    variants, _ = _variants(config)
    _, variations = _param_grids(config, variants)
    axes = [getattr(config, axis) for axis in ("prior", "K", "L", "n", "model", *DESIGN)]
    points = math.prod(len(set(axis)) for axis in axes) * (sensitive_classes or len(config.data))
    sizes = math.prod(len(set(getattr(config, axis))) for axis in ("prior", "K", "n", "model"))
    points += len(config.epsilons) * sizes * (sensitive_classes or len(config.data))
    rows = sum(combination_count(variations.params[name]) for name, _ in set(variants))
    rows *= combination_count(variations.settings)
    limits.require_at_most("cells", points * rows * config.seeds, limits.CELLS)
    return [varied for varied, _ in variations.configs(config)]


def plan_cells(config: RunConfig, sources: Sequence[Source], auditor: Auditor | None = None) -> Planner:
    check_grid(config, sum(len(_sensitive_classes(config, source)) for source in sources))
    variants, unfit = _variants(config)
    planner, (grids, variations), versions = Planner(config, unfit), _param_grids(config, variants), {}
    seeds = range(config.first_seed, config.first_seed + config.seeds)
    for source, (settings, varied) in product(sources, variations.configs(config)):
        for point in _points(settings, source, planner, auditor):
            point |= _recipe(settings, source, point) | {"data_hash": source.digest}
            point |= {"encoder": source.encoder_label, "respondent_label": config.respondent_label}
            point_key = content_key("run", VERSION, _content(point))
            # A setting that this model does not take sets no row apart.
            applied = {
                k: v for k, v in varied.items() if k == "fine_tune" or point[VARIABLE[k][0]] is not None
            }
            if model_named(point["model"]).is_boosted:
                applied = {k: v for k, v in applied.items() if k not in ("width", *NOT_FOR_TREES)}
            for name, phi in _possible_variants(variants, point, planner):
                if name not in versions:
                    versions[name] = _method_version(METHODS[name], source, point)
                for values in combinations(variations.params[name]):
                    variant: Record = {"method": name, "phi": phi, "method_version": versions[name]}
                    in_key, columns = _search(METHODS[name], grids[name], values, point)
                    cell = point | variant | columns | {"varied": {**applied, **values} or None}
                    for seed in seeds:
                        planner.add(
                            content_key(point_key, variant | in_key, {"seed": seed}), cell | {"seed": seed}
                        )
    planner.finish()
    return planner


def _search(method: Method, searched: ParamGrid, varied: Params, point: Record) -> tuple[Record, Record]:
    """Return what a method's search adds to a cell's key, and to its columns."""
    grid = {**searched, **{name: [value] for name, value in varied.items()}}
    trials = combination_count(grid) * math.prod(len(point[column] or [None]) for column in SEARCHED)
    limits.require_at_most(f"trials of {method.name}", trials, limits.TRIALS)
    needs = "answers" if method.needs == "shown" and point["recorded"] == "no" else method.needs
    overrides = {name: values for name, values in grid.items() if values != method.params[name]}
    columns: dict[str, object] = {
        "needs": needs,
        "param_grid": grid or None,
        "param_overrides": overrides or None,
        "trials": trials,
    }
    # What a method declares is part of its version, unless its author states that.
    if method.has_stated_version:
        columns["declaration"] = content_key(method.params, method.needs, method.stages)[:12]
        return {"declared": [grid, method.needs, method.stages]}, columns
    return {"param_overrides": overrides} if overrides else {}, columns


def _possible_variants(
    variants: list[tuple[str, str]], point: Record, planner: Planner
) -> list[tuple[str, str]]:
    """Leave out the methods that need what the point lacks: shown sets, fixed features or another model."""
    unfit = [name for name in dict(variants) if point["recorded"] == "no" and METHODS[name].requires_shown]
    model, possible = model_named(point["model"]), []
    for name, phi in variants:
        reason = model.refusal_of(name, phi, fine_tune=point["fine_tune"], augment=point["augment"])
        if name in unfit:
            reason = f"--recorded no hides the shown sets, which these methods need: {', '.join(unfit)}"
        elif point["fine_tune"]:
            reason = reason or METHODS[name].refusal_to_fine_tune
        if reason:
            place = {axis: point[axis] for axis in (*AXES, *DESIGN) if axis in point}
            planner.skip(place | {"method": name}, reason)
        else:
            possible.append((name, phi))
    return possible


def _content(point: Record) -> Record:
    """Return what a point adds to its cells' keys. What a store of format 1 could hold keeps its key."""
    left_out = (*DESIGN, *DERIVED, *USUAL_RECIPE, *SEARCHED, *(() if point["fine_tune"] else FINE_TUNING))
    content = {name: value for name, value in point.items() if name not in left_out}
    content |= {name: point[name] for name, usual in USUAL_RECIPE.items() if point[name] not in (usual, None)}
    content |= {name: point[name] for name, chosen in SEARCHED.items() if chosen not in point}
    return content | non_default_axes(point) | {"data": None, "rates": values_text(point["rates"])}


def _param_grids(
    config: RunConfig, variants: Sequence[tuple[str, str]]
) -> tuple[dict[str, ParamGrid], Variations]:
    """Return the values that each method searches, and those that get rows of their own."""
    declared = {name: METHODS[name].params for name, _ in variants}
    return searched_grids(declared, config.param or {}), Variations.of(config, declared)


def _method_version(method: Method, source: Source, point: Record) -> str:
    def prepare_state() -> Mapping[str, torch.Tensor]:
        rows = source.split(task_of(point), min(point["n"], _PROBED_ROWS), seed=0).training
        member = method.member(torch.from_numpy(rows.features), rows.concealed(Design.of_cell(point)))
        with torch.random.fork_rng(devices=[]):
            return prepared_state(member.loss.options, member.features, member.labels, seed=0)

    if not (method.is_plug_in and method.runs_by_default) or method.is_in_memory or method.has_stated_version:
        return method.version
    return compat.stored_method_version(method, prepare_state)


def _variants(config: RunConfig) -> tuple[list[tuple[str, str]], list[Record]]:
    """Return each (method, φ) to train, and the methods that take none of the φ asked for."""
    asked = config.method or [name for name, method in METHODS.items() if method.runs_by_default]
    names = [name for given in asked for name in (METHODS if given == "all" else [given])]
    known = {phi: None for method in METHODS.values() for phi in method.losses}
    if unmatched := set(config.phi or ()) - known.keys():
        raise unknown("phi", min(unmatched), known)
    variants: list[tuple[str, str]] = []
    skipped: list[Record] = []
    for name in dict.fromkeys(names):
        offered = list(method_named(name).losses)
        has_choice = config.phi is not None and len(offered) > 1
        chosen = (
            [phi for phi in dict.fromkeys(config.phi or ()) if phi in offered] if has_choice else offered[:1]
        )
        variants += [(name, phi) for phi in chosen]
        if not chosen:
            skipped.append({"method": name, "reason": f"{name} takes only these phi: {', '.join(offered)}"})
    return variants, skipped


def _sensitive_classes(config: RunConfig, source: Source) -> list[str]:
    asked = config.sensitive
    if asked is None:
        return [source.sensitive_named(None)]
    if isinstance(asked, str):
        if asked in Names(source.classes):
            return [source.sensitive_named(asked)]
        if asked.strip().casefold() == "each":
            return list(source.classes)
        asked = tuple(asked.split(","))
    return list(dict.fromkeys(map(source.sensitive_named, asked)))


def _points(config: RunConfig, source: Source, planner: Planner, auditor: Auditor | None) -> Iterator[Record]:
    """Yield the points that can exist, and tell `planner` of the others."""
    priors, Ks = dict.fromkeys(config.prior), class_counts(config.K, source)
    for sensitive, prior, K in product(_sensitive_classes(config, source), priors, Ks):
        task = Task(K, sensitive, prior, config.validation, config.thin_at(prior))
        posed = {"data": source.name, "sensitive": sensitive, "prior": prior, "K": K}
        if reason := skip_reason(posed, source):
            planner.skip(posed, reason)
            continue
        most_rows = source.most_rows(task)
        if not most_rows:
            at_prior = "" if prior is None else f" at a prior of {prior:g}"
            at_prior += f" with --validation {config.validation:g}" if config.validation else ""
            planner.skip(posed, f"{source.name} has too few rows to train, validate and test on{at_prior}")
            continue
        sizes = sorted({n or source.all_rows(task) for n in config.n})
        rows = min(sizes[-1], most_rows) + source.held_out_rows(task, sizes[-1])
        limits.require_at_most("rows x features", rows * source.feature_count(K), limits.VALUES)
        limits.require_at_most("rows x classes", rows * (K + 1), limits.VALUES)
        shares = source.class_shares(task)
        designs = list(_designs(config))
        designs += _randomised_designs(config, source, task, designs, auditor)
        for design, n, model in product(designs, sizes, dict.fromkeys(config.model)):
            point = posed | design | {"n": n, "model": model}
            if reason := skip_reason(point, source) or _unmet_need(point, config, source, most_rows):
                planner.skip(point, reason)
            else:
                concealment = Concealment.of_cell(point)
                posterior = concealment.design.worst_posterior(shares, recorded=concealment.recorded)
                yield point | {"worst_posterior": posterior, "epsilon": concealment.design.epsilon()}


def _designs(config: RunConfig) -> Iterator[Record]:
    """Yield the designs of --L and its like. --epsilon by itself asks for none of them."""
    if config.is_only_randomised:
        return
    axes = {axis: sorted(set(getattr(config, axis))) for axis in ("spread", "skew", "evasive", "careless")}
    # Told comes first, and so names the one cell that a design without errors has.
    axes |= {axis: sorted(set(getattr(config, axis)), reverse=True) for axis in ("told", "recorded")}
    axes["L"] = sorted(set(config.L))
    for values in product(*axes.values()):
        design = dict(zip(axes, values, strict=True))
        if "told" in non_default_axes(design) or design["told"] == axes["told"][0]:
            yield design


def _randomised_designs(
    config: RunConfig, source: Source, task: Task, others: list[Record], auditor: Auditor | None
) -> list[Record]:
    """Return randomised response at each ε that is given, or that matches one of the `others`."""
    epsilons = {value for value in config.epsilons if not isinstance(value, str)}
    if auditor and "matched" in config.epsilons:
        points = (design | {"K": task.K} for design in others)
        concealments = {Concealment.of_cell(point) for point in points if not skip_reason(point, source)}
        for concealment in concealments:
            if concealment.design.epsilon() is None:
                epsilons.update(auditor.matching_epsilons(source, task, concealment))
    # Every label is shown, so recording the sets adds nothing, and one value of it is enough.
    usual = IDEAL_DESIGN | {"L": task.K, "recorded": max(config.recorded)}
    return [usual | {"careless": careless_rate_at(value, task.K)} for value in sorted(epsilons, reverse=True)]


def _unmet_need(point: Record, config: RunConfig, source: Source, most_rows: int) -> str | None:
    K, n, model = point["K"], point["n"], point["model"]
    if n > most_rows:
        return f"n = {n}, but {source.name} has only {most_rows} training rows at K = {K}"
    if point["recorded"] == "no" and config.select == "caught":
        return "--select caught needs the shown sets, which --recorded no hides"
    return model_named(model).unmet_need(model, source.image_shape, source.name)


def _recipe(config: RunConfig, source: Source, point: Record) -> Record:
    model, pixels = model_named(point["model"]), source.image_shape
    usual = OPTIMIZERS[config.optimizer]
    is_large = pixels and pixels[1] * pixels[2] >= _LARGE_IMAGE
    usual_rates = usual.rates_for_images if is_large and not model.bears_high_rates else usual.rates
    if config.augment and pixels is None:
        cause = (
            "but --encoder has made features of the data"
            if config.encoder
            else f"which {source.name} does not hold"
        )
        raise InputError(f"--augment flips and shifts images, {cause}")
    recipe: Record = {
        "epochs": config.epochs,
        "rates": sorted(set(config.lr or usual_rates)),
        "widths": sorted(set(config.width)) if "width" in model.options else None,
        "layers": config.layers if "layers" in model.options else None,
        "depth": config.depth if "depth" in model.options else None,
        "batch_size": config.batch_size,
        "weight_decays": sorted(set(config.weight_decay or [usual.weight_decay])),
        "optimizer": config.optimizer,
        "schedule": config.schedule,
        "validation": config.validation,
        "thin": config.thin_at(point["prior"]),
        "select": config.select,
        "precision": config.precision,
        "augment": model.augments if config.augment is None else config.augment,
        "model_version": model.version,
        "fine_tune": config.fine_tune or None,
        "encoder_lr_factor": config.encoder_lr_factor if config.fine_tune else None,
    }
    if model.is_boosted:
        recipe |= dict.fromkeys(name for name in NOT_FOR_TREES if name in recipe)
        recipe["weight_decays"] = [0.0]
        recipe |= {"rates": sorted(set(config.lr or BOOSTED_RATES)), "widths": list(BOOSTED_LEAVES)}
    # Stores of format 3 and earlier scaled and augmented these cells' images in another way.
    if recipe["augment"] or is_convolutional(architecture_of(point | recipe, source)):
        recipe["model_version"] += "+pixels"
    # Where there is nothing to choose, the choice is known before training.
    lists = {SEARCHED[column]: recipe[column] or [None] for column in ("widths", "weight_decays")}
    return recipe | {chosen: values[0] for chosen, values in lists.items() if len(values) == 1}
