"""A loop whose generate step runs other loops. Each dollar is counted once, in the loop that spent it."""

import vloop_otel as vloop


@vloop.generate(usd=0.01)
def write_section(title, attempt):
    return f"## {title}\n" + ("Text." if attempt else "")


@vloop.verify(stage="has-body")
def has_body(section):
    return not section.endswith("\n")


@vloop.loop("section", max_attempts=2)
def section(title):
    return next(filter(has_body, (write_section(title, attempt) for attempt in range(2))))


@vloop.generate(usd=0.05)
def write_report(titles):
    return "\n".join(map(section, titles))


@vloop.verify(stage="complete")
def is_complete(report):
    return report.count("##") == 2


@vloop.loop("report")
def report():
    draft = write_report(["Findings", "Actions"])
    if not is_complete(draft):
        raise RuntimeError("a section is missing")
    return draft


if __name__ == "__main__":
    vloop.configure()
    print(report())
