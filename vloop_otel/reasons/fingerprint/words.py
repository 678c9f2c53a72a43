"""The words by which verifiers introduce a name, a value or a complaint, as parts of regular expressions."""

from vloop_otel.reasons.patterns import pattern

# Part of a word, in the scripts that put spaces between words.
LETTER = r"[0-9A-Za-z_\u00c0-\u052f]"

# Nouns that are followed by the identifier to fix.
NAME = (
    r"(?:field|column|key|propert(?:y|ie)|attribute|attr|table|relation|view|schema|database|constraint|index|sequence"
    r"|function|func|method|subroutine|procedure|macro|module|package|crate|import|library|dependenc(?:y|ie)|namespace"
    r"|variable|var|global|symbol|identifier|member|alias|argument|arg|kwarg|parameter|param|option|flag|keyword"
    r"|operator"
    r"|type|class|struct|trait|interface|enum|element|tag|section|heading|header|filter|fixture|tool|command|rule"
    r"|facet|directive|criterion|loc|pointer)(?:s|\(s\))?"
)

SOURCE_SUFFIX = (
    r"(?:py[iwx]?|[cm]?[jt]sx?|vue|svelte|c|cc|cpp|cxx|h|hpp|cs|go|rs|java|kts?|scala|swift|rb|php|p[lm]|lua|sh|bash"
    r"|sql|tf|proto|dart|exs?|hs|zig|sol|lean|s?css|s?vh?|vhdl?|cuh?|f90|asm|[eh]rl|ad[bs])"
)
DATA_SUFFIX = r"(?:jsonl?|ya?ml|toml|xml|html?|csv|tsv|txt|md|log|ini|cfg|conf|pdf|png|jpe?g|parquet|xlsx|zip|gz|so|o)"

TYPE = (
    r"(?:str|string|int|integer|float|double|number|bool|boolean|bytes|list|tuple|set|dict|array|object|null|NoneType"
    r"|map|mapping|sequence|decimal|date|datetime|email|url|uuid|json|[iuf](?:8|16|32|64))"
)

EXCEPTION = r"(?:[\w$]++\.)*+(?:[A-Z]\w{0,60}?)?(?:Error|Exception|Violation|Failure|Interrupt|Exit)\b"

COMPLAINT = pattern(
    r"(?i)(?:(?<![\w\x22-])(?:not|no(?= \w)|cannot|must|should|only|too|bad|wrong|lacks?|omits?|but|without|never"
    r"|longer|shorter|exceed\w*"
    r"|missing|required?s?|expect\w*|in(?:valid|correct|complete|consistent|compatible|accurate|sufficient)|illegal"
    r"|un(?:known|able|expected|defined|declared|supported|recogni[sz]ed|resolved|allowed|terminated|closed|used|safe)"
    r"|mismatch\w*|malformed|duplicate\w*|violat\w*|denied|refused|rejected|forbidden|ambiguous|contradict\w*|empty"
    r"|fail\w*|fatal|panic\w*|abort\w*|killed|fault|timed out|timeout|out of|overflow\w*|m(?:in|ax)(?:imum)?"
    r"|hallucinat\w*|fabricat\w*|blank)|errors?|exception|n't)\b"
)

# How many of a report's findings are read. The rest of a long list adds time and nothing else.
MAX_FINDINGS = 50
