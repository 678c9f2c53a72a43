"""The client against servers that are not what they should be. tests/cli/test_remote.py has it on a real one."""

from datetime import UTC, datetime

import pytest

from tests.support.commands import vloop
from tests.support.http import MockServer, Response
from vloop_otel.client import ApiError, Client


def test_a_path_in_the_address_is_kept_and_filters_become_parameters():
    with MockServer(lambda _: Response(body={"runs": []})) as server:
        since = datetime(2026, 3, 4, tzinfo=UTC)
        Client(f"{server.url}/vloop/", token="t").runs(
            "a b", where={"x": "1&2", "paid": True}, stuck=False, since=since
        )
    [sent] = server.requests
    query = "loop=a+b&where=x%3D1%262&where=paid%3Dtrue&stuck=false&since=2026-03-04T00%3A00%3A00%2B00%3A00"
    assert (sent.path, sent.headers["authorization"]) == (f"/vloop/api/v1/runs?{query}", "Bearer t")


def test_the_token_follows_no_redirect():
    with MockServer() as elsewhere, MockServer(lambda _: Response(307, {"location": elsewhere.url})) as server:
        with pytest.raises(ApiError, match=f"redirects to {elsewhere.url}"):
            Client(server.url, token="s3cret").report()
        assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Response(body="<html>Log in</html>"), "no `vloop serve`"),
        (Response(body={"alerts": []}), "does not answer as `vloop serve`"),
        (Response(502, body="Bad gateway"), "HTTP 502"),
        (None, "cannot be reached"),
    ],
)
def test_another_program_at_the_address_is_no_all_clear(tmp_path, answer, cause):
    with MockServer(lambda _: answer) as server:
        assert cause in vloop(tmp_path, "check", code=2, env={"VLOOP_SERVER": server.url}).stderr
        vloop(tmp_path, "export", "out.jsonl", code=2, env={"VLOOP_SERVER": server.url})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", ["localhost:4318", "http://me:s3cret@localhost", "http://localhost:x", "http://a/?b"])
def test_a_wrong_address_is_refused_without_being_repeated(url):
    with pytest.raises(ValueError, match="http or https URL") as refused:
        Client(url)
    assert "s3cret" not in str(refused.value)
