const listenersOf = new WeakMap<AbortSignal, Set<(reason: unknown) => void>>();

/** Gives the function that stops listening. Any number of waits share one listener, as Node warns of more than ten. */
export function onAbort(signal: AbortSignal | undefined, listener: (reason: unknown) => void): () => void {
  if (!signal) return () => undefined;
  if (signal.aborted) listener(signal.reason);
  const listeners = listenersOf.get(signal) ?? new Set();
  if (!listenersOf.has(signal)) {
    signal.addEventListener("abort", () => listeners.forEach((each) => each(signal.reason)), { once: true });
    listenersOf.set(signal, listeners);
  }
  listeners.add(listener);
  return () => listeners.delete(listener);
}
