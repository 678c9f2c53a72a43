"""Enough of ClickHouse's HTTP interface, over chdb, for clickhouse-connect. For tests only; loopback only.

Run as `python -m tests.support.http_front FOLDER PORT`. It prints its port once it listens.
"""

import email.parser
import re
import sys
import tempfile
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb

from tests.support.http import MockServer

TRANSPORT = {
    *("query", "database", "query_id", "session_id", "wait_end_of_query", "client_protocol_version"),
    *("send_progress_in_http_headers", "http_headers_progress_interval_ms", "enable_http_compression"),
}
INSERT = re.compile(rb"\s*(INSERT INTO [^\n]*?)\s+FORMAT (\w+)\n?", re.IGNORECASE)
FORMAT = re.compile(r"\s+FORMAT (\w+)\s*$")


# chdb has no Keeper. Without these two clauses, a cluster's schema runs on a cluster of this one node.
NEEDS_KEEPER = re.compile(r" ON CLUSTER `\w+`|Replicated(?=\w*MergeTree)|'/clickhouse/[^']*', '\{replica\}',? ?")
ONE_NODE = """<clickhouse><tcp_port>9000</tcp_port><remote_servers><one_node><shard><replica>
<host>127.0.0.1</host><port>9000</port></replica></shard></one_node></remote_servers></clickhouse>"""  # opens no socket


def answer(folder, options, body):
    text = options.get("query", "").encode() + b"\n" + body
    params = {name[6:]: value for name, value in options.items() if name.startswith("param_")}
    settings = {n: v for n, v in options.items() if n not in TRANSPORT and not n.startswith("param_")}
    connection = chdb.connect(folder)  # one for each request, as HTTP keeps no settings between them
    try:
        if "database" in options:
            connection.query(f"USE `{options['database']}`")
        if settings:
            connection.query("SET " + ", ".join(f"{name} = '{value}'" for name, value in settings.items()))
        if insert := INSERT.match(text):
            with tempfile.NamedTemporaryFile() as data:
                data.write(text[insert.end() :])
                data.flush()
                connection.query(f"{insert[1].decode()} FROM INFILE '{data.name}' FORMAT {insert[2].decode()}")
            return b""
        sql = NEEDS_KEEPER.sub("", text.decode())
        named = FORMAT.search(sql)
        given = {"params": params} if params else {}  # which the oldest chdb does not take
        return connection.query(FORMAT.sub("", sql), named[1] if named else "TabSeparated", **given).bytes()
    finally:
        connection.close()


class Front(MockServer):
    def __init__(self, folder, port):
        super().__init__(port=port)
        self.folder = folder

    def respond(self, request):
        self.requests.clear()  # no one reads them, and a session makes very many
        self.accepted.clear()
        options = dict(parse_qsl(urlsplit(request.path).query, keep_blank_values=True))
        body, kind = request.body, request.headers.get("content-type", "")
        if kind.startswith("multipart/"):  # how large parameters come
            form = email.parser.BytesParser().parsebytes(f"content-type: {kind}\n\n".encode() + body)
            for field in form.get_payload():
                options[field.get_param("name", header="content-disposition")] = field.get_payload(decode=True).decode()
            body = b""
        try:
            return 200, {}, answer(self.folder, options, body)
        except Exception as error:
            code = re.search(r"Code: (\d+)", str(error))
            return 500, {"X-ClickHouse-Exception-Code": code[1]} if code else {}, str(error)


if __name__ == "__main__":
    config = Path(f"{sys.argv[1]}.xml")
    config.write_text(ONE_NODE)
    keeps_the_engine_open = chdb.connect(f"{sys.argv[1]}?config-file={config}")
    front = Front(sys.argv[1], int(sys.argv[2])).start()
    print(front.port, flush=True)
    front.stopped.wait()
