/** Passing a hold to another process. */

import { randomUUID } from "node:crypto";
import { LockBusyError, LockLostError } from "../errors.js";
import { acquireWords } from "../protocol/terms.js";
import { optionsOf, type Token, writeToken } from "../protocol/token.js";
import { Call } from "./call.js";
import { Claim, type Ledger, SHORT_WAIT_MS } from "./claim.js";
import { Grant } from "./grant.js";
import { now } from "./time.js";

export async function handOver(grant: Grant): Promise<string> {
  const { claim, fence, seats, weight, limit } = grant;
  if (grant.entries > 1 || grant.lease.keepAlive || !grant.isSettled) {
    throw new RangeError("a hold that is re-entered, is being converted or has keep-alive cannot be handed over");
  }
  const { owner, keys, ttlMs } = claim;
  const token: Token = { owner, ticket: randomUUID(), fence, ttlMs, limit, weight, seats, keys };
  const words = [...acquireWords(optionsOf(token)), "ENTRY", token.ticket];
  const command = claim.command("ACQUIRE", ttlMs, "OWNER", owner, "WHY", ...words);
  await grant.writesEnded();
  const reply = await new Call(claim.hub, keys, SHORT_WAIT_MS)
    .send(() => command, true)
    .catch((error: unknown) => {
      if (!(error instanceof LockBusyError)) throw error;
    });
  const loss = grant.giveUp(Number((reply as unknown[] | undefined)?.[1]) === fence ? "handed_over" : "gone");
  if (grant.lease.ended === "handed_over") {
    claim.end();
    return writeToken(token);
  }
  // Under another fence, the server has taken this for a new request.
  await claim.release(false, now() + ttlMs).catch((error: unknown) => claim.ledger.report(error as Error));
  throw loss;
}

export async function takeOver(call: Call, token: Token, ledger: Ledger): Promise<Grant> {
  const { owner, keys, ttlMs, fence } = token;
  const claim = new Claim(call.hub, keys, optionsOf(token), ledger, owner);
  let isRedeemed = false;
  try {
    isRedeemed = Number(await call.send(claim.command("RELEASE", owner, "ENTRY", token.ticket))) === keys.length;
    const renewal = claim.command("RENEW", owner, ttlMs, "UPTO", "FENCE", fence);
    const validMs = isRedeemed ? Number(await call.send(() => renewal, true)) : 0;
    if (validMs === 0) throw new LockLostError("the hold has lapsed, or its token has been used");
    const granted = { fence, seats: [...token.seats], deadline: call.sentAt + validMs, inbox: undefined };
    return new Grant(claim, granted, optionsOf(token));
  } catch (error) {
    // Once the ticket is used, nobody else can take the hold over.
    if (isRedeemed)
      await claim.release(false, now() + ttlMs).catch((failure: unknown) => ledger.report(failure as Error));
    else claim.end();
    throw error;
  }
}
