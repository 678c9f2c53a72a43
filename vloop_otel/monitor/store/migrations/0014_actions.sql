-- Read with FINAL. A null environment or alert stands for all. It holds until ends_at, or undone_at.
CREATE TABLE IF NOT EXISTS silences
(
    id String,
    loop String,
    environment Nullable(String),
    alert Nullable(String),
    reason String,
    length String,                       -- as it was given, such as '2h'
    starts_at DateTime64(3, 'UTC'),
    ends_at DateTime64(3, 'UTC'),
    undone_at Nullable(DateTime64(3, 'UTC')),
    revision UInt8 DEFAULT undone_at IS NOT NULL
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY id;

-- Levels that were taken as normal. Read with FINAL. `normals` keeps those of the first release.
CREATE TABLE IF NOT EXISTS accepts
(
    id String,
    loop String,
    environment String,
    incident String,                     -- empty if none was open
    alerts Array(String),                -- the ids of those that it resolved
    names Array(String),                 -- the alerts whose figures take the new level; empty for all
    reason String,
    since DateTime64(3, 'UTC'),          -- when the new level began
    seen_at DateTime64(3, 'UTC'),        -- the last evaluation before it
    accepted_at DateTime64(3, 'UTC'),
    undone_at Nullable(DateTime64(3, 'UTC')),
    revision UInt8 DEFAULT undone_at IS NOT NULL
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY id;

-- Every outcome that `notifications` has held, which itself keeps only the latest. Read with FINAL.
CREATE TABLE IF NOT EXISTS deliveries
(
    incident String,
    notifier LowCardinality(String),
    action LowCardinality(String),
    status LowCardinality(String),
    error String,
    tried_at DateTime('UTC'),
    revision UInt64
)
ENGINE = ReplacingMergeTree
ORDER BY (incident, notifier, revision);

CREATE MATERIALIZED VIEW IF NOT EXISTS notifications_to_deliveries TO deliveries AS
SELECT incident, notifier, action, status, error, tried_at, revision FROM notifications
WHERE status NOT IN ('queued', 'sending');

INSERT INTO deliveries
SELECT incident, notifier, action, status, error, tried_at, revision FROM notifications FINAL
WHERE status NOT IN ('queued', 'sending');
