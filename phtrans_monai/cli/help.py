"""Help that names each value for what it means, and not for its Python type."""

import re
from typing import Any

from typer.core import TyperCommand


class PlainHelp(TyperCommand):
    """A command whose help shows `INPUTS...` and `--fold FOLD`. A parameter's own `metavar` takes precedence."""

    def get_short_help_str(self, limit: int = 0) -> str:
        """The whole first sentence, which the list of commands then wraps instead of cutting it off."""
        return super().get_short_help_str(len(self.help or ""))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [parameter for parameter in self.params if parameter.param_type_name == "argument"]
        return [*map(_placeholder, arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usage, text = record
                if parameter.param_type_name == "argument":
                    sections["Arguments"].append((_placeholder(parameter), text.removesuffix("[required]")))
                else:
                    sections["Options"].append((re.sub("<.*>", _placeholder(parameter), usage), text))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _placeholder(parameter: Any) -> str:
    return parameter.metavar or parameter.name.upper() + "..." * (parameter.nargs != 1)
