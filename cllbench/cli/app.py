"""The list of commands. A command returns its exit status, or None for 0."""

import typer

from cllbench.cli import catalogue, report, run, survey, theory


def build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

    @app.callback()
    def _root() -> None:
        """Benchmark, check and use learning from concealed labels."""

    app.command()(run.run)
    app.command()(theory.theory)
    app.command()(theory.bounds)
    app.command("list")(catalogue.list_names)
    app.command()(catalogue.check)
    app.command()(report.report)
    app.command()(report.status)
    survey.register(app)
    return app
