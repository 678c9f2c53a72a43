-- Earlier versions stored absurd measures, such as a cost of -5 or 1e300. They become unknown, as admission makes them.

-- Their runs are marked first, so that they are derived again even if the upgrade is killed further down.
INSERT INTO marks (id, open, first, last, loops, events, made_at, starts)
SELECT
    generateUUIDv4(), 1, toUnixTimestamp(min(started_at)), toUnixTimestamp(max(started_at)),
    groupUniqArray(toString(loop)), count(), now(), groupUniqArray(toUnixTimestamp64Nano(started_at))
FROM
(
    SELECT loop, started_at FROM events
    WHERE NOT ($usd_in_range AND $duration_s_in_range AND $attempt_in_range)
        OR NOT ($input_tokens_in_range AND $output_tokens_in_range)
    UNION ALL
    SELECT loop, started_at FROM runs WHERE NOT $duration_s_in_range
)
GROUP BY toStartOfHour(started_at);

INSERT INTO events
SELECT * REPLACE (
    if($usd_in_range, usd, NULL) AS usd,
    if($duration_s_in_range, duration_s, NULL) AS duration_s,
    if($score_in_range, score, NULL) AS score,
    if($input_tokens_in_range, input_tokens, NULL) AS input_tokens,
    if($output_tokens_in_range, output_tokens, NULL) AS output_tokens
)
FROM
(
    SELECT * FROM events FINAL
    WHERE NOT ($usd_in_range AND $duration_s_in_range AND $score_in_range)
        OR NOT ($input_tokens_in_range AND $output_tokens_in_range)
);

-- Rollups may have outlived their events. There, a sum that is negative, or over 10 million dollars, 3 years or 10^11 tokens
-- for each run or check, becomes unknown.
INSERT INTO runs_$grain
WITH (x, most) -> if(x BETWEEN 0 AND most * runs, x, NULL) AS known
SELECT * REPLACE (
    known(generate_usd, 1e7) AS generate_usd, known(verify_usd, 1e7) AS verify_usd,
    known(discarded_usd, 1e7) AS discarded_usd, known(stuck_usd, 1e7) AS stuck_usd,
    known(generate_s, 1e8) AS generate_s, known(verify_s, 1e8) AS verify_s, known(duration_s, 1e8) AS duration_s,
    known(input_tokens, 1e11) AS input_tokens, known(output_tokens, 1e11) AS output_tokens
)
FROM
(
    SELECT * FROM runs_$grain FINAL
    WHERE arrayExists(x -> NOT (x / runs BETWEEN 0 AND 1), [
        generate_usd / 1e7, verify_usd / 1e7, discarded_usd / 1e7, stuck_usd / 1e7,
        generate_s / 1e8, verify_s / 1e8, duration_s / 1e8, input_tokens / 1e11, output_tokens / 1e11
    ])
);

INSERT INTO stages_$grain
WITH (x, most) -> if(x BETWEEN 0 AND most * checks, x, NULL) AS known
SELECT * REPLACE (known(usd, 1e7) AS usd, known(duration_s, 1e8) AS duration_s)
FROM
(
    SELECT * FROM stages_$grain FINAL
    WHERE NOT (usd / checks BETWEEN 0 AND 1e7 AND duration_s / checks BETWEEN 0 AND 1e8)
);

INSERT INTO reasons_$grain
SELECT * REPLACE (CAST(NULL, 'Nullable(Float64)') AS stuck_usd)
FROM (SELECT * FROM reasons_$grain FINAL WHERE NOT (stuck_usd BETWEEN 0 AND 1e7 * runs));
