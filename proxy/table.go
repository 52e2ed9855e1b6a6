package proxy

import "maps"

// commandTable declares every command, once: lookup, validation, routing and
// COMMAND all read it, and a test holds docs/commands.md against it.
func commandTable() []*command {
	var none keySpec
	groups := map[string][]*command{
		"connection": {
			define("hello", -1, fast, none, hello, "Choose the protocol and describe the server"),
			define("auth", -2, fast, none, auth, "Authenticate as the default user"),
			define("ping", -1, fast, none, ping, "Test the connection"),
			define("echo", 2, fast, none, echo, "Return the argument"),
			define("select", 2, fast, none, selectDB, "Choose a logical database"),
			define("reset", 1, fast, none, reset, "Reset the connection"),
			define("quit", -1, fast, none, quit, "Close the connection"),
			container("client", nil, "Work on connections",
				define("id", 2, 0, none, clientID, "Get the connection's id"),
				define("getname", 2, 0, none, clientGetName, "Get the connection's name"),
				define("setname", 3, 0, none, clientSetName, "Name the connection"),
				define("setinfo", 4, 0, none, clientSetInfo, "Record the client library's name or version"),
				define("info", 2, 0, none, clientInfo, "Describe the connection"),
				define("list", -2, 0, none, clientList, "Describe all connections"),
				define("no-evict", 3, 0, none, clientSwitch, "Accepted, with no effect"),
				define("no-touch", 3, 0, none, clientSwitch, "Accepted, with no effect"),
			),
		},
		"server": {
			define("info", -1, 0, none, info, "Get the server's state and counters"),
			container("config", nil, "Read settings",
				define("get", -3, 0, none, configGet, "Get the Redis settings that tools ask for"),
			),
			container("command", commandInfo, "Describe all commands",
				define("count", 2, 0, none, commandCount, "Count the commands"),
				define("info", -2, 0, none, commandInfo, "Get the arity, flags and key positions of commands"),
				define("docs", -2, 0, none, commandDocs, "Get the summaries of commands"),
				define("list", -2, 0, none, commandList, "List the names of commands"),
				define("getkeys", -3, 0, none, commandGetKeys, "Find the keys in a command"),
			),
			container("cache", nil, "Work on cached copies, never on rows",
				define("evict", -3, 0, keySpec{2, -1, 1}, cacheEvict, "Drop the cached copies of keys"),
				define("flush", -2, 0, none, cacheFlush, "Drop the cached rows of one table, or of all"),
				define("explain", 3, 0, keySpec{2, 2, 1}, cacheExplain, "Show a key's mapping, SQL, tier and age"),
			),
		},
		"cluster": {
			define("cluster", -2, 0, none, cluster, "Answer that this is no cluster"),
		},
	}
	maps.Copy(groups, rowCommands())
	var table []*command
	for group, commands := range groups {
		for _, cmd := range commands {
			cmd.group = group
			for _, sub := range cmd.subcommands {
				sub.group = group
			}
		}
		table = append(table, commands...)
	}
	return table
}
