"""The little of C++'s syntax that editing a source takes: comments, literals and brackets."""

import re

_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])* | /\*.*?\*/
      | (?P<literal> \bR"(?P<tag>\w*)\(.*?\)(?P=tag)" | "(?:\\.|[^"\\\n])*" | (?<!\w)'(?:\\.|[^'\\\n])+' )""",
    re.DOTALL | re.VERBOSE,
)
_BRACKET = re.compile(r"[()\[\]{}]")


def line_breaks(text: str) -> str:
    """What keeps the lines' numbers when this text is dropped. It does not end a macro's definition."""
    return "\\\n" * text.count("\n")


def without_comments(source: str) -> str:
    return _COMMENT_OR_LITERAL.sub(lambda match: match["literal"] or " " + line_breaks(match[0]) + " ", source)


def masked(text: str) -> str:
    """The text with its literals blanked, so that a search in it finds code alone, and at the same places."""
    return _COMMENT_OR_LITERAL.sub(lambda match: re.sub(r'[^\n"]', " ", match[0]), text)


def closing(code: str, opening: int) -> int:
    """The place of the bracket that closes the one at `opening`."""
    depth = 0
    for match in _BRACKET.finditer(code, opening):
        depth += 1 if match[0] in "([{" else -1
        if depth == 0:
            return match.start()
    return len(code)
