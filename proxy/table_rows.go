package proxy

// rowCommands is the part of the command table that works on mapped keys.
func rowCommands() map[string][]*command {
	var (
		one   = keySpec{1, 1, 1}
		two   = keySpec{1, 2, 1}
		all   = keySpec{1, -1, 1}
		pairs = keySpec{1, -1, 2}
	)
	return map[string][]*command{
		"string": {
			define("get", 2, readonly|repeatable|fast, one, get, "Get a column's value, or a row as JSON"),
			define("mget", -2, readonly|fast, all, mget, "Get the values of several keys"),
			define("set", -3, write, one, set, "Write a column, or a row from JSON"),
			define("setnx", 3, write|fast, one, msetnx, "Write where there is no row, or a NULL"),
			define("setex", 4, write, one, setex(inSeconds), "Write, with a life in seconds"),
			define("psetex", 4, write, one, setex(inMillis), "Write, with a life in milliseconds"),
			define("getset", 3, write|fast, one, getset, "Swap a column or row for a new one"),
			define("getdel", 2, write|fast, one, getdel, "Read a key, then do what its on_delete says"),
			define("getex", -2, write|fast, one, getex, "Read a key, then change its row's life"),
			define("mset", -3, write, pairs, mset, "Write several keys in one transaction"),
			define("msetnx", -3, write, pairs, msetnx, "Write several keys in one transaction, if all are absent"),
			define("incr", 2, write|fast, one, incr, "Add one to an integer column"),
			define("decr", 2, write|fast, one, decr, "Subtract one from an integer column"),
			define("incrby", 3, write|fast, one, incrby, "Add to an integer column"),
			define("decrby", 3, write|fast, one, decrby, "Subtract from an integer column"),
			define("incrbyfloat", 3, write|fast, one, incrbyfloat, "Add a fraction to a column"),
			define("strlen", 2, readonly|fast, one, strlen, "Count a column's bytes"),
			define("getrange", 4, readonly, one, getrange, "Read some of a column's bytes"),
			define("substr", 4, readonly, one, getrange, "GETRANGE by its old name"),
			define("append", 3, write|fast, one, appendString, "Add bytes to the end of a column"),
			define("setrange", 4, write, one, setrange, "Replace some of a column's bytes"),
			define("lcs", -3, readonly, two, lcs, "Find what two columns share, in order"),
		},
		"hash": {
			define("hget", 3, readonly|repeatable|fast, one, hget, "Get one column of a row"),
			define("hmget", -3, readonly|fast, one, hmget, "Get several columns of a row"),
			define("hgetall", 2, readonly|repeatable, one, hgetall, "Get the columns of a row that are not NULL"),
			define("hkeys", 2, readonly, one, hkeys, "Name the columns of a row that are not NULL"),
			define("hvals", 2, readonly, one, hvals, "List a row's values, without the NULLs"),
			define("hlen", 2, readonly|fast, one, hlen, "Count the columns of a row that are not NULL"),
			define("hexists", 3, readonly|fast, one, hexists, "Tell whether a column of a row has a value"),
			define("hstrlen", 3, readonly|fast, one, hstrlen, "Count the bytes in a column of a row"),
			define("hrandfield", -2, readonly, one, hrandfield, "Pick columns of a row by chance"),
			define("hscan", -3, readonly, one, hscan, "Get the columns of a row whose names match"),
			define("hset", -4, write|fast, one, hset, "Write columns of a row"),
			define("hmset", -4, write|fast, one, hmset, "Write columns of a row, and answer OK"),
			define("hsetnx", 4, write|fast, one, hsetnx, "Write a column of a row if it is NULL"),
			define("hdel", -3, write|fast, one, hdel, "Set columns of a row to NULL"),
			define("hincrby", 4, write|fast, one, hincrby, "Add to an integer column of a row"),
			define("hincrbyfloat", 4, write|fast, one, hincrbyfloat, "Add a fraction to a column of a row"),
		},
		"generic": {
			define("del", -2, write|deletes, all, del, "Do to each key what its on_delete says"),
			define("unlink", -2, write|deletes|fast, all, del, "The same as DEL"),
			define("exists", -2, readonly|fast, all, exists, "Count the keys that exist"),
			define("touch", -2, readonly|fast, all, exists, "The same as EXISTS"),
			define("type", 2, readonly|fast, one, keyType, "Get the type of a key"),
			define("ttl", 2, readonly|fast, one, ttl(inSeconds), "Tell how many seconds a row has left"),
			define("pttl", 2, readonly|fast, one, ttl(inMillis), "Tell how many milliseconds a row has left"),
			define("expiretime", 2, readonly|fast, one, ttl(atSeconds), "Tell when a row ends, in Unix seconds"),
			define("pexpiretime", 2, readonly|fast, one, ttl(atMillis), "Tell when a row ends, in Unix milliseconds"),
			define("expire", -3, write|fast, one, expire(inSeconds), "Do what expires says, so many seconds from now"),
			define("pexpire", -3, write|fast, one, expire(inMillis), "Do what expires says, so many milliseconds from now"),
			define("expireat", -3, write|fast, one, expire(atSeconds), "Do what expires says, at a Unix second"),
			define("pexpireat", -3, write|fast, one, expire(atMillis), "Do what expires says, at a Unix millisecond"),
			define("persist", 2, write|fast, one, persist, "Set a row's expiry column to NULL"),
		},
	}
}
