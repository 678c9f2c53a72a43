-- Spend by the model that was paid, as sumMap gives it; figures.BY_MODEL names its parts. Rows from before this version
-- put all generation down to the run's model.
ALTER TABLE runs ADD COLUMN IF NOT EXISTS by_model Tuple(
    Array(String), Array(Float64), Array(Float64), Array(Float64), Array(Float64), Array(Float64), Array(Float64), Array(Float64)
) DEFAULT (
    [toString(model), ''], [ifNull(generate_usd, 0), 0], [0, ifNull(verify_usd, 0)],
    [generate_usd IS NOT NULL, 0], [0, verify_usd IS NOT NULL],
    [ifNull(input_tokens, 0), 0], [ifNull(output_tokens, 0), 0], [unpriced_steps, 0]
);
ALTER TABLE runs_$every_grain ADD COLUMN IF NOT EXISTS by_model Tuple(
    Array(String), Array(Float64), Array(Float64), Array(Float64), Array(Float64), Array(Float64), Array(Float64), Array(Float64)
) DEFAULT (
    [toString(model), ''], [ifNull(generate_usd, 0), 0], [0, ifNull(verify_usd, 0)],
    [generate_usd IS NOT NULL, 0], [0, verify_usd IS NOT NULL],
    [ifNull(input_tokens, 0), 0], [ifNull(output_tokens, 0), 0], [unpriced_steps, 0]
);

-- The runs whose whole cost is known, and that cost.
ALTER TABLE runs_$every_grain
    ADD COLUMN IF NOT EXISTS priced_runs UInt64
        DEFAULT if(unpriced_steps = 0 AND coalesce(generate_usd, verify_usd) IS NOT NULL, runs, 0),
    ADD COLUMN IF NOT EXISTS priced_generate_usd Nullable(Float64) DEFAULT if(unpriced_steps = 0, generate_usd, NULL),
    ADD COLUMN IF NOT EXISTS priced_verify_usd Nullable(Float64) DEFAULT if(unpriced_steps = 0, verify_usd, NULL);

-- ClickHouse 25.8 fails on some filters while it has to compute a default as it reads.
ALTER TABLE runs MATERIALIZE COLUMN by_model SETTINGS mutations_sync = 2;
ALTER TABLE runs_$every_grain
    MATERIALIZE COLUMN by_model, MATERIALIZE COLUMN priced_runs,
    MATERIALIZE COLUMN priced_generate_usd, MATERIALIZE COLUMN priced_verify_usd
SETTINGS mutations_sync = 2;

-- Where that default is wrong and the events are still there, the runs are derived again.
INSERT INTO marks (id, open, first, last, loops, events, made_at)
SELECT generateUUIDv4(), 1, toUnixTimestamp(min(started_at)), toUnixTimestamp(max(started_at)),
    groupUniqArray(toString(loop)), sum(steps), now()
FROM
(
    SELECT loop, started_at, count() AS steps FROM events
    WHERE model != '' OR input_tokens IS NOT NULL OR usd IS NOT NULL AND kind != 'check'
    GROUP BY loop, started_at
    HAVING min(model) != max(model) OR max(kind = 'check' OR kind = 'usage' AND stage != '')
)
GROUP BY toStartOfHour(started_at)
SETTINGS optimize_aggregation_in_order = 1;
