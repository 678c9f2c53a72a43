-- One row a candidate, judged by the rule that judges an attempt.
attempt_steps AS
(
    WITH
        'Tuple(
            ts DateTime64(9), id String, model String, sha String, usd Nullable(Float64),
            duration_s Nullable(Float64), input_tokens Nullable(UInt64), output_tokens Nullable(UInt64),
            context String, content String, sibling Bool
        )' AS shape,
        startsWith(candidate, '$changes') AS of_agent,
        kind IN ('generate', 'usage') AND stage = '' AS making
    SELECT
        loop, started_at, run_id, attempt,
        greatest(max(required_passes), 1) AS required,
        if(
            max(of_agent),
            -- An agent's changes are one candidate, with the cost and time of all that led to them.
            [CAST((
                maxIf(ts, making AND of_agent), maxIf(candidate, of_agent),
                argMinIf(model, (kind = 'usage', ts), making AND model != ''), max(candidate_sha), sumIf(usd, making),
                sumIf(duration_s, making), sumIf(input_tokens, making), sumIf(output_tokens, making),
                arrayStringConcat(arraySort(groupArrayIf((ts, context), of_agent AND context != '')).2, '\n'),
                arrayStringConcat(arraySort(groupArrayIf((ts, content), of_agent AND content != '')).2, '\n'), false
            ), shape)],
            arraySort(c -> (c.ts, c.id), groupArrayIf(
                CAST((
                    ts, id, model, candidate_sha, usd, duration_s, input_tokens, output_tokens, context, content, sibling
                ), shape),
                kind = 'attempt' OR kind = 'generate' AND verdict = ''
            ))
        ) AS all_made,
        arraySort(c -> c.ts, groupArrayIf(
            CAST((
                ts, candidate, stage, verdict, NOT advisory, fingerprint, template, reason, score,
                if(kind = 'check', usd, NULL)
            ), 'Tuple(
                ts DateTime64(9), candidate String, stage String, verdict String, gating Bool, fingerprint String,
                template String, reason String, score Nullable(Float64), usd Nullable(Float64)
            )'),
            kind IN ('check', 'attempt')
        )) AS all_checks
    FROM steps
    GROUP BY loop, started_at, run_id, attempt
),
judged AS
(
    WITH
        arrayReverse(arrayFilter(c -> c.gating, checks)) AS history,
        arrayFilter((verdict, n) -> n = 1, history.verdict, arrayEnumerateUniq(history.stage)) AS latest,
        arrayMax(arrayEnumerateUniq(arrayFilter(
            (stage, failures) -> failures = 0,
            history.stage, arrayCumSum(arrayMap(verdict -> verdict != 'accepted', history.verdict))
        ))) AS streak,
        -- One call can make several candidates. The first has its context and cost, which they all share.
        arrayCumSum(arrayMap(sibling -> NOT sibling, all_made.sibling)) AS calls,
        indexOf(calls, calls[nth]) AS first
    SELECT
        loop, started_at, run_id, attempt, nth, made,
        all_made.context[first] AS call_context,
        all_made.usd[first] / countEqual(calls, calls[nth]) AS share_usd,
        arrayFilter(c -> c.candidate = '' OR c.candidate = made.id, all_checks) AS checks,
        multiIf(
            streak >= required AND arrayAll(verdict -> verdict = 'accepted', latest), 'accepted',
            has(latest, 'rejected'), 'rejected',
            'unverified'
        ) AS standing,
        arrayFirst(c -> c.verdict = 'rejected' AND standing = 'rejected', history) AS refusal,
        -- A check of the whole attempt is charged once, to the first candidate.
        arrayReduce('sum', arrayMap(c -> if(c.candidate != '' OR nth = 1, c.usd, NULL), checks)) AS checks_usd
    FROM attempt_steps
    ARRAY JOIN all_made AS made, arrayEnumerate(all_made) AS nth
)
SELECT
    r.loop AS loop, r.run_id AS run_id, r.task AS task, $dimensions, r.attributes AS attributes,
    c.attempt AS attempt,
    c.nth AS candidate,
    toUnixTimestamp64Nano(c.made.ts) AS ts,
    c.made.model AS model,
    c.standing AS verdict,
    c.standing = 'accepted' AS accepted,
    arrayMap(k -> CAST((k.stage, k.verdict, k.gating, nullIf(k.fingerprint, ''), k.score), 'Tuple(
        stage String, verdict String, gating Bool, fingerprint Nullable(String), score Nullable(Float64)
    )'), c.checks) AS stages,
    c.refusal.reason AS reason, c.refusal.fingerprint AS fingerprint, c.refusal.template AS template,
    arrayLast(given -> given IS NOT NULL, c.checks.score) AS score,
    c.share_usd + ifNull(c.checks_usd, 0) AS cost_usd, c.share_usd AS generate_usd, c.checks_usd AS verify_usd,
    c.made.input_tokens AS input_tokens, c.made.output_tokens AS output_tokens, c.made.duration_s AS duration_s,
    r.outcome AS outcome,
    if(c.standing = 'accepted' AND c.attempt = r.attempts, r.correct, NULL) AS correct,
    c.made.sha AS candidate_sha, c.call_context AS context, c.made.content AS content
FROM judged AS c
INNER JOIN ended AS r ON c.loop = r.loop AND c.run_id = r.run_id AND c.started_at = r.started_at
WHERE {verdict:String} = '' OR c.standing = {verdict:String}
ORDER BY r.loop, r.started_at, r.run_id, c.attempt, c.nth
