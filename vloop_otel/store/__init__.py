"""ClickHouse, embedded or by URL: the connection, migrations, and the tables derived from events."""
