-- One row an attempt. One that vloop recorded itself, unlike a flat imported one, also lists its checks.
attempt_steps AS
(
    WITH
        kind = 'check' OR kind = 'usage' AND stage != '' AS verifying,
        kind IN ('generate', 'attempt') AS making,
        kind = 'usage' AND stage = '' AND duration_s IS NOT NULL AS spending,
        kind IN ('check', 'attempt') AS judging,
        (verdict = 'rejected' AND NOT advisory, ts) AS weight
    SELECT
        loop, started_at, run_id,
        greatest(attempt, 1) AS number,  -- spend before the first step goes with it
        max(kind = 'attempt') AS flat,
        max(ts) AS last_at,
        $candidates AS candidates,
        argMinIf(model, (spending, ts), (making OR spending) AND model != '') AS first_model,
        argMinIf(candidate_sha, ts, making) AS first_sha,
        argMaxIf(stage, weight, judging) AS last_stage,
        argMaxIf(reason, weight, judging) AS last_reason,
        maxIf(fingerprint, kind = 'attempt') AS flat_fingerprint,
        maxIf(template, kind = 'attempt') AS flat_template,
        maxIf(signature, kind = 'attempt') AS flat_signature,
        maxIf(attributes, kind = 'attempt') AS flat_attributes,
        sum(usd) AS all_usd,
        sumIf(usd, NOT verifying) AS making_usd,
        sumIf(duration_s, making OR spending) AS making_s,
        sum(input_tokens) AS all_input,
        sum(output_tokens) AS all_output
    FROM steps
    GROUP BY loop, started_at, run_id, number
),
listed AS
(
    SELECT
        loop, started_at, run_id,
        greatest(attempt, 1) AS number,
        arrayStringConcat(arraySort(groupArray(
            (ts, '{' || substring(arrayStringConcat([if(kind = 'usage', ',"kind":"usage"', ''), $members]), 2) || '}')
        )).2, ',') AS checks
    FROM steps
    WHERE kind = 'check' OR kind = 'usage' AND stage != ''
    GROUP BY loop, started_at, run_id, number
),
-- A run that ended before its first attempt has one row, with the attempt 0.
attempts AS (SELECT *, number, standing FROM ended LEFT ARRAY JOIN numbers AS number, verdicts AS standing)
SELECT
    r.run_id AS run_id, r.loop AS loop,
    r.number AS attempt,
    r.standing = 'accepted' AS accepted,
    if(r.standing = 'rejected', s.last_reason, '') AS reason,
    toUnixTimestamp64Nano(if(r.number = r.attempts AND NOT s.flat, r.ended_at, s.last_at)) AS ts,
    s.first_model AS model, r.task AS task, $dimensions, s.last_stage AS stage,
    s.first_sha AS candidate_sha,
    if(s.making_usd IS NULL AND s.candidates > 0, NULL, s.all_usd) AS cost_usd,
    s.all_input AS input_tokens, s.all_output AS output_tokens, s.making_s AS duration_s,
    nullIf(r.max_attempts, 0) AS max_attempts, r.service AS service, r.trace_id AS trace_id,
    if(r.number = r.attempts AND r.standing = 'accepted', r.correct, NULL) AS correct,
    s.flat_fingerprint AS vloop_fingerprint, s.flat_template AS vloop_template, s.flat_signature AS vloop_signature,
    toUnixTimestamp64Nano(r.started_at) AS vloop_started_at,
    if(
        s.flat AND NOT r.returned_rejected AND r.outcome = if(r.verdicts[-1] = 'accepted', 'accepted', 'exhausted'),
        '', r.outcome
    ) AS vloop_outcome,
    if(r.returned_rejected, true, NULL) AS vloop_returned_rejected,
    if(s.flat, s.flat_attributes, r.attributes) AS vloop_attributes,
    if(s.flat, NULL, s.candidates) AS vloop_candidates,
    if(s.flat, '', '[' || l.checks || ']') AS vloop_checks
FROM attempts AS r
LEFT JOIN attempt_steps AS s
    ON s.loop = r.loop AND s.run_id = r.run_id AND s.started_at = r.started_at AND s.number = greatest(r.number, 1)
LEFT JOIN listed AS l
    ON l.loop = r.loop AND l.run_id = r.run_id AND l.started_at = r.started_at AND l.number = greatest(r.number, 1)
ORDER BY r.loop, r.started_at, r.run_id, r.number
