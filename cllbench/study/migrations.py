"""Reading what an earlier format stored as today's."""

from typing import Any

from cllbench.study.columns import IDEAL_DESIGN


def run_cell_of_format_1(cell: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew one design, held the rates as text, and did not say what a method needs."""
    rates = [float(rate) for rate in cell["rates"].split(",")]
    # No other method could be given true labels through the public interface.
    needs = "true labels" if cell["method"] == "supervised" else None
    return cell | IDEAL_DESIGN | {"rates": rates, "needs": needs}
