import { LockBusyError, LockLostError } from "../errors.js";
import type { Key, Observer, Operation } from "../types.js";

/** Without an observer it gives the work's own promise. */
export function observed<T>(
  observer: Observer | undefined,
  operation: Operation,
  keys: readonly Key[],
  work: Promise<T>,
): Promise<T> {
  const end = observer?.(operation, keys);
  if (!end) return work;
  return work.then(
    (result) => (end("ok"), result),
    (error: unknown) => {
      end(error instanceof LockBusyError ? "busy" : error instanceof LockLostError ? "lost" : "error");
      throw error;
    },
  );
}
