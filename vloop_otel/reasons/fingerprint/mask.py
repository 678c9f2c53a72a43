"""Masks the values in one message and keeps the identifiers.

A message is split into literals (quoted text and numbers) and the wording around them. The wording alone decides
what each literal is. It repeats from call to call while the literals do not, so that decision is cached.
"""

import re
from functools import lru_cache

from vloop_otel.reasons.fingerprint import literals
from vloop_otel.reasons.fingerprint.literals import NUMBER, VALUE, Render
from vloop_otel.reasons.fingerprint.unquoted import FIRST_NUMBER, FIRST_QUOTE, NUM, QUOTE, mask_unquoted
from vloop_otel.reasons.fingerprint.words import LETTER, NAME
from vloop_otel.reasons.patterns import pattern

# Of a longer message, the two ends are kept.
_MAX_LITERALS = 100
_MAX_WORDING = 800

# A quotation that is never closed runs to the end, so no match fails late. An apostrophe neither opens nor closes.
_LITERAL = pattern(
    rf"""(?x)([-'"`\u2018\u201c\u201e\u00ab\u300c0-9](?:
      (?<=') (?:(?<!{LETTER}')|(?<=\b[bruf]')) (?:\['[^\[\]]*+\]' | (?:[^'\\]++|\\.?|''|'(?={LETTER}))*+ '?)
    | (?<=") (?<!\d") (?:[^"\\]++|\\.?|"(?={LETTER}))*+ "?
    | (?<=`) (?:(?:[^`']++|'(?=s?[bdh]\d))++'(?![\w`']) | `*+[^`]*+`*+)
    | (?<=\u2018) [^\u2019]*+ \u2019?
    | (?<=[\u201c\u201e\u00ab\u300c]) [^\u201c\u201d\u00bb\u300d]*+ .?
    | (?<![./\\@+-].) (?<!{LETTER}.) (?:(?<=\d)|(?<=-)\d) (?:{LETTER}++|[.:+-](?={LETTER})|[,/](?=\d))*+
    | (?:(?<=[A-Za-z_]\d)|(?<=[A-Za-z]-\d)) \d{{2,}}+  # inside a word, which may be an id or a name
    ))"""
)
_DOUBLED = pattern(r"`(`[^`']++')'")
_GNU_QUOTE = "\u00b4"  # stands for the opening mark of `name', which tools put around names far more than values
_UUID = pattern(r"(?<![\w/.-])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![\w/-])")
_IN_WORD = pattern(r"[A-Za-z_]-?$")
_SLOT = pattern(rf"({QUOTE}|{NUM})")
_COLLECTION = pattern(r"(?<![\w\]])[\[{][\[{(\0]")
_RESERVED = pattern(r"[\ue000-\ue1ff]")

_BEFORE_VALUE = pattern(
    r"(?i)\b(?:got|received|(?<!moved )value|input|literal|entry|text|duplicate key|api key|for input string|was"
    r"|claims?"
    r"|says|states|token(?= *=))[:=]? *b?$|\bstring:? $|Literal\[$"
)
_BEFORE_NAME = pattern(
    rf"(?i)(?:\b(?:{NAME}(?: (?:named|called|name|with name|in object|for [^\s:]++))?|reading|setting|KeyError"
    r"|NameError"
    r"|(?:undefined|import|find|unresolved|ambiguous) name|missing|required|undefined|undeclared|one of"
    r"|(?:reference|call|passed|assign) to|(?:values?|type|format|input) for|instances? of|resolve|moved value"
    r"|object of type|no such \w+|at path|expected is|near|input should be|is not a"
    r"|make target|not supported between)[:=]? ?[\[({]? ?|[\w\]]\[)$"
)
_AFTER_NAME = pattern(
    rf"(?i), referenced from"
    rf"|[\])}}]?:? (?:{NAME}\b|object\b|statement\b|undeclared|imported|has no|missing|required|invalid identifier"
    r"|(?:is|are|was|were) (?:an? )?(?:required|missing|mandatory|undefined|unexpected|assigned|declared|defined|never"
    r"|unused|ambiguous|deprecated|possibly|a dependency"
    r"|not (?:defined|declared|callable|a function|provided|set|allowed to be)))"
)
# A rule is stated of fields and of values alike.
_AFTER_SUBJECT = pattern(r"(?i) (?:length )?(?:must|should|cannot|can't|may not) (?:be|not|have|contain|match)")
_SUBJECT_GIVEN = pattern(rf"(?i)\b(?:(?:field|column|property) [^\s:]++|value for {NAME}|invalid type): $")
_AFTER_VALUE = pattern(
    r"(?i) (?:is not (?:an? )?(?:valid|one of|of type|in)|is too|does not (?:match|appear)|should be inst|[!=]=)"
)
_AFTER_CONSTANT = (" (untyped ", " (constant", " (type ")
# Joi and its like put the field's name first, in double quotes.
_AFTER_LABEL = pattern(r" (?:is not allowed|with value|contains|does not contain|failed)")
_BEFORE_BAD_VALUE = pattern(r"(?i)\b(?:invalid|illegal|bad|malformed|parse|convert)(?: \w++){0,2}:? $")
_BEFORE_PLACE = pattern(r"(?i)\b(?:in|of|at|on) $")
_BEFORE_SYNTAX = pattern(r"(?i)\b(?:expect(?:ed|ing)|unexpected|token|unmatched|before|after|missing|SyntaxError):? $")
_BEFORE_PATTERN = pattern(r"(?i)\b(?:pattern|regexp?|format|match):? $")
_BETWEEN_NAMES = pattern(r",? ?(?:and |or |\| |from |of )?|\.")
_BEFORE_STATUS = pattern(
    r"(?i)\b(?:HTTP(?:/[\d.]++)?(?: error)?|status(?:[ _]code)?|(?:exit|error|return|with) code|errno|sqlstate"
    r"|signal)[:= ]+$"
)
_ABSENT_FILE = pattern(r"(?i)no such file|not found|ENOENT|(?:cannot|could not|can't) (?:find|locate)|does not exist")


def mask(message: str, *, code: bool = False) -> str:
    """One line without its values. Quoted text is a value unless the wording says otherwise; in `code` it is a name."""
    if message.count("-") >= 4:
        message = _UUID.sub(VALUE, message)
    if "``" in message:
        message = _DOUBLED.sub(r"\1", message)
    parts = _LITERAL.split(message)
    wording, found = "\0".join(parts[::2]), parts[1::2]
    if len(found) > _MAX_LITERALS or len(wording) > _MAX_WORDING:
        wording, found = _shorten(wording, found)
    openers = "".join(["0" if literal[0] in "-0123456789" else literal[0] for literal in found])
    if "`" in openers:
        openers = "".join(_GNU_QUOTE if q[0] + q[-1] == "`'" else mark for q, mark in zip(found, openers, strict=True))
    template, kept = _plan(wording, openers, code)
    return template.format(*[render(found[index]) for index, render in kept]) if kept else template


def _shorten(wording: str, found: list[str]) -> tuple[str, list[str]]:
    """Drop the middle: a long collection if there is one, and then whatever is still too much."""
    opened = _COLLECTION.search(wording)
    closed = max(wording.rfind("]"), wording.rfind("}"))
    if opened and closed > opened.start():
        head, gap, tail = wording[: opened.start()], VALUE, wording[closed + 1 :]
    else:
        head, gap, tail = wording, " ... ", wording
    head = "\0".join(head[: _MAX_WORDING // 2].split("\0")[: _MAX_LITERALS // 2])
    tail = "\0".join(tail[-_MAX_WORDING // 2 :].split("\0")[-_MAX_LITERALS // 2 :])
    return head + gap + tail, found[: head.count("\0")] + found[len(found) - tail.count("\0") :]


@lru_cache(maxsize=1024)
def _plan(wording: str, openers: str, code: bool) -> tuple[str, tuple[tuple[int, Render], ...]]:
    """The masked wording as a format string, and how to fill each field from the literal at an index."""
    first, *rest = _RESERVED.sub("", wording).split("\0")
    marks = (chr((FIRST_NUMBER if opener == "0" else FIRST_QUOTE) + index) for index, opener in enumerate(openers))
    text = " ".join((first + "".join(mark + piece for mark, piece in zip(marks, rest, strict=False))).split())
    absent_file = bool(_ABSENT_FILE.search(text))
    parts = _SLOT.split(mask_unquoted(text, code=code, absent_file=absent_file))
    kept: list[tuple[int, Render]] = []
    pieces = [parts[0]]
    render: Render | None = None
    for at in range(1, len(parts), 2):
        before, mark, after = parts[at - 1][-40:], ord(parts[at]), parts[at + 1]
        if mark >= FIRST_NUMBER:
            index, hidden = mark - FIRST_NUMBER, NUMBER
            render = str if _IN_WORD.search(before) else literals.status if _BEFORE_STATUS.search(before) else None
        else:
            index, hidden = mark - FIRST_QUOTE, VALUE
            if not (render and _BETWEEN_NAMES.fullmatch(before)):
                render = _role(before, openers[index], after, code, absent_file)
        if render:
            kept.append((index, render))
        pieces += ["\0" if render else hidden, after]
    template = re.sub(rf"\b[bruf](?={VALUE})", "", "".join(pieces))
    if kept:
        template = template.replace("{", "{{").replace("}", "}}").replace("\0", "{}")
    return template, tuple(kept)


def _role(before: str, opener: str, after: str, code: bool, absent_file: bool) -> Render | None:
    """How to show a quotation, from the words around it. None hides it."""
    if _BEFORE_VALUE.search(before) and not (code and opener in ("`", "\u2018", _GNU_QUOTE)):
        return None
    if code:
        return None if after.startswith(_AFTER_CONSTANT) else literals.source
    if _SUBJECT_GIVEN.search(before) and not _AFTER_NAME.match(after):
        return None
    if _BEFORE_NAME.search(before):
        return literals.name
    if _AFTER_VALUE.match(after):
        return None
    if _AFTER_NAME.match(after) or (
        opener == '"' and before[-2:] in ("", ": ", ". ", "; ") and _AFTER_LABEL.match(after)
    ):
        return literals.name
    if _AFTER_SUBJECT.match(after):
        return literals.field
    if _BEFORE_PATTERN.search(before):
        return literals.format_or_pattern
    if _BEFORE_SYNTAX.search(before) or after.startswith((" expected", " was never closed")):
        return literals.syntax
    if absent_file:
        return literals.file
    if not before and not after:  # all that a KeyError says
        return literals.name
    if opener == _GNU_QUOTE and not _BEFORE_BAD_VALUE.search(before):
        return literals.name
    if opener in ("`", _GNU_QUOTE) or _BEFORE_PLACE.search(before):
        return literals.likely_name
    return literals.type_name if before.endswith(": ") and after.startswith(" and ") else None
