import { ModuleNotLoadedError } from "../errors.js";
import { broken, Silence } from "../protocol/faults.js";
import { LEAST_PATIENCE_MS } from "../protocol/lease.js";
import { type Command, fieldsOf } from "../protocol/terms.js";
import type { Adapter, Connection } from "../topology/adapter.js";

const IDLE_MS = 60_000;
const TICK_MS = 100;
/** Version 0.3.0, which has FENCE. */
const OLDEST_MODULE = 300;

export interface Request {
  command: Command;
  /** ASKING goes before it. */
  isAsking: boolean;
  patienceMs: number;
  /** One of these is called, once. */
  resolve(reply: unknown): void;
  reject(error: unknown): void;
}

export interface LinkSettings {
  /** Its requests do not keep the process alive. */
  isBackground?: boolean;
  /** The most bytes that may be unanswered, unless one command is larger. */
  window?: number;
}

/**
 * One pipelined connection, for as long as it works.
 *
 * It counts silence in turns of a timer, so that a blocked event loop is not taken for a dead server.
 */
export class Link {
  /** Whether it takes new requests. */
  isUsable = true;
  readonly #adapter: Adapter;
  readonly #settings: LinkSettings;
  readonly #connection: Connection;
  readonly #unsent = new Set<Request>();
  readonly #owed = new Set<Request>();
  #state: "connecting" | "open" | "closed" = "connecting";
  #owedBytes = 0;
  #silenceMs = 0;
  #ticker: NodeJS.Timeout | undefined;
  #idle: NodeJS.Timeout | undefined;
  #isCorked = false;

  constructor(adapter: Adapter, address: string, database: number, settings: LinkSettings) {
    this.#adapter = adapter;
    this.#settings = settings;
    this.#connection = adapter.open(address, database, (error) => this.close(error));
    this.#greet().catch((error: unknown) => this.close(error));
  }

  get isIdle(): boolean {
    return this.#owed.size === 0 && this.#unsent.size === 0;
  }

  get isFree(): boolean {
    return this.isUsable && this.#state === "open" && this.isIdle;
  }

  send(request: Request): void {
    if (this.#state === "closed") return request.reject(broken("it has closed", false));
    if (this.isIdle) {
      this.#silenceMs = 0;
      this.#ticker ??= setInterval(() => this.#tick(), TICK_MS);
      if (this.#settings.isBackground) this.#ticker.unref();
      else this.#ticker.ref();
    }
    if (this.#state === "open" && !this.#settings.window) return this.#write(request);
    this.#unsent.add(request);
    this.#flush();
  }

  /** Closes once every reply is in. */
  retire(): void {
    this.isUsable = false;
    if (this.isIdle) this.close();
  }

  close(cause: unknown = "it has been closed"): void {
    if (this.#state === "closed") return;
    // A reply here refuses the connection itself, as a wrong password does.
    const isRefusal = this.#adapter.isReply(cause) || cause instanceof ModuleNotLoadedError;
    const [owed, unsent] = [[...this.#owed], [...this.#unsent]];
    this.#state = "closed";
    this.isUsable = false;
    this.#owed.clear();
    this.#unsent.clear();
    clearInterval(this.#ticker);
    clearTimeout(this.#idle);
    this.#connection.close();
    const [sentError, unsentError] = [broken(cause, true), isRefusal ? cause : broken(cause, false)];
    for (const request of owed) request.reject(sentError);
    for (const request of unsent) request.reject(unsentError);
  }

  async #greet(): Promise<void> {
    await this.#connection.ready;
    // Closing does not stop every library from connecting.
    if (this.#state === "closed") return this.#connection.close();
    this.#silenceMs = 0;
    // A proxy may answer this itself, or refuse it. The lock commands then show what is there.
    const hello = await this.#connection.send("HELLO", []).catch((error: unknown) => {
      if (!this.#connection.isUp() || /max number of clients/.test(String(error))) throw error;
    });
    const modules = ((fieldsOf(hello).modules ?? []) as unknown[]).map(fieldsOf);
    if (modules.some(({ name, ver }) => name === "lock" && Number(ver) < OLDEST_MODULE)) {
      throw new ModuleNotLoadedError("the redis-lock module is older than this client, which needs 0.3.0");
    }
    if (this.#state === "connecting") this.#state = "open";
    this.#silenceMs = 0;
    this.#flush();
  }

  #flush(): void {
    if (this.#state !== "open") return;
    for (const request of this.#unsent) {
      const bytes = this.#bytesOf(request);
      if (this.#owed.size > 0 && this.#owedBytes + bytes > (this.#settings.window ?? Infinity)) return;
      this.#owedBytes += bytes;
      this.#unsent.delete(request);
      this.#write(request);
    }
  }

  #bytesOf({ command }: Request): number {
    if (!this.#settings.window) return 0;
    return command.reduce<number>(
      (sum, word) => sum + 32 + (typeof word === "number" ? 0 : Buffer.byteLength(word)),
      0,
    );
  }

  #write(request: Request): void {
    const connection = this.#connection;
    // What follows a command that is on its way can go out in one system call.
    if (this.#owed.size > 0 && !this.#isCorked && connection.cork) {
      const uncork = connection.cork();
      this.#isCorked = true;
      setImmediate(() => {
        this.#isCorked = false;
        uncork();
      });
    }
    this.#owed.add(request);
    // If this fails, so does the command behind it.
    if (request.isAsking) connection.send("ASKING", []).catch(() => undefined);
    const args = request.command.map((word) => (Buffer.isBuffer(word) ? word : String(word)));
    connection.send(args.shift() as string, args).then(
      (reply) => {
        if (this.#answered(request)) request.resolve(reply);
      },
      (error: unknown) => {
        if (!connection.isUp()) this.close(error);
        else if (this.#answered(request)) request.reject(error);
      },
    );
  }

  #answered(request: Request): boolean {
    if (!this.#owed.delete(request)) return false;
    this.#silenceMs = 0;
    this.#owedBytes -= this.#bytesOf(request);
    if (this.#unsent.size > 0) this.#flush();
    if (this.isIdle) this.#ticker?.unref();
    if (!this.isUsable) this.retire();
    return true;
  }

  #tick(): void {
    clearTimeout(this.#idle);
    if (this.isIdle) {
      clearInterval(this.#ticker);
      this.#ticker = undefined;
      this.#idle = setTimeout(() => this.retire(), IDLE_MS).unref();
      return;
    }
    const silenceMs = this.#silenceMs;
    this.#silenceMs += TICK_MS;
    if (silenceMs < Math.min(LEAST_PATIENCE_MS, this.#adapter.timeoutMs ?? Infinity)) return;
    if ([...this.#owed, ...this.#unsent].some(({ patienceMs }) => silenceMs >= patienceMs)) {
      this.close(new Silence(silenceMs));
    }
  }
}
