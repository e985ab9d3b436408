"""Reading what an earlier format stored as today's."""

from typing import Any

from cllbench.study.columns import IDEAL_DESIGN, USUAL_RECIPE


def run_cell(cell: dict[str, Any], format: int) -> dict[str, Any]:
    """A `run` cell or record, as stored in `format`."""
    for migration in (_from_format_1, _from_format_2)[format - 1 :]:
        cell = migration(cell)
    return cell


def _from_format_1(cell: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew one design, held the rates as text, and did not say what a method needs."""
    rates = [float(rate) for rate in cell["rates"].split(",")]
    # No other method could be given true labels through the public interface.
    needs = "true labels" if cell["method"] == "supervised" else None
    return cell | IDEAL_DESIGN | {"rates": rates, "needs": needs}


def _from_format_2(cell: dict[str, Any]) -> dict[str, Any]:
    """Format 2 knew one optimiser and one hidden layer, and searched only the rates."""
    searched = {"widths": cell["width"] and [cell["width"]], "weight_decays": [cell["weight_decay"]]}
    layers = 1 if cell["model"] == "mlp" else None
    return cell | USUAL_RECIPE | searched | {"layers": layers, "trials": len(cell["rates"])}
