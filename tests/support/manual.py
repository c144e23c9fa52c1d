"""The manual's pages. Run this module to generate its tables of options and problems again."""

import re
from pathlib import Path

import click

from toolspeak.cli.serve import serve
from toolspeak.diagnosis.advice import ADVICE

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def _options():
    yield from (["Option", "Default", "Meaning"], None)
    for option in (option for option in serve.params if isinstance(option, click.Option)):
        name = option.opts[0] + (f" {option.metavar}" if option.metavar else "")
        default = "off" if option.is_flag else option.default if isinstance(option.default, str | int) else ""
        meaning = re.sub(r"--[\w-]+|\w+\.json", r"`\g<0>`", option.help)
        if isinstance(option.type, click.Choice):
            meaning += f" The values are {', '.join(f'`{choice}`' for choice in option.type.choices)}."
        yield [f"`{name}`".replace("|", "\\|"), str(default), meaning]


def _problems():
    yield from (["Kind", "Cause", "Cure"], None)
    for kind, (cause, cure, _, other) in ADVICE.items():
        sentences = cause, cure + (other and f" **Over an upstream:** {other}")
        yield [f"`{kind}`", *(re.sub(r"\{(\w+)\}", r"_\1_", sentence) for sentence in sentences)]


def with_current_tables(text):
    def table(found):
        rows = {"options": _options, "problems": _problems}[found[1]]()
        lines = "".join(f"| {' | '.join(row)} |\n" if row else "|---|---|---|\n" for row in rows)
        return f"<!-- {found[1]} -->\n\n{lines}\n<!-- end -->"

    return re.sub(r"<!-- (options|problems) -->.*?<!-- end -->", table, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page, text in PAGES.items():
        (ROOT / page).write_text(with_current_tables(text), "utf-8")
