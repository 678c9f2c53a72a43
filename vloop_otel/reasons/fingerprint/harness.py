"""Takes a check's output out of the log of whatever ran it: make, npm, tox, Maven, conda, Docker, a CI job."""

from vloop_otel.reasons.fingerprint.words import COMPLAINT
from vloop_otel.reasons.patterns import pattern

_NO_FAILURE = "(the output ends before any failure)"
_FEW_LINES, _SHORT = 10, 1000

_MARGIN = pattern(
    r"""(?mx)^(?:
      (?:[^\t\n]{1,80}+\t){0,2}\d{4}-\d\d-\d\dT[\d:.]++Z(?:\ |$) | \[[\d-]*+T?\d*+:[\d:.]++Z?\]\     # CI's clock
    | \#\d++\ \d++\.\d++(?:\ |$) | [\w.-]{1,60}[-_]\d++\ ++\|(?:\ |$)                                # Docker, Compose
    | [@\w/.-]{1,60}+:(?:test|build|lint|check|typecheck):(?:\ |$) | \[\d\]\ | \ *+\[(?:javac|junit|exec)\][ ]
    )"""
)
_BOX = pattern(r"(?m)^(?:[╷╵]$|│ ?( *+\d++:(?= ))?)")  # Terraform's, perhaps with a line's number
# Lines that say only that a command ran, or that it failed. The group holds those that end a log.
_OWN = pattern(
    r"""(?mx)^(?:(?:
        Test\ Script:[ ]
      | (?:\[[\w.-]++\]\ ){1,2}+(?:Command:|Subprocess\ args:|Std\.\ |Return\ Code:|.*\ run\ successful)
      | g?make(?:\[\d++\])?:\ (?:Entering|Leaving)\ directory
      | ERROR\ conda\.cli\. | >\ \S*@\d\S*+\ \S++$ | [\w.-]++:\ (?:commands|install_\w++)(?:\[\d++\])?>
      | \#\#\[(?:group|endgroup|command)\] | \[Pipeline\]\ | >\ Task\ : | nox\ >\ | yarn\ run\ v
    ) | (
        g?make(?:\[\d++\])?:\ (?:\*\*\*\ (?:\[.*\]\ Error\ \d|Waiting\ for)|Target\ .*\ not\ remade)
      | npm\ (?:ERR!|error)\ (?:Lifecycle|code\ (?:ELIFECYCLE|\d)|errno\ \d|path\ |command\ |Test\ failed|Exit\ status
          |Failed\ at|This\ is\ probably|A\ complete\ log|workspace\ |location\ |\S++\ [\w:]++:\ `|\ |$)
      | \ ?ELIFECYCLE\ | error\ Command\ failed\ with | Error:\ Command\ failed:
      | [\w.-]++:\ exit\ \d++\ \( | \ *+[\w.-]++:\ FAIL\ (?:code|✖) | \ *+evaluation\ failed\ :\(
      | ERROR:\ InvocationError
      | (?:\#\#\[error\]|Error:\ )Process\ completed\ with | ERROR:\ (?:Job\ failed|script\ returned\ exit)
      | Exited\ with\ code\ | (?:\#\d++\ )?ERROR:\ (?:failed\ to\ \w++:\ ){0,2}process\ " | ninja:\ build\ stopped
      | error:\ (?:could\ not\ compile|aborting\ due|\w*test\ failed,\ to\ rerun|Recipe\ `)
      | [^\s:]++:\ error:\ (?:ld\ returned|linker\ command\ failed) | task:\ Failed\ to\ run
      | FAILURE:\ Build\ failed | BUILD\ FAILED | .{1,70}?\.{5,}+Failed$ | >>>>>\ Some\ Tests\ Failed
      | Traceback\ \(most.*+\n(?:[ \t].*+\n)*+subprocess\.CalledProcessError:
    )).*+\n?"""
)
# Only in a harness's log are these known to be beside the point: echoed commands, progress and Python's warnings.
_CHATTER = pattern(
    r"""(?mx)^(?:
      (?:[$>+]|Command:)\ \S
    | (?:\./[\w./-]++|(?:\S*/)?(?:g?make|(?:ba)?sh|python[\d.]*+|pytest|node|npx?|g?cc|[cg]\+\+|clang))
        \ [-\w./]++(?:\ -|$)
    | (?:\ *+[^\s:]++:\d++:\ )?\w{1,40}Warning:\ .*+(?:\n\ \ \S)?
    | PASSED\ | .*\ (?:ok|PASSED)$ | (?:Creating|Cloning|Destroying)\ test\ database | \.pkg:\
    | -\ (?:hook\ id|exit\ code):
    ).*+\n?"""
)
_TAGS = pattern(r"(?m)^(?:\[[\w.-]++\] ){2}")


def without_margin(text: str) -> str:
    """The text less what a harness puts before each line."""
    text = _MARGIN.sub("", text)
    return _BOX.sub(lambda match: "|" if match[1] else "", text) if "╷\n│" in text else text


def inside(text: str) -> str | None:
    """What the commands printed, or None if no harness has added lines of its own."""
    text, found = _OWN.subn("", text)
    return _TAGS.sub("", text).strip() if found else None


def failure_in(output: str, log: str) -> str:
    """The part of an output in no known format that may state the failure, or else what the harness says of it."""
    output = _CHATTER.sub("", output).strip()
    if COMPLAINT.search(output):
        return output
    verdict = "".join(match[0] for match in _OWN.finditer(log) if match[1]).strip()
    if output and output.count("\n") < _FEW_LINES and (verdict or len(log) < _SHORT):
        return output.rpartition("\n")[2]
    return verdict or _NO_FAILURE
