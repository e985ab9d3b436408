"""Draws the manual's figures that span several of the stored results: python -m bench.figures"""

from matplotlib.figure import Figure

from bench.reference import REMOVED, REMOVED_WITHOUT_SETS, RESULTS
from bench.reference_tables import PANEL, PAPER, ablated, on_panel
from cllbench.report.sections.comparison import t_half_width
from cllbench.report.style import legend_below, panel_figure, paper_style

_SETTINGS = {"unrecorded": "answers alone", "panel": "shown sets"}


def sensitive_f1() -> Figure:
    figure, panels = panel_figure(2, panel_height=2.7, sharex=True, sharey=True)
    for axes, (name, title) in zip(panels, _SETTINGS.items(), strict=True):
        means = on_panel("sensitive_f1", name).groupby("data").mean().loc[list(PANEL)]
        others = means.drop(columns=[*PAPER, "cllbench", "supervised"])
        series = {
            "the paper's best": (means[PAPER].max(axis=1), "s", "#0072b2", "white"),
            "the best other method": (others.max(axis=1), "^", "#00875a", "white"),
            "cllbench": (means["cllbench"], "o", "#d55e00", "#d55e00"),
            "true labels": (means["supervised"], "|", "black", "black"),
        }
        for label, (values, marker, colour, fill) in series.items():
            look = {"color": colour, "markerfacecolor": fill, "markersize": 9 if marker == "|" else 4.5}
            axes.plot(values, list(PANEL.values()), marker, label=label, clip_on=False, **look)
        axes.set(title=title, xlabel="F1 of the sensitive class (%)", xlim=(0, 100))
    panels[0].invert_yaxis()
    legend_below(figure)
    return figure


def ablation() -> Figure:
    figure, panels = panel_figure(2, panel_height=4.2, sharey=True)
    sets = {
        "digits": "o",
        "skewed-digits": "s",
        "friedman": "D",
        "letter": "^",
        "vowel": "v",
        "duplicates": "P",
    }
    studies = {
        "shown sets": ("ablation", REMOVED),
        "answers alone": ("unrecorded/ablation", REMOVED_WITHOUT_SETS),
    }
    for axes, (title, (name, parts)) in zip(panels, studies.items(), strict=True):
        found = ablated(name=name)
        for place, (data, marker) in enumerate(sets.items()):
            # That study has no whole method on letter, where it is the panel's.
            if data not in found.index or found.loc[data, "cllbench"].isna().all():
                continue
            changes = found.loc[data, list(parts)].sub(found.loc[data, "cllbench"], axis=0)
            rows = [row + 0.13 * (place - 2.5) for row in range(len(parts))]
            look = {"color": f"C{place}", "markersize": 3, "linewidth": 0.7, "label": data}
            axes.errorbar(
                changes.mean(), rows, xerr=changes.apply(t_half_width).fillna(0), fmt=marker, **look
            )
        axes.axvline(0, color="0.3", linewidth=0.7)
        axes.set(title=title, xlabel="change in accuracy without that part (points)")
    labels = [f"{part}\n{flag}" for part, flag in REMOVED_WITHOUT_SETS.items()]
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].invert_yaxis()
    legend_below(figure)
    return figure


if __name__ == "__main__":
    for name, draw in {"panel": sensitive_f1, "ablation": ablation}.items():
        (RESULTS / name / "figures").mkdir(exist_ok=True)
        with paper_style():
            draw().savefig(RESULTS / name / "figures" / f"{draw.__name__}.png")
