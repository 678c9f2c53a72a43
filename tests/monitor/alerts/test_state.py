from tests.support.paging import NOW
from vloop_otel.monitor.alerts import state


def test_a_loop_has_a_status_in_each_environment_and_loses_the_one_from_before_it_named_any(store):
    rows = [
        ("a", "production", "watching", 0),
        ("a", "staging", "warming up", 0),
        ("b", "", "watching", 2),
        ("b", "production", "warming up", 0),
        ("c", "", "watching", 9),
    ]
    store.insert(
        "loop_status",
        [
            {"loop": loop, "environment": name, "status": status, "evaluated_at": state.moment(NOW - days * 86400)}
            for loop, name, status, days in rows
        ],
    )
    assert state.statuses(store) == {"a": "watching", "b": "warming up", "c": "watching"}
    assert state.statuses(store, "staging") == {"a": "warming up"}
    assert len(state.environment_statuses(store)) == 4
