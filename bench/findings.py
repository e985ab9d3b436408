"""The tables of docs/findings.md, from the results.csv files under results/: python -m bench.findings"""

import sys
from pathlib import Path

import pandas as pd
from scipy import stats

from bench.timing import table
from cllbench.report.price import rows_needed

PAPER = ["cl", "cl-relu", "cl-abs", "cl-released", "cl-released-abs"]
GRIDS, FULL_RECIPE = ("digits", "letter", "fashion"), ("digits", "letter", "fashion-long")
POINT = ["K", "L", "n"]


def scores(root: Path, name: str, column: str = "accuracy") -> pd.DataFrame:
    """Percentages, with a row for each (K, L, n, seed) and a column for each method."""
    return 100 * pd.read_csv(root / name / "results.csv").pivot(
        index=[*POINT, "seed"], columns="method", values=column
    )


def half_width(values: pd.Series) -> float:
    return float(stats.t.ppf(0.975, len(values) - 1) * values.sem())


def interval(values: pd.Series, sign: str = "") -> str:
    return f"{values.mean():{sign}.1f} ± {half_width(values):.1f}".replace("-", "−")


def most_concealed(found: pd.DataFrame) -> pd.DataFrame:
    """The largest K, L = 1 and all rows."""
    return found.loc[max(point[:3] for point in found.index if point[1] == 1)]


def headline(root: Path) -> str:
    rows = []
    for name in FULL_RECIPE:
        found = most_concealed(scores(root, name))
        best, ours = found[PAPER].mean().idxmax(), found["cllbench"]
        closed = (ours - found[best]).mean() / (found["supervised"] - found[best]).mean()
        means = [interval(found[method]) for method in ("likelihood", "cllbench", "supervised")]
        paired = [interval(ours - found[method], "+") for method in ("likelihood", best)]
        rows.append(
            [name, len(found), f"{interval(found[best])} (`{best}`)", *means, *paired, f"{closed:.0%}"]
        )
    heading = ["data", "seeds", "paper's best", "`likelihood`", "`cllbench`", "`supervised`"]
    return table([*heading, "− `likelihood`", "− paper's best", "gap closed"], rows)


def every_method(root: Path) -> str:
    columns = []
    for name in GRIDS:
        found = scores(root, name)
        ranks = found.drop(columns="supervised").groupby(POINT).mean().rank(axis=1, ascending=False).mean()
        bias = (scores(root, name, "oracle") - found).mean()
        columns.append(pd.concat([most_concealed(found).mean(), ranks, bias], axis=1))
    merged = pd.concat(columns, axis=1).iloc[:, [0, 3, 6, 1, 4, 7, 2, 5, 8]]
    merged = merged.loc[merged.iloc[:, 3:6].sum(axis=1, min_count=1).sort_values().index]
    heading = [f"{what}: {name}" for what in ("accuracy", "rank", "selection bias") for name in GRIDS]
    rows = [
        [f"`{method}`", *("" if pd.isna(v) else f"{v:.1f}" for v in row)] for method, row in merged.iterrows()
    ]
    return table(["method", *heading], rows)


def duels(root: Path) -> str:
    """At how many grid points the first method is ahead or behind, and clearly so by the paired interval."""
    rows = []
    pairs = [("cllbench", other) for other in ("likelihood", "proden")] + [("likelihood", "paper's best")]
    for first, second in [*pairs, ("cl-relu", "forward"), ("cl-relu", "cl-released"), ("cl", "cl-released")]:
        for name in GRIDS:
            ahead, clear_wins, losses, points = 0, 0, [], scores(root, name).groupby(POINT)
            for point, found in points:
                gain = found[first] - found[second if second in found else found[PAPER].mean().idxmax()]
                ahead += gain.mean() > 0
                clear_wins += gain.mean() > half_width(gain)
                if gain.mean() < -half_width(gain):
                    losses.append(f"({', '.join(map(str, point))}): {interval(gain, '+')}")
            rows.append(
                [f"{first} against {second}", name, len(points), ahead, clear_wins, "; ".join(losses)]
            )
    return table(["duel", "data", "points", "ahead", "clearly ahead", "clearly behind at (K, L, n)"], rows)


def prices(root: Path) -> str:
    """The rows needed at L = 1 over those at the largest L: for training alone, and with validation."""
    rows = []
    for name in GRIDS:
        found = pd.read_csv(root / name / "results.csv")
        found = found[found["K"] == found["K"].max()]
        means = found.groupby(["method", "L", "n"])[["accuracy", "n_validation"]].mean().reset_index("n")
        cells = []
        for method in ("cl", "cl-relu", "likelihood", "cllbench"):
            curves = [means.loc[method, L] for L in (1, found["L"].max())]
            target, factors = curves[0]["accuracy"].iloc[-1], []
            for weight in (0, 1):
                (most, _), (least, relation) = (
                    rows_needed(
                        (c["n"] + weight * c["n_validation"]).to_numpy(), c["accuracy"].to_numpy(), target
                    )
                    for c in curves
                )
                factors.append(f"{'≥ ' * (relation == '≤')}{most / least:.1f}")
            cells.append("{} ({})".format(*factors))
        rows.append([name, found["L"].max(), *cells])
    return table(["data", "K/L grows", "`cl`", "`cl-relu`", "`likelihood`", "`cllbench`"], rows)


def further_baselines(root: Path) -> str:
    found = pd.read_csv(root / "baselines" / "results.csv")
    found[["accuracy", "sensitive_f1"]] *= 100
    rows = [
        [f"`{method}`", own["trials"].max()]
        + [
            text
            for _, of in own.groupby("data")
            for text in (interval(of["accuracy"]), f"{of['sensitive_f1'].mean():.0f}")
        ]
        for method, own in sorted(
            found.groupby("method"), key=lambda item: -item[1].groupby("data")["accuracy"].mean().sum()
        )
    ]
    return table(["Method", "Trials", "digits", "F1", "letter", "F1"], rows)


def errors(root: Path, kind: str) -> str:
    """Each method's accuracy, sensitive recall and coverage at each rate of one error, told and not."""
    found = pd.read_csv(root / kind / "results.csv")
    found["covered"] = (1 - found["accuracy"]).between(found["error_lower"], found["error_upper"])
    means = 100 * found.pivot_table(["accuracy", "sensitive_recall", "covered"], "method", [kind, "told"])
    accuracy = 100 * found.pivot(index=["method", "seed"], columns=[kind, "told"], values="accuracy")
    rows = [
        [
            f"`{method}`",
            *(f"{value:.1f}" for value in row),
            *(interval(own[rate, "yes"] - own[rate, "no"], "+") for rate in (0.05, 0.1)),
        ]
        for method, row in means.sort_values(("accuracy", 0, "yes"), ascending=False).iterrows()
        for own in [accuracy.loc[method]]
    ]
    heading = [f"{score}, {rate:.0%}, told {told}" for score, rate, told in means.columns]
    return table([kind, *heading, "telling adds at 5%", "at 10%"], rows)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
    print(
        headline(folder),
        every_method(folder),
        duels(folder),
        prices(folder),
        further_baselines(folder),
        sep="\n",
    )
    print(errors(folder, "evasive"), errors(folder, "careless"), sep="\n")
