import { now } from "../driver/time.js";
import type { Adapter, Connection } from "../topology/adapter.js";
import type { Argument, Key } from "../types.js";
import { Model, NOT_YET, Request } from "./model.js";

const POLL_MS = 5;

export type OnExecute = (name: string, ...args: Key[]) => unknown;

interface Pending {
  request: Request;
  inbox: string | undefined;
  until: number;
}

/** The model, in the place of a client library and its server. */
export class FakeServer implements Adapter {
  readonly isCluster = false;
  readonly waitsForServer = false;
  readonly keyPrefix = "";
  readonly timeoutMs = undefined;
  readonly model = new Model();
  readonly writes: string[][] = [];
  readonly #onExecute: OnExecute;
  /** By tag or owner, since a request replaces an earlier one of its owner. */
  readonly #pending = new Map<string, Pending>();
  #inboxes = 0;

  constructor(onExecute: OnExecute = () => "OK") {
    this.#onExecute = onExecute;
  }

  database = (): number => 0;
  isClosed = (): boolean => false;
  isReply = (): boolean => true;
  locate = (): string => "";
  discover = (): Promise<void> => Promise.resolve();
  addresses = (): string[] => [];
  translate = (address: string): string => address;
  withPrefix = (_name: string, args: Argument[]): Argument[] => args;

  open(): Connection {
    const inbox = String(++this.#inboxes);
    let isUp = true;
    const send = async (name: string, args: Key[]): Promise<unknown> => {
      if (name === "HELLO") return {};
      if (name === "LOCK.INBOX") return [inbox, await this.#collect(inbox, now() + Number(args[0]))];
      return await this.#answer(new Request(name, args));
    };
    return { ready: Promise.resolve(), send, isUp: () => isUp, close: () => (isUp = false) };
  }

  async #answer(request: Request): Promise<unknown> {
    const { verb, owner, options, write } = request;
    const [reply, waitMs] = [this.model.run(request, now()), verb === "AWAIT" ? request.ms : request.number("WAIT", 0)];
    if (verb === "RELEASE" || verb === "CONVERT") this.#pending.delete(owner);
    if (waitMs > 0 && isBusy(reply)) {
      const [inbox, tag] = options.get("REPLYTO") ?? [];
      this.#pending.set(owner || `${inbox} ${tag}`, { request, inbox, until: now() + waitMs });
      return "PENDING";
    }
    if (reply instanceof Error) throw reply;
    if (verb !== "EXEC") return reply === NOT_YET ? null : reply;
    this.writes.push(write.map(String));
    return await this.#onExecute(String(write[0]), ...write.slice(1));
  }

  async #collect(inbox: string, end: number): Promise<unknown[]> {
    const letters: unknown[] = [];
    while (letters.length === 0 && now() < end) {
      await new Promise((resolve) => setTimeout(resolve, POLL_MS).unref());
      for (const [name, { request, until, ...it }] of this.#pending) {
        const reply = it.inbox === inbox ? this.model.run(request, now()) : undefined;
        if (it.inbox !== inbox || (isBusy(reply) && now() < until)) continue;
        const tag = request.options.get("REPLYTO")?.[1];
        letters.push(
          reply instanceof Error ? [tag, null, reply.message] : [tag, reply === NOT_YET ? null : reply, null],
        );
        this.#pending.delete(name);
      }
    }
    return letters;
  }
}

function isBusy(reply: unknown): boolean {
  return reply === NOT_YET || (reply instanceof Error && reply.message.startsWith("LOCKBUSY"));
}
