/** A hold on its way to another process, in any language. */

import type { Key, LockOptions } from "../types.js";

const FORM =
  /^lock1\.([\w-]+)\.([\w-]+)\.(\d{1,16})\.(\d{1,12})\.(\d{1,10})\.(\d{1,10})\.(\d+(?:-\d+)*)?((?:\.[\w-]*)+)$/;

export interface Token {
  owner: string;
  /** An entry of the hold. Whoever releases it first has taken the hold over. */
  ticket: string;
  fence: number;
  ttlMs: number;
  /** `Infinity` for a shared hold. */
  limit: number;
  weight: number;
  seats: readonly number[];
  keys: readonly Key[];
}

export function writeToken({ owner, ticket, fence, ttlMs, limit, weight, seats, keys }: Token): string {
  const terms = [fence, ttlMs, limit === Infinity ? 0 : limit, weight, seats.join("-")];
  return ["lock1", owner, ticket, ...terms, ...keys.map((key) => Buffer.from(key).toString("base64url"))].join(".");
}

export function readToken(text: string): Token {
  const [, owner, ticket, fence, ttlMs, limit, weight, seats, keys] = FORM.exec(String(text).trim()) ?? [];
  if (!owner || !ticket || !keys) throw new TypeError("this is not a token from a hand-over");
  return {
    ...{ owner, ticket, fence: Number(fence), ttlMs: Number(ttlMs) },
    ...{ limit: Number(limit) || Infinity, weight: Number(weight), seats: seats?.split("-").map(Number) ?? [] },
    keys: keys
      .slice(1)
      .split(".")
      .map((key) => Buffer.from(key, "base64url")),
  };
}

export function optionsOf({ ttlMs, limit, weight, seats }: Token): LockOptions {
  return { ttlMs, weight, seats: seats.length > 0, ...(limit === Infinity ? { shared: true } : { limit }) };
}
