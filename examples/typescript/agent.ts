// A coding agent with a scripted model and scripted tests. With `vloop serve` running:
//
//     npm install && npm start -- stuck
//
// OTEL_EXPORTER_OTLP_ENDPOINT names another monitor, and OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer TOKEN" its token.

import { OTLPLogExporter } from "@opentelemetry/exporter-logs-otlp-http";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchLogRecordProcessor, LoggerProvider } from "@opentelemetry/sdk-logs";
import { AgentRun } from "./vloop.js";

const provider = new LoggerProvider({
  resource: resourceFromAttributes({ "service.name": "fixer" }),
  processors: [new BatchLogRecordProcessor({ exporter: new OTLPLogExporter() })],
});
const run = new AgentRun(provider.getLogger("fixer"), "fix", "gpt-4o");

const think = () => run.spend(async () => ({ usage: { input_tokens: 1000, output_tokens: 100, usd: 0.01 } }));
const test = (reason?: string) => run.verify("tests", async () => ({ passed: !reason, reason }));
async function edit(): Promise<void> {
  await think();
  await run.change(async () => {});
}

const NO_PRICE = "KeyError: 'price'";
const endings: Record<string, (() => Promise<unknown>)[]> = {
  accepted: [test, think],
  exhausted: [() => test(NO_PRICE), edit, () => test("TypeError: unsupported operand"), think],
  stuck: [() => test(NO_PRICE), edit, () => test(NO_PRICE), think],
  edited: [test, edit, think],
  killed: [() => test(NO_PRICE), edit, () => provider.forceFlush(), async () => process.kill(process.pid, "SIGKILL")],
};
const ending = endings[process.argv[2] ?? "accepted"];
if (!ending) throw new Error(`The endings are ${Object.keys(endings).join(", ")}.`);

try {
  await run.record(async () => {
    await test("AssertionError: test_total expected 3, got 0");
    for (const step of [edit, edit, edit, ...ending]) await step();
  });
} finally {
  await provider.shutdown(); // sends what is still waiting
}
