package proxy

// rowCommands is the part of the command table that works on mapped keys.
func rowCommands() map[string][]*command {
	var (
		one   = keySpec{1, 1, 1}
		all   = keySpec{1, -1, 1}
		pairs = keySpec{1, -1, 2}
	)
	return map[string][]*command{
		"string": {
			define("get", 2, readonly|fast, one, get, "Get a column's value, or a row as JSON"),
			define("mget", -2, readonly|fast, all, mget, "Get the values of several keys"),
			define("set", -3, write, one, set, "Write a column, or a row from JSON"),
			define("mset", -3, write, pairs, mset, "Write several keys in one transaction"),
			define("incr", 2, write|fast, one, incr, "Add one to an integer column"),
			define("decr", 2, write|fast, one, decr, "Subtract one from an integer column"),
			define("incrby", 3, write|fast, one, incrby, "Add to an integer column"),
			define("decrby", 3, write|fast, one, decrby, "Subtract from an integer column"),
		},
		"hash": {
			define("hget", 3, readonly|fast, one, hget, "Get one column of a row"),
			define("hmget", -3, readonly|fast, one, hmget, "Get several columns of a row"),
			define("hgetall", 2, readonly, one, hgetall, "Get the columns of a row that are not NULL"),
			define("hset", -4, write|fast, one, hset, "Write columns of a row"),
			define("hdel", -3, write|fast, one, hdel, "Set columns of a row to NULL"),
			define("hincrby", 4, write|fast, one, hincrby, "Add to an integer column of a row"),
		},
		"generic": {
			define("del", -2, write|deletes, all, del, "Do to each key what its on_delete says"),
			define("exists", -2, readonly|fast, all, exists, "Count the keys that exist"),
			define("type", 2, readonly|fast, one, keyType, "Get the type of a key"),
		},
	}
}
