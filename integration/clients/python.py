"""Drives redis-py, with default options: python3 python.py PORT"""
import sys
import unittest

import redis

equal = unittest.TestCase().assertEqual
client = redis.Redis(host="127.0.0.1", port=int(sys.argv[1]))

equal(client.hgetall("user:1"), {b"id": b"1", b"name": b"Ada", b"email": b"ada@example.com", b"visits": b"0"})
equal(
    client.pipeline(transaction=False).set("user:7:name", "Grace").rpush("list", "a", "b").incr("user:7:visits").lrange("list", 0, -1).execute(),
    [True, 2, 1, [b"a", b"b"]],
)
equal(client.pipeline().incr("user:7:visits").get("user:7:name").execute(), [2, b"Grace"])
equal(client.pipeline().set("plain", 1).incr("plain").execute(), [True, 2])
equal(client.mget("user:7:name", "plain", "user:8"), [b"Grace", b"2", None])

with client.pipeline() as watching, unittest.TestCase().assertRaises(redis.WatchError):
    watching.watch("user:12:visits")
    client.incr("user:12:visits")
    watching.multi()
    watching.set("user:12:visits", 0).execute()

with client.lock("lock", timeout=30):  # SET NX PX, and a script
    equal(client.exists("lock"), 1)

listener = client.pubsub()
listener.subscribe("news")
messages = listener.listen()
equal(next(messages)["type"], "subscribe")
equal(client.publish("news", "hello"), 1)
equal(next(messages)["data"], b"hello")
