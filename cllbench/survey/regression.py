"""Logistic regression of the sensitive class, with each row's label vector in place of its label."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, fdtrc, log_expit

from cllbench.messages import quoted
from cllbench.survey.estimates import Sample
from cllbench.survey.intervals import Linearised, Terms
from cllbench.survey.sampling import Sampling

if TYPE_CHECKING:
    from cllbench.survey.formulas import Covariates

_STEPS, _HALVINGS, _REWEIGHTINGS = 100, 30, 4
_TOLERANCE = 1e-8
_LEAST_NOISE = 1e-3
# An interval whose ends differ by this factor says next to nothing.
_WIDEST = 100


class Fitting(NamedTuple):
    efficient: bool = False  # whether rows count for less where concealment's noise drowns them
    correction: bool = True  # whether to allow for there being few clusters

    def corrects(self, sample: Sample) -> bool:
        return self.correction and sample.sampling.has_clusters


def odds_ratios(
    covariates: "Covariates", sample: Sample, fitting: Fitting, delta: float
) -> tuple[pd.DataFrame, list[str]]:
    """Return a row for each term, and sentences on whatever could not be estimated."""
    targets = sample.vectors.map(lambda vectors: vectors[:, -1:])
    rows, set_aside = _within_range(covariates, targets.values[:, 0], sample.sampling.weights)
    logs = log_odds_ratios(covariates.matrix, targets, sample, rows, fitting)
    _, lower, upper = logs.interval(delta)
    lower, upper = np.where(np.isnan(logs.value), [[-np.inf], [np.inf]], [lower, upper])
    with np.errstate(over="ignore"):
        ratios = dict(zip(("odds_ratio", "lower", "upper"), np.exp([logs.value, lower, upper]), strict=True))
    variables = np.array(covariates.variables)
    frame = pd.DataFrame({"term": covariates.terms, **ratios, "se": logs.standard_error})
    frame = frame.assign(p_value=logs.p_value(), n=rows.sum(), df=logs.freedom, variable=variables)
    limit = sample.sampling.freedom(rows) if fitting.corrects(sample) else None
    joint = {name: joint_p_value(logs, variables == name, limit) for name in set(covariates.variables)}
    frame["joint_p_value"] = frame["variable"].map(joint)
    frame["pinned_down"] = (upper - lower) * covariates.spreads <= math.log(_WIDEST)

    notes = _poor_references(covariates, targets, sample)
    if set_aside:
        outside = "The estimated share is 0 or less, or 1 or more,"
        notes.insert(0, f"{outside} in {quoted(set_aside)}: those rows are left out.")
    if np.isnan(logs.value).all() and not set_aside:
        notes.append("The model has no finite fit, as too few cases tell some terms apart. Try fewer terms.")
    if len(unknown := frame["term"][(frame["df"] == 0) & frame["odds_ratio"].notna()]):
        notes.append(
            f"There is no interval for {quoted(list(unknown))}: the terms use up the sample's degrees of "
            "freedom, or rest on a single cluster."
        )
    return frame, notes


def _within_range(
    covariates: "Covariates", targets: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """A category whose share is not within (0, 1) has no finite odds. Without its rows the others may."""
    rows, set_aside = covariates.rows, []
    while outside := [
        name
        for name, members in covariates.categories.items()
        if (kept := members & rows).any() and not 0 < np.average(targets[kept], weights=weights[kept]) < 1
    ]:
        rows = rows & ~np.any([covariates.categories[name] for name in outside], axis=0)
        set_aside += outside
    return rows, set_aside


def _poor_references(covariates: "Covariates", targets: Terms, sample: Sample) -> list[str]:
    """Name a better reference where the log odds of the present one have a standard error above 1."""
    notes = []
    for heading, reference in covariates.references.items():
        precisions = {}
        for level, rows in covariates.levels(heading).items():
            share = sample.mean(targets, rows)
            error = max(share.standard_error[0], share.jump)
            precisions[level] = share.value[0] * (1 - share.value[0]) / error
        best = max(precisions, key=precisions.__getitem__)
        if precisions[reference] < 1 and precisions[best] > 2:
            notes.append(
                f"The reference {heading}={reference} has too few cases, which spoils every term of that "
                f"column. Take {heading}={best} instead: write {covariates.with_reference(heading, best)} "
                "in the formula."
            )
    return notes


def joint_p_value(logs: Linearised, terms: np.ndarray, design_freedom: int | None = None) -> float:
    """Test by Wald's F that those of the terms that have an estimate are all 0.

    Given the design's degrees of freedom, it is the adjusted test of Korn and Graubard (1990).
    """
    terms = terms & ~np.isnan(logs.value)
    count, errors = int(terms.sum()), logs.standard_error[terms]
    if not (count and errors.all() and (freedom := np.broadcast_to(logs.freedom, terms.shape)[terms].min())):
        return math.nan
    scaled, statistics = logs.deviations[:, terms] / errors, logs.value[terms] / errors
    solution, _, rank, _ = np.linalg.lstsq(scaled.T @ scaled, statistics)
    if rank < count:
        return math.nan
    adjustment = 1 - (count - 1) / design_freedom if design_freedom else 1
    return float(fdtrc(count, freedom, adjustment * statistics @ solution / count))


def log_odds_ratios(
    covariates: np.ndarray, targets: Terms, sample: Sample, rows: np.ndarray, fitting: Fitting
) -> Linearised:
    """Solve Σ w·g·z·(t − σ(zᵀb)) = 0 for b, with the sandwich variance. z is 1 and the (n, d) covariates.

    g is 1, or the efficient weight. It uses the (n, 1) targets of the `rows` that a mask picks, and leaves
    the intercept out of the result. A coefficient that the data do not determine is NaN.
    """
    weights, d = sample.sampling.weights * rows, covariates.shape[1]
    if not (used := weights > 0).any():
        return Linearised(np.full(d, np.nan), np.full((1, d), np.nan), 0)
    weights, varies = weights / weights.sum(), np.ptp(covariates[used], axis=0) > 0
    centred = (covariates - weights @ covariates) * varies * used[:, None]
    scales = np.where(varies, np.sqrt(weights @ centred**2), 1)
    z = np.column_stack([used, centred / scales])
    # Fitting in the span of the columns leaves collinear terms undetermined, and the rest intact.
    values, vectors = np.linalg.eigh((z.T * weights) @ z)
    basis = vectors[:, values > 1e-10]
    freedom: Any = max(0, sample.sampling.freedom(rows) - (basis.shape[1] - 1))
    equations = _Equations(z @ basis, targets.values[:, 0], weights)
    root = equations.efficient_root() if fitting.efficient else equations.root()
    if root is None:
        return Linearised(np.full(d, np.nan), np.full((1, d), np.nan), freedom)

    residuals, by_target, expected, observed = equations.at(root)
    scores = equations.z * residuals[:, None]
    determined = np.where((basis[1:] ** 2).sum(1) > 1 - _TOLERANCE, 1 / scales, np.nan)
    to_slopes = basis[1:].T * determined
    sensitivity = np.linalg.inv(equations.information(observed)) @ to_slopes
    if fitting.corrects(sample):
        scores = _corrected(scores, equations.z * np.sqrt(expected)[:, None], sample.sampling)
        # A term that a few clusters determine has no more degrees of freedom than they give.
        clusters = sample.sampling.effective_clusters((equations.z * by_target[:, None] @ sensitivity) ** 2)
        freedom = np.fmin(freedom, np.floor(clusters + _TOLERANCE) - 1).astype(int)
    slopes = targets.map(lambda part: (equations.z * by_target[:, None] * part) @ sensitivity).slopes
    return Linearised(root @ to_slopes, sample.deviations(scores @ sensitivity, slopes), freedom)


def _corrected(scores: np.ndarray, weighted: np.ndarray, sampling: Sampling) -> np.ndarray:
    """Undo the fit's pull towards each cluster: its scores grow by (I − H)^(−1/2), with H its leverage.

    This is the correction of Kauermann and Carroll (2001). `weighted`ᵀ`weighted` is the information.
    """
    whitened, factor = np.linalg.qr(weighted)
    scores = np.linalg.solve(factor.T, scores.T).T
    for rows in filter(len, sampling.cluster_rows()):
        _, singular, directions = np.linalg.svd(whitened[rows], full_matrices=False)
        # Where one cluster alone sets a coefficient, it has no residual to enlarge.
        growth = np.where(singular < 1 - _TOLERANCE, 1 - singular**2, 1) ** -0.5 - 1
        scores[rows] += (scores[rows] @ directions.T * growth) @ directions
    return scores @ factor


class _Equations:
    """The estimating equations. A row's efficient weight is v/(v + noise), with v = σ(1 − σ)."""

    def __init__(self, z: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        self.z, self._targets, self._weights, self._noise = z, targets, weights, 0.0

    def at(self, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's weighted residual, its weight, and its expected and observed information."""
        chances = expit(self.z @ b)
        variances, residuals = chances * (1 - chances), self._targets - chances
        weights, turn = self._weights, 0.0
        if self._noise:
            weights = weights * variances / (variances + self._noise)
            # The weight's logarithm has this derivative in the logit.
            turn = (1 - 2 * chances) * self._noise / (variances + self._noise)
        return weights * residuals, weights, weights * variances, weights * (variances - residuals * turn)

    def information(self, by_row: np.ndarray) -> np.ndarray:
        return (self.z.T * by_row) @ self.z

    def efficient_root(self) -> np.ndarray | None:
        """Estimate the noise that concealment adds to a target, and solve again, a few times over."""
        chances, b = np.full(len(self.z), np.clip(self._weights @ self._targets, 0, 1)), None
        for _ in range(_REWEIGHTINGS):
            excess = (self._targets - chances) ** 2 - chances * (1 - chances)
            self._noise = max(float(self._weights @ excess), _LEAST_NOISE)
            if (b := self.root(b)) is None:
                return None
            chances = expit(self.z @ b)
        return b

    def root(self, start: np.ndarray | None = None) -> np.ndarray | None:
        """Climb the quasi-likelihood by Newton's method. With targets outside [0, 1] it may have no peak."""
        b = np.zeros(self.z.shape[1]) if start is None else start
        for _ in range(_STEPS):
            residuals, _, expected, observed = self.at(b)
            curvatures = map(self.information, (observed, expected))
            curvature = next((found for found in curvatures if np.linalg.eigvalsh(found)[0] > 1e-12), None)
            if curvature is None:
                return None
            step = np.linalg.solve(curvature, self.z.T @ residuals)
            if np.abs(step).max() < _TOLERANCE:
                return b + step
            least = self._objective(b) - 1e-12
            b = b + next(
                (step / 2**k for k in range(_HALVINGS) if self._objective(b + step / 2**k) >= least), 0
            )
        return None

    def _objective(self, b: np.ndarray) -> float:
        """Since v + noise = (σ + a)(1 − σ + a), this is a log likelihood with both chances raised by a."""
        logits, a = self.z @ b, (math.sqrt(1 + 4 * self._noise) - 1) / 2
        yes, no = (np.logaddexp(log_expit(side), math.log(a) if a else -np.inf) for side in (logits, -logits))
        return float(self._weights @ ((self._targets + a) * yes + (1 - self._targets + a) * no))
