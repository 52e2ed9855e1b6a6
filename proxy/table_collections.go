package proxy

// collectionCommands is the part of the command table that reads collections.
func collectionCommands() map[string][]*command {
	one := keySpec{1, 1, 1}
	return map[string][]*command{
		"list": {
			define("lrange", 4, readonly, one, lrange, "Get a stretch of a list"),
			define("llen", 2, readonly|fast, one, countMembers(lists), "Count the members of a list"),
			define("lindex", 3, readonly, one, lindex, "Get the member at a place in a list"),
			define("lpos", -3, readonly, one, lpos, "Find the places of a member in a list"),
		},
		"set": {
			define("smembers", 2, readonly, one, smembers, "Get all members of a set"),
			define("scard", 2, readonly|fast, one, countMembers(sets), "Count the members of a set"),
			define("sismember", 3, readonly|fast, one, sismember, "Tell whether a set has a member"),
			define("smismember", -3, readonly|fast, one, smismember, "Tell which of several members a set has"),
			define("srandmember", -2, readonly, one, randomMembers(sets), "Pick members of a set by chance"),
			define("sscan", -3, readonly, one, scanMembers(sets), "Get the members of a set that match"),
		},
		"sorted-set": {
			define("zrange", -4, readonly, one, zrange(zquery{open: true}), "Get a stretch of a sorted set by rank, score or bytes"),
			define("zrevrange", -4, readonly, one, zrange(zquery{reverse: true}), "ZRANGE with REV"),
			define("zrangebyscore", -4, readonly, one, zrange(zquery{by: byScore}), "ZRANGE with BYSCORE"),
			define("zrevrangebyscore", -4, readonly, one, zrange(zquery{by: byScore, reverse: true}), "ZRANGE with BYSCORE and REV"),
			define("zrangebylex", -4, readonly, one, zrange(zquery{by: byLex}), "ZRANGE with BYLEX"),
			define("zrevrangebylex", -4, readonly, one, zrange(zquery{by: byLex, reverse: true}), "ZRANGE with BYLEX and REV"),
			define("zcard", 2, readonly|fast, one, countMembers(sortedSets), "Count the members of a sorted set"),
			define("zcount", 4, readonly|fast, one, zcount(byScore), "Count the members between two scores"),
			define("zlexcount", 4, readonly|fast, one, zcount(byLex), "Count the members between two texts"),
			define("zscore", 3, readonly|fast, one, zscore, "Get a member's score"),
			define("zmscore", -3, readonly|fast, one, zmscore, "Get the scores of several members"),
			// Their arity is Redis 7.2's, so that WITHSCORE passes through.
			define("zrank", -3, readonly|fast, one, zrank(false), "Get a member's place, from the lowest score"),
			define("zrevrank", -3, readonly|fast, one, zrank(true), "Get a member's place, from the highest score"),
			define("zrandmember", -2, readonly, one, randomMembers(sortedSets), "Pick members of a sorted set by chance"),
			define("zscan", -3, readonly, one, scanMembers(sortedSets), "Get the members of a sorted set that match, with their scores"),
		},
	}
}
