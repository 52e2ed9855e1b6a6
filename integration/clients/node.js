// Drives npm's redis or ioredis, with default options: node node.js LIBRARY PORT
import assert from "node:assert/strict";
import { createClient } from "redis";
import Redis from "ioredis";

const [library, port] = [process.argv[2], Number(process.argv[3])];
const ada = { id: "1", name: "Ada", email: "ada@example.com", visits: "0" };
let deliver;
const delivered = new Promise((resolve) => (deliver = resolve));

if (library === "redis") {
  const client = await createClient({ url: `redis://127.0.0.1:${port}` }).connect();
  assert.deepEqual({ ...(await client.hGetAll("user:1")) }, ada);
  assert.deepEqual(
    await Promise.all([client.set("user:7:name", "Grace"), client.rPush("list", ["a", "b"]), client.incr("user:7:visits"), client.lRange("list", 0, -1)]),
    ["OK", 2, 1, ["a", "b"]],
  );
  assert.deepEqual(await client.multi().incr("user:7:visits").get("user:7:name").exec(), [2, "Grace"]);
  assert.deepEqual(await client.multi().set("plain", "1").incr("plain").exec(), ["OK", 2]);
  assert.deepEqual(await client.mGet(["user:7:name", "plain", "user:8"]), ["Grace", "2", null]);

  const listener = await client.duplicate().connect();
  await listener.subscribe("news", deliver);
  assert.equal(await client.publish("news", "hello"), 1);
  assert.equal(await delivered, "hello");
  await Promise.all([listener.close(), client.close()]);
} else {
  const client = new Redis(port, "127.0.0.1");
  const results = async (batch) => (await batch.exec()).map(([error, result]) => error ?? result);
  assert.deepEqual({ ...(await client.hgetall("user:1")) }, ada);
  assert.deepEqual(
    await results(client.pipeline().set("user:7:name", "Grace").rpush("list", "a", "b").incr("user:7:visits").lrange("list", 0, -1)),
    ["OK", 2, 1, ["a", "b"]],
  );
  assert.deepEqual(await results(client.multi().incr("user:7:visits").get("user:7:name")), [2, "Grace"]);
  assert.deepEqual(await results(client.multi().set("plain", "1").incr("plain")), ["OK", 2]);
  assert.deepEqual(await client.mget("user:7:name", "plain", "user:8"), ["Grace", "2", null]);

  const listener = client.duplicate().on("message", (_, message) => deliver(message));
  await listener.subscribe("news");
  assert.equal(await client.publish("news", "hello"), 1);
  assert.equal(await delivered, "hello");
  await Promise.all([listener.quit(), client.quit()]);
}
