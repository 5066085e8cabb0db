"""A paper's table as LaTeX, as Markdown and for the console."""

import re
import textwrap

from tabulate import LATEX_ESCAPE_RULES, tabulate

from byop_lightning.sweeps.names import MU
from byop_lightning.sweeps.paper_table import COLLAPSED, PICKED, Block, Cell, PaperTable

SIGNATURE = "Written by byop_lightning.summarize."
_LATEX_ESCAPES = str.maketrans(
    LATEX_ESCAPE_RULES
    | {MU: r"$\mu$", PICKED: r"$\dagger$", COLLAPSED: r"$\ddagger$", "|": r"\textbar{}"}
    # After the end of a row, LaTeX would take these for its options.
    | {"[": "{[}", "*": "{*}", "\n": " "}
)


def as_latex(table: PaperTable) -> str:
    """Write tabulars for `\\input` within a table. Each shrinks if it is wider than the line."""
    comments = [f"{SIGNATURE} It needs the packages booktabs and graphicx. A caption:"]
    comments += textwrap.wrap(_latex(table.caption), 90)
    tabulars = "\n\\par\\medskip\n".join(map(_tabular, table.blocks))
    return "".join(f"% {line}\n" for line in comments) + tabulars + "\n"


def _tabular(block: Block) -> str:
    scores = [name for _, names in block.groups for name in names]
    headings = []
    rules = ""
    start = 2
    for title, names in block.groups:
        headings.append(rf"\multicolumn{{{len(names)}}}{{c}}{{{_latex(title)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + len(names) - 1}}}"
        start += len(names)
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\small\setlength{\tabcolsep}{3pt}%",
        rf"\begin{{tabular}}{{@{{}}l{'c' * len(scores)}@{{}}}}",
        r"\toprule",
        _latex_row(_latex(block.title), headings),
        rules,
        _latex_row("Method", list(map(_latex, scores))),
    ]
    for title, rows in block.sections:
        lines.append(r"\midrule")
        if title:
            lines.append(
                rf"\multicolumn{{{1 + len(scores)}}}{{@{{}}l}}{{\emph{{{_latex(title)}}}}} \\"
            )
        for name, cells in rows.items():
            lines.append(_latex_row(_latex(name), list(map(_latex_cell, cells))))
            if any(cell.interval for cell in cells):
                intervals = [rf"{{\scriptsize {_with_minus(cell.interval)}}}" for cell in cells]
                lines.append(_latex_row("", intervals))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}"])


def _latex_row(name: str, cells: list[str]) -> str:
    return " & ".join([name, *cells]) + r" \\"


def _latex_cell(cell: Cell) -> str:
    value = _with_minus(cell.value)
    text = rf"\textbf{{{value}}}" if cell.is_best else value
    if cell.deviation:
        text += rf"{{\scriptsize\,$\pm${cell.deviation}}}"
    if cell.marks:
        text += rf"\textsuperscript{{{_latex(cell.marks)}}}"
    return text


def _with_minus(numbers: str) -> str:
    return numbers.replace("-", "$-$")


def _latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def as_markdown(table: PaperTable) -> str:
    parts = []
    for block in table.blocks:
        header = [_markdown(block.title or "Method")]
        for title, scores in block.groups:
            header += [_markdown(f"{title}: {name}" if title else name) for name in scores]
        rows = []
        for title, section in block.sections:
            rows += [[f"*{_markdown(title)}*"]] if title else []
            for name, cells in section.items():
                rows.append([_markdown(name), *(_text(cell, bold="**") for cell in cells)])
        parts.append(tabulate(rows, header, "github", disable_numparse=True))
    return "\n\n".join([*parts, _markdown(table.caption), f"<!-- {SIGNATURE} -->"]) + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"([|<>*`\[\]\\]|\b_|_\b)", r"\\\1", text.replace("\n", " "))


def as_text(table: PaperTable) -> str:
    parts = []
    for block in table.blocks:
        header = [f"{block.title}\nMethod"]
        for title, scores in block.groups:
            header += [f"{'' if place else title}\n{name}" for place, name in enumerate(scores)]
        rows = []
        for title, section in block.sections:
            rows += [[title]] if title else []
            rows += [[name, *map(_text, cells)] for name, cells in section.items()]
        parts.append(tabulate(rows, header, "simple", disable_numparse=True))
    return "\n\n".join([*parts, textwrap.fill(table.caption, 100)])


def _text(cell: Cell, bold: str = "") -> str:
    value = f"{bold}{cell.value}{bold}" if cell.is_best else cell.value
    deviation = cell.deviation and f"± {cell.deviation}"
    return " ".join(filter(None, [value, deviation, cell.interval, cell.marks]))
