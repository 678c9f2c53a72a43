-- The names that hold a place under the limits on names. For a loop's own name, `loop` is empty and `field` is 'loop'.
CREATE TABLE IF NOT EXISTS names
(
    loop String,
    field LowCardinality(String),
    value String,
    seen_at DateTime('UTC')
)
ENGINE = ReplacingMergeTree(seen_at)
ORDER BY (loop, field, value);

-- Established loops keep their places through the upgrade.
INSERT INTO names
SELECT '', 'loop', loop, now() FROM runs_1h WHERE slot > now() - 86400 GROUP BY loop ORDER BY sum(runs) DESC LIMIT 1000;

-- A field that admission made unknown, or folded into '(other)'. Empty if the event is stored as it was sent.
ALTER TABLE events ADD COLUMN IF NOT EXISTS adjusted LowCardinality(String);
