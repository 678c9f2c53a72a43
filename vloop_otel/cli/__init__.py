"""The `vloop` command."""

import sys


def main() -> None:
    try:
        from vloop_otel.cli.app import run

        run()
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("vloop_otel"):
            raise
        print(
            f"vloop: this command needs {error.name}, which is not installed. Run: pip install 'vloop-otel[all]'\n"
            "With a ClickHouse server (VLOOP_CLICKHOUSE_URL), 'vloop-otel[server]' is enough.",
            file=sys.stderr,
        )
        sys.exit(2)
