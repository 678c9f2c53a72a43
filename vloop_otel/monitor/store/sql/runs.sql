-- The counting rules: events to attempts to runs. The runtime applies the same rules for its spans and metrics.
-- ClickHouse copies an alias's expression into every use, so a chain of them takes seconds to plan. A step that
-- others build on is therefore a subquery of its own.
INSERT INTO runs
(
    loop, started_at, run_id, ended_at, outcome, unfinished, $dimensions, attributes,
    max_attempts, task, trace_id, parent_run_id, process, attempts, candidates, stuck, stuck_fingerprint,
    returned, returned_rejected, input_tokens, output_tokens, generate_usd, verify_usd, discarded_usd, stuck_usd,
    unpriced_steps, by_model, generate_s, verify_s, duration_s,
    by_attempt.number, by_attempt.verdict, by_attempt.repeated, by_attempt.fingerprint,
    by_attempt.generate_usd, by_attempt.verify_usd, by_attempt.generate_s, by_attempt.verify_s,
    checks.attempt, checks.stage, checks.verifier, checks.advisory, checks.verdict, checks.fingerprint,
    checks.template, checks.stale, checks.recheck, checks.flip, checks.usd, checks.duration_s, revision
)
WITH
attempt_events AS
(
    WITH
        kind = 'check' OR kind = 'usage' AND stage != '' AS verifying,
        -- An agent's check before its first change. It has a verdict, but is no attempt's check.
        kind = 'usage' AND stage != '' AND verdict != '' AND attempt = 0 AS describing,
        kind = 'usage' AND stage = '' AND duration_s IS NOT NULL AS spending,
        -- By time, with model calls that make no candidate last. A tuple would be several times as slow to compare.
        bitShiftLeft(toUInt64(spending), 63) + toUInt64(toUnixTimestamp64Nano(ts)) AS precedence,
        usd IS NOT NULL OR input_tokens IS NOT NULL OR output_tokens IS NOT NULL AS reported,
        -- Admission keeps values in range, but an older version or an older Collector feed may have written these.
        if($usd_in_range, usd, NULL) AS step_usd,
        if($duration_s_in_range, duration_s, NULL) AS step_s,
        if($input_tokens_in_range, input_tokens, NULL) AS step_input,
        if($output_tokens_in_range, output_tokens, NULL) AS step_output,
        step_usd IS NULL AND (
            ifNull(step_input, 0) + ifNull(step_output, 0) > 0
            OR kind = 'attempt' OR (kind = 'generate' OR spending AND model != '') AND verdict = '' AND NOT sibling
        ) AS lacks_price,
        -- An agent's change has no cost of its own if its model calls report theirs, as some do only at the end.
        kind = 'generate' AND startsWith(candidate, '$changes') AND NOT sibling AND NOT reported AS free
    SELECT
        loop, started_at, run_id,
        if($attempt_in_range, attempt, 0) AS number,
        least(max(ts), fromUnixTimestamp64Nano($max_time)) AS last_at,
        $dimensions_of_attempt,
        -- Rows may have no times and arrive in any order, so their attempt says which is the latest.
        maxIf((toUnixTimestamp64Nano(ts) * (process != 'import'), kind = 'end', attempt, ts, attributes), attributes != '')
            AS a_attributes,
        max(max_attempts) AS a_max_attempts,
        max(task) AS a_task,
        argMinIf(trace_id, ts, trace_id != '') AS a_trace_id,
        max(parent_run_id) AS a_parent_run_id,
        maxIf(process, kind = 'start') AS a_process,
        max(resumed) AS a_resumed,
        max(kind = 'attempt') AS a_imported,
        max(kind = 'start') AS a_opened,
        max(kind = 'attempt' AND live) AS a_live,
        argMaxIf(outcome, ts, kind = 'end') AS a_outcome,
        least(maxIf(ts, kind = 'end'), last_at) AS a_ended_at,
        max(returned) AS a_returned,
        max(returned_rejected) AS a_returned_rejected,
        max(describing) AS a_describes,
        $candidates AS a_candidates,
        sum(step_input) AS a_input_tokens,
        sum(step_output) AS a_output_tokens,
        sumIf(step_usd, NOT verifying) AS a_generate_usd,
        sumIf(step_usd, verifying) AS a_verify_usd,
        sumIf(step_s, kind IN ('generate', 'attempt') OR spending) AS a_generate_s,
        sumIf(step_s, verifying) AS a_verify_s,
        countIf(lacks_price) AS a_unpriced,
        countIf(free) AS a_free,
        groupArrayIf((
            toString(model), ifNull(step_usd, 0) * (NOT verifying), ifNull(step_usd, 0) * verifying,
            toFloat64(step_usd IS NOT NULL AND NOT verifying), toFloat64(step_usd IS NOT NULL AND verifying),
            toFloat64(ifNull(step_input, 0)), toFloat64(ifNull(step_output, 0)), toFloat64(lacks_price)
        ), reported OR lacks_price AND NOT free) AS a_paid,
        max(kind = 'usage' AND stage = '' AND reported) AS a_reported,
        greatest(max(required_passes), 1) AS required,
        arraySort(c -> c.ts, groupArrayIf(
            CAST((
                ts, number, candidate, candidate_sha, stage, if(verifier = '', 'code', verifier), advisory, verdict,
                fingerprint, template, if(substring(signature, 17, 1) = '~', left(signature, 16), signature), stale,
                if(kind = 'check', step_usd, NULL), if(kind = 'check', step_s, NULL)
            ), 'Tuple(
                ts DateTime64(9), attempt UInt32, candidate String, sha String, stage String, verifier String,
                advisory Bool, verdict String, fingerprint String, template String, signature String, stale Bool,
                usd Nullable(Float64), duration_s Nullable(Float64)
            )'),
            kind IN ('check', 'attempt') OR describing
        )) AS a_checks
    FROM events FINAL
    WHERE $scope AND kind NOT IN ('label', 'exit', 'loss')
    GROUP BY loop, started_at, run_id, number
),
attempt_gates AS
(
    SELECT
        *,
        -- Most attempts have one check, which settles them without the costly arrays below.
        length(a_checks) = 1 AND required = 1 AS simple,
        arrayFilter((g, advisory) -> NOT advisory AND NOT simple,
            arrayZip(a_checks.candidate, a_checks.stage, a_checks.verdict), a_checks.advisory) AS gating,
        arrayMap((verdict, advisory) -> verdict = 'rejected' AND NOT advisory,
            a_checks.verdict, a_checks.advisory) AS refusals
    FROM attempt_events
),
attempt_histories AS
(
    WITH arrayFilter(candidate -> candidate != '', arrayDistinct(gating.1)) AS named
    SELECT
        *,
        -- Each candidate's gating checks, newest first. A check that names no candidate applies to all of them.
        arrayMap(
            candidate -> arrayReverse(arrayFilter(g -> g.1 = candidate OR g.1 = '', gating)),
            if(has(gating.1, '') AND (empty(named) OR a_candidates > length(named)), arrayPushBack(named, ''), named)
        ) AS histories,
        arraySort(arrayDistinct(arrayFilter((s, r) -> r AND s != '', a_checks.signature, refusals))) AS signatures,
        arraySort(arrayDistinct(arrayFilter((s, r) -> r AND s != '', a_checks.sha, refusals))) AS shas
    FROM attempt_gates
),
attempt_verdicts AS
(
    WITH
        -- For each candidate, the latest verdict of each stage.
        arrayMap(h -> arrayFilter((verdict, nth) -> nth = 1, h.3, arrayEnumerateUniq(h.2)), histories) AS latest,
        -- For each candidate, the most passes that one stage gave since the last check that was no pass.
        arrayMap(h -> arrayMax(arrayEnumerateUniq(arrayFilter(
            (stage, failures) -> failures = 0, h.2, arrayCumSum(arrayMap(verdict -> verdict != 'accepted', h.3))
        ))), histories) AS streaks
    SELECT
        *,
        multiIf(
            simple AND NOT a_checks.advisory[1] AND a_checks.verdict[1] IN ('accepted', 'rejected'), a_checks.verdict[1],
            arrayExists((l, streak) -> streak >= required AND arrayAll(v -> v = 'accepted', l), latest, streaks),
                'accepted',
            arrayExists(l -> has(l, 'rejected'), latest), 'rejected',
            'unverified'
        ) AS a_verdict
    FROM attempt_histories
),
run_attempts AS
(
    SELECT
        loop, started_at, run_id,
        max(last_at) AS quiet_since,
        max(a_ended_at) AS end_at,
        argMaxIf(a_outcome, a_ended_at, a_outcome != '') AS declared,
        $dimensions_of_run,
        ifNull(nullIf(tupleElement(max(a_attributes), 5), '{}'), '') AS attributes,
        max(a_max_attempts) AS max_attempts,
        argMinIf(a_task, number, a_task != '') AS task,
        argMinIf(a_trace_id, number, a_trace_id != '') AS trace_id,
        max(a_parent_run_id) AS parent_run_id,
        max(a_process) AS process,
        max(a_resumed) AS resumed,
        max(a_imported) AS imported,
        max(a_opened) AS opened,
        argMax(a_live, number) AS last_is_live,
        max(a_returned) AS returned,
        max(a_returned_rejected) AS returned_rejected,
        max(number) AS attempts,
        sum(a_candidates) AS candidates,
        sum(a_input_tokens) AS input_tokens,
        sum(a_output_tokens) AS output_tokens,
        sum(a_generate_usd) AS generate_usd,
        sum(a_verify_usd) AS verify_usd,
        sum(a_unpriced) - sum(a_free) * max(a_reported) AS unpriced_steps,
        sumMap(a_paid.1, a_paid.2, a_paid.3, a_paid.4, a_paid.5, a_paid.6, a_paid.7, a_paid.8) AS by_model,
        sum(a_generate_s) AS generate_s,
        sum(a_verify_s) AS verify_s,
        arraySort(a -> a.number, groupArrayIf(
            CAST((
                number, a_verdict,
                if(a_verdict = 'rejected' AND notEmpty(signatures), cityHash64(signatures), 0),
                if(a_verdict = 'rejected' AND notEmpty(shas), cityHash64(shas), 0),
                arrayLast((f, r) -> r, a_checks.fingerprint, refusals), a_candidates,
                a_generate_usd, a_verify_usd, a_generate_s, a_verify_s
            ), 'Tuple(
                number UInt32, verdict String, reason_key UInt64, candidate_key UInt64, fingerprint String,
                candidates UInt64, generate_usd Nullable(Float64), verify_usd Nullable(Float64),
                generate_s Nullable(Float64), verify_s Nullable(Float64)
            )'),
            number > 0
        )) AS a,
        arraySort(c -> (c.attempt, c.ts), groupArrayArrayIf(a_checks, NOT a_describes)) AS c,
        argMaxIf(a_verdict, number, number > 0 OR a_describes) AS standing,
        ifNull(sumIf(a_verify_usd, a_describes), 0) AS describing_usd
    FROM attempt_verdicts
    GROUP BY loop, started_at, run_id
),
run_outcomes AS
(
    SELECT
        *,
        process != '' AND process IN (SELECT process FROM events WHERE loop = '' AND kind = 'exit') AS gone,
        toUnixTimestamp(quiet_since) + {abandon_after:UInt32} < {now:UInt32} AS overdue,
        multiIf(
            declared = '' AND (opened OR NOT imported), if(gone OR overdue, 'abandoned', 'running'),
            declared != '' AND NOT resumed OR declared IN ('escalated', 'cancelled', 'paused', 'abandoned'), declared,
            standing = 'rejected', 'exhausted',
            declared = 'error', 'error',
            standing = 'accepted', 'accepted',
            'unverified'
        ) AS outcome,
        (toUnixTimestamp64Nano(if(declared != '', greatest(end_at, started_at), quiet_since))
            - toUnixTimestamp64Nano(started_at)) / 1e9 AS elapsed,
        $run_usd AS usd,
        $attempt_usd AS spend,
        arrayMap(
            (r, k, dn, dr, dk) -> dn = 1 AND (r != 0 AND dr = 0 OR k != 0 AND dk = 0),
            a.reason_key, a.candidate_key,
            arrayDifference(a.number), arrayDifference(a.reason_key), arrayDifference(a.candidate_key)
        ) AS repeats,
        -- What each check judged, or zero if it gave no verdict on a known candidate.
        arrayMap(
            (stage, sha, candidate, verdict) -> cityHash64(stage, if(sha = '', candidate, sha))
                * (verdict IN ('accepted', 'rejected') AND (sha != '' OR candidate != '')),
            c.stage, c.sha, c.candidate, c.verdict
        ) AS subjects
    FROM run_attempts
),
arrayMap((subject, nth) -> subject != 0 AND nth > 1, subjects, arrayEnumerateUniq(subjects)) AS rechecks
SELECT
    loop, started_at, run_id,
    greatest(started_at, multiIf(
        declared != '', end_at,
        outcome = 'abandoned' AND NOT gone, quiet_since + toIntervalSecond({abandon_after:UInt32}),
        quiet_since
    )),
    outcome,
    -- A stuck run is news however it ends.
    last_is_live AND outcome = 'exhausted' AND declared = '' AND NOT overdue AND NOT has(repeats, 1)
        AND NOT max_attempts BETWEEN 1 AND attempts,
    $dimensions, attributes, max_attempts, task, trace_id, parent_run_id, process, attempts, candidates,
    has(repeats, 1), arrayLast((f, r) -> r, a.fingerprint, repeats),
    returned, returned_rejected, input_tokens, output_tokens, generate_usd, verify_usd,
    if(usd IS NULL, NULL, greatest(usd - multiIf(
        outcome != 'accepted', 0, attempts = 0, usd, describing_usd + spend[-1] / greatest(a.candidates[-1], 1)
    ), 0)),
    if(usd IS NULL, NULL, arraySum((s, r) -> s * r, spend, repeats)),
    unpriced_steps, by_model, generate_s, verify_s, multiIf(imported, generate_s, $elapsed_in_range, elapsed, NULL),
    a.number, a.verdict, repeats, a.fingerprint, a.generate_usd, a.verify_usd, a.generate_s, a.verify_s,
    c.attempt, c.stage, c.verifier, c.advisory, c.verdict, c.fingerprint, c.template, c.stale, rechecks,
    arrayMap((again, nth) -> again AND nth = 1, rechecks, arrayEnumerateUniq(subjects, c.verdict)),
    c.usd, c.duration_s, {revision:UInt64}
FROM run_outcomes
-- Nothing here is worth putting off.
$settings, short_circuit_function_evaluation = 'disable'
