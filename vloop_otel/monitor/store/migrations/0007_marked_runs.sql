-- The exact start, in nanoseconds, of each run that has new events. Empty means every run in the mark's stretch.
ALTER TABLE marks ADD COLUMN IF NOT EXISTS starts Array(Int64);

ALTER TABLE events_to_marks MODIFY QUERY
SELECT
    generateUUIDv4() AS id,
    toInt8(1) AS open,
    toUnixTimestamp(min(started_at)) AS first,
    toUnixTimestamp(max(started_at)) AS last,
    groupUniqArray(toString(loop)) AS loops,
    count() AS events,
    now() AS made_at,
    groupUniqArray(toUnixTimestamp64Nano(started_at)) AS starts
FROM events
WHERE kind NOT IN ('label', 'exit', 'loss')
GROUP BY toStartOfHour(started_at);
