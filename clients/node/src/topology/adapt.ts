import { EventEmitter } from "node:events";
import type { Client } from "../types.js";
import type { Adapter } from "./adapter.js";
import { IoredisAdapter, type IoredisClient } from "./ioredis.js";
import { NodeRedisAdapter, type NodeRedisClient } from "./node-redis.js";

/** It stands in for a library's client, as the fake's does. */
export class AdaptedClient extends EventEmitter {
  constructor(readonly adapter: Adapter) {
    super();
  }

  duplicate(): this {
    return this;
  }
}

export function adapt(client: Client): Adapter {
  if (client instanceof AdaptedClient) return client.adapter;
  const has = (name: string): boolean => name in Object(client);
  if (has("isCluster")) return new IoredisAdapter(client as unknown as IoredisClient);
  if (has("isOpen") && has("destroy") && (has("duplicate") || has("getMasterNode"))) {
    return new NodeRedisAdapter(client as unknown as NodeRedisClient);
  }
  throw new TypeError("client must be a client, a cluster or a Sentinel of ioredis 5 or 6, or of node-redis 5 or 6");
}

/** node-redis gives a new object for each `withCommandOptions`, and all of them have the client as `_self`. */
export function identityOf(client: Client): object {
  const object = Object(client) as { _self?: object };
  return object._self ?? object;
}
