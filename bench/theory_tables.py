"""The manual's tables and phrases on the theory, from the stored results."""

from collections.abc import Iterator

import pandas as pd

from bench.cramer_rao import prices_and_floors
from bench.stored import signed, stored
from bench.timing import table
from cllbench.report.text import number, size
from theory.claims import ESTIMATE, NET_BOUNDS
from theory.report.frames import exponents
from theory.report.prices import priced

_SIZES = (10**2, 10**3, 10**4, 10**6)
_ON_THE_ERROR = {
    "theorem5": "Theorem 5",
    "theorem5_repaired": "Theorem 5, repaired",
    "offset_tail": "Offset bound",
    "fast_rate": "Fast rate",
    "paired_tail": "Paired bound",
}


def points(
    model: str = "linear", phi: str = "square", method: str = "cl", name: str = "theory"
) -> pd.DataFrame:
    rows = stored(name, "theory.csv")
    return rows[(rows["class"] == model) & (rows["phi"] == phi) & (rows["method"] == method)]


def hardest(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.query("K == 9 and L == 1").set_index("n")


def slack(rows: pd.DataFrame, bound: str) -> pd.Series:
    return rows[bound] / rows["cost_q95" if bound == "cost_bound" else "error_q95"]


def _rounded(value: float) -> str:
    if value > 1e6:
        return "over 10⁶"
    return f"{value:.1f}" if value < 10 else number(float(f"{value:.2g}"))


def _slacks(rows: pd.DataFrame, bound: str, sizes: tuple[int, ...] = _SIZES) -> list[str]:
    return [_rounded(value) for value in slack(rows, bound)[list(sizes)]]


def _headings(sizes: tuple[int, ...] = _SIZES) -> list[str]:
    return [f"n = {size(n)}" for n in sizes]


def slacks() -> str:
    rows = hardest(points())
    bounds = _ON_THE_ERROR | {"cost_bound": "Cost bound"}
    return table(["Slack", *_headings()], [[name, *_slacks(rows, bound)] for bound, name in bounds.items()])


def other_settings() -> str:
    """The slack of the paired bound in other classes, and at other norm limits."""
    sizes, lines = (10**2, 10**3, 10**6), []
    for model, phi in (("linear", "square"), ("linear", "logistic"), ("table", "square")):
        both = pd.concat([points(model, phi), points(model, phi, name="theory/norms")])
        for B, found in both.groupby("B"):
            rows = hardest(found)
            marks = [" ‡" * (kind == ESTIMATE) for kind in rows["error_kind"][list(sizes)]]
            cells = map("".join, zip(_slacks(rows, "paired_tail", sizes), marks, strict=True))
            lines.append([f"`{model}`", phi, f"{B:g}", *cells])
    return table(["Class", "φ", "B", *_headings(sizes)], lines)


def rates() -> str:
    rows = points()
    names = {"error_mean": "The error of `cl`"} | _ON_THE_ERROR
    lines = [[name, *(signed(e, 2) for e in exponents(rows, rows[c]).values())] for c, name in names.items()]
    return table(["Exponent", "of n", "of K", "of L"], lines)


def prices() -> str:
    found = priced(stored("theory/estimators", "theory.csv")).set_index(["method", "L", "n"])["price"]
    places = [(L, n) for L in (1, 3) for n in (10**4, 10**6)]
    lines = [
        [f"`{method}`", *(_rounded(found[method, L, n]) for L, n in places)]
        for method in ("cl", "cl-relu", "cl-guided", "cl-released", "forward", "likelihood")
    ]
    return table(["Price", *(f"L = {L}, n = {size(n)}" for L, n in places)], lines)


def largest_nets() -> pd.DataFrame:
    rows = stored("bounds", "bounds.csv").query("L == 1 and n == n.max()")
    return rows.groupby(["bound", "model"])[["value", "test_error"]].mean()


def nets() -> str:
    means = largest_nets()
    lines = [
        [
            f"`{bound}`",
            *(
                f"{v:.3f}" if v < 1 else number(v)
                for model in ("linear", "mlp")
                for v in means.loc[bound, model]
            ),
        ]
        for bound in NET_BOUNDS
    ]
    return table(["Bound", "For `linear`", "Its test error", "For `mlp`", "Its test error"], lines)


def _span(values: pd.Series, form: str) -> str:
    return f"{values.min():{form}} to {values.max():{form}}"


def statements() -> Iterator[str]:
    yield from (slacks(), other_settings(), rates(), prices(), prices_and_floors(), nets())
    cl, released = hardest(points()), hardest(points(method="cl-released"))
    yield f"Predicting 0 has an error of {cl['trivial_error'].iloc[0]:.2f}"
    yield f"is {released.at[1000, 'error_mean']:.3f}, against {cl.at[1000, 'error_mean']:.3f} for `cl`"
    broken = stored("theory", "theory.csv").query("method == 'cl-released' and theorem5_exceeded > 0")
    yield f"never broke Theorem 5 below n = {size(broken['n'].min())}"
    costs = slack(hardest(points(name="theory/norms").query("B == 1")), "cost_bound")
    yield f"its slack is {_span(costs, '.0f')}"

    rows = points().query("K == 9")
    settled, small = rows.query("n >= 1e5"), rows.query("n >= 1e3")
    yield f"is {_span(settled['predicted'] / settled['error_mean'], '.2f')} times the mean error"
    yield f"but {cl.at[10**4, 'predicted'] / cl.at[10**4, 'error_mean']:.1f} times at 10⁴"
    yield f"averages {_span(small['refit_estimate'] / small['error_mean'], '.2f')} times the mean error"
    yield f"and {cl.at[100, 'refit_estimate'] / cl.at[100, 'error_mean']:.1f} times at 10²"
    everything = stored("theory", "theory.csv")
    shares = everything["rademacher"] / everything["rademacher_upper"]
    for model, share in shares.groupby(everything["class"]):
        yield f"{_span(100 * share, '.0f')}% for `{model}`"
    bounds = stored("bounds", "bounds.csv").query("bound == 'held-out'")
    yield f"below the test error in {(bounds['value'] < bounds['test_error']).sum()} of {len(bounds)} runs"
