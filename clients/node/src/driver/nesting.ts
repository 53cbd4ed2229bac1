/**
 * Finds the `withLock` blocks that are waiting for the running code.
 *
 * AsyncLocalStorage cannot tell: it also reaches a task that a block starts and does not await, and that block may
 * well release meanwhile. V8's asynchronous stack trace has exactly the functions that await the running one. So each
 * block runs under a function with a name of its own, to be looked for there. A chain that V8 cannot follow, such as
 * one through a callback, finds nothing, which is the safe answer.
 */

export class Blocks<Value> {
  readonly #open = new Map<string, Value>();
  #count = 0;

  async run<T>(value: Value, work: () => T | Promise<T>): Promise<T> {
    const name = `leaselock block ${++this.#count}`;
    const block = Object.defineProperty(async () => await work(), "name", { value: name });
    this.#open.set(name, value);
    try {
      return await block();
    } finally {
      this.#open.delete(name);
    }
  }

  get isEmpty(): boolean {
    return this.#open.size === 0;
  }

  /** Innermost first. Call it after an `await` that has let the callers begin theirs. */
  awaiting(): Value[] {
    if (this.isEmpty) return [];
    const { stackTraceLimit } = Error;
    let stack: string;
    try {
      Error.stackTraceLimit = Infinity;
      stack = String(new Error().stack);
    } finally {
      Error.stackTraceLimit = stackTraceLimit;
    }
    return [...stack.matchAll(/leaselock block \d+/g)].flatMap(([name]) => this.#open.get(name) ?? []);
  }
}
