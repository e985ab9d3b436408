"""The theory's tables and figures. They read stored records, and load no torch.

This module makes the CSV files. It does not load matplotlib, so that they are written before any figure.
"""

import pandas as pd

from cllbench.study.results import Study
from theory.report.frames import TheoryResults, bound_rows, check_rows, repeat_rows, rounded, theory_rows
from theory.report.prices import price_rows
from theory.report.verdicts import point_verdicts, verdict_rows


def tables(study: Study) -> dict[str, pd.DataFrame]:
    """Return the name and content of each CSV file of `cllbench theory`."""
    measured = TheoryResults(study)
    checks, prices = measured.checks, price_rows(measured)
    return {
        "theory.csv": rounded(theory_rows(study.records)),
        "theory_checks.csv": rounded(check_rows(checks.assign(verdict=point_verdicts(checks)))),
        "theory_repeats.csv": rounded(repeat_rows(study.records)),
        "verdicts.csv": rounded(verdict_rows(checks)),
    } | ({"theory_prices.csv": rounded(prices)} if len(prices) else {})


def net_tables(study: Study) -> dict[str, pd.DataFrame]:
    """Return the name and content of the CSV file of `cllbench bounds`."""
    return {"bounds.csv": rounded(bound_rows(study.records))}
