"""The console where there are no runs to show."""

from tests.monitor.console.pages import Page
from tests.monitor.server.running import served
from tests.support.paging import NOW, alert, pager
from vloop_otel.monitor.alerts import state
from vloop_otel.monitor.server.monitor import Monitor
from vloop_otel.monitor.settings import Settings


def test_an_empty_store_says_how_to_begin_and_incidents_open_without_their_runs(tmp_path):
    monitor = Monitor(Settings(), pager(), tmp_path, clock=lambda: NOW + 9000)
    with monitor.store as store:
        with served(monitor) as client:
            page = Page(client, "/")
            assert (page.each("h1"), page.each(".good")) == (["No runs to show"], [])
            assert "vloop.configure()" in page.text(".empty")
            assert "not been evaluated" in page.text("#late")
            assert "No runs are stored" in Page(client, "/runs").text()
            assert "No incident is recorded" in Page(client, "/incidents").text()

        store.insert("evaluations", [{"evaluated_at": state.moment(NOW + 60 * n)} for n in range(12)])
        state.save(store, [alert("LoopSilent", severity="ticket"), alert("RunawayRun", subject="gone")])
        with served(monitor) as client:
            titles = [Page(client, address).text("#title b") for address in Page(client, "/").addresses(".headline")]
        assert titles == ["MonitorDown", "RunawayRun", "LoopSilent"]
