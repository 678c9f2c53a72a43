import pytest


@pytest.fixture
def emptied(module_store):
    """A store without events. Emptying one is much cheaper than making one."""
    for table in "events", "facts":
        module_store.execute(f"TRUNCATE TABLE {table}")
    return module_store
