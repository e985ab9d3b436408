"""The theory experiment's tables and figures. They read stored records, and load no torch."""

import pandas as pd

from cllbench.document.blocks import Section
from cllbench.study.loading import Study
from theory.report.frames import Measured, bound_rows, check_rows, repeat_rows, rounded, theory_rows
from theory.report.verdicts import point_verdicts, verdict_rows
from theory.trained import Trained


def tables(study: Study) -> dict[str, pd.DataFrame]:
    """Each CSV file's name and content."""
    checks = Measured(study).checks
    return {
        "theory.csv": rounded(theory_rows(study.records)),
        "theory_checks.csv": rounded(check_rows(checks.assign(verdict=point_verdicts(checks)))),
        "theory_repeats.csv": rounded(repeat_rows(study.records)),
        "verdicts.csv": rounded(verdict_rows(checks)),
    }


def net_tables(study: Study) -> dict[str, pd.DataFrame]:
    """The same for `cllbench bounds`."""
    return {"bounds.csv": rounded(bound_rows(study.records))}


def net_sections(study: Study) -> list[Section]:
    from theory.report.net_bounds import bound_sections

    return bound_sections(study)


def sections(study: Study, trained: Trained | None) -> list[Section]:
    # Imported here, so that the CSV files are safe before matplotlib loads.
    from theory.report.outline import theory_sections

    return theory_sections(study, trained)
