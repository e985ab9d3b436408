"""The sensitive class's score against n·π·L/K, from the stored results: python -m bench.rare_classes

It prints the manual's table, and draws its figure.
"""

import pandas as pd

from bench.reference import RESULTS
from bench.reference_tables import PANEL
from bench.stored import stored
from bench.timing import table
from cllbench.report.style import legend_below, panel_figure, paper_style
from cllbench.survey.planning import ANSWERS_TO_LEARN

_KINDS = {"no": "answers alone", "yes": "shown sets"}
_BINS = {"under 5": 0, "5 to 20": 5, "20 or more": ANSWERS_TO_LEARN}


def kept_precision() -> pd.DataFrame:
    """For each point, `cllbench`'s average precision as a percentage of that with true labels."""
    cells = stored("scarce").eval("answers = n * prior * L / K")
    means = cells.pivot_table("sensitive_ap", ["data", "answers", "recorded"], "method")
    return (100 * means["cllbench"] / means["supervised"]).rename("kept").reset_index()


def by_answers() -> str:
    points = kept_precision()
    bins = pd.cut(points["answers"], [*_BINS.values(), float("inf")], right=False, labels=list(_BINS))
    rows = []
    for name, part in points.groupby(bins, observed=True):
        kept = [part.loc[part["recorded"] == kind, "kept"] for kind in _KINDS]
        rows.append(
            (name, len(kept[0]), *(f"{figure:.0f}%" for one in kept for figure in (one.median(), one.min())))
        )
    return table(("n·π·L/K", "Points", "Answers alone: median", "least", "Shown sets: median", "least"), rows)


def draw() -> None:
    points = kept_precision()
    with paper_style():
        figure, panels = panel_figure(2, sharey=True)
        for axes, (kind, title) in zip(panels, _KINDS.items(), strict=True):
            for (data, part), marker in zip(
                points[points["recorded"] == kind].groupby("data"), "osD^vP<X", strict=True
            ):
                axes.plot(part["answers"], part["kept"], marker, label=PANEL[data], clip_on=False)
            axes.axvline(ANSWERS_TO_LEARN, color="0.4", linewidth=0.7)
            axes.set(title=title, xscale="log", xlabel="n·π·L/K", ylim=(0, 102))
            axes.xaxis.set_major_formatter("{x:g}")
        panels[0].set_ylabel("average precision,\n% of that with true labels")
        legend_below(figure)
        (RESULTS / "scarce/figures").mkdir(exist_ok=True)
        figure.savefig(RESULTS / "scarce/figures/rare_classes.png")


if __name__ == "__main__":
    print(by_answers())
    draw()
