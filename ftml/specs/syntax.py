"""YAML's errors in plain words, on the line that needs mending. Its own often name the next."""

import re
from contextlib import suppress

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

_CLOSERS = {"[": "]", "{": "}"}
_KEY = re.compile(r"(?P<lead>[ -]*)(?P<key>[\w.*-]+)(?P<after>:\s|:$|:|\s*=|\s|$)")


def explain(error: MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line, from 1, and the cause."""
    lines, problem, context = [*text.splitlines(), ""], str(error.problem), str(error.context)
    here = (error.problem_mark or error.context_mark).line
    start = error.context_mark.line if error.context_mark else here
    if lines[here].startswith("```"):
        return here + 1, "this line is a Markdown code fence, which is no part of a spec; remove it"
    if "'\\t'" in problem:
        return here + 1, "a tab is not allowed here; indent with spaces"
    if spaced := [number for number in (here - 1, start, here) if "\xa0" in lines[number]]:
        return spaced[0] + 1, "there is a no-break space here; type a plain space in its place"
    if "quoted scalar" in context and "escape" not in problem:
        return start + 1, "the quote that opens here is never closed"
    if "depth" not in problem and (bracket := _unmatched(text)):
        return bracket
    if "flow" in context:
        return here + 1, "a comma between two items is missing, or there is one too many"
    if "another document" in problem:
        return here + 1, "`---` starts another document; a file holds one spec"
    if "alias" in context or "undefined alias" in problem:
        return here + 1, "`*` starts an alias, and this is an undefined alias; put text in quotes"
    if "simple key" in context:
        return start + 1, _not_an_entry(lines[start]) or "this line needs the form `key: value`"
    if "parsing a block" in context or "not allowed here" in problem or "<document" in problem:
        return _misplaced(lines, here, (error.problem_mark or error.context_mark).column)
    if "scanning" in context and "escape" not in problem:
        return here + 1, "text that starts with a sign such as @, %, & or ! must be in quotes"
    return here + 1, problem


def _unmatched(text: str) -> tuple[int, str] | None:
    """The first bracket with no partner, as far as the text can be read."""
    opened: list[tuple[int, str]] = []
    with suppress(YAMLError):
        for token in YAML(typ="safe", pure=True).scan(text):
            line = token.start_mark.line + 1
            if token.id in _CLOSERS:
                opened.append((line, token.id))
            elif token.id in _CLOSERS.values():
                if not opened:
                    return line, f"this `{token.id}` closes nothing"
                if _CLOSERS[opened[-1][1]] != token.id:
                    break
                opened.pop()
    if not opened:
        return None
    line, bracket = opened[-1]
    return line, f"the `{bracket}` that opens here is not closed; add `{_CLOSERS[bracket]}`"


def _not_an_entry(line: str) -> str | None:
    """What a line such as `seeds:8`, `seeds = 8` or `-fal` lacks."""
    if re.match(r"\s*-\w", line):
        return "put a space after the dash"
    found = _KEY.match(line)
    if not found:
        return None
    key, rest = found["key"][:80], line[found.end() :].strip()[:80]
    if found["after"] == ":" and rest:
        return f"put a space after the colon: `{key}: {rest}`"
    if ":" not in found["after"] and "-" not in found["lead"]:
        return f"put a colon after the key: `{f'{key}: {rest}'.strip()}`"
    return None


def _misplaced(lines: list[str], here: int, column: int) -> tuple[int, str]:
    """A line that does not fit under those above it, unless the one above is at fault."""
    above = [n for n in range(here) if lines[n].strip() and not lines[n].lstrip().startswith("#")]
    line, found = lines[here], _KEY.match(lines[here])
    if cause := _not_an_entry(line):
        return here + 1, cause
    if column > (found.end("key") if found else _indent(line)):
        return here + 1, "a line holds one key and one value; put text with `: ` in quotes"
    if above and (cause := _not_an_entry(lines[above[-1]])):
        return above[-1] + 1, cause
    name = f"`{found['key'][:80]}`" if found else "this line"
    level = next((lines[n] for n in reversed(above) if _indent(lines[n]) <= _indent(line)), "")
    if _indent(level) == _indent(line) and _is_item(level) and not _is_item(line):
        return here + 1, (
            f"{name} is level with the dash above it; indent it by two more spaces if it belongs "
            "to that item, or less if it does not"
        )
    if above and _indent(lines[above[0]]) > _indent(line):
        return above[0] + 1, "this line is indented, but the spec's other keys are not"
    partner = "items of its list" if _is_item(line) else "keys that it belongs with"
    spaces = f"{_indent(line)} space{'s' * (_indent(line) != 1)}"
    return here + 1, f"{name} is indented by {spaces}; line it up with the {partner}"


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _is_item(line: str) -> bool:
    return line.lstrip().startswith("- ")
