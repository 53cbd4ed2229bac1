/** The base of this package's errors. Any other error from the server is the client library's own. */
export class LocksError extends Error {
  override name = "LocksError";
}

export type BusyReason = "held" | "queue" | "minhold" | "grace" | "legacy" | "owner" | "deadlock";

/** There was no grant, or no conversion, within the wait. */
export class LockBusyError extends LocksError {
  override name = "LockBusyError";
  reason: BusyReason = "held";
  /** The time until what is in the way could next lapse. */
  retryAfterMs?: number;
  /** How many others are in line. */
  waiters?: number;
}

/** Nested holds wait for each other. The outer holds are kept: release them, and start again. */
export class LockDeadlockError extends LockBusyError {
  override name = "LockDeadlockError";
  override reason: BusyReason = "deadlock";
}

export type LossReason = "gone" | "expired" | "closed" | "released" | "handed_over";

/** The hold has ended, or may have, while the work was under way. */
export class LockLostError extends LocksError {
  override name = "LockLostError";
  reason: LossReason = "gone";
}

/** The server did not answer the release, which is retried until the hold would lapse. */
export class LockReleaseError extends LocksError {
  override name = "LockReleaseError";
}

/** The `Locks`, or the client that it was given, is closed. */
export class LockClosedError extends LocksError {
  override name = "LockClosedError";
}

/** The server cannot use its journal, or cannot confirm this lock. */
export class LockUnsafeError extends LocksError {
  override name = "LockUnsafeError";
}

/** The server lacks the module, or has one that is older than this client. */
export class ModuleNotLoadedError extends LocksError {
  override name = "ModuleNotLoadedError";
}

/** The server could not be reached, or did not answer in time. */
export class LockConnectionError extends LocksError {
  override name = "LockConnectionError";
  /** Whether the command had been sent. */
  mayHaveRun = false;
}
