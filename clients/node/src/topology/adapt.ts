import type { Client } from "../types.js";
import type { Adapter } from "./adapter.js";
import { IoredisAdapter, type IoredisClient } from "./ioredis.js";
import { NodeRedisAdapter, type NodeRedisClient } from "./node-redis.js";

export function adapt(client: Client): Adapter {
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
