-- The counting rules: events to attempts to runs. The runtime applies the same rules for its spans and metrics.
INSERT INTO runs
WITH
attempt_events AS
(
    WITH kind = 'check' OR kind = 'usage' AND stage != '' AS verifying
    SELECT
        loop, started_at, run_id, attempt,
        max(ts) AS last_at,
        max(service) AS a_service,
        max(version) AS a_version,
        max(variant) AS a_variant,
        max(max_attempts) AS a_max_attempts,
        max(task) AS a_task,
        argMinIf(trace_id, ts, trace_id != '') AS a_trace_id,
        max(parent_run_id) AS a_parent_run_id,
        maxIf(process, kind = 'start') AS a_process,
        argMinIf(model, ts, kind IN ('generate', 'attempt') AND model != '') AS a_model,
        max(resumed) AS a_resumed,
        max(kind = 'attempt') AS a_imported,
        argMaxIf(outcome, ts, kind = 'end') AS a_outcome,
        maxIf(ts, kind = 'end') AS a_ended_at,
        max(returned) AS a_returned,
        max(returned_rejected) AS a_returned_rejected,
        countIf(kind = 'attempt' OR kind = 'generate' AND verdict = '') AS a_candidates,
        sum(input_tokens) AS a_input_tokens,
        sum(output_tokens) AS a_output_tokens,
        sumIf(usd, NOT verifying) AS a_generate_usd,
        sumIf(usd, verifying) AS a_verify_usd,
        sumIf(duration_s, kind IN ('generate', 'attempt')) AS a_generate_s,
        sumIf(duration_s, kind = 'check') AS a_verify_s,
        countIf(usd IS NULL AND (
            ifNull(input_tokens, 0) + ifNull(output_tokens, 0) > 0
            OR kind = 'attempt' OR kind = 'generate' AND verdict = '' AND NOT sibling
        )) AS a_unpriced,
        greatest(max(required_passes), 1) AS required,
        arraySort(c -> c.ts, groupArrayIf(
            CAST((
                ts, attempt, candidate, candidate_sha, stage, if(verifier = '', 'code', verifier), advisory, verdict,
                fingerprint, template, signature, stale,
                if(kind = 'check', usd, NULL), if(kind = 'check', duration_s, NULL)
            ), 'Tuple(
                ts DateTime64(9), attempt UInt32, candidate String, sha String, stage String, verifier String,
                advisory Bool, verdict String, fingerprint String, template String, signature String, stale Bool,
                usd Nullable(Float64), duration_s Nullable(Float64)
            )'),
            kind IN ('check', 'attempt')
        )) AS a_checks
    FROM events FINAL
    WHERE $scope AND kind NOT IN ('label', 'exit', 'loss')
    GROUP BY loop, started_at, run_id, attempt
),
attempt_verdicts AS
(
    WITH
        -- Most attempts have one check, which settles them without the costly arrays below.
        length(a_checks.ts) = 1 AND required = 1 AS simple,
        arrayFilter((g, advisory) -> NOT advisory, arrayResize(
            arrayZip(a_checks.candidate, a_checks.stage, a_checks.verdict), length(a_checks.ts) * (NOT simple)
        ), arrayResize(a_checks.advisory, length(a_checks.ts) * (NOT simple))) AS gating,
        arrayMap((verdict, advisory) -> verdict = 'rejected' AND NOT advisory,
            a_checks.verdict, a_checks.advisory) AS refusals,
        arrayFilter(candidate -> candidate != '', arrayDistinct(gating.1)) AS named,
        -- Each candidate's gating checks, newest first. A check that names no candidate applies to all of them.
        arrayMap(
            candidate -> arrayReverse(arrayFilter(g -> g.1 = candidate OR g.1 = '', gating)),
            if(has(gating.1, '') AND (empty(named) OR a_candidates > length(named)), arrayPushBack(named, ''), named)
        ) AS histories,
        -- For each candidate, the latest verdict of each stage.
        arrayMap(h -> arrayFilter((verdict, nth) -> nth = 1, h.3, arrayEnumerateUniq(h.2)), histories) AS latest,
        -- For each candidate, the most passes that one stage gave since the last check that was no pass.
        arrayMap(h -> arrayMax(arrayEnumerateUniq(arrayFilter(
            (stage, failures) -> failures = 0, h.2, arrayCumSum(arrayMap(verdict -> verdict != 'accepted', h.3))
        ))), histories) AS streaks,
        arraySort(arrayDistinct(arrayFilter((s, r) -> r AND s != '', a_checks.signature, refusals))) AS signatures,
        arraySort(arrayDistinct(arrayFilter((s, r) -> r AND s != '', a_checks.sha, refusals))) AS shas
    SELECT
        *,
        multiIf(
            simple AND NOT a_checks.advisory[1] AND a_checks.verdict[1] IN ('accepted', 'rejected'), a_checks.verdict[1],
            arrayExists((l, streak) -> streak >= required AND arrayAll(v -> v = 'accepted', l), latest, streaks),
                'accepted',
            arrayExists(l -> has(l, 'rejected'), latest), 'rejected',
            'unverified'
        ) AS a_verdict,
        if(a_verdict = 'rejected' AND notEmpty(signatures), cityHash64(signatures), 0) AS reason_key,
        if(a_verdict = 'rejected' AND notEmpty(shas), cityHash64(shas), 0) AS candidate_key,
        arrayLast((f, r) -> r, a_checks.fingerprint, refusals) AS a_fingerprint
    FROM attempt_events
),
run_attempts AS
(
    SELECT
        loop, started_at, run_id,
        max(last_at) AS quiet_since,
        max(a_ended_at) AS end_at,
        argMaxIf(a_outcome, a_ended_at, a_outcome != '') AS declared,
        argMin(a_service, attempt) AS service,
        argMinIf(a_model, attempt, a_model != '') AS model,
        argMinIf(a_version, attempt, a_version != '') AS version,
        argMinIf(a_variant, attempt, a_variant != '') AS variant,
        max(a_max_attempts) AS max_attempts,
        argMinIf(a_task, attempt, a_task != '') AS task,
        argMinIf(a_trace_id, attempt, a_trace_id != '') AS trace_id,
        max(a_parent_run_id) AS parent_run_id,
        max(a_process) AS process,
        max(a_resumed) AS resumed,
        max(a_imported) AS imported,
        max(a_returned) AS returned,
        max(a_returned_rejected) AS declared_returned_rejected,
        max(attempt) AS attempts,
        sum(a_candidates) AS candidates,
        sum(a_input_tokens) AS input_tokens,
        sum(a_output_tokens) AS output_tokens,
        sum(a_generate_usd) AS generate_usd,
        sum(a_verify_usd) AS verify_usd,
        sum(a_unpriced) AS unpriced_steps,
        sum(a_generate_s) AS generate_s,
        sum(a_verify_s) AS verify_s,
        arraySort(a -> a.number, groupArrayIf(
            CAST((
                attempt, a_verdict, reason_key, candidate_key, a_fingerprint, a_candidates,
                a_generate_usd, a_verify_usd, a_generate_s, a_verify_s
            ), 'Tuple(
                number UInt32, verdict String, reason_key UInt64, candidate_key UInt64, fingerprint String,
                candidates UInt64, generate_usd Nullable(Float64), verify_usd Nullable(Float64),
                generate_s Nullable(Float64), verify_s Nullable(Float64)
            )'),
            attempt > 0
        )) AS a,
        arraySort(c -> (c.attempt, c.ts), groupArrayArray(a_checks)) AS c
    FROM attempt_verdicts
    GROUP BY loop, started_at, run_id
),
a.verdict[-1] AS last_verdict,
arrayMap(
    (n, r, k, n0, r0, k0) -> n = n0 + 1 AND (r != 0 AND r = r0 OR k != 0 AND k = k0),
    a.number, a.reason_key, a.candidate_key,
    arrayShiftRight(a.number, 1), arrayShiftRight(a.reason_key, 1), arrayShiftRight(a.candidate_key, 1)
) AS repeats,
arrayMap((g, v) -> ifNull(g, 0) + ifNull(v, 0), a.generate_usd, a.verify_usd) AS spend,
if(generate_usd IS NULL AND verify_usd IS NULL, NULL, ifNull(generate_usd, 0) + ifNull(verify_usd, 0)) AS usd,
arrayMap((verdict, sha, candidate) -> verdict IN ('accepted', 'rejected') AND (sha != '' OR candidate != ''),
    c.verdict, c.sha, c.candidate) AS judged,
arrayMap((stage, sha, candidate, counts) -> cityHash64(stage, if(sha = '', candidate, sha), counts),
    c.stage, c.sha, c.candidate, judged) AS subjects,
arrayMap((counts, nth) -> counts AND nth > 1, judged, arrayEnumerateUniq(subjects)) AS rechecks,
process != '' AND process IN (SELECT process FROM events WHERE loop = '' AND kind = 'exit') AS gone
SELECT
    loop, started_at, run_id,
    greatest(started_at, multiIf(
        declared != '', end_at,
        outcome = 'abandoned' AND NOT gone, quiet_since + toIntervalSecond({abandon_after:UInt32}),
        quiet_since
    )) AS ended_at,
    multiIf(
        declared = '' AND NOT imported,
            if(gone OR toUnixTimestamp(quiet_since) + {abandon_after:UInt32} < {now:UInt32}, 'abandoned', 'running'),
        declared != '' AND NOT resumed OR declared IN ('escalated', 'cancelled', 'paused', 'abandoned'), declared,
        last_verdict = 'rejected', 'exhausted',
        declared = 'error', 'error',
        last_verdict = 'accepted', 'accepted',
        'unverified'
    ) AS outcome,
    service, model, version, variant, max_attempts, task, trace_id, parent_run_id, process, attempts, candidates,
    has(repeats, 1) AS stuck,
    arrayLast((f, r) -> r, a.fingerprint, repeats) AS stuck_fingerprint,
    returned,
    declared_returned_rejected AS returned_rejected,
    input_tokens, output_tokens, generate_usd, verify_usd,
    if(usd IS NULL, NULL,
        greatest(usd - if(outcome = 'accepted', spend[-1] / greatest(a.candidates[-1], 1), 0), 0)) AS discarded_usd,
    if(usd IS NULL, NULL, arraySum((s, r) -> s * r, spend, repeats)) AS stuck_usd,
    unpriced_steps, generate_s, verify_s,
    if(imported, generate_s, (toUnixTimestamp64Nano(if(declared != '', ended_at, quiet_since))
        - toUnixTimestamp64Nano(started_at)) / 1e9) AS duration_s,
    a.number, a.verdict, repeats AS a_repeated, a.fingerprint,
    a.generate_usd, a.verify_usd, a.generate_s, a.verify_s,
    c.attempt, c.stage, c.verifier, c.advisory, c.verdict, c.fingerprint, c.template, c.stale,
    rechecks AS c_recheck,
    arrayMap((again, nth) -> again AND nth = 1, rechecks, arrayEnumerateUniq(subjects, c.verdict)) AS c_flip,
    c.usd, c.duration_s,
    {revision:UInt64} AS revision
FROM run_attempts
-- Batches run side by side instead, and nothing here is worth putting off.
SETTINGS max_threads = 1, short_circuit_function_evaluation = 'disable', compile_expressions = 0, compile_aggregate_expressions = 0
