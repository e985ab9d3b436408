"""The concealing mechanism: how sets are drawn, how people answer, and the chance of each answer.

docs/designs.md has the formulas. This module does without torch, so that a report need not load it.
"""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cllbench import limits
from cllbench.errors import InputError
from cllbench.limits import checked_rate
from cllbench.mechanism import privacy, unbiased
from cllbench.mechanism.intervals import binomial_outlier
from cllbench.mechanism.sizes import ROUNDING, MeanSize, checked_chances, checked_size_counts, is_whole

_KEYS_AT_ONCE = 1 << 22


@dataclass(frozen=True, init=False, repr=False)
class Design:
    """How each row's shown set is drawn, and how the respondent answers.

    Args:
        K: the number of insensitive classes.
        L: how many of them a row is shown, or a list of equally likely sizes.
        chances: (K,), each label's chance of being shown. They sum to L, which must be one size.
        evasive: the chance that a respondent says "none" although their label is shown.
        careless: the chance that a respondent picks at random among the shown labels and "none".

    These five are also attributes, with the mean size as `L`; `sizes` holds the distinct sizes. The methods
    are private to the package.
    """

    K: int
    evasive: float
    careless: float
    # Each size, and how often it occurs relative to the others.
    _size_counts: tuple[tuple[int, int], ...]
    # None where every label has the same.
    _chances: tuple[float, ...] | None
    # Only where the chances were counted on a sheet: each label's mean of 1/(|Y|+1) over the sets Y with it.
    _counted_guesses: tuple[float, ...] | None
    # 1 if everyone is also shown a label that nobody holds. To pick it counts as the answer "none".
    _decoys: int = 0

    def __init__(
        self,
        K: int,
        L: float | Iterable[int],
        *,
        chances: Any = None,
        evasive: float = 0.0,
        careless: float = 0.0,
    ) -> None:
        if not is_whole(K) or K < 1:
            raise InputError(f"K must be a whole number of 1 or more, got {K!r}")
        limits.require_at_most("classes", K + 1, limits.CLASSES)
        counts = checked_size_counts(L, K)
        object.__setattr__(self, "K", int(K))
        object.__setattr__(self, "evasive", checked_rate("evasive", evasive))
        object.__setattr__(self, "careless", checked_rate("careless", careless))
        object.__setattr__(self, "_size_counts", counts)
        object.__setattr__(self, "_chances", checked_chances(chances, K, counts))
        object.__setattr__(self, "_counted_guesses", None)

    @classmethod
    def of_cell(cls, cell: Mapping[str, Any]) -> Self:
        """Build the design from a grid's columns K, L, spread, skew, evasive and careless."""
        K, L, spread, skew = cell["K"], cell["L"], cell["spread"], cell["skew"]
        if not 1 <= L - spread <= L + spread <= K:
            sizes = f"L = {L} with a spread of {spread}" if spread else f"L = {L}"
            raise InputError(f"{sizes} is outside 1..K = 1..{K}")
        chances = None
        if skew != 1:
            if spread or K == 1:
                need = "sets of one size, and so no spread" if spread else "K > 1"
                raise InputError(f"a skew needs {need}")
            rising = np.linspace(1, skew, K)
            chances = rising * (L / rising.sum())
            if chances.max() > 1 + ROUNDING:
                raise InputError(f"a skew of {skew:g} at K = {K} and L = {L} needs a chance above 1")
        rates = {"evasive": cell["evasive"], "careless": cell["careless"]}
        return cls(K, range(L - spread, L + spread + 1), chances=chances, **rates)

    @classmethod
    def of_sheet(cls, shown: np.ndarray) -> Self:
        """Read the design from (n, K) shown sets. Chances count as equal unless a test rejects that."""
        sizes, counts = shown.sum(1), shown.sum(0)
        design = cls(shown.shape[1], sizes)
        if binomial_outlier(counts, len(shown), design.chances) is None:
            return design
        if not counts.all():
            raise InputError(
                f"label {counts.argmin()} is never shown in {len(shown):,} rows whose labels are shown "
                "unequally, so it has a chance of 0. If its chance is known, state the design"
            )
        return design.counted_on(shown)

    def counted_on(self, shown: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Return the design with the chances that these shown sets have, each with its weight."""
        weights = np.ones(len(shown)) if weights is None else weights
        counts = np.einsum("i,ij->j", weights, shown)
        guesses = np.einsum("i,ij->j", weights / self.options(shown.sum(1)), shown) / counts
        chances = counts / weights.sum()
        return self._with(_chances=tuple(chances.tolist()), _counted_guesses=tuple(guesses.tolist()))

    def with_decoy(self, shown: np.ndarray | None) -> Self:
        """Add a decoy to the design of these shown sets."""
        design = self._with(_decoys=1)
        return design.counted_on(shown) if shown is not None and self.has_counted_chances else design

    def without_errors(self) -> Self:
        """Return the design with truthful answers, as someone who is not told the rates assumes it."""
        return self.with_errors(0.0, 0.0)

    def with_errors(self, evasive: float, careless: float) -> Self:
        return self._with(
            evasive=checked_rate("evasive", evasive), careless=checked_rate("careless", careless)
        )

    def _with(self, **fields: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(fields)
        return changed

    def __repr__(self) -> str:
        sizes = [size for size, count in self._size_counts for _ in range(min(count, 13))]
        L = sizes[0] if len(sizes) == 1 else sizes if len(sizes) <= 12 else f"{self.L:g} on average"
        parts = [f"K={self.K}", f"L={L}"]
        if self._chances:
            chances = np.array2string(self.chances, 999, 3, separator=", ", threshold=12)
            parts.append(f"chances={chances}" + (" as counted" if self.has_counted_chances else ""))
        rates = {"evasive": self.evasive, "careless": self.careless}
        parts += [f"{name}={rate:g}" for name, rate in rates.items() if rate]
        return f"Design({', '.join(parts)})"

    # What kind of design it is.

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(size for size, _ in self._size_counts)

    @property
    def L(self) -> float:
        if len(self._size_counts) == 1:
            return self._size_counts[0][0]
        mean = MeanSize(self._mean_size)
        mean.counts = self._size_counts
        return mean

    @property
    def size_shares(self) -> dict[int, float]:
        """The chance of each size."""
        total = sum(count for _, count in self._size_counts)
        return {size: count / total for size, count in self._size_counts}

    @property
    def _mean_size(self) -> float:
        return sum(size * count for size, count in self._size_counts) / sum(c for _, c in self._size_counts)

    @property
    def chances(self) -> np.ndarray:
        return np.array(self._chances or [self.shown_share] * self.K)

    def inverse_chances(self) -> tuple[float, ...]:
        """Return them as plain numbers, which torch.compile can trace."""
        return (self.rho,) * self.K if self._chances is None else tuple(1 / c for c in self._chances)

    @property
    def has_equal_chances(self) -> bool:
        return self._chances is None

    @property
    def has_counted_chances(self) -> bool:
        """Whether the chances are estimates, which makes every interval approximate."""
        return self._counted_guesses is not None

    @property
    def has_decoy(self) -> bool:
        return bool(self._decoys)

    @property
    def is_truthful(self) -> bool:
        return self.evasive == self.careless == 0

    @property
    def coin_rates(self) -> tuple[float, float]:
        """The evasive and careless rates that a coin forces: the larger one, if all labels are shown."""
        if self.sizes != (self.K,):
            return 0.0, 0.0
        return (self.evasive, 0.0) if self.evasive >= self.careless else (0.0, self.careless)

    @property
    def shown_share(self) -> float:
        """L/K: the mean chance of a label."""
        return self._mean_size / self.K

    @property
    def rho(self) -> float:
        """The paper's ρ = K/L, for the formulas that have no general form."""
        return self.K / self._mean_size

    def options(self, sizes: Any) -> Any:
        """Return how many options come with shown sets of these sizes, with "none" and any decoy."""
        return sizes + (1 + self._decoys)

    # Simulation.

    def draw_shown(self, n: int, seed: int | None) -> np.ndarray:
        """Draw (n, K) booleans. A row's set depends on the seed and its position, not on the error rates."""
        limits.require_at_most("rows x labels", n * self.K, limits.VALUES)
        generator = np.random.default_rng(seed)
        # One more number a row sets its size, or where its systematic sample starts.
        extra = generator.spawn(1)[0]
        shown = np.zeros((n, self.K), dtype=bool)
        step = max(1, _KEYS_AT_ONCE // self.K)
        for start in range(0, n, step):
            block = shown[start : start + step]
            keys = generator.random(block.shape)
            if self._chances is None and len(self.sizes) == 1:
                (L,) = self.sizes
                chosen = keys.argmin(1)[:, None] if L == 1 else keys.argpartition(L - 1, axis=1)[:, :L]
                np.put_along_axis(block, chosen, True, axis=1)
            else:
                order = keys.argsort(1)
                np.put_along_axis(block, order, self._taken(order, extra.random((len(block), 1))), axis=1)
        return shown

    def _taken(self, order: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Return which places of each row's random order of the labels are shown."""
        if self._chances is None:
            sizes, counts = np.array(self._size_counts).T
            drawn = np.searchsorted(counts.cumsum(), uniform * counts.sum(), "right")
            return np.arange(self.K) < sizes[drawn]
        # Systematic sampling: the chances lie end to end, and L points one apart pick among them.
        ends = self.chances[order].cumsum(1)
        ends[:, -1] = self.L
        return np.diff(np.ceil(ends - uniform), axis=1, prepend=0) > 0

    def draw_answers(self, y: np.ndarray, shown: np.ndarray, seed: int | None) -> np.ndarray:
        """Draw (n,) answers. With one seed, a row that errs at some rate errs alike at every higher one."""
        K = self.K
        answers = np.where((y < K) & shown[np.arange(len(y)), np.minimum(y, K - 1)], y, K)
        if not self.is_truthful:
            evades, guesses, pick = np.random.default_rng(seed).spawn(2)[1].random((len(y), 3)).T
            answers[evades < self.evasive] = K
            rows = np.flatnonzero(guesses < self.careless)
            ranks = shown[rows].cumsum(1, dtype=np.int16)
            # The option after the last shown label is "none".
            answers[rows] = (ranks <= np.floor(pick[rows] * self.options(ranks[:, -1]))[:, None]).sum(1)
        return answers

    # Likelihoods.

    def likelihood_weights(self, answered: Any, sizes: Any) -> tuple[Any, Any]:
        """Return P(answer | class, shown set) for a class that the answer leaves possible, and for another.

        `answered` (0 or 1) and `sizes` are floats: numbers, arrays or tensors.
        """
        guess, attentive = self.careless / self.options(sizes), 1 - self.careless
        if self._decoys:
            guess = guess * (2 - answered)
        return (
            attentive * (1 - self.evasive * answered) + guess,
            attentive * self.evasive * (1 - answered) + guess,
        )

    def likelihoods(self, answers: np.ndarray, shown: np.ndarray | None) -> np.ndarray:
        """Return P(answer | class) as (n, K+1), given the shown set if it is known."""
        if shown is None:
            return self.transition(answers)
        answered = (answers < self.K)[:, None]
        unshown = np.column_stack([~shown, np.ones(len(shown), bool)])
        possible = np.where(answered, answers[:, None] == np.arange(self.K + 1), unshown)
        return np.where(possible, *self.likelihood_weights(1.0 * answered, shown.sum(1, keepdims=True)))

    def transition(self, answers: np.ndarray) -> np.ndarray:
        """Return P(answer | class) as (n, K+1), for when the shown set is not known."""
        named, guessed = np.append(self.named_rates(), 0), self.guess_rates()
        after_none = (1 - guessed.sum() - named).clip(min=0)
        truthful = (answers[:, None] == np.arange(self.K + 1)) * named
        after_label = truthful + np.append(guessed, 0)[answers, None]
        return np.where((answers == self.K)[:, None], after_none, after_label)

    def named_rates(self) -> np.ndarray:
        """Return how often a row of each of the K classes names it truthfully."""
        return self.truthful_rate * self.chances

    def guess_rates(self) -> np.ndarray:
        """Return how often any row names each of the K labels by a careless pick."""
        return self.careless * self.chances * self.guess_chances()

    @property
    def truthful_rate(self) -> float:
        return (1 - self.evasive) * (1 - self.careless)

    def guess_chances(self) -> tuple[float, ...]:
        """Return each label's chance of being a careless row's pick, given that it is shown."""
        picks = sum(count * size / self.options(size) for size, count in self._size_counts)
        return self._counted_guesses or (picks / sum(s * count for s, count in self._size_counts),) * self.K

    # What a sheet should look like.

    def answer_rate(self, sensitive_share: float) -> float:
        """Return the share of rows that name a label. With unequal chances, it is the most that it can be."""
        return float((1 - sensitive_share) * self.named_rates().max() + self.guess_rates().sum())

    def answer_ceiling(self) -> float:
        """Return the highest rate at which any class names a label, even if no member is evasive."""
        return min(1.0, self.with_errors(0.0, self.careless).answer_rate(sensitive_share=0))

    def pair_chance(self) -> float:
        """Return the chance that two given labels are shown together, where the chances are equal."""
        pairs = sum(count * size * (size - 1) for size, count in self._size_counts)
        return pairs / sum(count for _, count in self._size_counts) / (self.K * (self.K - 1))

    @property
    def largest_weight(self) -> float:
        """How far one answer can move a harmless entry of a label vector."""
        return max(self.inverse_chances()) / self.truthful_rate

    # Unbiased estimates.

    answer_weights = unbiased.answer_weights
    label_vectors = unbiased.label_vectors
    error_terms = unbiased.error_terms
    error_range = unbiased.error_range
    largest_error_variance = unbiased.largest_error_variance

    # What an answer reveals.

    sensitive_given_none = privacy.sensitive_given_none
    sensitive_posteriors = privacy.sensitive_posteriors
    worst_posterior = privacy.worst_posterior
    odds_limit = privacy.odds_limit
    epsilon = privacy.epsilon
    careless_rate_for = privacy.careless_rate_for
    forced_responses = privacy.forced_responses


def stated_design(K: Any, L: Any, design: object) -> Design:
    """Return `design`, or else the one that K and L state. Given beside a design, they must agree with it."""
    if design is None:
        if K is None or L is None:
            raise InputError(f"give {'K and L' if K is None else 'L'}, or else design")
        return Design(K, L)
    if not isinstance(design, Design):
        raise InputError(f"design must be a cllbench.Design, got {type(design).__name__}")
    if K is not None and K != design.K:
        raise InputError(f"K is {K} here, but the design is {design}")
    if L is not None and Design(design.K, L).L != design.L:
        raise InputError(f"L is {L} here, but the design is {design}")
    return design
