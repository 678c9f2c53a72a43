CREATE MATERIALIZED VIEW IF NOT EXISTS `vloop`.`events_from_otel_otel_logs` TO `vloop`.events AS
SELECT
    toUInt64OrZero(LogAttributes['vloop.v']) AS `v`,
    leftUTF8(LogAttributes['vloop.kind'], 1024) AS `kind`,
    leftUTF8(LogAttributes['vloop.id'], 1024) AS `id`,
    fromUnixTimestamp64Nano(toInt64OrZero(if(LogAttributes['vloop.ts'] = '', toString(toUnixTimestamp64Nano(Timestamp)), LogAttributes['vloop.ts'])), 'UTC') AS `ts`,
    leftUTF8(if(LogAttributes['vloop.service'] = '', toString(ServiceName), LogAttributes['vloop.service']), 1024) AS `service`,
    leftUTF8(LogAttributes['vloop.loop'], 1024) AS `loop`,
    leftUTF8(LogAttributes['vloop.run_id'], 1024) AS `run_id`,
    fromUnixTimestamp64Nano(toInt64OrZero(if(toInt64OrZero(LogAttributes['vloop.started_at']) = 0, if(LogAttributes['vloop.ts'] = '', toString(toUnixTimestamp64Nano(Timestamp)), LogAttributes['vloop.ts']), LogAttributes['vloop.started_at'])), 'UTC') AS `started_at`,
    leftUTF8(if(LogAttributes['vloop.trace_id'] = '', TraceId, LogAttributes['vloop.trace_id']), 1024) AS `trace_id`,
    leftUTF8(if(LogAttributes['vloop.span_id'] = '', SpanId, LogAttributes['vloop.span_id']), 1024) AS `span_id`,
    LogAttributes['vloop.resumed'] = 'true' AS `resumed`,
    leftUTF8(LogAttributes['vloop.task'], 1024) AS `task`,
    leftUTF8(LogAttributes['vloop.version'], 1024) AS `version`,
    leftUTF8(LogAttributes['vloop.variant'], 1024) AS `variant`,
    toUInt64OrZero(LogAttributes['vloop.max_attempts']) AS `max_attempts`,
    leftUTF8(LogAttributes['vloop.parent_run_id'], 1024) AS `parent_run_id`,
    leftUTF8(LogAttributes['vloop.process'], 1024) AS `process`,
    toUInt64OrZero(LogAttributes['vloop.attempt']) AS `attempt`,
    leftUTF8(LogAttributes['vloop.model'], 1024) AS `model`,
    leftUTF8(LogAttributes['vloop.provider'], 1024) AS `provider`,
    if(isFinite(toFloat64OrZero(LogAttributes['vloop.duration_s'])), toFloat64OrNull(LogAttributes['vloop.duration_s']), NULL) AS `duration_s`,
    toUInt64OrNull(LogAttributes['vloop.input_tokens']) AS `input_tokens`,
    toUInt64OrNull(LogAttributes['vloop.output_tokens']) AS `output_tokens`,
    toUInt64OrZero(LogAttributes['vloop.cached_tokens']) AS `cached_tokens`,
    toUInt64OrZero(LogAttributes['vloop.cache_write_tokens']) AS `cache_write_tokens`,
    if(isFinite(toFloat64OrZero(LogAttributes['vloop.usd'])), toFloat64OrNull(LogAttributes['vloop.usd']), NULL) AS `usd`,
    leftUTF8(LogAttributes['vloop.verdict'], 1024) AS `verdict`,
    leftUTF8(LogAttributes['vloop.error'], 1024) AS `error`,
    leftUTF8(LogAttributes['vloop.candidate'], 1024) AS `candidate`,
    leftUTF8(LogAttributes['vloop.candidate_sha'], 1024) AS `candidate_sha`,
    LogAttributes['vloop.sibling'] = 'true' AS `sibling`,
    leftUTF8(LogAttributes['vloop.context'], 65536) AS `context`,
    leftUTF8(LogAttributes['vloop.content'], 65536) AS `content`,
    leftUTF8(LogAttributes['vloop.stage'], 1024) AS `stage`,
    leftUTF8(LogAttributes['vloop.verifier'], 1024) AS `verifier`,
    LogAttributes['vloop.advisory'] = 'true' AS `advisory`,
    toUInt64OrZero(LogAttributes['vloop.required_passes']) AS `required_passes`,
    leftUTF8(LogAttributes['vloop.reason'], 65536) AS `reason`,
    leftUTF8(LogAttributes['vloop.fingerprint'], 1024) AS `fingerprint`,
    leftUTF8(LogAttributes['vloop.template'], 65536) AS `template`,
    leftUTF8(LogAttributes['vloop.signature'], 1024) AS `signature`,
    if(isFinite(toFloat64OrZero(LogAttributes['vloop.score'])), toFloat64OrNull(LogAttributes['vloop.score']), NULL) AS `score`,
    LogAttributes['vloop.stale'] = 'true' AS `stale`,
    leftUTF8(LogAttributes['vloop.outcome'], 1024) AS `outcome`,
    LogAttributes['vloop.returned'] = 'true' AS `returned`,
    LogAttributes['vloop.returned_rejected'] = 'true' AS `returned_rejected`,
    LogAttributes['vloop.correct'] = 'true' AS `correct`,
    toUInt64OrZero(LogAttributes['vloop.count']) AS `count`
FROM `otel`.`otel_logs`
WHERE toUInt64OrZero(LogAttributes['vloop.v']) BETWEEN 1 AND 1
    AND match(LogAttributes['vloop.v'], '^[0-9]*$') AND length(LogAttributes['vloop.v']) < 20 AND toUInt64OrZero(LogAttributes['vloop.v']) <= 4294967295
    AND toUInt64OrZero(LogAttributes['vloop.v']) > 0
    AND LogAttributes['vloop.kind'] IN ('', 'start', 'generate', 'check', 'attempt', 'usage', 'end', 'label', 'exit', 'loss')
    AND LogAttributes['vloop.kind'] != ''
    AND lengthUTF8(LogAttributes['vloop.id']) <= 1024
    AND LogAttributes['vloop.id'] != ''
    AND match(if(LogAttributes['vloop.ts'] = '', toString(toUnixTimestamp64Nano(Timestamp)), LogAttributes['vloop.ts']), '^[0-9]*$') AND length(if(LogAttributes['vloop.ts'] = '', toString(toUnixTimestamp64Nano(Timestamp)), LogAttributes['vloop.ts'])) < 20 AND toUInt64OrZero(if(LogAttributes['vloop.ts'] = '', toString(toUnixTimestamp64Nano(Timestamp)), LogAttributes['vloop.ts'])) <= 4102444800000000000
    AND toUInt64OrZero(if(LogAttributes['vloop.ts'] = '', toString(toUnixTimestamp64Nano(Timestamp)), LogAttributes['vloop.ts'])) > 0
    AND (LogAttributes['vloop.loop'] != '' OR LogAttributes['vloop.kind'] NOT IN ('start', 'generate', 'check', 'attempt', 'usage', 'end'))
    AND lengthUTF8(LogAttributes['vloop.run_id']) <= 1024
    AND (LogAttributes['vloop.run_id'] != '' OR LogAttributes['vloop.kind'] NOT IN ('start', 'generate', 'check', 'attempt', 'usage', 'end', 'label'))
    AND match(LogAttributes['vloop.started_at'], '^[0-9]*$') AND length(LogAttributes['vloop.started_at']) < 20 AND toUInt64OrZero(LogAttributes['vloop.started_at']) <= 4102444800000000000
    AND (toUInt64OrZero(LogAttributes['vloop.started_at']) > 0 OR LogAttributes['vloop.kind'] NOT IN ('start', 'generate', 'check', 'attempt', 'usage', 'end'))
    AND LogAttributes['vloop.resumed'] IN ('', 'true', 'false')
    AND match(LogAttributes['vloop.max_attempts'], '^[0-9]*$') AND length(LogAttributes['vloop.max_attempts']) < 20 AND toUInt64OrZero(LogAttributes['vloop.max_attempts']) <= 4294967295
    AND lengthUTF8(LogAttributes['vloop.process']) <= 1024
    AND (LogAttributes['vloop.process'] != '' OR LogAttributes['vloop.kind'] NOT IN ('exit'))
    AND match(LogAttributes['vloop.attempt'], '^[0-9]*$') AND length(LogAttributes['vloop.attempt']) < 20 AND toUInt64OrZero(LogAttributes['vloop.attempt']) <= 4294967295
    AND (LogAttributes['vloop.duration_s'] = '' OR toFloat64OrNull(LogAttributes['vloop.duration_s']) IS NOT NULL)
    AND match(LogAttributes['vloop.input_tokens'], '^[0-9]*$') AND length(LogAttributes['vloop.input_tokens']) < 20 AND toUInt64OrZero(LogAttributes['vloop.input_tokens']) <= 4294967295
    AND match(LogAttributes['vloop.output_tokens'], '^[0-9]*$') AND length(LogAttributes['vloop.output_tokens']) < 20 AND toUInt64OrZero(LogAttributes['vloop.output_tokens']) <= 4294967295
    AND match(LogAttributes['vloop.cached_tokens'], '^[0-9]*$') AND length(LogAttributes['vloop.cached_tokens']) < 20 AND toUInt64OrZero(LogAttributes['vloop.cached_tokens']) <= 4294967295
    AND match(LogAttributes['vloop.cache_write_tokens'], '^[0-9]*$') AND length(LogAttributes['vloop.cache_write_tokens']) < 20 AND toUInt64OrZero(LogAttributes['vloop.cache_write_tokens']) <= 4294967295
    AND (LogAttributes['vloop.usd'] = '' OR toFloat64OrNull(LogAttributes['vloop.usd']) IS NOT NULL)
    AND LogAttributes['vloop.verdict'] IN ('', 'accepted', 'rejected', 'unknown', 'error', 'cancelled', 'paused')
    AND LogAttributes['vloop.sibling'] IN ('', 'true', 'false')
    AND LogAttributes['vloop.verifier'] IN ('', 'code', 'judge', 'human')
    AND LogAttributes['vloop.advisory'] IN ('', 'true', 'false')
    AND match(LogAttributes['vloop.required_passes'], '^[0-9]*$') AND length(LogAttributes['vloop.required_passes']) < 20 AND toUInt64OrZero(LogAttributes['vloop.required_passes']) <= 4294967295
    AND (LogAttributes['vloop.score'] = '' OR toFloat64OrNull(LogAttributes['vloop.score']) IS NOT NULL)
    AND LogAttributes['vloop.stale'] IN ('', 'true', 'false')
    AND LogAttributes['vloop.outcome'] IN ('', 'accepted', 'exhausted', 'escalated', 'unverified', 'error', 'cancelled', 'paused', 'abandoned')
    AND LogAttributes['vloop.returned'] IN ('', 'true', 'false')
    AND LogAttributes['vloop.returned_rejected'] IN ('', 'true', 'false')
    AND LogAttributes['vloop.correct'] IN ('', 'true', 'false')
    AND match(LogAttributes['vloop.count'], '^[0-9]*$') AND length(LogAttributes['vloop.count']) < 20 AND toUInt64OrZero(LogAttributes['vloop.count']) <= 4294967295;
