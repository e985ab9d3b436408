"""What each L costs in answers and buys in privacy, before any answer is collected."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom, norm

from cllbench.data.features.columns import candidate_features, fit_encoder
from cllbench.data.tables.options import AS_WRITTEN, Reading
from cllbench.data.tables.reader import read_table
from cllbench.errors import InputError
from cllbench.fields import from_flags
from cllbench.mechanism.design import Design
from cllbench.mechanism.intervals import bernstein_half_width, clopper_pearson
from cllbench.mechanism.leakage import leakage
from cllbench.messages import quoted, say
from cllbench.survey.options import JudgingOptions, PlanOptions
from cllbench.training.recipe import FitOptions
from theory.bounds.cost import Leverages

# An interval's width is itself random. The planned rows give the precision in this share of surveys.
ASSURANCE = 0.95
_TAIL = (1 - ASSURANCE) / 2
_FINEST_PRECISION = 1e-4
_COUNTS_TRIED = 33
_ROUNDING_IN_SHARES = 0.0101
_MOST_PLANNED = 30
# On the panel of data sets, a model mostly found the sensitive class from this value of n·π·L/K onwards.
# docs/survey-findings.md has the measurements.
ANSWERS_TO_LEARN = 20
# A small trial table is split several times, since a fifth of its rows would give a rough figure.
_TEST_ROWS_WANTED, _MOST_SPLITS = 2000, 5


def plan(shares: Any = None, precision: float = 0.05, **flags: Any) -> pd.DataFrame:
    """Say how many answers a survey needs, and what they reveal, for each number L of labels shown.

    Args:
        shares: each class's expected share, with the sensitive one last.
        precision: how far the sensitive share's interval may reach from its estimate.
        flags: those of `cllbench plan`, such as `L`, `design_effect` and `response_rate`. `trial` is the path
            of its labelled table.

    Returns:
        One row for each L. `rows_for_share` counts answers, and `invitations` the people to ask for them.
        docs/formats.md lists the other columns.
    """
    return make_plan(from_flags(PlanOptions, {"shares": shares, "precision": precision} | flags)).frame


class Plan(NamedTuple):
    options: PlanOptions
    shares: np.ndarray  # (K+1,), with the sensitive class last
    frame: pd.DataFrame


def make_plan(options: PlanOptions) -> Plan:
    if options.precision < _FINEST_PRECISION:
        raise InputError(f"--precision {options.precision:g} is past the limit of {_FINEST_PRECISION:g}")
    if options.delta < 1e-12:
        raise InputError(f"--delta {options.delta:g} is past the limit of 1e-12")
    shares, probabilities, features = _read_trial(options)
    K = len(shares) - 1
    spread = sorted({round(K ** (step / (_MOST_PLANNED - 1))) for step in range(_MOST_PLANNED)})
    sizes = options.L or (spread if K > _MOST_PLANNED else range(1, K + 1))
    designs = [Design(K, L, evasive=options.evasive, careless=options.careless) for L in sizes]
    rows = [_sizes(design, shares, options) | _privacy(design, shares, probabilities) for design in designs]
    frame = pd.DataFrame(rows)
    if options.cost and features is not None:
        frame["rows_for_cost"] = _rows_for_cost(features, designs, options.cost, options.delta)
    return Plan(options, shares, frame)


def _stated(options: PlanOptions) -> np.ndarray:
    """Return the K+1 expected shares. Without --shares the harmless classes are equally common."""
    K, share, shares = options.K, options.share, options.shares
    if shares is None:
        K, share = Design(9 if K is None else K, 1).K, 0.1 if share is None else share
        return np.append(np.full(K, (1 - share) / K), share)
    if len(shares) < 2 or abs(sum(shares) - 1) > _ROUNDING_IN_SHARES:
        raise InputError(
            f"--shares sum to {sum(shares):g}, not 1: list every class, with the sensitive one last"
        )
    if K not in (None, len(shares) - 1) or share not in (None, shares[-1]):
        raise InputError(f"--shares means --K {len(shares) - 1} and --share {shares[-1]:g}; leave those out")
    return np.array(shares) / sum(shares)


class _Trial(NamedTuple):
    shares: np.ndarray
    # An observer's, on rows that it did not see.
    probabilities: np.ndarray | None = None
    features: np.ndarray | None = None


def _read_trial(options: PlanOptions) -> _Trial:
    """A table with stated shares holds features alone. Any other has the classes too."""
    reading, names_classes = Reading.of(dict(options)), options.label or options.sensitive
    if options.trial is None:
        if options.cost:
            raise InputError("--cost needs a table of features, as in: cllbench plan TABLE --cost 0.01")
        if names_classes or dict(reading) != dict(AS_WRITTEN):
            raise InputError("--label, --sensitive and the flags for reading need a trial table")
        return _Trial(_stated(options))
    if (options.K, options.share, options.shares) == (None, None, None):
        return _labelled_trial(options.trial, options)
    if names_classes or not options.cost:
        raise InputError(
            "a trial table gives the classes and their shares: leave out --K, --share and --shares"
        )
    shares, table = _stated(options), read_table(Path(options.trial).expanduser(), reading=reading)
    encoder = fit_encoder(table, candidate_features(table, table.headings, reading, say), say, reading)
    say(f"features: {quoted(encoder.names, 30)}")
    return _Trial(shares, features=encoder.encode(table, say))


def _labelled_trial(data: str, options: PlanOptions) -> _Trial:
    # Imported here, since nothing else in a plan needs torch.
    from cllbench.data.datasets.sources import open_source
    from cllbench.data.datasets.splits import Task
    from cllbench.devices import resolve_device
    from cllbench.training.observer import observe

    source = open_source(data, options.label, Reading.of(dict(options)))
    task = Task(source.all_K, source.sensitive_named(options.sensitive))
    if not source.all_rows(task):
        raise InputError(f"{source.name} has too few rows to train an observer on")
    source.describe([task.sensitive])
    parts: list[np.ndarray] = []
    while len(parts) < _MOST_SPLITS and sum(map(len, parts)) < _TEST_ROWS_WANTED:
        parts.append(observe(source, task, len(parts), resolve_device("auto")).test)
    features = source.population(task.K, task.sensitive)[0] if options.cost else None
    return _Trial(source.class_shares(task), np.concatenate(parts), features)


def _rows_for_cost(features: np.ndarray, designs: list[Design], cost: float, delta: float) -> list[int]:
    """Find the answers at which the bound on the cost of concealment falls to `cost`."""
    # A missing value is filled with its column's mean, as in a fit.
    filled = pd.DataFrame(features).pipe(lambda frame: frame.fillna(frame.mean())).fillna(0)
    leverages = Leverages.with_intercept(filled.to_numpy(), designs[0].K)
    if leverages.rank >= len(features):
        raise InputError(
            f"--cost needs a table with more rows than features. A linear model fits these {len(features):,} "
            "rows exactly, so they say nothing of further ones"
        )

    def bound(design: Design, n: int) -> float:
        return leverages.cost(design, n, delta).bound

    # Where nothing is concealed, the bound is 0 at any n.
    return [_fewest_rows(partial(bound, design), cost) if bound(design, 1) else 0 for design in designs]


def _trained_share() -> float:
    """The share of the responses that `fit` trains on by default."""
    return (1 - JudgingOptions().holdout) * (1 - FitOptions().validation_fraction)


def _sizes(design: Design, shares: np.ndarray, options: PlanOptions) -> dict[str, float]:
    """Find the answers for which both ends of each interval lie within the precision of its estimate."""
    share, rho, error, delta = shares[-1], design.rho, options.error, options.delta

    def needed(reach: Callable[[int], float]) -> int:
        return math.ceil(options.design_effect * _fewest_rows(reach, options.precision))

    def for_share(asked: Design) -> int:
        answered = asked.answer_rate(share)
        return needed(lambda n: asked.largest_weight * _binomial_reach(n, answered, answered, delta))

    rows, with_shown, without = for_share(design), math.nan, math.nan
    if design.is_truthful:
        with_shown = needed(lambda n: rho * _binomial_reach(n, 0, error / rho, delta))
        without = needed(lambda n: _bernstein_reach(n, design, error, delta))
    any_class, yes_or_no = design.forced_responses(shares)
    return {
        "L": design.L,
        "answered": design.answer_rate(share),
        "rows_for_share": rows,
        "invitations": math.ceil(rows / options.response_rate),
        "rows_to_certify": with_shown,
        "rows_to_certify_without_shown": without,
        "rows_to_learn": math.ceil(ANSWERS_TO_LEARN * design.largest_weight / (share * _trained_share())),
        "rows_for_recall": math.ceil(options.design_effect * _rows_for_recall(design, share, options)),
        "forced_class": any_class.careless,
        "forced_class_rows": for_share(any_class),
        "forced_yes": yes_or_no.evasive,
        "forced_yes_rows": for_share(yes_or_no),
    }


def _rows_for_recall(design: Design, share: float, options: PlanOptions) -> float:
    """Estimate the answers at which Fieller's interval for a threshold's recall lies within the precision.

    The interval leaves out a recall once the mean of t·(flagged − that recall) is clearly not 0, where t is
    the sensitive entry of a label vector. The harmless rows are taken to be flagged in the worst way.
    """
    # A plan's labels have equal chances, so the first label and its class stand for all the harmless ones.
    first_and_last = np.array([0, design.K])
    after_label, after_none = design.label_vectors(first_and_last, None)[:, -1] ** 2
    says_none = design.transition(first_and_last)[1, first_and_last]
    harmless, sensitive = says_none * after_none + (1 - says_none) * after_label
    recall, mean, rows = options.recall, share * options.precision, 1.0
    # `screen` works at half of δ, since the same rows choose the threshold.
    delta = options.delta / 2
    for end in (recall - options.precision, recall + options.precision):
        if 0 <= end <= 1:
            farthest = max(end, 1 - end)
            square = share * sensitive * (recall * (1 - end) ** 2 + (1 - recall) * end**2)
            square += (1 - share) * harmless * farthest**2
            by_variance = norm.isf(delta / 2) ** 2 * (square - mean**2) / mean**2
            # No interval is narrower than `Linearised.least_half_width`.
            rows = max(rows, by_variance, design.largest_weight * farthest * math.log(2 / delta) / mean)
    return rows


def _privacy(design: Design, shares: np.ndarray, probabilities: np.ndarray | None) -> dict[str, float]:
    found = {
        "sensitive_given_none": design.sensitive_given_none(shares[-1]),
        "worst_posterior": design.worst_posterior(shares),
        "own_coin": 1 - design.shown_share,
    }
    # Other people's errors protect nobody who is known to answer truly.
    obeyed = design.with_errors(*design.coin_rates)
    for recorded, ending in ((False, ""), (True, "_with_shown")):
        found[f"odds_limit{ending}"] = obeyed.odds_limit(recorded=recorded)
        if probabilities is not None:
            leak = leakage(obeyed, probabilities, recorded=recorded)
            found |= {
                f"leak_{name}{ending}": getattr(leak, name) for name in ("advantage", "odds", "exposed")
            }
            found["exposed_before"] = leak.exposed_before
    return found


def _binomial_reach(n: int, lowest_rate: float, highest_rate: float, delta: float) -> float:
    """Return how far a Clopper–Pearson interval reaches from its estimate, over the likely counts."""
    fewest, most = binom.ppf([_TAIL, 1 - _TAIL], n, [lowest_rate, highest_rate])
    # The reach grows towards a rate of one half, so only a range that comes near it has a peak inside.
    tried = _COUNTS_TRIED if most > 0.25 * n and fewest < 0.75 * n else 2
    reach = 0.0
    for count in np.unique(np.linspace(fewest, most, tried).round()):
        lower, upper = clopper_pearson(int(count), n, delta)
        reach = max(reach, upper - count / n, count / n - lower)
    return reach


def _bernstein_reach(n: int, design: Design, error: float, delta: float) -> float:
    """Return that reach for the certificate of the model whose terms vary most."""
    variance, (low, high) = design.largest_error_variance(error), design.error_range(with_shown=False)
    # A term lies within `high` of the mean, so the sample variance has a standard error of at most this.
    standard_error = high * math.sqrt(variance / n)
    return bernstein_half_width((variance + 2 * standard_error) * n / (n - 1), n, high - low, delta)


def _fewest_rows(reach: Callable[[int], float], precision: float) -> int:
    too_few, enough = 1, 2
    while reach(enough) > precision:
        too_few, enough = enough, 2 * enough
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (middle, enough) if reach(middle) > precision else (too_few, middle)
    return enough
