-- What each notifier was last told of each incident. Read with FINAL.
CREATE TABLE IF NOT EXISTS notifications
(
    incident String,
    notifier LowCardinality(String),
    action LowCardinality(String),       -- 'trigger' or 'resolve'
    status LowCardinality(String),       -- 'sending', 'sent', 'failed' (it is tried again) or 'refused' (it is not)
    failures UInt32,
    error String,
    target String,                       -- a hash of the notifier's settings, since mending them lifts a refusal
    tried_at DateTime('UTC'),
    retry_at DateTime('UTC'),            -- what the service asked for with Retry-After
    revision UInt64
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY (incident, notifier);

-- Claims on the turn to evaluate and notify, where several monitors share a server. Read with FINAL.
CREATE TABLE IF NOT EXISTS turns
(
    claim String,
    released Bool,
    renewed_at DateTime64(3, 'UTC') DEFAULT now64(3),
    -- A release outranks every renewal.
    revision UInt64 DEFAULT if(released, 18446744073709551615, toUInt64(toUnixTimestamp64Milli(renewed_at)))
)
ENGINE = ReplacingMergeTree(revision)
ORDER BY claim
TTL toDateTime(renewed_at) + INTERVAL 1 DAY;
