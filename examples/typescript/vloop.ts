// Records an agent's run as OpenTelemetry log records. The monitor numbers the attempts, works the outcome out, and
// fingerprints, scrubs and prices. Reasons therefore leave this process as they are.

import { randomUUID } from "node:crypto";
import type { Logger } from "@opentelemetry/api-logs";

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  usd?: number; // without it, the model's list price
}

export interface Verdict {
  passed: boolean;
  reason?: string;
}

type Fields = Record<string, string | number | boolean | undefined>;

export class AgentRun {
  private readonly id = randomUUID();
  private work: "untouched" | "changed" | "checked" = "untouched";

  constructor(
    private readonly logger: Logger,
    private readonly loop: string,
    private readonly model: string,
  ) {}

  /** Records one run of `body`. If the process dies meanwhile, the run becomes abandoned. */
  async record<T>(body: () => Promise<T>): Promise<T> {
    this.emit("start");
    try {
      const result = await body();
      this.emit("end");
      return result;
    } catch (error) {
      this.emit("end", { error: nameOf(error) });
      throw error;
    }
  }

  /** A model call that makes no candidate: planning, a tool round, the closing message. */
  spend<T extends { usage: Usage }>(call: () => Promise<T>): Promise<T> {
    return this.step("usage", { model: this.model }, call, (reply) => ({ ...reply.usage }));
  }

  /** A change to the work. All changes between two checks are one candidate. */
  async change(edit: () => Promise<void>): Promise<void> {
    await edit();
    // `sibling` says that other events carry this candidate's cost.
    if (this.work !== "changed") this.emit("generate", { model: this.model, sibling: true });
    this.work = "changed";
  }

  /** A check. Before the first change it describes the task, and is no attempt. */
  verify(stage: string, check: () => Promise<Verdict>): Promise<Verdict> {
    if (this.work === "changed") this.work = "checked";
    return this.step(this.work === "untouched" ? "usage" : "check", { stage }, check, ({ passed, reason }) =>
      passed ? { verdict: "accepted" } : { verdict: "rejected", reason },
    );
  }

  private async step<T>(kind: string, fields: Fields, call: () => Promise<T>, read: (result: T) => Fields): Promise<T> {
    const began = performance.now();
    try {
      const result = await call();
      fields = { ...fields, ...read(result) };
      return result;
    } catch (error) {
      fields = { ...fields, verdict: "error", error: nameOf(error) };
      throw error;
    } finally {
      this.emit(kind, { ...fields, duration_s: (performance.now() - began) / 1000 });
    }
  }

  private emit(kind: string, fields: Fields = {}): void {
    const given = Object.entries({ kind, loop: this.loop, run_id: this.id, ...fields });
    this.logger.emit({
      timestamp: performance.timeOrigin + performance.now(), // finer than Date.now(), so steps keep their order
      attributes: Object.fromEntries(given.filter(([, value]) => value !== undefined).map(([k, v]) => [`vloop.${k}`, v])),
    });
  }
}

function nameOf(error: unknown): string {
  return error instanceof Error ? error.name : typeof error;
}
