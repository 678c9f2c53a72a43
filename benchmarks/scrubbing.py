"""Our scrubbing beside secret scanners: what each finds in error messages, and what it costs.

    python -m benchmarks.scrubbing

A peer takes part if it is installed: detect-secrets, pybetterleaks (the successor of gitleaks' rules) and
kingfisher-secret-scanner. None is asked to check a secret online. The messages are those that our own tests hold us
to, so they show what a peer would lose, not that we find everything.
"""

import time

from tests.reasons.spellings import DOUBTFUL, HARMLESS, SURE, messages

VALUES = {"random": "q7Zk" + "R2vX9mLp4Tb8WcN3hJ6d", "weak": "zq" + "hunter42"}


def ours():
    from vloop_otel.reasons.scrub import without_secrets

    return lambda text: without_secrets(text) != text


def detect_secrets():
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.core.scan import _process_line_based_plugins
    from detect_secrets.settings import configure_settings_from_baseline, get_settings

    plugins = [{"name": each.__name__} for each in get_mapping_from_secret_type_to_class().values()]
    configure_settings_from_baseline({"plugins_used": plugins})
    get_settings().disable_filters("detect_secrets.filters.common.is_invalid_file")
    # Its public scan_line reports every word as a possible secret. This is what it does for a file.
    return lambda text: any(True for _ in _process_line_based_plugins(list(enumerate(text.split("\n"), 1)), "reason"))


def betterleaks():
    from pybetterleaks import scan_text

    return lambda text: bool(scan_text(text, validation=False).findings)


def kingfisher():
    from kingfisher_sdk import Scanner

    scanner = Scanner()
    return lambda text: any(finding.visible for finding in scanner.scan(text))


def main():
    forms, harmless = messages(SURE) + messages(DOUBTFUL), messages(HARMLESS)
    print(f"{len(forms)} messages with a secret, {len(harmless)} without")
    for load in (ours, detect_secrets, betterleaks, kingfisher):
        start = time.process_time()
        try:
            finds = load()
        except ImportError:
            continue
        finds("password=" + VALUES["random"])
        loading = time.process_time() - start
        found = {kind: sum(finds(form.replace("§", value)) for form in forms) for kind, value in VALUES.items()}
        start = time.process_time()
        false = sum(map(finds, harmless))
        each = (time.process_time() - start) / len(harmless)
        print(f"{load.__name__:15} finds {found}, {false} false; {loading:.2f} s to load, {each * 1e6:,.0f} µs each")


if __name__ == "__main__":
    main()
