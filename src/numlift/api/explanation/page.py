"""Formatting an explanation, as text and as HTML."""

from __future__ import annotations

import html
import linecache
import os
from collections.abc import Iterator, Mapping, Sequence

from numlift.engines.base import Finding, Part
from numlift.ir import Program, SourceLine

_LINES_SHOWN = 12

_STYLE = """
.numlift { font: 14px system-ui, sans-serif; }
.numlift summary { font-weight: 600; margin: 8px 0 4px; cursor: pointer; }
.numlift pre, .numlift code { font: 12px ui-monospace, monospace; }
.numlift pre { overflow-x: auto; }
.numlift ul { margin: 0; }
.numlift .part { border: 1px solid #8888; border-left: 4px solid #888; border-radius: 4px;
  margin: 6px 0; padding: 6px 10px; background: #8881; }
.numlift .part.vectors { border-left-color: #2a9d6f; }
.numlift .part.threaded { border-left-color: #3b7dd8; }
.numlift .trait { border: 1px solid #8888; border-radius: 9px; font-size: 12px;
  margin-left: 6px; padding: 0 7px; }
.numlift .quiet { opacity: 0.7; }
"""


def _line(source: SourceLine) -> str:
    code = linecache.getline(source.file, source.line).strip()
    return f"{os.path.basename(source.file)}:{source.line}  {code}".rstrip()


def _lines(part: Part) -> list[str]:
    more = len(part.sources) - _LINES_SHOWN
    return [*map(_line, part.sources[:_LINES_SHOWN]), *[f"and {more} more lines"] * (more > 0)]


def _operations(part: Part) -> str:
    return ", ".join(f"{count} {name}" for name, count in part.operations.most_common())


def _part_as_text(part: Part) -> Iterator[str]:
    yield ", ".join([part.title, *part.traits]) + (
        f": {_operations(part)}" if part.operations else ""
    )
    yield from (f"  | {line}" for line in _lines(part))
    yield from (f"  {line}" for inner in part.inside for line in _part_as_text(inner))


def as_text(
    name: str, program: Program, parts: Sequence[Part], sections: Mapping[str, Sequence[Finding]]
) -> str:
    bodies = {
        f"Program of {name}": program.text(sources=True).splitlines(),
        "Loops": [line for part in parts for line in _part_as_text(part)],
    }
    for title, findings in sections.items():
        bodies[title] = [f"{text}  | {_line(at)}" if at else text for text, at in findings]
    return "\n\n".join(
        "\n  ".join([title, *(lines or ["none"])]) for title, lines in bodies.items()
    )


def _tag(name: str, text: str, classes: str = "") -> str:
    """All of the user's text goes through here."""
    return f'<{name} class="{classes}">{html.escape(text)}</{name}>'


def _part_as_html(part: Part) -> str:
    kinds = [kind for kind in ("threaded", "vectors") if any(kind in t for t in part.traits)]
    pieces = [_tag("b", part.title), *(_tag("span", trait, "trait") for trait in part.traits)]
    pieces.append(_tag("div", _operations(part), "quiet"))
    pieces += (f"<div>{_tag('code', line)}</div>" for line in _lines(part))
    pieces += map(_part_as_html, part.inside)
    return f'<div class="part {" ".join(kinds)}">{"".join(pieces)}</div>'


def as_html(
    name: str, program: Program, parts: Sequence[Part], sections: Mapping[str, Sequence[Finding]]
) -> str:
    def section(title: str, body: str, is_open: bool = True) -> str:
        shown = body or _tag("div", "none", "quiet")
        return f"<details{' open' * is_open}>{_tag('summary', title)}{shown}</details>"

    def item(finding: Finding) -> str:
        line = _tag("code", _line(finding.source), "quiet") if finding.source else ""
        return f"<li>{_tag('span', finding.text)} &ensp;{line}</li>"

    pieces = [
        section(f"Program of {name}", _tag("pre", program.text(sources=True)), False),
        section("Loops", "".join(map(_part_as_html, parts))),
    ]
    for title, findings in sections.items():
        pieces.append(
            section(title, f"<ul>{''.join(map(item, findings))}</ul>" if findings else "")
        )
    return f'<div class="numlift"><style>{_STYLE}</style>{"".join(pieces)}</div>'
